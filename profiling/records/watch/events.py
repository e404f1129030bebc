"""What happened to a rank at some step: recompiles, growing memory, standstills and lack of memory.

Times are in seconds since the epoch, and stacks run from the outermost call inwards.
"""

from dataclasses import dataclass, field
from enum import StrEnum

from compiletui.profiling.masking.free_text import FreeText
from compiletui.profiling.records.compilation import CompileEvent, StackFrame
from compiletui.profiling.records.host.samples import SampledPlace
from compiletui.profiling.records.labels import Phase
from compiletui.profiling.records.notice import Notice

MOST_EVENTS = 40
"""Of each kind, the first half of this many are kept, and the latest half."""

STACKS_S = 1.0
"""For how long allocations keep their stacks, once GPU memory has been growing."""


class MemoryPlace(StrEnum):
    """Whose memory it is: the rank's GPU's, its process's, or that of its loader's workers."""

    GPU = "gpu"
    HOST = "host"
    WORKERS = "workers"


@dataclass(frozen=True)
class TimedRecompile:
    """A recompile at any step, early ones too. The event has what changed, its line and cost."""

    step: int
    time: float
    event: CompileEvent


@dataclass(frozen=True)
class AllocatingLine:
    """What one line allocated while memory was traced, and was still alive at the end."""

    place: SampledPlace
    """The innermost line of the user's own code, or else of a library."""
    size: int
    blocks: int = 1


@dataclass(frozen=True)
class GrowingContainer:
    """A container that gained items during a trace, or a tensor whose graph or size grew."""

    name: str
    """The variable or attribute that holds it, such as `losses`. It is "" if none was found."""
    added_items: int
    size: int
    """The memory that the new items hold, with the autograd graphs behind their tensors."""
    place: SampledPlace | None = None
    """The user's line that adds to a container of that name."""


@dataclass(frozen=True)
class GrowthTrace:
    """A few steps over which memory was traced, because it had been growing.

    It says where the memory goes, and not that there is a leak: the stretches show that. The line
    that *holds* the memory is the first container's, if it has one and explains much of `grown`.
    Otherwise the first allocating line is the nearest thing known.
    """

    memory: MemoryPlace
    first_step: int
    steps: int
    """For `WORKERS` the trace is one worker's: these are its batches, and it ends at that step."""
    grown: int
    """By how many bytes that memory grew over these steps."""
    lines: tuple[AllocatingLine, ...] = ()
    """Only for a GPU, and only of the first `STACKS_S` of these steps. The largest first."""
    containers: tuple[GrowingContainer, ...] = ()
    """The largest first."""


@dataclass(frozen=True)
class ThreadStack:
    """Where one thread, or one of the loader's workers, was."""

    name: FreeText
    stack: tuple[StackFrame, ...]

    @property
    def own_frame(self) -> StackFrame | None:
        return next((frame for frame in reversed(self.stack) if frame.own), None)


@dataclass(frozen=True)
class Standstill:
    """A time in which a rank began no model call, backward pass, optimizer step or batch.

    One is noted after 3 s, or five usual steps if that is longer, and renewed while it lasts. A
    checkpoint or a compile is one too, so whether it is a stall is for the reader to say.
    """

    step: int
    since: float
    seen: float
    """When these stacks were taken."""
    main: ThreadStack
    """The stepping thread."""
    ended: float | None = None
    """When the rank went on. None if it has not, which includes that it died there."""
    others: tuple[ThreadStack, ...] = ()
    """Its other threads that are in the user's code."""
    workers: tuple[ThreadStack, ...] = ()
    """The loader's workers that have been on one batch for a second or more."""
    in_loader: bool = False
    compiling: bool = False
    saving: bool = False
    """Whether it is inside a function that writes a checkpoint."""
    cpu_share: float = 0.0
    """The stepping thread's time on a core since this was first noted. Waiting for a GPU spins."""
    collectives: dict[str, int] = field(default_factory=dict)
    """How many operations the rank has begun on each channel. A channel is a process group's
    collectives, as in `gloo 0`, or one rank's messages to another, as in `0>1`. A rank waits for
    any that has begun fewer on a channel of both; a missing `A>B` counts as 0 for A and B."""


class HeldKind(StrEnum):
    """What memory that was alive is for."""

    WEIGHT = "weight"
    GRADIENT = "gradient"
    OPTIMIZER_STATE = "optimizer-state"
    ACTIVATION = "activation"
    """Saved for a backward pass, or computed from weights and still attached to its graph."""
    OTHER = "other"
    """Any other tensor that Python holds: batches, caches and results that were kept."""
    UNKNOWN = "unknown"
    """What the allocator counts beyond all those, such as an operator's workspace."""


@dataclass(frozen=True)
class HeldBytes:
    """The memory of one kind in one module. Each storage counts once."""

    kind: HeldKind
    module: str | None
    """Its path. An activation goes to the module of the nearest weight before it in the graph."""
    size: int
    tensors: int = 0


@dataclass(frozen=True)
class AllocatorFigures:
    """The state of torch's GPU allocator when it failed, in bytes."""

    allocated: int
    reserved: int
    """What it holds beyond `allocated` is free, but in pieces that were too small."""
    largest_free_block: int
    device_free: int
    device_total: int
    """What is neither free nor reserved is taken by other processes and by CUDA itself."""
    limit: int
    """What this process may reserve: the total, unless the script has set a fraction."""
    expandable_segments: bool = False


@dataclass(frozen=True)
class MemoryFailure:
    """An allocation that raised. The script may have caught the error, and gone on."""

    memory: MemoryPlace
    step: int
    time: float
    requested: int | None
    """In bytes."""
    where: ThreadStack
    held: tuple[HeldBytes, ...] = ()
    """The largest first."""
    allocator: AllocatorFigures | None = None
    """Only a GPU has them."""
    phase: Phase | None = None
    """None outside the model's call, the backward pass and the optimizer."""
    grad_enabled: bool = True
    training: bool | None = None
    """Whether the model that was last called is in training mode."""
    autocast: bool = False
    shapes: str = ""
    """The tensors of that call, such as `[8, 128], [8]`."""
    usual_shapes: str = ""
    """The same in a recent step that ended well, if there was one."""
    has_larger_inputs: bool = False
    """Whether they hold more elements than in that step."""


@dataclass(frozen=True)
class RankEvents:
    """As saved in a rank's events.json, oldest first."""

    recompiles: tuple[TimedRecompile, ...] = ()
    growth: tuple[GrowthTrace, ...] = ()
    standstills: tuple[Standstill, ...] = ()
    memory_failures: tuple[MemoryFailure, ...] = ()
    warnings: tuple[Notice, ...] = ()
    """What we could not watch, and why."""
