"""Time by operator and input shapes."""

import pandas as pd

from compiletui.profiling.analysis.events.operators import by_operator
from compiletui.profiling.trace.model import Trace
from compiletui.profiling.views.table import Column, Kind, View
from compiletui.profiling.views.traces.captions import per_step

COLUMNS = (
    Column(
        "step_us",
        Kind.MICROS,
        "per step",
        "The time of the kernels that it launched itself; on the CPU, its own time.",
    ),
    Column("share", Kind.SHARE, "share", "Its part of all operators' time."),
    Column("step_calls", Kind.COUNT, "calls", "How often it was called, per step."),
    Column("calls", Kind.COUNT, "all calls", "The same in the whole trace.", brief=False),
    Column("name", Kind.TEXT, "operator", "The innermost operator around the launch."),
    Column("shapes", Kind.TEXT, "shapes", "The shapes of its inputs, where they were recorded."),
)


def operators(trace: Trace) -> View:
    return operator_view(trace, by_operator(trace))


def operator_view(trace: Trace, rows: pd.DataFrame) -> View:
    total = rows["total_ns"]
    rows = rows.assign(
        step_us=trace.step_us(total),
        step_calls=rows["calls"] / trace.step_count,
        share=total / total.sum(),
        shapes=rows["shapes"].where(rows["shapes"] != ""),
    )
    return View.of("operators", COLUMNS, rows, per_step(trace), trace.warnings)
