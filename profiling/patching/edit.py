"""What a move proposes."""

from collections.abc import Callable
from dataclasses import dataclass

from compiletui.profiling.backends import BackendSpec
from compiletui.profiling.patching.rewriter import SourceRewriter
from compiletui.profiling.records.compilation import CompileEvent
from compiletui.profiling.records.labels import SourceLocation

Rewrite = Callable[[SourceRewriter], None]


@dataclass(frozen=True, eq=False)
class Edit:
    """One idea, in as many places and files as it takes."""

    name: str
    """Such as `workers`. Alternatives share what comes before a colon, as `compile:blocks` and
    `compile:model` do. A patch holds at most one of them, and the first is tried first."""
    title: str
    """A few words with no capital, such as `14 workers`."""
    reason: str
    """A sentence for the patch's reviewer."""
    location: SourceLocation
    rewrite: Rewrite
    answers: tuple[str, ...] = ()
    """The codes of the plan's rows that it follows."""
    is_worth_a_guess: bool = False
    """Whether to try it even if the plan has no such row, since no profile can foresee its gain."""
    needs: tuple[str, ...] = ()
    """The names of the edits that must go with it, if the script is offered those."""
    comes_after: tuple[str, ...] = ()
    """The names of likelier cures for the same trouble, which are tried without it first."""
    backend: BackendSpec | None = None
    """What it compiles with, from which its compile time is estimated."""
    changes_draws: bool = False
    """Whether the script will draw other random numbers."""
    captures_graph: bool = False
    """Whether the script will replay its step as a CUDA graph, for which timing must wait."""
    in_words: str | None = None
    """If set, it is only measured, and the user is given this sentence in place of a diff. That is
    for a rewrite that shows the gain but is no fit patch, as when the command sets the flag."""
    cures: tuple[CompileEvent, ...] = ()
    """The graph breaks and recompiles that it is meant to take away."""
