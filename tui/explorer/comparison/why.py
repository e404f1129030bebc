"""Whether a cell is faster, where the difference comes from, and what to try next."""

import itertools
from dataclasses import replace
from functools import partial

from textual.app import ComposeResult
from textual.containers import Container

from compiletui.profiling.analysis.explain.wall_change import step_times
from compiletui.profiling.views.comparison import narrowing, why
from compiletui.profiling.views.table import View
from compiletui.tui.explorer import layouts
from compiletui.tui.explorer.comparison.fusion import open_fusions
from compiletui.tui.explorer.comparison.step_bars import StepBar, step_bars
from compiletui.tui.explorer.comparison.tab import ComparedTab
from compiletui.tui.explorer.findings import Finding, FindingsPane
from compiletui.tui.explorer.subject import ShownSide, Subject
from compiletui.tui.explorer.subject_page import SubjectPage
from compiletui.tui.explorer.view_tab import NamedViewTab
from compiletui.tui.results import cell_text
from compiletui.tui.tables.layouts import with_painters
from compiletui.tui.tables.rows import TableLayout, ViewRows
from compiletui.tui.tables.small import small_table
from compiletui.tui.toolkit.actions import action
from compiletui.tui.toolkit.drawing import charts
from compiletui.tui.toolkit.drawing.spans import Line, indented, paragraphs
from compiletui.tui.toolkit.drawing.style import Style
from compiletui.tui.toolkit.jobs import in_thread
from compiletui.tui.toolkit.page import CHROME_LINES
from compiletui.tui.toolkit.rows import Rows
from compiletui.tui.toolkit.widgets.canvas import Banner
from compiletui.tui.toolkit.widgets.document import Content

_WATERFALL_HELP = (
    "A waterfall: each bar starts where the one above ended, from the baseline's wall time to "
    "this cell's. Solid bars save time, and hatched ones cost it."
)


_FINDING_LINES = 8
_BARS_FROM_LINES = 28
_BREAKDOWNS = {"why": "kind of work", "passes": "pass", "families": "kernel family"}
_NARROWINGS = {"why": narrowing.of_cause, "passes": narrowing.of_pass}


