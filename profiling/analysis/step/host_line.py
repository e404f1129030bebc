"""What the host is doing at each moment, as one line of stretches.

The main thread and autograd's take turns, since each waits while the other works. So they make one
line, on which a moment belongs to the first of these that is running: the compiler, a DataLoader,
a call that waits for the GPU, an operator or launch, one of Gloo's collectives, or else Python.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from compiletui.profiling.analysis.events.ranges import named, of_kind
from compiletui.profiling.analysis.kernels.families import classify
from compiletui.profiling.analysis.step.parts import StepPart, part_of
from compiletui.profiling.analysis.timeline import idle, threads
from compiletui.profiling.trace.kinds import DATA_LOADER, Array
from compiletui.profiling.trace.model import NONE, HostKind, Trace
from compiletui.profiling.trace.nesting import look_up, nearest

_LONG_AGO_NS = -(2**62)


@dataclass(frozen=True, eq=False)
class HostLine:
    """Stretches with no gaps between them, from before the trace to after it."""

    start: Array
    row: Array
    """Of `Trace.host`. It is `NONE` in Python."""
    part: Array

    @classmethod
    def of(cls, trace: Trace) -> Self:
        host, on_line = trace.host, on_the_line(trace)
        start = host["start_ns"].to_numpy()
        end = start + host["dur_ns"].to_numpy()
        waits = np.zeros(len(host), bool)
        waits[idle.blocking_calls(trace)] = True
        calls = of_kind(trace, HostKind.OPERATOR, HostKind.RUNTIME)
        layers = [
            (named(trace, idle.COMPILING) & on_line, StepPart.COMPILING),
            (named(trace, DATA_LOADER) & on_line, StepPart.DATA),
            (waits & on_line, StepPart.SYNC),
            (calls & on_line, StepPart.LAUNCH),
            (named(trace, "gloo:"), StepPart.COMMUNICATION),
        ]
        outer = [(_outermost_rows(trace, wanted), part) for wanted, part in layers]
        bounds = [times[rows] for rows, _ in outer for times in (start, end)]
        edges = np.unique(np.concatenate([[_LONG_AGO_NS], *bounds]))
        row, part = np.full(len(edges), NONE), np.full(len(edges), StepPart.PYTHON.value, object)
        for rows, name in reversed(outer):
            running = _running_at(edges, rows, start, end)
            row[running != NONE], part[running != NONE] = running[running != NONE], name.value
        if not trace.on_gpu:
            computes = part == StepPart.LAUNCH
            part[computes] = _operator_parts(trace)[row[computes]]
        changes = np.append(True, row[1:] != row[:-1])
        return cls(edges[changes], row[changes], part[changes])

    def between(self, start_ns: int, end_ns: int) -> slice:
        """The stretches that a window overlaps."""
        first = np.searchsorted(self.start, start_ns, side="right") - 1
        return slice(int(first), int(np.searchsorted(self.start, end_ns)))


def on_the_line(trace: Trace) -> Array:
    """A mask over `host` of the main thread's events and autograd's."""
    thread = trace.host["thread"]
    own = list(threads.roles(trace)) or thread.unique().tolist()
    return thread.isin(own).to_numpy(bool)


def _outermost_rows(trace: Trace, wanted: Array) -> Array:
    """In the order in which they start."""
    rows, parent = np.flatnonzero(wanted), trace.host["parent"].to_numpy()
    rows = rows[nearest(parent, wanted, parent[rows]) == NONE]
    return np.asarray(rows[np.argsort(trace.host["start_ns"].to_numpy()[rows], kind="stable")])


def _running_at(times: Array, rows: Array, start: Array, end: Array) -> Array:
    """For each time, the row that began last if it is still running, or else any that is."""
    latest = np.searchsorted(start[rows], times, side="right") - 1
    reach = np.maximum.accumulate(end[rows])
    longest = np.maximum.accumulate(np.where(end[rows] == reach, np.arange(len(rows)), 0))
    found = np.full(len(times), NONE)
    for positions in (look_up(longest, latest), latest):
        candidates = look_up(rows, positions)
        is_running = (candidates != NONE) & (look_up(end, candidates) > times)
        found = np.where(is_running, candidates, found)
    return found


def _operator_parts(trace: Trace) -> Array:
    """On the CPU: for each outermost operator, the family that has most of its time."""
    timed, parent = trace.timed, trace.host["parent"].to_numpy()
    is_outermost = np.zeros(len(parent), bool)
    is_outermost[_outermost_rows(trace, of_kind(trace, HostKind.OPERATOR))] = True
    owner = nearest(parent, is_outermost, timed["operator"].to_numpy())
    times = pd.DataFrame({"owner": owner, "family": classify(trace), "ns": timed["dur_ns"]})
    sums = times.groupby(["owner", "family"], observed=True, as_index=False).sum()
    largest = sums.sort_values("ns").drop_duplicates("owner", keep="last")
    parts = np.full(len(parent), StepPart.LAUNCH.value, object)
    parts[largest["owner"].to_numpy()] = largest["family"].map(part_of).to_numpy(object)
    return parts
