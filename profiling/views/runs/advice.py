"""The changes that are worth making to a job, in order."""

from compiletui.nouns import counted
from compiletui.profiling.analysis import wall_time
from compiletui.profiling.analysis.advice.plan import Advice, AdviceRow
from compiletui.profiling.analysis.findings.finding import WORTH_SAYING
from compiletui.profiling.analysis.text import duration
from compiletui.profiling.profiles.run import RunProfiles
from compiletui.profiling.runs.run import Cell
from compiletui.profiling.views.table import Column, Kind, View, location_columns

COLUMNS = (
    Column("action", Kind.TEXT, "do this, in order", "The change to make."),
    Column("where", Kind.TEXT, "line", "The line that has the most to do with it."),
    Column("expected_wall_us", Kind.MICROS, "step", "With this row and those above it applied."),
    Column("expected_speedup", Kind.RATIO, "in all", "The step as it is, over that."),
    Column(
        "changes_arithmetic", Kind.FLAG, "other results", "By a lower precision, or other batches."
    ),
    Column("reason", Kind.TEXT, "because", "What was measured.", brief=False),
    Column("code", Kind.TEXT, "code", "The kind of change.", brief=False),
    Column("file", Kind.TEXT, "file", "That line's file.", brief=False),
    Column("line", Kind.COUNT, "number", "That line's number.", brief=False),
    Column("try_backend", Kind.TEXT, "try", "The backend that tests it.", brief=False),
    Column("try_params", Kind.OBJECT, "with", "The parameters to change for it.", brief=False),
)


def advice(run: RunProfiles, cell: Cell) -> View:
    profile, plan = run.profile(cell), run.advice(cell)
    rows = [_row(row, plan) for row in plan.rows]
    has_compiled = any(not run.profile(other).is_uncompiled for other in run.same_work(cell))
    caption = _caption(plan, has_compiled)
    if not has_compiled:
        caption += ". Compiling was not measured"
    return View.of("advice", COLUMNS, rows, caption, wall_time.notices(profile))


def _row(row: AdviceRow, plan: Advice) -> dict[str, object]:
    change, candidate = row.change, row.change.candidate
    return {
        "action": change.action,
        "expected_wall_us": row.expected_us,
        "expected_speedup": plan.wall_us / row.expected_us,
        "changes_arithmetic": change.changes_arithmetic,
        "reason": change.reason,
        "code": change.code,
        "try_backend": str(candidate.backend) if candidate else None,
        "try_params": dict(candidate.params) if candidate and candidate.params else None,
        **location_columns(change.location),
    }


def _caption(plan: Advice, has_compiled: bool) -> str:
    if not (plan.rows or has_compiled):
        return f"No known change saves {WORTH_SAYING:.0%} of the step"
    if not plan.rows:
        return f"Nothing is left worth doing: no known change saves {WORTH_SAYING:.0%} of the step"
    return (
        f"{counted(len(plan.rows), 'change')} should take the step from {duration(plan.wall_us)} "
        f"to about {duration(plan.rows[-1].expected_us)}"
    )
