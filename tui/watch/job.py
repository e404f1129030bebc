"""The first screen of a watched job: where it stands, its history and its findings."""

from textual.app import ComposeResult

from compiletui.profiling.analysis.text import file_and_line
from compiletui.profiling.analysis.watch.findings import JobHealth
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.runs.run import Run
from compiletui.profiling.views import units
from compiletui.profiling.views.watch import headline
from compiletui.profiling.views.watch.charts import HistoryChart, charts
from compiletui.profiling.views.watch.findings import findings
from compiletui.tui.explorer.findings import FindingsPane
from compiletui.tui.results.lines import FileTab
from compiletui.tui.toolkit.actions import action
from compiletui.tui.toolkit.dialogs.reader import TextDialog
from compiletui.tui.toolkit.drawing.charts import columns
from compiletui.tui.toolkit.drawing.spans import Line, fit, line, paragraphs, styled, wrap
from compiletui.tui.toolkit.drawing.style import Style
from compiletui.tui.toolkit.page import Page
from compiletui.tui.toolkit.tab import Tab
from compiletui.tui.toolkit.widgets.canvas import Banner
from compiletui.tui.toolkit.widgets.pane import Pane

_MOST_CHARTS = 4
_CHARTS_WHEN_SHORT = 2
_MOST_HEADLINE_LINES = 4
_LEAST_LISTED = 3
_MARGIN = 11


class ChartPane(Pane):
    """One figure over the job's steps. Its columns change colour from where a rise began."""

    def __init__(self) -> None:
        super().__init__(classes="history")
        self.chart: HistoryChart | None = None

    def title_note(self) -> Line:
        if self.chart is None:
            return []
        return [(self.chart.note, Style.WARN if self.chart.marks else Style.PLAIN)]

    def body(self, width: int, height: int) -> list[Line]:
        chart, count = self.chart, max(width - _MARGIN - 2, 1)
        if chart is None:
            return []
        calm = min((int(chart.across(step) * count) for step in chart.marks), default=count)
        lines = []
        for row, [(text, style)] in enumerate(columns(chart.heights(count), height)):
            margin = ("" if row else f"{chart.top_label} ").rjust(_MARGIN)
            lines.append([(margin, Style.FAINT), (text[:calm], style), (text[calm:], Style.WARN)])
        return lines


class WatchFindingsPane(FindingsPane):
    """A watched job's findings. A line for each, and below them the one under the cursor."""

    def __init__(self, run: Run) -> None:
        super().__init__()
        self.remove_class("findings")
        self._run = run

    def legend(self) -> list[tuple[str, str]]:
        return [
            ("order", "The most urgent finding comes first."),
            ("charts", "They begin at zero. The step time is without evaluations and checkpoints."),
        ]

    def body(self, width: int, height: int) -> list[Line]:
        if self.finding is None:
            return []
        texts = [line(self.finding["message"]), [(f"→ {self.finding['advice']}", Style.FAINT)]]
        spelled = [line("  ", *row) for text in texts for row in wrap(text, width - 3)]
        count = max(height - len(spelled), _LEAST_LISTED)
        top = max(self.cursor + 1 - count, 0)
        listed = list(range(len(self.items)))[top : top + count]
        self._on_line = listed
        return [*(self._head(index, width - 1) for index in listed), *spelled]

    def _head(self, index: int, width: int) -> Line:
        finding, here = self.items[index], index == self.cursor
        stake_us = finding["at_stake_us"]
        head = line(
            "▸" if here else " ",
            (finding["code"], Style.WARN),
            f"  +{units.duration(stake_us)}" if stake_us else "",
            (f"  {finding['where']}" if finding["where"] else "", Style.ACCENT),
            f"  from step {finding['step']:,}",
        )
        return styled(fit(head, width), Style.CURSOR) if here else head

    @action(
        "enter",
        "source",
        "Go to this finding's line",
        footer=9,
        when=lambda pane: pane.finding and pane.finding["line"],
        why_not="There is no finding with a line under the cursor.",
    )
    def show_line(self) -> None:
        finding = self.items[self.cursor]
        place = SourceLocation("", finding["file"], finding["line"])
        self.app.show(Page(file_and_line(place), [FileTab(self._run, place)]))

    @action(
        "i",
        "evidence",
        "Read this finding with its stacks and sizes",
        footer=8,
        when=lambda pane: pane.finding,
    )
    def read(self) -> None:
        finding = self.items[self.cursor]
        text = "\n".join([finding["message"], f"→ {finding['advice']}", *finding["details"]])
        self.app.show(TextDialog(finding["code"], lambda width: paragraphs(text, width), text))


class WatchTab(Tab):
    """The headline, a chart for the step time and for each memory, and the findings."""

    def __init__(self, run: Run, health: JobHealth) -> None:
        self.findings = WatchFindingsPane(run)
        super().__init__("Job", self.findings)
        self._chart_panes = [ChartPane() for _ in range(_MOST_CHARTS)]
        self.show(health)

    def compose(self) -> ComposeResult:
        yield Banner(self._headline, most=_MOST_HEADLINE_LINES)
        yield from self._chart_panes
        yield Banner(self._axis)
        yield self.findings

    def show(self, health: JobHealth) -> None:
        self._health, self._charts = health, charts(health)
        self.findings.show(findings(health))

    def sync_panes(self) -> None:
        shown = self._charts[:_CHARTS_WHEN_SHORT] if self.app.is_short else self._charts
        for index, pane in enumerate(self._chart_panes):
            pane.display = index < len(shown)
            if pane.display:
                pane.chart, pane.heading = shown[index], shown[index].title

    def _headline(self, width: int) -> list[Line]:
        """The news has a line even if there is none, so that nothing below it moves."""
        news = headline.news(self._health)
        style = Style.WARN if self._health.findings else Style.PLAIN
        lines = paragraphs(headline.standing(self._health), width - 2, Style.STRONG)
        lines += paragraphs(news, width - 2, style) or [[]]
        return [line(" ", *row) for row in lines]

    def _axis(self, width: int) -> list[Line]:
        axes = [chart.axis(width - _MARGIN - 2) for chart in self._charts[:1]]
        return [[(" " * _MARGIN + axis, Style.FAINT)] for axis in axes]
