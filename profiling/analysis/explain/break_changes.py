"""Which graph breaks are new in the second of two runs, and which are gone."""

from collections.abc import Callable
from dataclasses import dataclass

from compiletui.profiling.analysis.comparison import Comparison
from compiletui.profiling.records.compilation import CompileEvent, EventKind


@dataclass(frozen=True)
class EventChanges:
    """The compile events that only one of two runs has."""

    new: list[CompileEvent]
    gone: list[CompileEvent]


def event_changes(comparison: Comparison, kind: EventKind) -> EventChanges:
    """Pairs events by line, followed through any edit, and what is left over by reason."""
    gone, new = (profile.events(kind) for profile in comparison.profiles)

    def same_line(old: CompileEvent, event: CompileEvent) -> bool:
        return comparison.in_second_run(old.location) == event.location

    rules: list[Callable[[CompileEvent, CompileEvent], bool]] = [
        lambda old, event: same_line(old, event) and old.reason == event.reason,
        lambda old, event: old.reason == event.reason,
        same_line,
    ]
    for is_same in rules:
        for event in list(new):
            if old := next((old for old in gone if is_same(old, event)), None):
                gone.remove(old)
                new.remove(event)
    # A hidden event costs nothing, and earlier releases did not look for any.
    new, gone = ([event for event in events if not event.hidden] for events in (new, gone))
    return EventChanges(new, gone)
