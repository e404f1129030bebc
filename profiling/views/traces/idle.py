"""The GPU's idle time, by cause."""

from compiletui.profiling.analysis.timeline.idle import MEANINGS, idle_by_cause
from compiletui.profiling.trace.model import Trace
from compiletui.profiling.views.table import Column, Kind, View
from compiletui.profiling.views.traces.captions import needs_gpu, per_step

COLUMNS = (
    Column("step_us", Kind.MICROS, "per step", "Idle time between the first and last kernel."),
    Column("share", Kind.SHARE, "share", "Its part of the device's idle time."),
    Column("step_gaps", Kind.COUNT, "gaps", "The gaps that it had a part in, per step."),
    Column("gaps", Kind.COUNT, "all gaps", "The same in the whole trace.", brief=False),
    Column("longest_us", Kind.MICROS, "longest", "Its largest part of one gap."),
    Column("device", Kind.COUNT, "GPU", "The index of the device."),
    Column("cause", Kind.TEXT, "cause", "Why the next kernel had not started."),
    Column("meaning", Kind.TEXT, "meaning", "The cause in a sentence.", brief=False),
)


def idle(trace: Trace) -> View:
    rows = idle_by_cause(trace)
    rows = rows.assign(
        step_us=trace.step_us(rows["total_ns"]),
        share=rows["total_ns"] / rows.groupby("device")["total_ns"].transform("sum"),
        step_gaps=rows["gaps"] / trace.step_count,
        longest_us=rows["longest_ns"] / 1000,
        meaning=rows["cause"].map(MEANINGS),
    )
    caption = f"{per_step(trace, 'GPU idle time')}; the profiler inflates it"
    return View.of("idle", COLUMNS, rows, caption, trace.warnings + needs_gpu(trace))