class WhyTab(ComparedTab):
    """The verdict, the change in time by cause, and the findings."""

    has_own_layout = True

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject, "why")
        self.findings = FindingsPane(self.trial_result)
        self.panes = [self.table, self.findings, self.detail]
        self.add_class("why")
        self.show_placeholder("Loading…")
        self.sides: list[StepBar] = []
        """A bar for each side, once it has been read."""
        self._sentence = ""
        self._breakdown = "why"
        self._found_for: Subject | None = None

    def compose(self) -> ComposeResult:
        yield Banner(self._headline)
        yield Container(
            Container(self.table, self.findings, classes="stack"), self.detail, classes="row"
        )

    def fetch(self) -> ViewRows:
        subject = self.subject
        view = subject.view("why")
        self._sentence = view.caption
        if self._breakdown != "why":
            view = subject.view(self._breakdown)
        elif self.app.is_short:
            view = why.largest_first(view)  # So that what scrolls out of sight matters least.
        self.sides = _side_bars(subject)
        layout = with_painters(layouts.two_sided(subject), bar=_waterfall)
        if view.name == "passes":
            view, layout = _with_host_times(view, layout)
        rows = ViewRows(view, layout)
        for field in rows.fields:
            if field.name == "bar":
                field.width, field.help = 13, _WATERFALL_HELP
        return rows

    async def load(self) -> None:
        subject = self.subject

        async def find() -> None:
            self.findings.show(await in_thread(partial(subject.view, "findings")))

        try:
            await super().load()
        finally:
            # Only now, since the findings reuse the matching that the table has just computed.
            if self._found_for is not subject and subject is self.subject:
                self._found_for = subject
                failed = self.findings.show_placeholder
                self.app.spawn(self, "findings", find, failed, hold_keys=True)
        what = "Wall time" if self._breakdown == "why" else subject.trace().clock
        self.table.heading = f"{what} per step, by {_BREAKDOWNS[self._breakdown]}"

    def sync_panes(self) -> None:
        """The table gets the lines that it needs, as long as the first finding still shows."""
        super().sync_panes()
        width, height = self.app.size
        room = height - CHROME_LINES - len(self._headline(width)) - _FINDING_LINES
        wanted = self.rows.count + 3 if self.rows else 5
        self.table.styles.height = min(wanted, max(room, 6))

    def invalidate(self) -> None:
        super().invalidate()
        self.sides, self._sentence, self._found_for = [], "", None

    def fail(self, cause: str) -> None:
        self._sentence = ""
        self.table.show_placeholder(cause, Style.WARN)

    def bars(self) -> list[StepBar]:
        return self.sides

    def verdict(self, width: int) -> list[Line]:
        return paragraphs(self._sentence, width, Style.STRONG) if self.subject.compared else []

    def links(self, width: int) -> list[Line]:
        """Returns the lines under the verdict that lead to other results."""
        return []

    def trial_result(self, finding: Finding) -> Line:
        """Says what became of trying a finding's advice. Only a cell's page can try it."""
        return []

    def _headline(self, width: int) -> list[Line]:
        # A short terminal leaves the bars out, since the table's total has the same wall times.
        bars = [] if self.app.size.height < _BARS_FROM_LINES and self._sentence else self.bars()
        plan = self.subject.profile().plan
        on_gpu = plan is None or plan.device != "cpu"
        lines = [
            *self.verdict(width - 2),
            *self.links(width - 2),
            *(step_bars(bars, on_gpu, width - 2) if bars else []),
        ]
        return indented(lines)

    def describe(self, rows: ViewRows, row: int) -> Content:
        if rows.view.name != "why" or rows.value(row, "is_family"):
            return super().describe(rows, row)
        view = self.subject.view("host")
        return lambda width: [
            *paragraphs(view.caption, width, Style.FAINT),
            *small_table(view, width),
        ]

    @action(
        "enter",
        "drill in",
        "Open what is behind this row",
        footer=9,
        when=lambda tab: tab.here("label"),
    )
    def open_row(self) -> None:
        subject, label = self.subject, self.here("label")
        if self._breakdown == "why" and not self.here("is_family"):
            self.app.show(SubjectPage("the host", subject, [NamedViewTab(subject, "host")]))
        elif subject.comparison.by_source and self._breakdown in _NARROWINGS:
            open_fusions(
                self.app, label, subject, partial(_NARROWINGS[self._breakdown], label=label)
            )
        else:
            super().open_row()

    @action(
        "p",
        "split by",
        "Split the change by pass, by kernel family, or by kind of work",
        footer=7,
        when=lambda tab: tab.rows,
    )
    def next_breakdown(self) -> None:
        names = list(_BREAKDOWNS)
        self._breakdown = names[(names.index(self._breakdown) + 1) % len(names)]
        self.table.rows = Rows()
        self.table.show_placeholder("Loading…")
        self.reload()

    @action(
        "tab",
        "findings",
        "Move to the findings",
        footer=7,
        when=lambda tab: tab.pane is tab.table and tab.findings.finding,
    )
    def to_findings(self) -> None:
        self.give_keys(self.findings)


def _with_host_times(view: View, layout: TableLayout) -> tuple[View, TableLayout]:
    """Data loading takes only host time, so for passes that comes before the bar."""
    host = "before_host_us", "after_host_us"
    has_time = view.frame[["before_us", "after_us", *host]].gt(0).any(axis=1)
    layout = replace(
        layout,
        columns=(*layout.columns, *host),
        optional=(*host, *layout.optional),
        summed=(*layout.summed, *host),
    )
    return View.of(view.name, view.columns, view.frame[has_time], warnings=view.warnings), layout


def _side_bars(subject: Subject) -> list[StepBar]:
    """Eager's time is the one taken beside the second side, so the bars agree with the speed-up."""
    verdicts = {
        ShownSide.BEFORE: [("baseline", Style.FAINT)],
        ShownSide.AFTER: cell_text.gain(subject.comparison.speedup),
    }
    return [
        StepBar(
            subject.names[side],
            times.wall_us,
            times.busy_us,
            subject.profile(side).totals.kernels,
            verdicts[side if subject.compared else ShownSide.BEFORE],
            Style.BEFORE if side is ShownSide.BEFORE else Style.AFTER,
        )
        for side, times in zip(ShownSide, step_times(subject.comparison), strict=True)
        if side in subject.names
    ]


def _waterfall(rows: ViewRows, row: int, width: int) -> Line:
    """Draws a row's bar, which starts where the bar of the row above it ends."""
    order = list(rows.order)
    start = sum(rows.value(each, "before_us") or 0 for each in order)
    changes = (rows.value(each, "delta_us") or 0 for each in order)
    levels = list(itertools.accumulate(changes, initial=start))
    at = order.index(row)
    # The scale starts at the lowest level and not at zero, so that the changes fill the width.
    low = min(levels)
    return charts.floating_bar(levels[at] - low, levels[at + 1] - low, max(levels) - low, width)
