"""Compute against communication."""

from collections.abc import Collection
from statistics import fmean

from compiletui.profiling.analysis.text import duration
from compiletui.profiling.analysis.timeline.communication import Breakdown, breakdowns
from compiletui.profiling.trace.model import Trace
from compiletui.profiling.views.table import Column, Kind, View
from compiletui.profiling.views.traces.captions import needs_gpu, per_step

COLUMNS = (
    Column("step_us", Kind.MICROS, "per step", "The time spent in this state."),
    Column("share", Kind.SHARE, "share", "Its part of the time from first kernel to last."),
    Column("device", Kind.COUNT, "GPU", "The index of the device."),
    Column("state", Kind.TEXT, "state", "What the device was running."),
)


def communication(trace: Trace) -> View:
    rows: list[dict[str, object]] = []
    by_device = breakdowns(trace)
    for device, time in by_device.items():
        states = {
            "compute only": time.compute_only,
            "compute and communication": time.overlapped,
            "exposed communication": time.exposed,
            "transfers only": time.transfer_only,
            "idle": time.idle,
        }
        for state, micros in states.items():
            share = micros / time.span if time.span else None
            rows.append({"step_us": micros, "share": share, "device": device, "state": state})
    warnings = trace.warnings + needs_gpu(trace)
    caption = f"{exposure(by_device.values())} {per_step(trace, 'GPU time')}".lstrip()
    return View.of("communication", COLUMNS, rows, caption, warnings)


def exposure(devices: Collection[Breakdown]) -> str:
    """A sentence on how much communication no compute hides, or "" if there is none."""
    if not any(each.communication for each in devices):
        return ""
    exposed = fmean(each.exposed for each in devices)
    total = fmean(each.communication for each in devices)
    return (
        f"{exposed / total:.0%} of communication is exposed, with no compute beside it "
        f"({duration(exposed)} of {duration(total)})."
    )
