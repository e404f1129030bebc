"""A row for each step that both versions took from the same start."""

from compiletui.profiling.runs.versions.result import VersionsResult
from compiletui.profiling.views.table import Column, Kind, View
from compiletui.profiling.views.versions import wording

COLUMNS = (
    Column("step", Kind.COUNT, "step", "Steps count from 1."),
    Column("before_loss", Kind.LOSS, "loss before", "The loss before the edit."),
    Column("after_loss", Kind.LOSS, "loss after", "The loss after it."),
    Column("error", Kind.NUMBER, "error", "The relative error of the step's worst tensor."),
    Column("allowed", Kind.NUMBER, "allowed", "The largest error that rounding explains in it."),
    Column("tensor", Kind.TEXT, "worst tensor", "The nearest to its limit, or furthest beyond."),
    Column(
        "first_difference",
        Kind.TEXT,
        "first difference",
        "On the first step that differs, what differs first.",
        brief=False,
    ),
)


def trajectory(result: VersionsResult) -> View:
    training, caption = result.training, wording.check_sentence(result)
    if training is None:
        return View.of("trajectory", COLUMNS, [], caption)
    rows: list[dict[str, object]] = [dict(vars(step)) for step in training.trajectory]
    for row in rows:
        if training.first_difference and row["step"] == training.first_step:
            row["first_difference"] = training.first_difference.value
    return View.of("trajectory", COLUMNS, rows, caption, training.warnings)
