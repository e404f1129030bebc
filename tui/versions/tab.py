"""The verdict on two versions, both loss curves, and a row for each compared step."""

from functools import partial

from textual.app import ComposeResult

from compiletui.profiling.records.measurements import Outcome
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.runs.run import Run
from compiletui.profiling.runs.versions.result import VersionsResult
from compiletui.profiling.speedup import Verdict
from compiletui.profiling.views import gains
from compiletui.profiling.views.column_units import column_format
from compiletui.profiling.views.table import Kind
from compiletui.profiling.views.versions import answer, curves, wording
from compiletui.profiling.views.versions.curves import LossCurves
from compiletui.profiling.views.versions.trajectory import trajectory
from compiletui.tui.tables.rows import TableLayout, ViewRows
from compiletui.tui.tables.tab import ViewTab
from compiletui.tui.toolkit.drawing.facts import Fact, flowed
from compiletui.tui.toolkit.drawing.spans import Line, abridged, indented, line, paragraphs
from compiletui.tui.toolkit.drawing.style import Style
from compiletui.tui.toolkit.widgets.canvas import Banner
from compiletui.tui.toolkit.widgets.pane import Pane

_STYLES = {Outcome.FAILED: Style.BAD, Outcome.SKIPPED: Style.WARN}
_MARKS = {
    curves.BEFORE_MARK: (curves.BEFORE_MARK, Style.BEFORE),
    curves.AFTER_MARK: (curves.AFTER_MARK, Style.AFTER),
    curves.BOTH_MARK: (curves.BOTH_MARK, Style.PLAIN),
    curves.DIFFERENCE_MARK: ("│", Style.BAD),
}
_MOST_HEADLINE_LINES = 4


class LossPane(Pane):
    """Both versions' loss, with a line at the first step that differs."""

    def __init__(self) -> None:
        super().__init__("Loss")
        self.curves: LossCurves | None = None

    def title_note(self) -> Line:
        before, after, both, _ = _MARKS.values()
        return line(before, " before  ", after, " after  ", both, " both")

    def body(self, width: int, height: int) -> list[Line]:
        lines = self.curves.as_text(width - 2, height) if self.curves else []
        return [
            line(" ", (margin, Style.FAINT), *(_MARKS.get(mark, mark) for mark in marks))
            for margin, marks in lines
        ]


class VersionsTab(ViewTab):
    """The `trajectory` view, under the verdict and the curves."""

    has_own_layout = True

    def __init__(self, run: Run) -> None:
        super().__init__("Result")
        self.panes = [self.table]
        self.detail.display = False
        self.losses = LossPane()
        self.losses.display = False
        self.result: VersionsResult | None = None
        self.notices: tuple[Notice, ...] = ()
        self._run = run
        self._has_placed_cursor = False

    def compose(self) -> ComposeResult:
        yield Banner(lambda width: indented(self.preface(width - 2)))
        yield self.losses
        yield self.table

    def fetch(self) -> ViewRows:
        result = VersionsResult.read(self._run)
        self.result, self.notices = result, answer.warnings(result)
        painters = {name: partial(_error, name) for name in ("error", "allowed")}
        layout = TableLayout(painters=painters, name="tensor", name_width=18)
        return ViewRows(trajectory(result), layout)

    def loaded(self, rows: ViewRows) -> None:
        assert self.result is not None
        self.table.heading = "Step by step"
        self.table.when_empty = "The steps show here once both versions have taken them."
        if self.result.outcome:
            self.table.when_empty = "No step was compared. Each version's log has a tab."
        self.losses.curves = LossCurves.of(rows.view)
        self.losses.display = self.losses.curves is not None
        first_step = self.result.training.first_step if self.result.training else None
        if first_step and not self._has_placed_cursor:
            self._has_placed_cursor = True
            rows.move_to(rows.find("step", first_step) or 0)

    def preface(self, width: int) -> list[Line]:
        result = self.result
        if result is None:
            return []
        style = Style.STRONG | _STYLES.get(result.outcome or Outcome.PASSED, Style.PLAIN)
        lines = abridged(wording.headline(result), width, _MOST_HEADLINE_LINES, style)
        lines += flowed(_facts(result), width)
        if advice := wording.advice(result):
            lines += paragraphs(f"Next: {advice}", width)
        return lines


def _facts(result: VersionsResult) -> list[Fact]:
    """What the headline leaves out."""
    facts: list[Fact] = []
    if not result.is_finished:
        for cell in result.cells:
            state = cell.state
            facts.append((f"{cell.plan.version}:", [(state.phase or state.status, Style.ACCENT)]))
    if result.training and result.outcome is Outcome.FAILED:
        facts.append(("first shows", wording.place(result.training)))
    if gain := result.gain:
        direction = "" if gain.verdict is Verdict.NOISE else f" {gain.verdict}"
        facts.append(("95% interval", gains.interval(gain) + direction))
    elif result.walls_us:
        facts.append(("step time", _change(Kind.MICROS, result.walls_us)))
    if all(result.peaks_bytes):
        facts.append(("peak memory", _change(Kind.BYTES, result.peaks_bytes)))
    return facts


def _change(kind: Kind, values: tuple[float | None, float | None]) -> str:
    return " → ".join(map(column_format(kind, values), values))


def _error(column: str, rows: ViewRows, row: int, width: int) -> Line:
    """An error and its limit are written alike, so that they can be compared by eye."""
    value, allowed = rows.value(row, column), rows.value(row, "allowed")
    if value is None:
        return []
    is_beyond = allowed is not None and value > allowed
    return [(f"{value:.2e}" if value else "0", Style.BAD if is_beyond else Style.PLAIN)]
