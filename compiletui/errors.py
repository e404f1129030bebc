"""The errors that compiletui raises on purpose.

Each message is a single line that names the cause. Library code raises; only the command line
prints and exits.
"""

import difflib
from collections.abc import Iterable

_MAX_CHOICES_LISTED = 12


class CompiletuiError(Exception):
    """The base class of every error that the user can understand and act on."""

    code = "failed"
    """A stable name that programs may match on. docs/agents.md lists them."""

    def __init__(self, message: str = "", *, code: str | None = None) -> None:
        super().__init__(message)
        if code is not None:
            self.code = code


class UsageError(CompiletuiError):
    """A request that is invalid, such as an unknown name or options that conflict."""

    code = "usage"


class InputError(CompiletuiError):
    """A file or folder that cannot be read or written."""

    code = "input"


def unknown_name(kind: str, name: str, known: Iterable[str]) -> UsageError:
    """The error for a name that is not among `known`, suggesting the nearest."""
    choices = list(known)
    if nearest := difflib.get_close_matches(name, choices, n=1):
        return UsageError(f"unknown {kind} {name!r}; did you mean {nearest[0]!r}?")
    listed = ", ".join(choices[:_MAX_CHOICES_LISTED]) or "nothing"
    more = ", ..." if len(choices) > _MAX_CHOICES_LISTED else ""
    return UsageError(f"unknown {kind} {name!r}; choose from {listed}{more}")
