"""The first screen of a watched job: where it stands, its history and its findings."""

from textual.app import ComposeResult
from textual.geometry import clamp

from compiletui.profiling.analysis.text import file_and_line
from compiletui.profiling.analysis.watch.findings import JobHealth
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.runs.run import Run
from compiletui.profiling.views import units
from compiletui.profiling.views.table import View
from compiletui.profiling.views.watch import headline
from compiletui.profiling.views.watch.charts import HistoryChart, charts
from compiletui.profiling.views.watch.findings import findings
from compiletui.tui.explorer.findings import Finding, FindingsPane
from compiletui.tui.results.lines import FileTab
from compiletui.tui.toolkit.actions import action
from compiletui.tui.toolkit.dialogs.reader import TextDialog
from compiletui.tui.toolkit.drawing.charts import columns
from compiletui.tui.toolkit.drawing.spans import (
    Line,
    abridged,
    fit,
    indented,
    line,
    paragraphs,
    styled,
    wrap,
)
from compiletui.tui.toolkit.drawing.style import Style
from compiletui.tui.toolkit.page import CHROME_LINES, Page
from compiletui.tui.toolkit.tab import Tab
from compiletui.tui.toolkit.widgets.canvas import Banner
from compiletui.tui.toolkit.widgets.pane import Pane

_MOST_CHARTS = 4
_CHARTS_WHEN_SHORT = 2
_LEAST_CHART_LINES, _MOST_CHART_LINES = 3, 6
_MOST_STANDING_LINES, _MOST_NEWS_LINES = 2, 3
_LEAST_LISTED = 3
_MARGIN = 11


class ChartPane(Pane):
    """One figure over the job's steps. Its columns change colour from where a rise began."""

    def __init__(self) -> None:
        super().__init__()
        self.chart: HistoryChart | None = None

    def title_note(self) -> Line:
        """A note that does not fit is left out whole, so that no figure is cut."""
        if self.chart is None:
            return []
        notes = list(self.chart.notes)
        while len(notes) > 1 and len(", ".join(notes)) > self.note_width(self.size.width):
            notes.pop()
        return [(", ".join(notes), Style.WARN if self.chart.marks else Style.PLAIN)]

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
        self._run = run

    def when_empty(self, view: View) -> str:
        return "Nothing stands out."

    def legend(self) -> list[tuple[str, str]]:
        return [
            ("order", "The most urgent finding comes first."),
            ("charts", "They begin at zero. The step time is without evaluations and checkpoints."),
        ]

    def wanted_height(self, width: int) -> int:
        """Room for its title, a few findings, and the longest of their texts."""
        if not self.items:
            return 2
        longest = max(len(_spelled_out(finding, width)) for finding in self.items)
        return 1 + min(len(self.items), _LEAST_LISTED) + longest

    def body(self, width: int, height: int) -> list[Line]:
        if self.finding is None:
            return []
        text = _spelled_out(self.finding, width)
        count = max(height - len(text), _LEAST_LISTED)
        top = max(self.cursor + 1 - count, 0)
        self._on_line = list(range(len(self.items)))[top : top + count]
        lines = [*(self._head(index, width - 1) for index in self._on_line), *text]
        if len(lines) > height:
            lines[height - 1] = line("  … ", ("i", Style.KEY), (" reads the rest", Style.FAINT))
        return lines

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
        yield Banner(self._headline)
        yield from self._chart_panes
        yield Banner(self._axis)
        yield self.findings

    def show(self, health: JobHealth) -> None:
        self._health, self._charts = health, charts(health)
        self.findings.show(findings(health))

    def sync_panes(self) -> None:
        """The charts take the lines that the findings' text leaves."""
        shown = self._charts[:_CHARTS_WHEN_SHORT] if self.app.is_short else self._charts
        shown = shown[:_MOST_CHARTS]
        width, height = self.app.size
        room = height - CHROME_LINES - len(self._headline(width)) - len(self._axis(width))
        room -= self.findings.wanted_height(width)
        each = clamp(room // max(len(shown), 1), _LEAST_CHART_LINES, _MOST_CHART_LINES)
        for index, pane in enumerate(self._chart_panes):
            pane.display = index < len(shown)
            if pane.display:
                pane.chart, pane.heading = shown[index], shown[index].title
                pane.styles.height = each

    def _headline(self, width: int) -> list[Line]:
        """The news has a line even if there is none, so that nothing below it moves."""
        news = headline.news(self._health)
        style = Style.WARN if self._health.findings else Style.PLAIN
        standing = headline.standing(self._health)
        lines = abridged(standing, width - 2, _MOST_STANDING_LINES, Style.STRONG)
        lines += abridged(news, width - 2, _MOST_NEWS_LINES, style) or [[]]
        return indented(lines)

    def _axis(self, width: int) -> list[Line]:
        axes = [chart.axis(width - _MARGIN - 2) for chart in self._charts[:1]]
        return [[(" " * _MARGIN + axis, Style.FAINT)] for axis in axes]


def _spelled_out(finding: Finding, width: int) -> list[Line]:
    message = wrap(line(finding["message"]), width - 3)
    advice = wrap([(f"→ {finding['advice']}", Style.FAINT)], width - 3)
    return indented([*message, *advice], by=2)
