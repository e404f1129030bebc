"""A rank's events until they are saved, and the rule that our failures never reach the job."""

import contextlib
import functools
import signal
import traceback
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from compiletui.profiling.capture import failures
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.watch.events import MOST_EVENTS, RankEvents


class EventLog:
    """Either thread may add to it, but each kind of event comes from one."""

    def __init__(self) -> None:
        self._events: dict[str, tuple[Any, ...]] = {}
        self.changes = 0

    @property
    def events(self) -> RankEvents:
        return replace(RankEvents(), **self._events)

    def add(self, kind: str, event: object, replaces_last: bool = False) -> None:
        """`kind` is a field of `RankEvents`."""
        kept = list(self._events.get(kind, ()))
        if replaces_last:
            kept.pop()
        if len(kept) >= MOST_EVENTS:
            del kept[MOST_EVENTS // 2]
        self._events[kind] = (*kept, event)
        self.changes += 1

    def warn(self, code: str, message: str) -> None:
        if all(each.code != code for each in self._events.get("warnings", ())):
            self.add("warnings", Notice(code, message))

    def note_failure(self, error: Exception, what: str) -> None:
        """Raises the error again if it is the script's own."""
        if is_from_a_signal(error):
            raise error
        message = f"{what} could not be watched: {failures.cause(error)}"
        self.warn(f"no-{what.replace(' ', '-')}", message)

    @contextlib.contextmanager
    def guarded(self, what: str) -> Iterator[None]:
        """Turns a failure inside it into a warning."""
        try:
            yield
        except Exception as error:
            self.note_failure(error, what)


def is_from_a_signal(error: Exception) -> bool:
    """A script's signal handler runs wherever the main thread is, which may be in our code."""
    codes = {frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)}
    for number in signal.valid_signals():
        handler: Any = signal.getsignal(number)
        while isinstance(handler, functools.partial):
            handler = handler.func
        candidates = (handler, type(handler).__call__)
        if any(getattr(each, "__code__", None) in codes for each in candidates):
            return True
    return False
