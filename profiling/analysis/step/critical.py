"""A step's critical path: the chain of events of which each had to wait for the one before.

It is found backwards from the step's end. A kernel waited for whichever came last: its launch, the
kernel before it on its stream, or a kernel on another stream. The host waited for the GPU wherever
it was in a blocking call while a kernel ended. For example:

    host    python | launch | python | item ............. | python
    GPU                 . matmul ......... | softmax |

    path    python | launch . matmul ..... | softmax | item | python

A CUDA graph's kernels have one launch, and wait for each other.

HolisticTraceAnalysis 0.5.0 gives a shorter path, because it looks for the heaviest chain of
operators and kernels. It gives no weight to the time between a thread's operators or to a blocking
call, and it does not link one host thread to another. So its path leaves out Python, and covers the
forward or the backward pass on the host but not both.
"""

import bisect
from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from compiletui.profiling.analysis.events import cuda_graphs
from compiletui.profiling.analysis.events.ranges import named, of_kind
from compiletui.profiling.analysis.kernels.families import classify
from compiletui.profiling.analysis.step.host_line import HostLine, on_the_line
from compiletui.profiling.analysis.step.parts import StepPart, part_of
from compiletui.profiling.analysis.timeline import idle
from compiletui.profiling.trace.kinds import Array
from compiletui.profiling.trace.model import NONE, HostKind, Trace
from compiletui.profiling.trace.nesting import look_up

_USUAL_DELAY_NS = 10_000
"""A kernel that starts this soon after its launch or its stream's last one waited for no other."""
_MOST_LOOKED_AT = 64
_MAY_BLOCK = r"(cuda|cu|hip)(Memcpy|Free)"
"""A copy to or from pageable memory waits though it is called asynchronous, and so does a free."""


class PathEvent(NamedTuple):
    """One stretch of a path. It is a row of `Trace.work` or of `Trace.host`, or else a gap."""

    start_ns: int
    end_ns: int
    part: str
    work: int = NONE
    host: int = NONE
    is_delay: bool = False
    """Whether it is the time before `work` started, and not `work` itself."""


