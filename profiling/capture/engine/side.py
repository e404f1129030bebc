"""One of the ways of running a target's step that a measurement compares."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from compiletui.profiling.backends import EAGER, BackendSpec
from compiletui.profiling.candidate import Candidate
from compiletui.profiling.capture.backends.compiled import Compiled
from compiletui.profiling.capture.model.overrides import Overrides
from compiletui.profiling.records.layout import CellFolder
from compiletui.profiling.records.measurements import Check, Outcome


@dataclass(frozen=True)
class CallCheck:
    """The check of one kind of call."""

    name: str
    title: str
    check: Check
    was_replayed: bool


@dataclass(eq=False)
class Side:
    """A candidate on one target, and what the stages have learnt of it so far."""

    candidate: Candidate = field(default_factory=Candidate)
    cell: str = ""
    folder: CellFolder | None = None
    """Where its results go. None if they are not to be saved."""
    compiled: Compiled = field(default_factory=Compiled)
    """How its backend runs the step, once the target has applied it."""
    first_call_s: float = 0.0
    compile_s: float = 0.0
    check: Check | None = None
    call_checks: dict[Hashable, CallCheck] = field(default_factory=dict)
    """The worst result so far of each kind of call, by its key."""
    has_ruined_weights: bool = False
    """Whether its step left weights on which no other side could be checked."""
    overrides: Overrides = field(init=False)

    def __post_init__(self) -> None:
        self.overrides = Overrides(self.candidate.params)

    @property
    def backend(self) -> BackendSpec:
        return self.candidate.backend

    @property
    def is_eager(self) -> bool:
        return self.backend == BackendSpec(EAGER)

    @property
    def is_wrong(self) -> bool:
        return self.check is not None and self.check.outcome is Outcome.FAILED

    @property
    def changes_optimizer(self) -> bool:
        backend = self.backend
        return (
            backend.compiles_optimizer
            or backend.captures_step
            or "optimizer" in self.candidate.params
        )

    def save_check(self, check: Check) -> None:
        if self.folder:
            self.check = check
            self.folder.check.write(check)
