"""A step's time and its idle share as a trace shows them, under the profiler."""

from statistics import fmean

from compiletui.profiling.analysis.events import intervals
from compiletui.profiling.trace.model import Trace


def step_us(trace: Trace) -> float:
    """The mean step on the host or, if that is longer, on a GPU, which may lag behind it.

    A trace that marks no steps counts as one step.
    """
    if trace.steps.empty:
        host_ns = intervals.Intervals.covering(trace.host[["start_ns", "dur_ns"]]).span
    else:
        host_ns = int(trace.steps["dur_ns"].sum())
    pauses_ns = intervals.pauses(trace.work).groupby("device")["dur_ns"].sum()
    gpus_ns = [busy + int(pauses_ns.get(device, 0)) for device, busy in _busy_ns(trace).items()]
    return float(trace.step_us(max([host_ns, *gpus_ns])))


def idle_share(trace: Trace) -> float | None:
    """The part of that step in which a GPU had nothing to do. Of several GPUs, the mean."""
    whole_us = step_us(trace)
    if trace.work.empty or not whole_us:
        return None
    return 1 - float(trace.step_us(fmean(_busy_ns(trace).values()))) / whole_us


def _busy_ns(trace: Trace) -> dict[object, int]:
    return {device: intervals.busy_ns(trace, work) for device, work in trace.work.groupby("device")}
