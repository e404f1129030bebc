"""The edits that a script's tuning was offered, and its trials of them, as saved in patches.json.

Each trial is a comparison of two versions, whose run lies inside the tuning's and has its results.
"""

from dataclasses import dataclass, field

from compiletui.profiling.masking.free_text import FreeText
from compiletui.profiling.records.labels import SourceLocation


@dataclass(frozen=True)
class OfferedEdit:
    """An `Edit`, without the means to apply it."""

    name: str
    title: str
    reason: FreeText = ""
    location: SourceLocation = field(default_factory=SourceLocation)
    answers: tuple[str, ...] = ()
    is_worth_a_guess: bool = False
    needs: tuple[str, ...] = ()
    """All the offered edits that it needs, each after those that it needs itself."""
    backend: str | None = None
    compile_s: float = 0.0
    """An estimate, for an empty cache."""
    in_words: FreeText | None = None
    diff: str = ""
    """Of this edit alone, with secrets masked."""
    comes_after: tuple[str, ...] = ()

    @property
    def move(self) -> str:
        """What it shares with its alternatives."""
        return self.name.partition(":")[0]


@dataclass(frozen=True)
class Refusal:
    """An edit that might help, but would be wrong or cannot be placed."""

    name: str
    title: str
    reason: FreeText
    """A clause with no capital or full stop."""
    location: SourceLocation = field(default_factory=SourceLocation)
    answers: tuple[str, ...] = ()


@dataclass(frozen=True)
class ExpectedGain:
    """A row of a version's plan."""

    code: str
    action: str
    speedup: float
    """What it is expected to gain by itself, once the rows above it are applied."""
    location: SourceLocation = field(default_factory=SourceLocation)


@dataclass(frozen=True)
class PatchTrial:
    """The script with `edits`, against the script with `base`."""

    edits: tuple[str, ...]
    base: tuple[str, ...] = ()
    tries: tuple[str, ...] = ()
    """The edits whose worth it is to show. Others in which the two differ are needed by those."""
    is_checked: bool = False
    """Whether it is a whole `compare`, which is always against the untouched script."""
    why: str = ""
    started: float = 0.0
    finished: float | None = None
    error: FreeText | None = None
    """Why it could not be written, and so has no run."""
    plan: tuple[ExpectedGain, ...] | None = None
    """Of the edited script, if that was profiled."""
    diff: str = ""
    """Against the untouched script, with secrets masked."""
    is_masked: bool = False
    """Whether `diff` differs from the real one, which is then made again from the user's files."""
    folder: str = ""
    """Where the diff applies."""
    raised_at: SourceLocation | None = None
    """The line of a crash, in the untouched files. It is empty if an edit wrote that line."""


@dataclass(frozen=True)
class PatchSearch:
    """A trial's number is its position."""

    offered: tuple[OfferedEdit, ...] = ()
    refused: tuple[Refusal, ...] = ()
    plan: tuple[ExpectedGain, ...] = ()
    """Of the untouched script."""
    trials: tuple[PatchTrial, ...] = ()
    obstacle: FreeText | None = None
    """Why no edit could be tried at all."""
