"""Going from a row that names a source line to that line, and on to the user's editor."""

from pathlib import Path

from compiletui.errors import InputError
from compiletui.profiling.analysis.text import file_and_line
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.runs import store
from compiletui.profiling.runs.run import Run
from compiletui.profiling.runs.watching.reading import WatchedRun
from compiletui.tui.results.watcher import RunWatcher
from compiletui.tui.tables.rows import ViewRows
from compiletui.tui.toolkit import outside_editor
from compiletui.tui.toolkit.actions import action
from compiletui.tui.toolkit.app import BaseApp
from compiletui.tui.toolkit.drawing.highlight import highlight
from compiletui.tui.toolkit.drawing.spans import Line, fit, line, styled, wrap
from compiletui.tui.toolkit.drawing.style import Style
from compiletui.tui.toolkit.jobs import in_thread
from compiletui.tui.toolkit.page import Page
from compiletui.tui.toolkit.tab import Tab
from compiletui.tui.toolkit.widgets.document import Document
from compiletui.tui.toolkit.widgets.table import Table

_NO_LINE = "No line is known for this row."
_LINES_ABOVE = 6


class NamesLines:
    """The keys of a tab whose rows name source lines."""

    app: BaseApp
    watcher: RunWatcher

    def place(self) -> SourceLocation | None:
        """The line that the row under the cursor names."""
        raise NotImplementedError

    @action(
        "enter",
        "source",
        "Go to this row's line",
        footer=9,
        when=lambda tab: tab.place(),
        why_not=_NO_LINE,
    )
    def show_line(self) -> None:
        if place := self.place():
            self.app.show(Page(file_and_line(place), [FileTab(self.watcher.source.run, place)]))

    @action(
        "E",
        "edit",
        "Open this row's line in $EDITOR",
        footer=7,
        when=lambda tab: tab.place(),
        why_not=_NO_LINE,
    )
    def edit(self) -> None:
        if place := self.place():
            _edit(self.app, self.watcher.source.run, place)


def place_in(table: Table) -> SourceLocation | None:
    rows, row = table.rows, table.row
    if row is None or not isinstance(rows, ViewRows):
        return None
    file, number = rows.value(row, "file"), rows.value(row, "line")
    return SourceLocation("", file, int(number)) if file and number else None


class FileTab(Tab):
    """A source file, opened at one marked line."""

    def __init__(self, run: Run, place: SourceLocation) -> None:
        self.code = Document(place.file or "")
        super().__init__("Source", self.code)
        self._run, self._place = run, place
        self.show_placeholder("Loading…")

    async def load(self) -> None:
        file, number = self._place.file or "", self._place.line or 1
        text, when = await in_thread(lambda: _read(self._run, file))
        code = await in_thread(lambda: highlight(text))
        self.code.heading = f"{Path(file).name}, {when}"

        def content(width: int) -> list[Line]:
            return _numbered(code, number, width)

        above = _numbered(code[: number - 1], number, self.app.size.width - 2)
        self.code.show(content, text, top=max(len(above) - _LINES_ABOVE, 0))

    @action("E", "edit", "Open the marked line in $EDITOR", footer=9)
    def edit(self) -> None:
        _edit(self.app, self._run, self._place)


def _numbered(code: list[Line], marked: int, width: int) -> list[Line]:
    lines = []
    for number, spans in enumerate(code, 1):
        margin = f"{'▸' if number == marked else ' '}{number:>4}  "
        rows = wrap(line((margin, Style.FAINT), *spans), width, hang=len(margin) + 4)
        if number == marked:
            rows = [styled(fit(row, width), Style.CURSOR) for row in rows]
        lines += rows
    return lines


def _read(run: Run, file: str) -> tuple[str, str]:
    """A file's text, and from when it is. A run saves only the files that ran operators."""
    saved = (cell.folder.texts.read() for cell in run.cells())
    for texts in [WatchedRun(run).texts()] if run.plan.watched else saved:
        if texts and texts.sources.get(file):
            return texts.sources[file], "as it ran"
    path = Path(run.plan.directory, file)
    # Another's run could name any file of this machine.
    if not (store.is_own(run) and path.is_file()):
        raise InputError(f"The run did not save {file}, and it cannot be read from here.")
    try:
        return path.read_text(errors="replace"), "as it is now; the run did not save it"
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error


def _edit(app: BaseApp, run: Run, place: SourceLocation) -> None:
    outside_editor.edit(app, Path(run.plan.directory, place.file or ""), place.line or 1)
