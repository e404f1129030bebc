"""The raw results of checking, timing and profiling a cell. Readers derive the statistics."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import StrEnum

from compiletui.profiling.masking.free_text import FreeText
from compiletui.profiling.records.labels import SourceLocation


class Outcome(StrEnum):
    """Whether a backend's results matched eager's."""

    PASSED = "passed"
    FAILED = "failed"
    SKIPPED = "skipped"


class TensorOutcome(StrEnum):
    """Whether one tensor matched eager's, or could not be compared."""

    PASSED = "passed"
    FAILED = "failed"
    UNCHECKED = "unchecked"


class TensorRole(StrEnum):
    """What a compared tensor is to the step."""

    OUTPUT = "output"
    GRADIENT = "gradient"
    STATE = "state"
    """A tensor that the step changes or leaves behind, such as a buffer."""
    STATE_GRADIENT = "state-gradient"
    """A gradient that the step itself changes, outside training."""
    UPDATE = "update"
    """What the optimizer does to a weight."""
    OPTIMIZER_STATE = "optimizer-state"
    UNKNOWN = "unknown"
    """The row was saved without a role. Reading the run fills it in."""

    @property
    def is_gradient(self) -> bool:
        return self in (TensorRole.GRADIENT, TensorRole.STATE_GRADIENT)

    @property
    def is_state(self) -> bool:
        return self in (TensorRole.STATE, TensorRole.STATE_GRADIENT)


@dataclass(frozen=True)
class TensorKey:
    """Which tensor is compared. Its fields are described in `TensorCheck`."""

    name: str
    role: TensorRole
    path: str = ""


@dataclass(frozen=True)
class TensorCheck:
    """The comparison of one output, gradient or changed tensor with eager's."""

    name: str
    """For people, such as `gradient of fc.weight`. Code reads `role` and `path`."""
    outcome: TensorOutcome
    error: float | None = None
    """Relative to the tensor's norm. None if the difference has no size, as with another shape."""
    allowed: float | None = None
    reason: FreeText | None = None
    role: TensorRole = TensorRole.UNKNOWN
    path: str = ""
    """The weight or other tensor that it belongs to, such as `fc.weight`. An output has none."""
    called: str = ""
    """If a script's step makes several calls, the class or function that `path` starts from."""
    is_nan: bool = False
    """Whether it is unchecked because most of it is NaN, in eager as in the backend."""

    @classmethod
    def of(
        cls,
        key: TensorKey,
        outcome: TensorOutcome,
        error: float | None = None,
        allowed: float | None = None,
        reason: str | None = None,
    ) -> "TensorCheck":
        return cls(key.name, outcome, error, allowed, reason, key.role, key.path)

    @property
    def key(self) -> TensorKey:
        return TensorKey(self.name, self.role, self.path)


def nan_results(rows: Sequence[TensorCheck]) -> list[TensorCheck]:
    """A call's outputs, or its gradients, if most of them are NaN. The model has then diverged."""
    groups: dict[tuple[str, TensorRole], list[TensorCheck]] = {}
    for row in rows:
        if row.role in (TensorRole.OUTPUT, TensorRole.GRADIENT):
            groups.setdefault((row.called, row.role), []).append(row)
    for group in groups.values():
        nans = [row for row in group if row.is_nan]
        if 2 * len(nans) > len(group):
            return nans
    return []


@dataclass(frozen=True)
class Check:
    """The result of the correctness check, which compares a backend's tensors with eager's."""

    outcome: Outcome
    reason: FreeText | None = None
    max_error: float | None = None
    """The largest relative error of any tensor: the norm of its error divided by its own norm."""
    worst: str | None = None
    """The tensor with that error, such as `gradient of fc.weight`."""
    reference: str = "eager"
    """`float64` or `float32` if a run in that type helped to judge the errors, or else `eager`."""
    tensors: int = 0
    """How many were really compared."""
    rows: tuple[TensorCheck, ...] = ()
    """Each tensor's worst result over the inputs. Older runs have none."""
    checked_build: str | None = None
    """What was checked, if it differs from the build that was timed."""
    frozen: bool = False
    """Whether the backend keeps the weights that it was compiled with, and ignores later ones."""
    last_step: int = 0
    """The step of a script at which it was last checked, or at which the side then failed."""
    defined_at: SourceLocation | None = None
    """Where the function or the `forward` whose results differ begins, unless it is torch's."""


