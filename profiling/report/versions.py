"""The head of the report of two versions of a job: the verdict, and both loss curves."""

from dataclasses import dataclass, replace

from compiletui.nouns import counted
from compiletui.profiling.records.measurements import Outcome
from compiletui.profiling.report.section import TONES, KeyFigure, speedup_figure
from compiletui.profiling.report.tables import ReportTable, table_of
from compiletui.profiling.runs.versions.result import VersionsResult
from compiletui.profiling.views import units
from compiletui.profiling.views.table import View
from compiletui.profiling.views.versions import wording
from compiletui.profiling.views.versions.curves import LossCurves
from compiletui.profiling.views.versions.trajectory import trajectory

_OUTCOME_TONES = {Outcome.PASSED: "good", Outcome.FAILED: "bad", Outcome.SKIPPED: "warn"}
_STEPS_BEFORE_THE_DIFFERENCE = 3
_TEXT_CHART = (72, 9)


@dataclass(frozen=True)
class VersionsPart:
    """What the templates print of the verdict."""

    headline: str
    tone: str
    figures: list[KeyFigure]
    details: list[str]
    advice: str | None
    curves: LossCurves | None
    steps: ReportTable | None

    @property
    def text_chart(self) -> str:
        """For Markdown, since a pull request shows no inline picture."""
        lines = self.curves.as_text(*_TEXT_CHART) if self.curves else []
        return "\n".join(f"{margin}{marks}".rstrip() for margin, marks in lines)


def part_of(result: VersionsResult) -> VersionsPart:
    view = trajectory(result)
    tone = _OUTCOME_TONES[result.outcome] if result.outcome else ""
    if result.outcome is Outcome.PASSED:
        tone = TONES[result.gain.verdict] if result.gain else ""
    return VersionsPart(
        wording.headline(result),
        tone,
        _figures(result),
        wording.details(result),
        wording.advice(result),
        LossCurves.of(view),
        None if view.frame.empty else _steps(view, result),
    )


def _steps(view: View, result: VersionsResult) -> ReportTable:
    """It starts shortly before the first difference, so that this shows however late it comes."""
    first_step = result.training.first_step if result.training else None
    start = (first_step or 0) - _STEPS_BEFORE_THE_DIFFERENCE
    shown = view.frame[view.frame["step"] >= start].reset_index(drop=True)
    caption = "Each step's loss, and the tensor that came nearest to its limit or furthest beyond"
    table = table_of(replace(view, frame=shown, caption=caption), "Step by step")
    rows = [
        replace(row, is_total=step == first_step)
        for row, step in zip(table.rows, shown["step"], strict=False)
    ]
    return replace(table, rows=rows, left_out=len(view.frame) - len(rows))


def _figures(result: VersionsResult) -> list[KeyFigure]:
    found = []
    if result.gain:
        found.append(speedup_figure(result.gain))
    if result.outcome:
        steps = result.training.steps if result.training else 0
        note = f"{counted(steps, 'step')} compared" if steps else ""
        found.append(KeyFigure("check", result.outcome.value, note, _OUTCOME_TONES[result.outcome]))
    if result.walls_us:
        before, after = map(units.duration, result.walls_us)
        found.append(KeyFigure("step", after, f"before {before}"))
    before_bytes, after_bytes = result.peaks_bytes
    if before_bytes and after_bytes:
        note = f"before {units.size(before_bytes)}"
        found.append(KeyFigure("peak memory", units.size(after_bytes), note))
    return found
