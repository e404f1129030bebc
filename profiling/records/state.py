"""How far a cell has come."""

from dataclasses import dataclass
from enum import StrEnum

from compiletui.profiling.records.notice import Notice


class Status(StrEnum):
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
class CellState:
    status: Status = Status.QUEUED
    phase: str = ""
    """While running: building, compiling, checking, waiting, timing, profiling or labelling."""
    started: float | None = None
    """This and the two times below are seconds since the epoch."""
    phase_started: float | None = None
    finished: float | None = None
    error: str | None = None
    """The one line that names the cause. The log has the rest."""
    out_of_memory: bool = False
    warnings: tuple[Notice, ...] = ()