@dataclass(frozen=True)
class Samples:
    """The timings of either eager or the backend, in microseconds per step."""

    blocks_us: tuple[float, ...]
    """The mean step time of each block, which is a number of steps run back to back.

    Eager's block and the backend's block at the same index ran right after one another.
    """
    steps_per_block: int
    latencies_us: tuple[float, ...] = ()
    """The times of single steps, each run on its own."""
    peak_bytes: int | None = None
    data_waits_us: tuple[float, ...] = ()
    """For each block of a recorded script, how long a step waited for its DataLoader."""


@dataclass(frozen=True)
class LoaderSettings:
    """The DataLoader that a recorded script waited for most, and the line that reads from it."""

    workers: int
    pin_memory: bool = False
    file: str | None = None
    line: int | None = None


@dataclass(frozen=True)
class InputTiming:
    """The paired timings of the inputs that have the same shapes."""

    shapes: str
    """Such as `[8, 128], [8]`: each tensor argument's, in order."""
    inputs: int
    """How many of the workload's inputs have these shapes."""
    eager: Samples
    backend: Samples


@dataclass(frozen=True)
class RareStep:
    """A step that took far longer than the others, too seldom to tell how often such steps come."""

    delay_us: float
    makes_other_calls: bool = False
    """Whether it called models in a way that the usual step does not, as an evaluation does."""
    waits_for_data: bool = False


@dataclass(frozen=True)
class StepBatch:
    """What a step feeds its model, by which two runs can be told to have done different work."""

    shapes: str
    """The usual shapes of the first call's tensors, such as `[8, 128], [8]`."""
    elements: float
    """The mean, over steps, of the elements in the first tensor of each call of that model."""
    error: float = 0.0
    """The standard error of that mean, where a script's batches vary."""
    loaded: int = 0
    """How many batches a step takes from a DataLoader."""
    shape_count: int = 1
    """How many different shapes a script's steps fed it. An epoch's short last batch makes two."""

    @property
    def shapes_vary(self) -> bool:
        return self.shape_count > 2


@dataclass(frozen=True)
class PageFaults:
    """The mean page faults in an eager step of a script, which a recording can take away."""

    at_first: float
    """In a few steps before anything was compiled or checked."""
    while_timed: float
    cost_us: float
    """Of one fault, measured on an empty mapping."""


class SideLayout(StrEnum):
    """Where the two sides of a timing ran."""

    ONE_PROCESS = "one-process"
    TAKING_TURNS = "taking-turns"
    """In a process each, of which one was stopped while the other ran."""
    MIRRORED = "mirrored"
    """One process at a time, in the order A B B A. Each gave half of its side's blocks."""


@dataclass(frozen=True)
class Timing:
    """The timings of a backend, and those of its baseline that were taken in turn with them."""

    eager: Samples
    backend: Samples
    paired: bool = True
    """False if the two did not fit in memory together, and were timed one after the other."""
    loader: LoaderSettings | None = None
    inputs: tuple[InputTiming, ...] = ()
    """One for each set of shapes, if the inputs have several."""
    is_mean: bool = False
    """Whether the blocks were sampled for their mean. The first releases sampled for the median,
    and their runs keep the figures that they gave."""
    layout: SideLayout = SideLayout.ONE_PROCESS
    period: int = 1
    """After how many steps a script's loop repeats itself, as when every fifth step does more."""
    has_whole_periods: bool = True
    """False if the script had too few steps left for blocks of whole periods."""
    rare_steps: tuple[RareStep, ...] = ()
    """They are in no block."""
    steps_seen: int = 0
    """How many of a script's steps were watched for them."""
    pace_us: float | None = None
    """The mean of all eager steps among those, in a block or not, but for the rare ones."""
    batch: StepBatch | None = None
    further_calls_share: float = 0.0
    """The share of the time that goes to model calls which only some steps make, as in acting."""
    page_faults: PageFaults | None = None
    """Only for a script on the CPU whose first steps had many."""
    ends_with_first_epoch: bool = False
    """Whether sampling was cut short because the loader's batches, and perhaps the script, end."""
    queued_share: float = 0.0
    """The share of the baseline's timed steps for which it was ready to run, but had no core."""


@dataclass(frozen=True)
class ProfilerTotals:
    """The totals from PyTorch's own `key_averages()` for a cell's trace, over all its steps."""

    steps: int
    device_events: int | None = None
    device_us: float | None = None


@dataclass(frozen=True)
class DevicePeaks:
    """The device's peak memory bandwidth and FLOP/s, measured on a large copy and large matmuls."""

    bytes_per_s: float
    flops_per_s: dict[str, float] = field(default_factory=dict)
    """Keyed by precision: float64, float32, tf32, float16 or bfloat16."""
