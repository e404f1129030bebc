"""Each tensor that the check compared with eager's."""

from collections import Counter
from dataclasses import asdict

from compiletui.errors import UsageError
from compiletui.nouns import counted
from compiletui.profiling.analysis import checks
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.analysis.text import file_and_line
from compiletui.profiling.records.measurements import Check, Outcome, TensorOutcome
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
    verb = "was skipped" if record.outcome is Outcome.SKIPPED else record.outcome
    caption = f"The check {verb}: {extent(record)}"
    if record.defined_at:
        caption += f"; the call's code starts at {file_and_line(record.defined_at)}"
    return View.of("check", COLUMNS, rows, caption)


def extent(record: Check) -> str:
    if not record.rows:
        return record.reason or "this run has no record of single tensors"
    counts = Counter(row.outcome for row in record.rows)
    count, verbs = counts[TensorOutcome.FAILED], ("differs from", "differ from")
    if not count:
        count, verbs = counts[TensorOutcome.PASSED], ("agrees with", "agree with")
    verb = verbs[0] if count == 1 else verbs[1]
    extent = f"{count} of {counted(len(record.rows), 'tensor')} {verb} eager's"
    if counts[TensorOutcome.UNCHECKED]:
        extent += f"; {counts[TensorOutcome.UNCHECKED]} could not be compared"
    return extent
