"""The cures that were tried on a cell's graph breaks and recompiles, as saved in cures.json."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum

from compiletui.profiling.masking.free_text import FreeText
from compiletui.profiling.records.compilation import CompileEvent


class CureOutcome(StrEnum):
    """What its trial showed."""

    PASSED = "passed"
    """The break or recompile is gone, and the script computes the same."""
    DIFFERS = "differs"
    """It is gone, but the check failed."""
    REMAINS = "remains"
    UNCHECKED = "unchecked"
    """The edited script crashed, or the check could not judge."""


@dataclass(frozen=True)
class TriedCure:
    """An `Edit` that has had its trial."""

    name: str
    title: FreeText
    outcome: CureOutcome
    events: tuple[int, ...]
    """Positions in the cell's compile events: those that it cured, or else was meant to."""
    detail: FreeText = ""
    """What the check or the crash said."""
    diff: str = ""
    """Of this cure alone, with secrets masked."""


@dataclass(frozen=True)
class TriedCures:
    """The cures that passed were checked together, and `diff` holds exactly those."""

    cures: tuple[TriedCure, ...] = ()
    diff: str = ""
    """With secrets masked."""
    is_masked: bool = False
    """Whether `diff` differs from the real one, which is then made again from the user's files."""
    folder: str = ""
    """Where the diff applies."""

    @property
    def passed(self) -> list[TriedCure]:
        return [cure for cure in self.cures if cure.outcome is CureOutcome.PASSED]

    def by_event(self, events: Sequence[CompileEvent]) -> dict[CompileEvent, TriedCure]:
        """The cure that passed for each of the cell's events that has one."""
        return {events[position]: cure for cure in self.passed for position in cure.events}
