"""A step as a graph of launches and waits, which can be replayed with other durations.

The host does some work before each launch, and before each wait for the GPU. A kernel starts once
it has been launched, its stream is free, and the kernel of another stream that it followed has
ended. For example, halving the kernels here saves nothing, and halving the host's work saves half:

    host    work | launch | work | launch | work | launch
    GPU            kernel          kernel          kernel
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from compiletui.profiling.analysis.events import cuda_graphs
from compiletui.profiling.analysis.events.intervals import Intervals
from compiletui.profiling.analysis.events.ranges import named, outermost
from compiletui.profiling.analysis.step.host_line import on_the_line
from compiletui.profiling.analysis.timeline import idle
from compiletui.profiling.trace.kinds import DATA_LOADER, Array
from compiletui.profiling.trace.model import NONE, Trace

_START_US = 5.0
"""From a launch to its kernel's start on an idle GPU."""
_GAP_US = 1.0
"""Between two queued kernels."""
_LONGEST_LAUNCH_NS = 100_000
"""A launch that takes longer is waiting for room in the GPU's queue."""
_LONGEST_VIEW_NS = 200_000
"""An operator that launches nothing and takes longer is computing, and not just making a view."""


@dataclass(frozen=True, eq=False)
class LaunchGraph:
    """One profiled step. A node is a call that launches work, or waits for it, or both."""

    calls: Array
    """Each node's row of `Trace.host`."""
    host_us: Array
    """The host's work before each node, under the profiler and without the DataLoader's."""
    computing_us: Array
    """The part of that in which operators compute on the CPU."""
    waits: Array
    """Whether a node waits for the GPU."""
    kernels: Array
    """Rows of `Trace.work`, in the order of their nodes."""
    node: Array
    """Each kernel's node."""
    stream: Array
    follows: Array
    """For each kernel, the position of the one that ended last before it began, or `NONE`."""

    @classmethod
    def of(cls, trace: Trace, step: int) -> Self:
        work = trace.work[(trace.work["step"] == step) & (trace.work["launch"] != NONE)]
        launches = work["launch"].to_numpy()
        # A copy to or from pageable memory holds up its caller, even with non_blocking=True.
        blocking = launches[work["name"].str.contains("Pageable").to_numpy(bool)]
        blocking = np.union1d(blocking, _own_waits(trace, step))
        calls = np.union1d(launches, blocking).astype(int)
        calls = calls[np.argsort(trace.host["start_ns"].to_numpy()[calls], kind="stable")]
        waits = np.isin(calls, blocking)
        position = {call: index for index, call in enumerate(calls.tolist())}
        node = np.array([position[call] for call in launches.tolist()], int)
        order = np.argsort(node, kind="stable")
        work = work.iloc[order]
        start = work["start_ns"].to_numpy()
        edges = _edges(trace, step, calls)
        return cls(
            calls,
            _host_work_us(trace, edges, calls, waits),
            _computing_us(trace, edges),
            waits,
            work.index.to_numpy(),
            node[order],
            work.groupby(["device", "stream"]).ngroup().to_numpy(),
            _followed(start, start + work["dur_ns"].to_numpy()),
        )

    def step_us(self, host_us: Array, kernel_us: Array, waits: Array) -> float:
        """The time from one step to the next, in a loop that has settled."""
        counts = np.bincount(self.node, minlength=len(self.calls)).tolist()
        nodes = list(zip(host_us.tolist(), counts, waits.tolist(), strict=True))
        kernels = list(zip(self.stream.tolist(), self.follows.tolist(), kernel_us, strict=True))
        free = [0.0] * (int(self.stream.max(initial=0)) + 1)
        now, stream, ends_of_steps = 0.0, 0, []
        for _ in range(2):
            ends: list[float] = []
            for work_us, count, is_wait in nodes:
                now += work_us
                for stream, follows, duration in kernels[len(ends) : len(ends) + count]:
                    start = max(now + _START_US, free[stream] + _GAP_US)
                    if follows != NONE:
                        start = max(start, ends[follows])
                    free[stream] = start + duration
                    ends.append(free[stream])
                if is_wait:
                    now = max(now, free[stream])
            ends_of_steps.append((now, max(free)))
        return float(np.diff(ends_of_steps, axis=0).max())


def _own_waits(trace: Trace, step: int) -> Array:
    """It leaves out the synchronize that we add at the end of each profiled step."""
    found = idle.synchronizations(trace)
    found = found[(found["step"] == step) & on_the_line(trace)[found["row"].to_numpy(int)]]
    ours = found["row"][found["operator"] == ""].max()
    return np.asarray(found["row"][found["row"] != ours], int)


def _host_work_us(trace: Trace, edges: Array, calls: Array, waits: Array) -> Array:
    host = trace.host
    is_graph = np.isin(calls, trace.work["launch"][cuda_graphs.replayed(trace)])
    is_stalled = (host["dur_ns"].to_numpy()[calls] > _LONGEST_LAUNCH_NS) & ~is_graph
    is_no_work = named(trace, DATA_LOADER) & on_the_line(trace)
    is_no_work[idle.blocking_calls(trace)] = True
    is_no_work[calls[waits | is_stalled]] = True
    return _by_node_us(np.diff(edges) - _within(host[is_no_work], edges))


def _computing_us(trace: Trace, edges: Array) -> Array:
    host = trace.host
    start, duration = host["start_ns"].to_numpy(), host["dur_ns"].to_numpy()
    launches_nothing = np.searchsorted(edges, start) == np.searchsorted(edges, start + duration)
    is_long_operator = named(trace, "aten::") & (duration > _LONGEST_VIEW_NS)
    is_loading = outermost(trace, named(trace, DATA_LOADER), np.arange(len(host))) != NONE
    return _by_node_us(_within(host[is_long_operator & launches_nothing & ~is_loading], edges))


def _edges(trace: Trace, step: int, calls: Array) -> Array:
    """The step's start, each node's, and the step's end."""
    begin = int(trace.steps["start_ns"].iloc[step])
    end = begin + int(trace.steps["dur_ns"].iloc[step])
    starts = trace.host["start_ns"].to_numpy()[calls]
    return np.concatenate([[begin], starts.clip(begin, end), [end]])


def _within(events: pd.DataFrame, edges: Array) -> Array:
    return Intervals.covering(events).within(edges[:-1], edges[1:])


def _by_node_us(between_edges_ns: Array) -> Array:
    """What follows the last node comes before the next step's first, and so is added to that."""
    between_edges_ns[0] += between_edges_ns[-1]
    return np.asarray(between_edges_ns[:-1] / 1000)


def _followed(start: Array, end: Array) -> Array:
    """A trace does not say which events a stream waited for, so the order that was seen is kept."""
    by_end = np.argsort(end, kind="stable")
    ended = np.searchsorted(end[by_end], start, side="right") - 1
    found = by_end[ended]
    return np.where((ended >= 0) & (found < np.arange(len(start))), found, NONE)
