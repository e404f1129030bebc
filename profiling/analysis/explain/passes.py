"""Splitting a step into data loading, forward, backward and optimizer, on the host and the GPU.

PyTorch marks the DataLoader, each autograd node and the optimizer's step in any trace. The forward
pass has no mark, so it is the time that leads up to a backward pass. For the host ranges

    DataLoader  .....  autograd autograd  ..  Optimizer.step  ...

the three gaps are forward, optimizer (clipping and unscaling) and other (logging, say).

If the optimizer runs a closure, only what follows the last backward pass is its own.
"""

from bisect import bisect_left
from collections.abc import Iterator
from enum import StrEnum

import numpy as np
import pandas as pd

from compiletui.profiling.analysis.events.closures import time_in_closure_ns
from compiletui.profiling.analysis.events.intervals import Intervals
from compiletui.profiling.analysis.events.ranges import named, of_kind
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.analysis.timeline.activity import from_labels
from compiletui.profiling.analysis.timeline.idle import blocking_calls
from compiletui.profiling.trace.kinds import AUTOGRAD_NODE, DATA_LOADER, Array
from compiletui.profiling.trace.model import NONE, HostKind, Trace
from compiletui.profiling.trace.nesting import look_up, nearest


class Pass(StrEnum):
    """A part of a training or inference step."""

    DATA = "data"
    FORWARD = "forward"
    BACKWARD = "backward"
    OPTIMIZER = "optimizer"
    OTHER = "other"


_MARKS = {
    Pass.DATA: DATA_LOADER,
    Pass.BACKWARD: AUTOGRAD_NODE,
    Pass.OPTIMIZER: r"Optimizer\.(step|zero_grad)#",
}
_Stretch = tuple[int, int, Pass]


def by_pass(profile: Profile) -> pd.DataFrame:
    """A row for each `Pass`, with its kernel_us, kernels and host_us per step.

    Host time is taken under the profiler, and leaves out explicit waits for the GPU.
    """
    trace = profile.trace
    stretches = _stretches(profile)
    waits = Intervals.covering(trace.host.iloc[blocking_calls(trace)])
    start, end = stretches["start"].to_numpy(), stretches["end"].to_numpy()
    host_ns = pd.Series(end - start - waits.within(start, end)).groupby(stretches["name"]).sum()
    durations = trace.timed["dur_ns"].groupby(_of_kernels(profile, stretches))
    figures = {
        "kernel_us": trace.step_us(durations.sum()),
        "kernels": durations.size() / trace.step_count,
        "host_us": trace.step_us(host_ns),
    }
    return pd.DataFrame(figures).reindex(list(Pass)).fillna(0.0)


def kernel_passes(profile: Profile) -> Array:
    """The `Pass` of each row of `trace.timed`."""
    return _of_kernels(profile, _stretches(profile))


def _of_kernels(profile: Profile, stretches: pd.DataFrame) -> Array:
    trace = profile.trace
    launched = look_up(trace.host["start_ns"].to_numpy(), trace.timed["launch"].to_numpy())
    index = np.searchsorted(stretches["start"], launched, side="right") - 1
    inside = launched <= look_up(stretches["end"].to_numpy(), index)
    found = look_up(stretches["name"].to_numpy(object), np.where(inside, index, NONE), Pass.OTHER)
    if profile.has_attribution:
        # Labels know what a kernel computes. They call all work outside a module "forward".
        labelled = np.asarray(from_labels(profile.attribution).passes, object)
        found = np.where(np.isin(labelled, [Pass.BACKWARD, Pass.OPTIMIZER]), labelled, found)
    # Copying a batch to the GPU follows the loader.
    uploads = trace.timed["name"].str.startswith("Memcpy HtoD").to_numpy(bool)
    loads = (stretches["name"] == Pass.DATA).any()
    return np.where(uploads & loads & (found == Pass.FORWARD), Pass.DATA.value, found)


