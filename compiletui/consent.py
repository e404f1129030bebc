"""Asking the user before someone else's code is executed.

Library code calls `require`, however deep it is. A front end says how the question is answered by
wrapping its call in `answered_by` or `given`. With neither, the answer is no.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

from compiletui.errors import UsageError

Ask = Callable[[tuple[str, ...]], bool]
"""Is given a phrase for each thing that would be executed, and returns whether that may happen."""

_ask: ContextVar[Ask] = ContextVar("ask", default=lambda _: False)


class ConsentError(UsageError):
    """A refusal to execute what a run from someone else names."""

    code = "consent"

    def __init__(self, executed: tuple[str, ...]) -> None:
        super().__init__(
            f"this run is not one of yours, and it would execute {'; '.join(executed)}. "
            "If you trust it, pass --trust (trust=True in Python)"
        )
        self.executed = executed


def require(executed: tuple[str, ...]) -> None:
    if executed and not _ask.get()(executed):
        raise ConsentError(executed)


@contextmanager
def answered_by(ask: Ask) -> Iterator[None]:
    """It holds in this thread only, until the block ends."""
    token = _ask.set(ask)
    try:
        yield
    finally:
        _ask.reset(token)


def given(trust: bool) -> AbstractContextManager[None]:
    return answered_by(lambda _: trust)
