"""The progress and outcome of a cell."""

from dataclasses import dataclass
from enum import StrEnum

from compiletui.profiling.masking.free_text import FreeText
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.records.notice import Notice


class Status(StrEnum):
    """Whether a cell is waiting, is running, or how it ended. `WRONG` means it failed the check."""

    QUEUED = "queued"
    RUNNING = "running"
    OK = "ok"
    WRONG = "wrong"
    FAILED = "failed"
    TIMEOUT = "timeout"
    UNAVAILABLE = "unavailable"
    CANCELLED = "cancelled"

    @property
    def finished(self) -> bool:
        return self not in (Status.QUEUED, Status.RUNNING)

    @property
    def measured(self) -> bool:
        return self in (Status.OK, Status.WRONG)


@dataclass(frozen=True)
class GpuMemory:
    """How much of the GPU's memory a cell's process takes, the harness's own copies included."""

    reserved_bytes: int
    """The most that torch's allocator has held."""
    available_bytes: int
    """What it could hold: its own share and all that is free."""


@dataclass(frozen=True)
class TimeSpent:
    """How long a cell has worked, apart from waiting for other cells."""

    preparing_s: float = 0.0
    """Starting, building, compiling and checking."""
    measuring_s: float = 0.0
    """Timing, profiling and labelling."""

    @property
    def total_s(self) -> float:
        return self.preparing_s + self.measuring_s


@dataclass(frozen=True)
class CompiledFunction:
    """A function that is being compiled. After a graph break, its line is where it resumes."""

    name: str
    location: SourceLocation
    region: str
    """Dynamo's compile id: `2/1` is the second graph of the third function."""
    is_backward: bool = False


@dataclass(frozen=True)
class Recompiling:
    """A function that is compiled more often than a sound one would be."""

    function: CompiledFunction
    compiles: int
    cause: FreeText | None = None
    """The guard that made it recompile the time before."""


@dataclass(frozen=True)
class CompileProgress:
    """What a cell's compiler is working on. It is rewritten as each graph begins and ends."""

    current: CompiledFunction | None = None
    started: float = 0.0
    """When `current` began, in seconds since the epoch."""
    earlier_s: float = 0.0
    """The time of the graphs before it."""
    recompiling: Recompiling | None = None
    """The latest such function."""

    def total_s(self, now: float) -> float:
        if self.current is None:
            return self.earlier_s
        return self.earlier_s + max(now - self.started, 0.0)


@dataclass(frozen=True)
class CellState:
    """A cell's status, error and warnings, rewritten each time it enters a new phase."""

    status: Status = Status.QUEUED
    phase: str = ""
    """While running: waiting, or one of the phases that `TimeSpent` names."""
    started: float | None = None
    """This and the two times below are seconds since the epoch."""
    phase_started: float | None = None
    finished: float | None = None
    error: FreeText | None = None
    """One line that names the cause of a failure. The cell's log has the details."""
    out_of_memory: bool = False
    warnings: tuple[Notice, ...] = ()
    gpu_memory: GpuMemory | None = None
    failed_with_dynamic_shapes: bool = False
    """Whether compiling failed after Dynamo had turned to dynamic shapes by itself."""
    spent: TimeSpent | None = None
    """Known once it has finished, unless it was only measured beside another cell."""
    raised_at: SourceLocation | None = None
    """The line of a recorded script that led to the error."""

    @property
    def cause(self) -> str:
        """Why a result is missing: the cell's error or, without one, its status."""
        return self.error or f"it is {self.status}"
