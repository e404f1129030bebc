"""A finding about a watched job, and words that several rules share."""

from collections.abc import Iterable
from dataclasses import dataclass

from compiletui.profiling.analysis.findings.finding import Finding
from compiletui.profiling.analysis.text import file_and_line
from compiletui.profiling.records.compilation import StackFrame
from compiletui.profiling.records.host.samples import SampledPlace
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.records.watch.events import ThreadStack

_MOST_NAMED_RANKS = 4
Place = SampledPlace | StackFrame


@dataclass(frozen=True, kw_only=True)
class WatchFinding(Finding):
    """A finding that began at some step of some rank."""

    step: int
    rank: int
    summary: str
    """A few words for the headline, with no capital or full stop."""
    details: tuple[str, ...] = ()
    """Lines that go under the message as they are, such as stacks."""


def location_of(place: Place | None) -> SourceLocation:
    return SourceLocation("", place.file, place.line) if place else SourceLocation()


def described(place: Place) -> str:
    """Such as `data.py:88 in decode`."""
    return f"{file_and_line(location_of(place))} in {place.function}"


def telling_frame(thread: ThreadStack) -> StackFrame | None:
    """The last line of the user's own, or else the last of all."""
    return thread.own_frame or next(reversed(thread.stack), None)


def stack_lines(title: str, thread: ThreadStack) -> list[str]:
    return [f"{title}:", *(f"  {described(frame)}" for frame in thread.stack)]


def ranks_named(numbers: Iterable[int]) -> str:
    """Such as `rank 1`, `ranks 0 and 2` or `ranks 0, 1, 2 and 5 more`."""
    names = [str(number) for number in sorted(numbers)]
    if len(names) == 1:
        return f"rank {names[0]}"
    if len(names) > _MOST_NAMED_RANKS:
        kept = _MOST_NAMED_RANKS - 1
        names[kept:] = [f"{len(names) - kept} more"]
    return f"ranks {', '.join(names[:-1])} and {names[-1]}"
