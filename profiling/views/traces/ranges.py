"""Time by annotation, by module and by Python frame."""

import pandas as pd

from compiletui.profiling.analysis.events import ranges
from compiletui.profiling.trace.model import Trace
from compiletui.profiling.views.table import Column, Kind, View
from compiletui.profiling.views.traces.captions import not_recorded, per_step

COLUMNS = (
    Column("step_us", Kind.MICROS, "per step", "The time of the kernels launched inside it."),
    Column("own_us", Kind.MICROS, "own", "The part of that which is in no other row inside it."),
    Column("host_us", Kind.MICROS, "host", "How long it lasted on the host, per step."),
    Column("own_host_us", Kind.MICROS, "own host", "That, less the rows inside it.", brief=False),
    Column("step_calls", Kind.COUNT, "calls", "How often it was entered, per step."),
    Column("calls", Kind.COUNT, "all calls", "The same in the whole trace.", brief=False),
    Column("name", Kind.TEXT, "name", "Its name in the trace."),
    Column("inside", Kind.TEXT, "inside", "The row that it first ran inside.", brief=False),
)


def annotations(trace: Trace) -> View:
    return _view("annotations", trace, ranges.annotations(trace), "record_function() ranges")


def modules(trace: Trace) -> View:
    return _view("modules", trace, ranges.modules(trace), "with_stack=True")


def frames(trace: Trace) -> View:
    return _view("frames", trace, ranges.frames(trace), "with_stack=True")


def _view(name: str, trace: Trace, rows: pd.DataFrame, how: str) -> View:
    rows = rows.assign(
        step_us=trace.step_us(rows["total_ns"]),
        step_calls=rows["calls"] / trace.step_count,
        own_us=trace.step_us(rows["own_ns"]),
        host_us=trace.step_us(rows["host_ns"]),
        own_host_us=trace.step_us(rows["own_host_ns"]),
        inside=rows["inside"].where(rows["inside"] != ""),
    )
    warnings = trace.warnings + not_recorded(rows, name, how)
    return View.of(name, COLUMNS, rows, per_step(trace), warnings)