def _stretches(profile: Profile) -> pd.DataFrame:
    """The host's time in each step, cut into stretches: start, end and name, in order."""
    trace, marked = profile.trace, _marked(profile)
    steps = trace.steps if len(trace.steps) else trace.host
    bounds = list(zip(steps["start_ns"], steps["start_ns"] + steps["dur_ns"], strict=True))
    if trace.steps.empty and bounds:
        bounds = [(min(start for start, _ in bounds), max(end for _, end in bounds))]
    starts = [start for start, _, _ in marked]
    found: list[_Stretch] = []
    for start, end in bounds:
        inside = marked[bisect_left(starts, start) : bisect_left(starts, end)]
        found += _fill_gaps(inside, start, end)
    return pd.DataFrame(found, columns=["start", "end", "name"]).astype({"start": int, "end": int})


def _marked(profile: Profile) -> list[_Stretch]:
    """The ranges whose pass is known, in order of starting."""
    trace = profile.trace
    closure_ns = time_in_closure_ns(trace)
    host = trace.host[["start_ns", "dur_ns"]].copy()
    host["start_ns"] += closure_ns
    host["dur_ns"] -= closure_ns
    ranges = {name: host[named(trace, pattern)] for name, pattern in _MARKS.items()}
    if profile.has_attribution:  # A compiled optimizer has no range of its own.
        is_optimizer = np.asarray(from_labels(profile.attribution).passes) == Pass.OPTIMIZER
        launches = trace.timed["launch"].to_numpy()[is_optimizer]
        launched = host.iloc[launches[launches != NONE]]
        ranges[Pass.OPTIMIZER] = pd.concat([ranges[Pass.OPTIMIZER], launched])
    ranges[Pass.FORWARD] = host[_starts_forward(trace, closure_ns > 0)]
    found: list[_Stretch] = []
    for name, rows in ranges.items():
        union = Intervals.covering(rows)
        found += [(start, end, name) for start, end in zip(union.start, union.end, strict=True)]
    return sorted(found)


def _starts_forward(trace: Trace, has_closure: Array) -> Array:
    """Operators that record a backward node, and compiled regions, outside the marked ranges."""
    host = trace.host
    differentiable = of_kind(trace, HostKind.OPERATOR) & (host["sequence"] != NONE).to_numpy()
    found = differentiable | named(trace, "Torch-Compiled Region|CompiledFunction$")
    rows = np.flatnonzero(found)
    marks = named(trace, "|".join(_MARKS.values())) & ~has_closure
    found[rows[nearest(host["parent"].to_numpy(), marks, rows) != NONE]] = False
    return np.asarray(found)


def _fill_gaps(marked: list[_Stretch], start: int, end: int) -> Iterator[_Stretch]:
    trains = any(name is Pass.BACKWARD for _, _, name in marked)
    last_backward = max((at for at, _, name in marked if name is Pass.BACKWARD), default=end)
    reached, previous = start, None
    for begin, stop, name in marked:
        # Operators after the last backward pass, such as a metric's, are not a forward pass.
        is_late_forward = name is Pass.FORWARD and begin >= last_backward
        if is_late_forward or stop <= reached:
            continue
        if begin > reached:
            yield reached, begin, _between(previous, name, trains)
        yield max(begin, reached), min(stop, end), name
        reached, previous = min(stop, end), name
    yield reached, end, _between(previous, None, trains)


def _between(previous: Pass | None, following: Pass | None, trains: bool) -> Pass:
    if following is Pass.BACKWARD:
        return Pass.BACKWARD if previous is Pass.BACKWARD else Pass.FORWARD
    if following is Pass.OPTIMIZER and previous in (Pass.BACKWARD, Pass.OPTIMIZER):
        return Pass.OPTIMIZER
    if following is Pass.FORWARD or not (trains or following is Pass.DATA):
        return Pass.FORWARD
    return Pass.OTHER
