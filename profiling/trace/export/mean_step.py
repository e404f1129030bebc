"""Sampled Python as tracks of an exported trace.

Samples are totals by line, from other steps than the profiled ones. So they are drawn as a flame
graph of one mean step, in a process whose name says so. Reading the file skips them.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from compiletui.profiling.trace.export.rewrite import Fields, microseconds
from compiletui.profiling.trace.kinds import SAMPLED_CATEGORY

_TITLE = "sampled Python, a mean of other steps (by size, not in order)"
_FIRST_PID = 2**23
"""Linux gives no process a number this high."""


@dataclass(frozen=True)
class SampledSpan:
    """A function or a line, with its time in a mean step and the lines that this is made of."""

    name: str
    duration_ns: int
    arguments: Mapping[str, object] = field(default_factory=dict)
    inside: Sequence["SampledSpan"] = ()


def events(
    tracks: Mapping[str, Sequence[SampledSpan]], prefix: str, index: int, start_ns: int
) -> Iterator[Fields]:
    """Of the export's part number `index`."""
    if not tracks:
        return
    process = {"pid": _FIRST_PID + index, "tid": 0}
    yield process | {"ph": "M", "name": "process_name", "args": {"name": prefix + _TITLE}}
    for number, (name, spans) in enumerate(tracks.items(), 1):
        track = process | {"tid": _FIRST_PID * 2 + number}
        yield track | {"ph": "M", "name": "thread_name", "args": {"name": name}}
        yield from _side_by_side(spans, track, start_ns)


def _side_by_side(spans: Sequence[SampledSpan], track: Fields, start_ns: int) -> Iterator[Fields]:
    for span in sorted(spans, key=lambda span: -span.duration_ns):
        times = {"ts": microseconds(start_ns), "dur": microseconds(span.duration_ns)}
        names = {"ph": "X", "cat": SAMPLED_CATEGORY, "name": span.name}
        yield names | track | times | {"args": span.arguments}
        yield from _side_by_side(span.inside, track, start_ns)
        start_ns += span.duration_ns
