"""Each tensor that the check compared with eager's."""

from dataclasses import asdict

from compiletui.errors import UsageError
from compiletui.nouns import counted
from compiletui.profiling.analysis import checks
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.records.measurements import Outcome
from compiletui.profiling.views.table import Column, Kind, View

COLUMNS = (
    Column(
        "outcome", Kind.TEXT, "outcome", "passed, failed, or unchecked if it cannot be compared."
    ),
    Column(
        "error", Kind.NUMBER, "error", "The norm of its difference from eager's, over its norm."
    ),
    Column("allowed", Kind.NUMBER, "allowed", "The largest error that rounding would explain."),
    Column(
        "name", Kind.TEXT, "tensor", "An output, a gradient, or a tensor that the step changes."
    ),
    Column("reason", Kind.TEXT, "reason", "Why it failed, or could not be compared."),
)


def check(profile: Profile) -> View:
    record = profile.check
    if record is None:
        raise UsageError(f"{profile.title} was not checked: {profile.state.cause}")
    rows = [asdict(row) | {"outcome": row.outcome.value} for row in checks.worst_first(record)]
    if record.rows:
        extent = f"{record.tensors} of {counted(len(rows), 'tensor')} compared with eager's"
    else:
        extent = record.reason or "this run has no record of single tensors"
    verb = "was skipped" if record.outcome is Outcome.SKIPPED else record.outcome
    return View.of("check", COLUMNS, rows, f"The check {verb}: {extent}")
