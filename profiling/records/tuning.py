"""What a tuning was asked for, what it tried and why. The measurements are in its cells."""

from dataclasses import dataclass, field
from enum import StrEnum

from compiletui.profiling.masking.free_text import FreeText

FREEZING = "freezing"
"""Allowing it says that the weights never change, so that a backend may keep its own copy."""


@dataclass(frozen=True)
class Goal:
    """What counts as best, and what a candidate may change to get there."""

    allow: tuple[str, ...] = ()
    """What may be used: the lower precisions tf32, bfloat16 and float16, and `FREEZING`."""
    max_memory_bytes: int | None = None
    steps: int | None = None
    """If set, compile time plus this many steps is minimised, and not the time of one step."""


@dataclass(frozen=True)
class Trial:
    """One candidate that the search chose to measure."""

    cell: str
    why: str
    parent: str | None = None
    """The cell of the candidate that it was derived from."""
    preparing_s: float = 0.0
    """How long it took to build, compile and check, which other cells can do at the same time."""
    measuring_s: float = 0.0
    """How long it took to time and profile, which needs the machine to itself."""
    diagnosis: str | None = None
    """What its profile shows that compiling made worse."""
    idle_share: float | None = None
    """The share of its step in which the GPU had nothing to do."""


class TuningStage(StrEnum):
    """What a tuning is doing, or how it ended."""

    SEARCHING = "searching"
    CONFIRMING = "confirming"
    """The finalists are being timed again."""
    COMPLETE = "complete"
    OUT_OF_TIME = "out-of-time"
    STOPPED = "stopped"
    FAILED = "failed"

    @property
    def has_ended(self) -> bool:
        return self not in (TuningStage.SEARCHING, TuningStage.CONFIRMING)


@dataclass(frozen=True)
class Tuning:
    """The state of a tuning, as saved in its run's tuning.json."""

    budget_s: float
    started: float
    """When the budget began to run, in seconds since the epoch. Resuming starts a new budget."""
    goal: Goal = field(default_factory=Goal)
    compiler: str = "inductor"
    other_backends: tuple[str, ...] = ()
    """The further backends that are installed and can run on this device."""
    own_params: tuple[str, ...] = ()
    """The parameters that the workload interprets itself, which the search leaves alone."""
    left_out: tuple[str, ...] = ()
    """The names of the edits that the user wants in no patch."""
    only_checks: bool = False
    """Whether this budget is only for checking the patch without those."""
    trials: tuple[Trial, ...] = ()
    finals: int = 0
    """How many times finalists were timed again. Each time is a run inside `finals/`."""
    stage: TuningStage = TuningStage.SEARCHING
    error: FreeText | None = None
    finished: float | None = None
