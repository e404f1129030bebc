"""What one version of a job computed in its first steps. It is kept only until it is judged."""

from dataclasses import dataclass, field
from enum import StrEnum

from compiletui.profiling.records.compilation import CompileEvent
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.records.versions.room import LaunchNeeds

BUCKETS = 128
"""A sketch with this many gives a distance between two tensors to about 6%."""
PackedSketch = str
"""Doubles in base64: the tensor's norm, its sum, its count of NaN and infinity, and the buckets."""
ROUNDING = {"float32": 1e-5, "tf32": 2**-10, "float16": 2**-10, "bfloat16": 2**-7}
"""The relative size of a rounding error. Float32's allows for sums taken in another order."""


class Alignment(StrEnum):
    """What is done to make two versions draw the same random numbers, beyond seeding them."""

    NONE = "none"
    SEPARATE = "separate"
    """Batches, models and the loop each get their own random numbers, and dropout only scales."""
    RESEEDED = "reseeded"
    """As well, the loop is seeded anew after each backward pass and each evaluation call."""


@dataclass(frozen=True)
class Redraw:
    """A weight that both versions are to draw again, from one normal distribution."""

    mean: float
    std: float
    seed: int


@dataclass(frozen=True)
class TrajectoryOrder:
    """How to record a trajectory."""

    steps: int
    most_events: int | None = None
    """After this many model calls and backward passes it ends, even with too few steps."""
    nudge: float = 0.0
    """For a control: the relative change to its weights and gradients. It has a sign."""
    nudge_seed: int = 0
    alignment: Alignment = Alignment.NONE
    redraws: dict[str, Redraw] = field(default_factory=dict)
    """By the weight's name."""
    resets_weights: bool = False
    """Whether each update is undone once it has been seen, so that errors cannot add up."""
    in_float32: bool = False
    """Whether autocast and TF32 are turned off."""
    skips_setup: bool = False
    """Whether all that comes before the first optimizer is left unseen, and so is not nudged."""
    watches_compiler: bool = False


@dataclass(frozen=True)
class SketchedTensor:
    """An input, an output or a part of a batch."""

    name: str
    shape: tuple[int, ...]
    is_float: bool
    sketch: PackedSketch


@dataclass(frozen=True)
class StartingWeight:
    """A parameter or a buffer, as it was before the first update."""

    name: str
    shape: tuple[int, ...]
    epsilon: float
    """Of its type. It is 0 for integers."""
    is_buffer: bool
    sketch: PackedSketch


@dataclass
class ObservedCall:
    """An outermost call of a model or of a compiled function."""

    name: str
    place: SourceLocation
    has_grad: bool
    is_training: bool | None = None
    """None if it is no module."""
    inputs: tuple[SketchedTensor, ...] = ()
    outputs: tuple[SketchedTensor, ...] = ()
    loop_state: int | None = None
    """A checksum of the loop's random generators when the call began. A replayed call has none."""
    state_before: int = 0
    state_after: int = 0
    """These two are of the generators that the call itself draws from."""


@dataclass(frozen=True)
class InnerOutput:
    """What a module inside a model returned, by which a difference can be placed."""

    place: SourceLocation
    tensor: SketchedTensor


@dataclass(frozen=True)
class OptimizerGroup:
    """A parameter group's hyperparameters at one update. `betas` is `betas[0]` and `betas[1]`."""

    weights: tuple[str, ...]
    values: dict[str, float]
    in_tensors: tuple[str, ...] = ()
    """Those that are kept in tensors, and so are rounded to float32."""


@dataclass
class ObservedStep:
    """All that happened up to and including one update or, in inference, one call."""

    calls: tuple[ObservedCall, ...] = ()
    batches: tuple[SketchedTensor, ...] = ()
    loss: float | None = None
    """The sum of what its backward passes began from, without a `GradScaler`'s factor."""
    loss_place: SourceLocation = field(default_factory=SourceLocation)
    overflows: int = 0
    """How many updates a `GradScaler` left out."""
    draws_in_backward: bool = False
    """Whether a backward pass drew random numbers. That is not seen inside a CUDA graph."""
    gradients: dict[str, PackedSketch] = field(default_factory=dict)
    groups: tuple[OptimizerGroup, ...] = ()
    update_place: SourceLocation = field(default_factory=SourceLocation)
    movements: dict[str, PackedSketch] | None = None
    """For each weight that moved, its buckets less those at the start, with its own norm. None if
    the script ended before they were seen."""


@dataclass(frozen=True)
class Trajectory:
    """One rank's first steps."""

    steps: tuple[ObservedStep, ...]
    weights: tuple[StartingWeight, ...] = ()
    inner_outputs: tuple[InnerOutput, ...] = ()
    """Of the first step, in order."""
    trains: bool = True
    has_optimizer: bool = True
    """If it has none, its gradients are those that the backward pass left."""
    has_setup: bool = False
    """Whether it ran a model before it made its first optimizer."""
    has_own_graph: bool = False
    has_ended: bool = False
    """Whether the script ended by itself."""
    events: int = 0
    loader_workers: int = 0
    arithmetic: str = "float32"
    """The coarsest that it uses, as a key of `ROUNDING`."""
    layer_settings: dict[str, str] = field(default_factory=dict)
    """Such as `LayerNorm's eps`, with the values that it has."""
    safeguards: dict[str, bool] = field(default_factory=dict)
    """Its schedulers and its clipping, each with whether it had any effect in these steps."""
    compile_events: tuple[CompileEvent, ...] = ()
    """If its order watches the compiler."""
    needs: LaunchNeeds | None = None
    gpu_available_bytes: int = 0
    """What it held at its end, and all that was free then."""


@dataclass(frozen=True)
class RankTrajectories:
    """Those of all of a job's ranks."""

    ranks: tuple[Trajectory, ...]