class CriticalPaths:
    """The critical path of any step of a trace."""

    def __init__(self, trace: Trace) -> None:
        self.trace, self._line = trace, HostLine.of(trace)
        work, host = trace.work, trace.host
        self._start: Array = work["start_ns"].to_numpy()
        self._end: Array = self._start + work["dur_ns"].to_numpy()
        self._device: Array = work["device"].to_numpy()
        self._launch: Array = work["launch"].to_numpy()
        self._host_start: Array = host["start_ns"].to_numpy()
        self._host_end: Array = self._host_start + host["dur_ns"].to_numpy()
        self._issued = look_up(self._host_start, self._launch, np.iinfo(np.int64).min)
        rows = pd.Series(np.arange(len(work)))
        self._previous = rows.groupby([work["device"], work["stream"]]).shift(fill_value=NONE).array
        self._in_graph = cuda_graphs.replayed(trace)
        self._by_end = np.argsort(self._end, kind="stable")
        self._sorted_ends = self._end[self._by_end]

    @cached_property
    def windows(self) -> list[tuple[int, int]]:
        """When each step begins and ends. A trace with no steps is one.

        A step lasts until its last kernel has ended. If the host runs ahead, it therefore begins
        only when the kernels of the step before have.
        """
        trace = self.trace
        if trace.steps.empty:
            starts = np.append(self._start, self._host_start)
            ends = np.append(self._end, self._host_end)
            return [(int(starts.min()), int(ends.max()))] if len(starts) else []
        last_kernels = pd.Series(self._end).groupby(trace.work["step"].to_numpy()).max().to_dict()
        windows: list[tuple[int, int]] = []
        times = zip(trace.steps["start_ns"].tolist(), trace.steps["dur_ns"].tolist(), strict=True)
        for row, (start, duration) in enumerate(times):
            end = max(start + duration, int(last_kernels.get(row, start)))
            is_behind = bool(windows) and start < windows[-1][1] < end
            windows.append((windows[-1][1] if is_behind else start, end))
        return windows

    def path(self, step: int) -> list[PathEvent]:
        """Of that row of `Trace.steps`. It has no gaps or overlaps, and fills the step's window."""
        start, end = self.windows[step]
        found = []
        for event in self._backwards(end):
            if event.end_ns <= start:
                break
            if event.end_ns > event.start_ns:
                found.append(event._replace(start_ns=max(event.start_ns, start)))
        return found[::-1]

    def of_all_steps(self) -> list[PathEvent]:
        return [event for step in range(len(self.windows)) for event in self.path(step)]

    def ns_by_part(self) -> Counter[str]:
        """Over all steps."""
        found = Counter[str]()
        for event in self.of_all_steps():
            found[event.part] += event.end_ns - event.start_ns
        return found

    def _backwards(self, now: int) -> Iterator[PathEvent]:
        row = self._last_to_end(now, now)
        while True:
            if row == NONE:
                wait = bisect.bisect_right(self._waits, now, key=lambda each: each[0]) - 1
                if wait < 0:
                    yield from self._on_host(int(self._line.start[0]), now)
                    return
                returned, call, row = self._waits[wait]
                yield from self._on_host(returned, now)
                now = int(self._end[row])
                yield PathEvent(now, returned, StepPart.SYNC, host=call)
            began = min(int(self._start[row]), now)
            yield PathEvent(began, now, self._parts[row], work=row)
            now, waited_for, part = self._cause(row, began)
            yield PathEvent(now, began, part, work=row, is_delay=True)
            row = waited_for

    def _cause(self, row: int, began: int) -> tuple[int, int, str]:
        """When a kernel could have started, which kernel it waited for, and the delay's part."""
        launch, previous = int(self._launch[row]), int(self._previous[row])
        ready, waited_for = int(self._line.start[0]), NONE
        if launch != NONE:
            # A graph's first kernels, and a copy that blocks, start before their call returns.
            returned = int(self._host_end[launch])
            ready = min(returned if returned <= began else int(self._host_start[launch]), began)
        if previous != NONE and self._end[previous] > ready:
            ready, waited_for = min(int(self._end[previous]), began), previous
        if began - ready > _USUAL_DELAY_NS or self._in_graph[row]:
            other = self._last_to_end(ready + 1, began, before=row)
            if other != NONE:
                ready, waited_for = int(self._end[other]), other
        is_explained = began - ready <= idle.LONGEST_START_NS
        return ready, waited_for, StepPart.LAUNCH if is_explained else StepPart.UNKNOWN

    def _last_to_end(self, earliest: int, latest: int, before: int = NONE) -> int:
        """The last kernel to end in that time. With `before`, one that that kernel can wait for."""
        stop = int(np.searchsorted(self._sorted_ends, latest, side="right"))
        for row in self._by_end[max(stop - _MOST_LOOKED_AT, 0) : stop][::-1].tolist():
            if self._end[row] < earliest:
                break
            if before == NONE:
                return int(row)
            is_earlier = row < before and self._issued[row] <= self._issued[before]
            if is_earlier and self._device[row] == self._device[before]:
                return int(row)
        return NONE

    def _on_host(self, start: int, end: int) -> Iterator[PathEvent]:
        line, stretches = self._line, self._line.between(start, end)
        for index in reversed(range(stretches.start, stretches.stop)):
            began = max(int(line.start[index]), start)
            yield PathEvent(began, end, line.part[index], host=int(line.row[index]))
            end = began

    @cached_property
    def _waits(self) -> list[tuple[int, int, int]]:
        """The calls that waited for a kernel: when each returned, its row, and that kernel's."""
        trace = self.trace
        blocking = named(trace, _MAY_BLOCK) & of_kind(trace, HostKind.RUNTIME)
        own_copies = {
            int(self._launch[row]): int(row)
            for row in np.flatnonzero(look_up(blocking, self._launch, False))
        }
        blocking[idle.blocking_calls(trace)] = True
        found = []
        for call in np.flatnonzero(blocking & on_the_line(trace)).tolist():
            start, end = int(self._host_start[call]), int(self._host_end[call])
            row = own_copies[call] if call in own_copies else self._last_to_end(start + 1, end)
            if row != NONE and start < self._end[row] <= end and self._issued[row] <= start:
                found.append((end, call, row))
        return sorted(found)

    @cached_property
    def _parts(self) -> Array:
        return np.asarray(classify(self.trace).map(part_of).to_numpy(object))
