"""One lane of the timeline, and any window of it as a few character columns.

Drawing a window costs a binary search per column, however many events lie in it. Times are the
trace's own nanoseconds.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np
import pandas as pd

from compiletui.profiling.analysis.events.intervals import Intervals
from compiletui.profiling.analysis.kernels.totals import short_name_in_family
from compiletui.profiling.trace.kinds import Array
from compiletui.profiling.trace.model import NONE

STREAM, PASSES, MODULES, PYTHON = "stream", "passes", "modules", "python"
CRITICAL = "critical"
SUMMARIES = (PASSES, MODULES, CRITICAL)
"""The lanes that sum up others, and whose events are no rows of the trace."""


@dataclass(frozen=True)
class LaneEvent:
    """A kernel, a host event, or a stretch of one pass or module."""

    lane: "Lane"
    index: int
    """Its position in the lane. `lane.event(index + 1)` is the next."""
    row: int
    """Its row of `Trace.work` on a stream, and of `Trace.host` on a thread."""
    name: str
    label: str
    """The name to draw."""
    kind: str
    """A family on a stream, a `HostKind` on a thread, and otherwise "pass" or "module"."""
    start_ns: int
    dur_ns: int


@dataclass(slots=True)
class Span:
    """Neighbouring columns that show one event."""

    column: int
    width: int
    lane: "Lane"
    index: int
    busy: float
    """The fraction of these columns' time that the lane's events cover."""

    @property
    def event(self) -> LaneEvent:
        """Where several events share a column, the one that best stands for them."""
        return self.lane[self.index]


class Lane:
    """Events in order of starting: of one stream, of one thread, kind and depth, or passes."""

    def __init__(
        self, title: str, owner: str, group: str, level: int, events: pd.DataFrame, rows: Array
    ) -> None:
        self.title = title
        """Such as "main thread 1215" or "GPU 0 stream 7"."""
        self.owner = owner
        """A short name for its thread or stream, such as "main", "autograd" or "GPU0 s7"."""
        self.group = group
        """`STREAM`, `PASSES`, `MODULES`, or which of a thread's events it holds."""
        self.level = level
        """0 for the outermost events of the group."""
        self.rows = rows
        self._events = events
        self._start: Array = events["start_ns"].to_numpy()[rows]
        self._end: Array = self._start + events["dur_ns"].to_numpy()[rows]
        self._names = _Texts(events["name"])
        self._kinds = _Texts(events["kind"])

    def __len__(self) -> int:
        return len(self.rows)

    def event(self, index: int) -> LaneEvent | None:
        """None past either end."""
        return self[index] if 0 <= index < len(self) else None

    def __getitem__(self, index: int) -> LaneEvent:
        row, start = int(self.rows[index]), int(self._start[index])
        name = self._names[row]
        kind = self._kinds[row]
        label = short_name_in_family(name, kind) if self.group in (STREAM, "operators") else name
        if self.group == PYTHON:
            label = name.rpartition("/")[2]
        duration = int(self._end[index]) - start
        return LaneEvent(self, index, row, name, label, kind, start, duration)

    def nearest(self, time_ns: int) -> LaneEvent:
        """The event running at that time, or else the closest one."""
        index = max(int(np.searchsorted(self._start, time_ns, side="right")) - 1, 0)
        if index + 1 < len(self) and self._start[index + 1] - time_ns < time_ns - self._end[index]:
            index += 1
        return self[index]

    @cached_property
    def _busy(self) -> Intervals:
        return Intervals.covering(self._events[["start_ns", "dur_ns"]].iloc[self.rows])

    @cached_property
    def _busy_by_kind(self) -> dict[str, Intervals]:
        events = self._events[["start_ns", "dur_ns"]].iloc[self.rows]
        codes = self._kinds.codes[self.rows]
        return {
            str(self._kinds.texts[code]): Intervals.covering(events[codes == code])
            for code in np.unique(codes)
        }

    @cached_property
    def typical_ns(self) -> int:
        """The median duration weighted by time: half of the lane's time is in longer events."""
        durations = np.sort(self._end - self._start)
        running = np.cumsum(durations)
        return int(durations[np.searchsorted(running, running[-1] / 2)])

    def main_kinds(self, start_ns: int, end_ns: int, columns: int) -> list[tuple[str, float]]:
        """For each column, the kind that ran longest in it, and the fraction that was busy."""
        left, right = _column_edges(start_ns, end_ns, columns)
        kinds = list(self._busy_by_kind)
        times = np.array([each.within(left, right) for each in self._busy_by_kind.values()])
        busy = (self._busy.within(left, right) / (right - left)).tolist()
        return [(kinds[best], part) for best, part in zip(times.argmax(axis=0), busy, strict=True)]

    def window(self, start_ns: int, end_ns: int, columns: int) -> list[Span]:
        """What to draw, from left to right. Columns with nothing in them have no span."""
        left, right = _column_edges(start_ns, end_ns, columns)
        first, stop = np.searchsorted(self._start, left), np.searchsorted(self._start, right)
        # The event that runs into a column, and the first, middle and last that start in it.
        tried = np.array([first - 1, first, (first + stop) // 2, stop - 1]).clip(0, len(self) - 1)
        covered = np.minimum(self._end[tried], right) - np.maximum(self._start[tried], left)
        present = (covered > 0) | ((tried >= first) & (tried < stop))
        best = np.where(present, covered, -1).argmax(axis=0)
        shown = np.where(present.any(axis=0), tried[best, np.arange(columns)], NONE).tolist()
        busy = (self._busy.within(left, right) / (right - left)).tolist()

        spans, column = [], 0
        for index, run in groupby(shown):
            width = len(list(run))
            if index != NONE:
                spans.append(
                    Span(column, width, self, index, sum(busy[column : column + width]) / width)
                )
            column += width
        return spans

    def matching(self, text: str) -> Array:
        """The positions of the events whose name or label holds `text`, in any case."""
        text = text.casefold()
        names, kinds = self._names, self._kinds
        codes = names.codes[self.rows].astype(np.int64) * len(kinds.texts) + kinds.codes[self.rows]
        counts = np.bincount(codes)
        wanted = np.zeros(len(counts), bool)
        for code in np.flatnonzero(counts):
            name, kind = names.texts[code // len(kinds.texts)], kinds.texts[code % len(kinds.texts)]
            wanted[code] = text in name.casefold() or (
                self.group == STREAM and text in short_name_in_family(name, kind).casefold()
            )
        return np.flatnonzero(wanted[codes])

    def starts(self, positions: Array) -> Array:
        return np.asarray(self._start[positions])


class _Texts:
    """A categorical column without pandas' cost for each look-up."""

    def __init__(self, column: "pd.Series[str]") -> None:
        self.codes: Array = np.asarray(pd.Categorical(column).codes)
        self.texts: Array = np.asarray(column.cat.categories, object)

    def __getitem__(self, row: int) -> str:
        return str(self.texts[self.codes[row]])


def _column_edges(start_ns: int, end_ns: int, columns: int) -> tuple[Array, Array]:
    edges = start_ns + np.linspace(0, max(end_ns - start_ns, 1), columns + 1).astype(np.int64)
    return edges[:-1], np.maximum(edges[1:], edges[:-1] + 1)
