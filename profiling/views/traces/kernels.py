"""Time by kernel."""

import pandas as pd

from compiletui.profiling.analysis.kernels.families import classify
from compiletui.profiling.analysis.kernels.totals import by_kernel
from compiletui.profiling.trace.kinds import Array
from compiletui.profiling.trace.model import Trace
from compiletui.profiling.views.table import Column, Kind, View
from compiletui.profiling.views.traces.captions import per_step

COLUMNS = (
    Column("step_us", Kind.MICROS, "per step", "Its summed time, per step."),
    Column("share", Kind.SHARE, "share", "Its part of all kernels' time."),
    Column("step_calls", Kind.COUNT, "calls", "How often it ran, per step."),
    Column("calls", Kind.COUNT, "all calls", "How often it ran in the whole trace.", brief=False),
    Column("mean_us", Kind.MICROS, "mean", "The mean time of a call."),
    Column("min_us", Kind.MICROS, "min", "Its shortest call.", brief=False),
    Column("max_us", Kind.MICROS, "max", "Its longest call.", brief=False),
    Column("total_us", Kind.MICROS, "total", "Its summed time in the whole trace.", brief=False),
    Column("family", Kind.TEXT, "family", "The kind of work that it does."),
    Column("short_name", Kind.TEXT, "kernel", "Its name, shortened for people."),
    Column("name", Kind.TEXT, "whole name", "Its name in the trace.", brief=False),
)


def kernels(trace: Trace, among: Array | slice = slice(None)) -> View:
    """`among` narrows it to some rows of `trace.timed`."""
    rows = by_kernel(trace, among)
    total = rows["total_ns"]
    rows = rows.assign(
        step_us=trace.step_us(total),
        share=total / trace.timed["dur_ns"].sum(),
        step_calls=rows["calls"] / trace.step_count,
        mean_us=total / (1000 * rows["calls"]),
        min_us=rows["min_ns"] / 1000,
        max_us=rows["max_ns"] / 1000,
        total_us=total / 1000,
    )
    return View.of("kernels", COLUMNS, rows, per_step(trace), trace.warnings)


FAMILY_COLUMNS = (*COLUMNS[:4], Column("name", Kind.TEXT, "family", "The kind of work."))


def by_family(trace: Trace) -> View:
    durations = trace.timed["dur_ns"].groupby(classify(trace), observed=True)
    total = durations.sum().sort_values(ascending=False)
    rows = pd.DataFrame(
        {"step_us": trace.step_us(total), "share": total / total.sum(), "calls": durations.size()},
        index=total.index,
    )
    rows["step_calls"] = rows["calls"] / trace.step_count
    rows["name"] = rows.index.astype(str)
    return View.of("families", FAMILY_COLUMNS, rows, per_step(trace), trace.warnings)
