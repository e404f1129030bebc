"""Sets of time intervals. Kernels overlap, even on one stream, so busy time is a union."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from compiletui.profiling.trace.kinds import Array
from compiletui.profiling.trace.model import AFTER_SKIPPED, Trace


@dataclass(frozen=True, eq=False)
class Intervals:
    """Disjoint and in order, in nanoseconds."""

    start: Array
    end: Array

    @classmethod
    def covering(cls, events: pd.DataFrame) -> Self:
        """The union of rows that have `start_ns` and `dur_ns`."""
        start = events["start_ns"].to_numpy()
        order = np.argsort(start, kind="stable")
        start, end = start[order], (start + events["dur_ns"].to_numpy())[order]
        if not len(start):
            return cls(start, end)
        reached = np.maximum.accumulate(end)
        after_gap = np.flatnonzero(start[1:] > reached[:-1]) + 1
        return cls(start[np.append(0, after_gap)], reached[np.append(after_gap - 1, -1)])

    @property
    def length(self) -> int:
        return int((self.end - self.start).sum())

    @property
    def span(self) -> int:
        return int(self.end[-1] - self.start[0]) if len(self.start) else 0

    @cached_property
    def _running_length(self) -> Array:
        return np.append(0, np.cumsum(self.end - self.start))

    def before(self, times: Array) -> Array:
        """How much of the set lies before each of `times`."""
        if not len(self.start):
            return np.zeros(len(times), np.int64)
        begun = np.searchsorted(self.start, times, side="right")
        still_to_come = np.where(begun > 0, np.maximum(self.end[begun - 1] - times, 0), 0)
        return np.asarray(self._running_length[begun] - still_to_come)

    def within(self, start: Array, end: Array) -> Array:
        """How much of the set lies in each of the windows."""
        return np.asarray(self.before(end) - self.before(start))


def busy_ns(trace: Trace, work: pd.DataFrame) -> int:
    """For how long some of `work`, rows of `trace.timed`, was running.

    On the CPU a row holds an operator's own time, which is no single interval. A thread does one
    thing at a time, so there the sum is the answer.
    """
    return Intervals.covering(work).length if trace.on_gpu else int(work["dur_ns"].sum())


def pauses(work: pd.DataFrame) -> pd.DataFrame:
    """A row per pause between a device's kernels: device, start_ns, dur_ns and `next`.

    `next` is the row of `work` that ended it. Time in which steps that were not chosen ran is no
    pause.
    """
    end = work["start_ns"] + work["dur_ns"]
    # Shifting in a zero, and not a NaN, keeps the times whole numbers.
    reached = end.groupby(work["device"]).cummax().groupby(work["device"]).shift(fill_value=0)
    paused = (work["start_ns"] > reached) & work["device"].duplicated()
    if AFTER_SKIPPED in work:
        paused &= ~work[AFTER_SKIPPED]
    found = pd.DataFrame(
        {"device": work["device"], "start_ns": reached, "dur_ns": work["start_ns"] - reached}
    )
    return found[paused].reset_index(names="next")


def busy_us(trace: Trace) -> float:
    """The time per step for which the GPU was running something; on the CPU, some operator."""
    return trace.step_us(busy_ns(trace, trace.timed))


def exclusive_ns(trace: Trace, background: Array) -> Array:
    """For each row of `timed`, its part of the busy time, so that overlapping kernels add up.

    Where two kernels overlap, the one that started first gets the time. `background` kernels, such
    as collectives, share only the time in which no other kernel runs.
    """
    start, duration = (trace.timed[name].to_numpy() for name in ("start_ns", "dur_ns"))
    found = duration.astype(float)
    if not trace.on_gpu:
        return found
    end = (start + duration)[~background]
    reached = np.maximum.accumulate(end)
    reached_before = np.append(start[:1], reached)[:-1]
    found[~background] = reached - np.maximum(start[~background], reached_before)
    if total := duration[background].sum():
        found[background] *= (busy_ns(trace, trace.timed) - found[~background].sum()) / total
    return found
