"""The first screen of a recording: its step, whether compiling helps, the parts and the plan."""

from dataclasses import replace

from textual.app import ComposeResult

from compiletui.errors import UsageError
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.runs.run import Cell
from compiletui.profiling.sources.job import job_overview
from compiletui.profiling.views import formats
from compiletui.profiling.views.runs.job import JobOverview, expectation, instruction
from compiletui.tui.results.lines import NamesLines, place_in
from compiletui.tui.results.watcher import OpenCell, RunWatcher
from compiletui.tui.tables.layouts import default_layout
from compiletui.tui.tables.rows import TableLayout, ViewRows
from compiletui.tui.tables.tab import ViewTab
from compiletui.tui.toolkit.actions import action
from compiletui.tui.toolkit.drawing.spans import Line, abridged, indented, line, paragraphs
from compiletui.tui.toolkit.drawing.style import Style
from compiletui.tui.toolkit.jobs import in_thread
from compiletui.tui.toolkit.tab import Tab
from compiletui.tui.toolkit.widgets.canvas import Banner
from compiletui.tui.toolkit.widgets.document import Document
from compiletui.tui.toolkit.widgets.table import Table

_NOT_YET = "This shows once the recording has ended, since reading it would disturb the timing."
_TONES = {"good": Style.GOOD, "warn": Style.WARN, "bad": Style.BAD, "": Style.PLAIN}
_COMPILING_LINES = 5
"""The sentences on compiling share this many lines of a short terminal, and twice that if tall."""


def _part(rows: ViewRows, row: int, width: int) -> Line:
    return line(rows.text(row, "part"))


def _floor(rows: ViewRows, row: int, width: int) -> Line:
    floor = rows.cell(row, "floor_us")
    return [(f"floor {floor}", Style.FAINT)] if floor else []


def _action(rows: ViewRows, row: int, width: int) -> Line:
    return line((f"{row + 1} ", Style.FAINT), rows.text(row, "action"))


def _where(rows: ViewRows, row: int, width: int) -> Line:
    """A long name is cut at its start, so that the line's number stays."""
    where = rows.text(row, "where")
    return [(where if len(where) <= width else f"…{where[1 - width :]}", Style.ACCENT)]


_PARTS = TableLayout(
    ("part", "step_us", "share", "bar", "floor_us", "where"),
    optional=("bar", "floor_us"),
    name="where",
    bar="step_us",
    painters={"part": _part, "floor_us": _floor, "where": _where},
    merged=("line",),
)
_PLAN = TableLayout(
    ("action", "where", "expected_wall_us", "expected_speedup"),
    name="action",
    titles={"action": "", "where": "", "expected_wall_us": "step", "expected_speedup": "in all"},
    painters={"action": _action, "where": _where},
    merged=("line",),
)


class JobTab(Tab, NamesLines):
    """The job as its author runs it. The plan's current row is explained at the bottom."""

    def __init__(self, watcher: RunWatcher) -> None:
        self.parts = Table("Where the step goes", classes="parts", titles=False)
        self.plan = Table("Do this, in order", classes="plan")
        self.reason = Document("Why", classes="reason")
        super().__init__("Job", self.parts, self.plan, self.reason)
        self.watcher = watcher
        self._job: JobOverview | None = None
        self._explained: int | None = None
        self.show_placeholder("Loading…")

    def compose(self) -> ComposeResult:
        yield Banner(self._headline)
        yield from self.panes

    def show_placeholder(self, text: str, style: Style = Style.FAINT) -> None:
        super().show_placeholder(text, style)
        self._job = None

    async def load(self) -> None:
        if self.watcher.snapshot.live:
            self.show_placeholder(_NOT_YET)
            return
        job = await in_thread(lambda: job_overview(self.watcher.source))
        self._job, self._explained = job, None
        for table, view, layout in ((self.parts, job.parts, _PARTS), (self.plan, job.plan, _PLAN)):
            if view.frame.empty:
                table.show_placeholder(f"{view.caption}.", Style.PLAIN)
            else:
                table.show(ViewRows(view, layout))
        self.give_keys(self.parts if self.plan.placeholder else self.plan)

    def sync_panes(self) -> None:
        self.plan.display = self._job is not None
        self.reason.display = self.plan.row is not None
        self.parts.styles.max_height = self._height(self.parts, titles=0)
        self.plan.styles.height = self._height(self.plan, titles=1)
        if not self.pane.display:
            self.give_keys(self.parts)
        if self._job and self.plan.row is not None and self.plan.row != self._explained:
            self._explained = self.plan.row
            row = formats.records(self._job.plan)[self.plan.row]
            text = f"{instruction(row)} {row['reason']} {expectation(row)}"
            self.reason.show(lambda width: paragraphs(text, width))

    def _height(self, table: Table, titles: int) -> int:
        """Room for its heading and its rows, or for the sentence that stands in for them."""
        if table.placeholder:
            return 2 + len(paragraphs(table.placeholder[0], self.app.size.width - 4))
        return 1 + titles + table.rows.count

    def _headline(self, width: int) -> list[Line]:
        job = self._job
        if job is None:
            return []
        lines = paragraphs(job.headline, width - 2, Style.STRONG)
        room = _COMPILING_LINES if self.app.is_short else 2 * _COMPILING_LINES
        for result in job.compiling:
            most = max(room // len(job.compiling), 2)
            lines += abridged(result.sentence, width - 2, most, _TONES[result.tone])
        lines += paragraphs(job.next_step, width - 2)
        return indented(lines)

    @property
    def cell(self) -> Cell | None:
        """The compiled cell that the headline speaks of first."""
        return self._job.compiling[0].cell if self._job and self._job.compiling else None

    def place(self) -> SourceLocation | None:
        return place_in(self.parts if self.pane is self.parts else self.plan)

    @action("tab", "pane", "Move among the parts, the plan and its reason", footer=7)
    def next_pane(self) -> None:
        super().next_pane()

    @action(
        "c",
        "compiled",
        "Set eager against compiled, and explain the difference",
        footer=8,
        when=lambda tab: tab.cell,
        why_not="There is no compiled result yet. Tab 2 has every backend.",
    )
    def compare(self) -> None:
        if self.cell:
            self.app.request(OpenCell(self.watcher, self.cell))


class PythonTab(ViewTab, NamesLines):
    """The `python` view of the job as its author runs it."""

    def __init__(self, watcher: RunWatcher) -> None:
        super().__init__("Python")
        self.watcher = watcher

    def fetch(self) -> ViewRows:
        if self.watcher.snapshot.live:
            raise UsageError(_NOT_YET)
        view = self.watcher.source.job_view("python")
        layout = replace(default_layout(view), painters={"where": _where}, merged=("line",))
        return ViewRows(view, layout)

    def place(self) -> SourceLocation | None:
        return place_in(self.table)
