"""Decides which events an export keeps, and how far each is shifted in time."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from compiletui.profiling.trace.decode.events import ChromeEvent
from compiletui.profiling.trace.kinds import Array
from compiletui.profiling.trace.model import NONE, Trace
from compiletui.profiling.trace.nesting import look_up
from compiletui.profiling.trace.select import step_rows

# A GPU annotation starts just before its first kernel.
_JUST_BEFORE_NS = 1000


class Placement:
    """The steps of one trace that are exported, and the time shift of each.

    Times are nanoseconds since the trace's origin.
    """

    def __init__(self, trace: Trace, numbers: Sequence[int]) -> None:
        self.trace = trace
        self.is_whole = not numbers
        rows = step_rows(trace, numbers) if numbers else np.arange(len(trace.steps))
        steps = trace.steps.iloc[rows]
        self.starts: list[int] = steps["start_ns"].tolist() or [0]
        self.shifts = [0] * len(self.starts)
        self._all_starts: list[int] = trace.steps["start_ns"].tolist()
        self._kept_ends = dict(zip(rows.tolist(), steps["until_ns"], strict=True))
        self._rows = rows
        self._threads = set(trace.threads)

    def is_of_other_rank(self, event: ChromeEvent, work_row: int) -> bool:
        """Whether the event is another rank's, when one rank of a merged file is exported."""
        if not self.trace.is_part_of_file or work_row != NONE or event.ph == "M":
            return False
        return f"{event.pid}/{event.tid}" not in self._used_threads

    @cached_property
    def _used_threads(self) -> set[str]:
        return {self.trace.threads[thread] for thread in self.trace.host["thread"].unique()}

    def shift_at(self, time: int) -> int:
        """The shift of a CPU event that starts at `time`."""
        return self.shifts[max(bisect_right(self.starts, time) - 1, 0)]

    def place(self, event: ChromeEvent, time: int, work_row: int) -> int | None:
        """An event's shift, or None if it is left out. GPU work moves with its launch."""
        if work_row == NONE and f"{event.pid}/{event.tid}" not in self._threads:
            work_row = self._work_under(event, time)
        if work_row != NONE:
            kept = self._kept_work[work_row]
            return self.shift_at(int(self._launched[work_row])) if kept else None
        step = bisect_right(self._all_starts, time) - 1
        is_in_kept_step = step in self._kept_ends and time <= self._kept_ends[step]
        return self.shift_at(time) if self.is_whole or is_in_kept_step else None

    @cached_property
    def _kept_work(self) -> Array:
        return np.isin(self.trace.work["step"], self._rows) | self.is_whole

    @cached_property
    def _launched(self) -> Array:
        work = self.trace.work
        launch = work["launch"].to_numpy()
        at = look_up(self.trace.host["start_ns"].to_numpy(), launch)
        without_launch = np.where(work["step"] == NONE, 0, work["start_ns"])
        return np.where(launch == NONE, without_launch, at)

    @cached_property
    def _streams(self) -> dict[int, tuple[Array, Array]]:
        work = self.trace.work
        start, stream = work["start_ns"].to_numpy(), work["stream"].to_numpy()
        rows = {int(each): np.flatnonzero(stream == each) for each in np.unique(stream)}
        return {each: (rows[each], start[rows[each]]) for each in rows}

    def _work_under(self, event: ChromeEvent, time: int) -> int:
        """The kernel that a flow event, an annotation or a wait on a GPU track is attached to."""
        number = re.search(r"\d{1,9}", str(event.tid))
        if not number or not (stream := self._streams.get(int(number[0]))):
            return NONE
        rows, starts = stream
        following = bisect_left(starts, time)
        if following < len(rows) and starts[following] - time <= _JUST_BEFORE_NS:
            return int(rows[following])
        return NONE


def align(traces: Sequence[Trace], numbers: Sequence[int]) -> list[Placement]:
    """Shifts the traces so that their n-th steps start together.

    Each step gets as much time as the slowest trace needs, so steps only move apart and never come
    to overlap. If eager's steps start at 0, 10 and 20, and Inductor's at 0, 4 and 8, then
    Inductor's are shifted by 0, 6 and 12.
    """
    placements = [Placement(trace, numbers) for trace in traces]
    start = traces[0].origin_ns + max(each.starts[0] for each in placements)
    for step in range(max(len(each.starts) for each in placements)):
        with_step = [each for each in placements if step < len(each.starts)]
        if step:
            start += max(each.starts[step] - each.starts[step - 1] for each in with_step)
        for each in with_step:
            each.shifts[step] = start - each.trace.origin_ns - each.starts[step]
    return placements
