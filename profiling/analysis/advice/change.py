"""A change that a plan can hold."""

from collections.abc import Callable
from dataclasses import dataclass, field

from compiletui.profiling.analysis.advice.model import StepModel
from compiletui.profiling.candidate import Candidate
from compiletui.profiling.records.labels import SourceLocation


@dataclass(frozen=True, eq=False)
class StepChange:
    """Something that the job's owner could do, and what it would do to the step."""

    code: str
    action: str
    """An imperative phrase, with no capital or full stop."""
    reason: str
    apply: Callable[[StepModel], StepModel]
    location: SourceLocation = field(default_factory=SourceLocation)
    needs: tuple[str, ...] = ()
    """The codes of the changes that must come first, if the job has them to make."""
    changes_arithmetic: bool = False
    candidate: Candidate | None = None
    """The setting that tests it. A change without one takes an edit, which `tune` writes."""

    @property
    def key(self) -> tuple[str, str]:
        """What makes it the same change in another profile of the job."""
        return self.code, self.action
