"""What the compiler did: graphs, breaks and recompiles, and where its time went."""

import contextlib
from collections import defaultdict
from functools import partial
from pathlib import Path

from textual.app import ComposeResult
from textual.containers import Container

from compiletui.profiling.profiles.cell import CellProfile
from compiletui.profiling.records.compilation import EventKind
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.records.patches.cures import TriedCures
from compiletui.profiling.runs.run import Cell, Run
from compiletui.profiling.tuning.cures.cells import may_have_cures
from compiletui.profiling.views import formats
from compiletui.profiling.views.cells import cures
from compiletui.profiling.views.column_units import column_format
from compiletui.profiling.views.comparison.places import line_text
from compiletui.profiling.views.table import Kind, View
from compiletui.tui.common import diffs
from compiletui.tui.explorer.subject import ShowsSubject, Subject
from compiletui.tui.tables.rows import TableLayout, ViewRows
from compiletui.tui.tables.tab import ViewTab
from compiletui.tui.toolkit.actions import action
from compiletui.tui.toolkit.dialogs.reader import TextDialog
from compiletui.tui.toolkit.dialogs.waiting import Relay, TrialsDialog
from compiletui.tui.toolkit.drawing import charts
from compiletui.tui.toolkit.drawing.highlight import highlight
from compiletui.tui.toolkit.drawing.spans import (
    Line,
    fit,
    indented,
    line,
    paragraphs,
    text_of,
    wrap,
)
from compiletui.tui.toolkit.drawing.style import Style
from compiletui.tui.toolkit.jobs import in_thread
from compiletui.tui.toolkit.widgets.canvas import Banner
from compiletui.tui.toolkit.widgets.document import Content, Document

_LINES_ABOVE = 2


class CompileTab(ViewTab, ShowsSubject):
    """The `compile` view, the source with its breaks marked, and the compile time by phase."""

    has_own_layout = True

    def __init__(self, subject: Subject) -> None:
        super().__init__("Compile")
        self.phases = Document("Compile time by phase", classes="phases")
        self.source = Document("Source", classes="marked")
        self.source.display = False
        self.panes.insert(1, self.source)
        self.panes.append(self.phases)
        self._files: dict[str, list[Line]] = {}
        """The marked lines of each file that has a break or a recompile."""
        self._marked_place: tuple[str, int] | None = None
        self.table.when_empty = "This backend records no graphs or breaks."
        self.subject = subject

    def compose(self) -> ComposeResult:
        yield Banner(self._summary)
        yield self.table
        yield self.source
        yield Container(self.detail, self.phases, classes="under")

    def _summary(self, width: int) -> list[Line]:
        caption = self.rows.view.caption if self.rows else ""
        return indented(paragraphs(caption, width - 2, Style.STRONG))

    def fetch(self) -> ViewRows:
        def kind(rows: ViewRows, row: int, width: int) -> Line:
            text = rows.text(row, "kind")
            return [(text, Style.FAINT if text == "graph" else Style.WARN)]

        def description(rows: ViewRows, row: int, width: int) -> Line:
            return line(rows.text(row, "description"))

        layout = TableLayout(
            name="description",
            painters={"kind": kind, "description": description},
            merged=("line", "cure_diff"),
        )
        return ViewRows(self.subject.view("compile"), layout)

    async def load(self) -> None:
        await super().load()
        self.table.heading = "Breaks, costliest first; then recompiles and graphs"
        view = await in_thread(lambda: self.subject.view("phases"))
        self.phases.show(lambda width: _phases(view, width))
        self._files = await in_thread(lambda: _marked_files(self.subject))
        self._marked_place = None
        self.source.display = bool(self._files)
        self.sync_panes()

    def sync_panes(self) -> None:
        super().sync_panes()
        file, number = self.here("file"), self.here("line")
        if file in self._files and number and self._marked_place != (file, number):
            self._marked_place = file, number
            lines = self._files[file]
            self.source.heading = Path(file).name
            top = max(int(number) - 1 - _LINES_ABOVE, 0)
            self.source.show(lambda width: [fit(each, width) for each in lines], top=top)

    def _recorded_cell(self) -> tuple[Run, Cell] | None:
        profile = self.subject.profile()
        if isinstance(profile, CellProfile) and profile.run:
            return profile.run, profile.cell
        return None

    def _may_have_cures(self) -> bool:
        recorded = self._recorded_cell()
        return recorded is not None and may_have_cures(*recorded)

    @action(
        "c",
        "try cures",
        "Try the cures for these breaks and recompiles, and check each",
        footer=7,
        when=_may_have_cures,
        why_not="Cures are tried on a recorded script that compiles, and breaks or recompiles.",
    )
    def try_cures(self) -> None:
        recorded = self._recorded_cell()
        assert recorded is not None
        run, cell = recorded

        def work(relay: Relay) -> list[str]:
            from compiletui.profiling.tuning.cures import script, trying

            with contextlib.suppress(trying.CuresOutOfTimeError):
                offers = script.cures_for(run, cell)
                trying.try_cures(run, cell, offers, relay, run.plan.settings.timeout_s)
            assert cell.compilation is not None
            tried = cell.folder.cures.read() or TriedCures()
            return [cures.headline(tried), *cures.sentences(tried, cell.compilation)]

        def show(text: list[str]) -> None:
            self.reload()
            self.app.show(TextDialog(text[0], partial(paragraphs, "\n".join(text[1:]))))

        self.app.show(TrialsDialog("Trying cures", work, show))

    def describe(self, rows: ViewRows, row: int) -> Content:
        file, number = rows.value(row, "file"), rows.value(row, "line")
        place = SourceLocation("", file, None if number is None else int(number))
        code = highlight(line_text(self.subject.comparison, place) or "")
        where = [(f"{file}:{rows.text(row, 'line')}", Style.FAINT)] if file else []
        return lambda width: [
            *(part for each in code if text_of(each) for part in wrap(each, width, 2)),
            *paragraphs(rows.value(row, "description") or "", width),
            *wrap(where, width),
            *diffs.drawn(rows.value(row, "cure_diff") or "", width),
        ]


def _marked_files(subject: Subject) -> dict[str, list[Line]]:
    marks: dict[str, dict[int, str]] = defaultdict(dict)
    for kind in (EventKind.RECOMPILE, EventKind.BREAK):
        for event in subject.profile().events(kind):
            if event.file and event.line:
                marks[event.file][event.line] = kind.value
    sources = subject.comparison.sources
    return {file: _marked(sources[file], kinds) for file, kinds in marks.items() if file in sources}


def _marked(text: str, kinds: dict[int, str]) -> list[Line]:
    lines = []
    for number, code in enumerate(highlight(text), 1):
        mark = f"{kinds.get(number, ''):>9}", Style.WARN
        lines.append(line(mark, (f"{number:5} ", Style.FAINT), *code))
    return lines


def _phases(view: View, width: int) -> list[Line]:
    rows = formats.records(view)
    show_time = column_format(Kind.SECONDS, [row["seconds"] for row in rows])
    names = min(max((len(row["phase"]) for row in rows), default=0), width - 9)
    return [
        line(
            *fit(line(row["phase"]), names),
            f"{show_time(row['seconds']):>8} ",
            *(charts.bar(row["share"], width - names - 9) if width - names > 13 else []),
        )
        for row in rows
    ]
