"""What bisecting a wrong or failing cell found."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import PurePath

from compiletui.profiling.masking.free_text import FreeText
from compiletui.profiling.records.labels import Phase, SourceLocation


class Stage(StrEnum):
    """The part of the compiler that brings a fault in. `BACKEND` is any compiler but Inductor."""

    DYNAMO = "Dynamo"
    AOT_AUTOGRAD = "AOTAutograd"
    DECOMPOSITION = "decomposition"
    INDUCTOR = "Inductor"
    BACKEND = "backend"


@dataclass(frozen=True)
class CodePlace:
    """A line of the model's code, as one module runs it."""

    module: str | None = None
    """Its path, which is "" for the model itself. None outside any module."""
    module_class: str | None = None
    file: str | None = None
    line: int | None = None
    source: FreeText | None = None
    """The text of that line."""
    operator: str | None = None

    def describe(self) -> str:
        """Such as `module layers.2 (Block), model.py:17`."""
        module = f"module {self.module}" if self.module else "the model"
        parts = [
            f"{module} ({self.module_class})" if self.module_class else None,
            f"{PurePath(self.file).name}:{self.line}" if self.file else None,
        ]
        return ", ".join(filter(None, parts)) or "an unknown place"


@dataclass(frozen=True)
class ClearedPart:
    """A stretch of the step that does not show the fault when it alone is compiled."""

    start: CodePlace
    end: CodePlace
    error: float | None
    passed: bool
    """False if its trial proved nothing: it could not be checked, or it failed in another way."""
    before_fault: bool


@dataclass(frozen=True)
class Cure:
    """A change that was tried on the whole step."""

    change: str
    """A backend with its options, as `-b` takes it. For `as-written` it is a change to the code."""
    passed: bool


@dataclass(frozen=True)
class Bisection:
    """The smallest part that still shows a cell's fault, with its stage and the cures tried."""

    symptom: FreeText | None
    """How the whole step fails. None if it did not fail again."""
    raises: bool = False
    phase: Phase | None = None
    culprit: CodePlace | None = None
    error: float | None = None
    """The step's largest relative error, with only the smallest failing part compiled."""
    needed: tuple[CodePlace, ...] = ()
    """The other lines of that part. The fault was not seen without them."""
    cleared: tuple[ClearedPart, ...] = ()
    stage: Stage | None = None
    stage_detail: str | None = None
    """The pass, lowering or decomposition without which the fault is gone."""
    cures: tuple[Cure, ...] = ()
    limits: tuple[FreeText, ...] = ()
    """What could not be found out, each as a sentence."""
    compiles: int = 0
    """How many builds were checked, of the whole step or of a part."""
    span: tuple[int, int, int] | None = None
    """Where the part starts and stops among the step's operators, and how many there are."""
    recorded_fault: FreeText | None = None
    """The cell's error, if the fault did not show again."""

    @property
    def stage_text(self) -> str | None:
        return f"{self.stage}: {self.stage_detail}" if self.stage_detail else self.stage

    @property
    def cure(self) -> str | None:
        return next((cure.change for cure in self.cures if cure.passed), None)


@dataclass(frozen=True)
class BisectRequest:
    """What a bisecting process is asked for."""

    reproducer: str | None = None
    """A path at which to write a reproducer."""
    known: Bisection | None = None
    """An earlier result, which saves a reproducer the search."""
    error: FreeText | None = None
    """The cell's own."""
    step: int = 0
    """The step at which a script's cell was found wrong, or failed."""
    raised_at: SourceLocation | None = None
    """The line at which a script failed."""


@dataclass(frozen=True)
class WrittenReproducer:
    """A script that was run, and that failed with its compile call and passed without it."""

    failure: FreeText
    """The last line that it printed."""
    holds: str
    """Which part of the step it holds, in words."""
    carries_data: bool
    packages: tuple[str, ...] = ()
    """What it imports besides torch and the standard library."""
    other_values: str = ""
    """A sentence on what it holds of the user's besides code and tensors."""
    carries_values: bool = False
    """Whether those include texts or long lists, which may be the user's data."""


@dataclass(frozen=True)
class BisectResult:
    """What a bisecting process hands back."""

    bisection: Bisection
    reproducer: WrittenReproducer | None = None
    no_reproducer: FreeText | None = None
    """Why none was written, if one was asked for."""
