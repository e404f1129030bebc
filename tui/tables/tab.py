"""A view as a table, with the details of the row under the cursor."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from textual.app import ComposeResult
from textual.containers import Container

from compiletui.profiling.views.table import View
from compiletui.tui.tables import layouts, saving
from compiletui.tui.tables.rows import TableLayout, ViewRows
from compiletui.tui.toolkit.actions import action
from compiletui.tui.toolkit.drawing.facts import flowed
from compiletui.tui.toolkit.drawing.spans import Line, indented, paragraphs, wrap
from compiletui.tui.toolkit.drawing.style import Style
from compiletui.tui.toolkit.jobs import in_thread
from compiletui.tui.toolkit.tab import Tab
from compiletui.tui.toolkit.widgets.canvas import Banner
from compiletui.tui.toolkit.widgets.document import Content, Document
from compiletui.tui.toolkit.widgets.table import Table

_DEBOUNCE_S = 0.06
_LONGEST_TITLE = 66


class ViewTab(Tab):
    """A table above the details of its current row. Subclasses say what to fetch."""

    has_own_layout = False
    """Whether a subclass arranges the panes itself, so that the details cannot be hidden."""

    def __init__(self, label: str, table: Table | None = None) -> None:
        self.table = Table(label) if table is None else table
        self.detail = Document("Details", classes="detail")
        super().__init__(label, self.table, self.detail)
        self.show_placeholder("Loading…")
        self._described: tuple[ViewRows, int | None] | None = None

    def compose(self) -> ComposeResult:
        yield Banner(lambda width: indented(self.preface(width - 2)))
        yield Container(*self.panes, classes="stack detailed")

    def preface(self, width: int) -> list[Line]:
        """Returns the lines above the table: by default, a caption too long to be its title."""
        caption = self.rows.view.caption if self.rows else ""
        return paragraphs(caption, width, Style.STRONG) if self._is_sentence(caption) else []

    def _is_sentence(self, caption: str) -> bool:
        return len(caption) > _LONGEST_TITLE

    def fetch(self) -> ViewRows:
        """Returns the table's rows. It is called on a thread."""
        raise NotImplementedError

    def describe(self, rows: ViewRows, row: int) -> Content:
        """Returns the details of a row. It is called on a thread."""
        return partial(every_column, rows, row)

    def loaded(self, rows: ViewRows) -> None:
        """Called when new rows have been put in the table."""

    async def load(self) -> None:
        rows = await in_thread(self.fetch)
        self.table.heading = rows.view.caption or self.label
        if self._is_sentence(rows.view.caption):
            self.table.heading = self.label
        self.table.show(rows)
        self.warnings = rows.view.warnings
        self.loaded(rows)

    @property
    def rows(self) -> ViewRows | None:
        rows = self.table.rows
        return rows if isinstance(rows, ViewRows) and not self.table.placeholder else None

    def here(self, column: str) -> Any:
        """A value of the row under the cursor, or None."""
        rows, row = self.rows, self.table.row
        return None if rows is None or row is None else rows.value(row, column)

    def sync_panes(self) -> None:
        rows, row = self.rows, self.table.row
        if rows is None or not self.detail.display or self._described == (rows, row):
            return
        # While a key is held down, only the row that the cursor ends on is worth describing.
        delay = _DEBOUNCE_S if self._described and self._described[0] is rows else 0
        self._described = rows, row

        async def job() -> None:
            await asyncio.sleep(delay)
            if row is None:
                self.detail.show_placeholder("")
            else:
                self.detail.show(await in_thread(partial(self.describe, rows, row)))

        self.app.spawn(self, "detail", job, partial(self.detail.show_placeholder, style=Style.WARN))

    @action(
        "z",
        "details",
        "Hide the details, or show them again",
        when=lambda tab: not tab.has_own_layout,
    )
    def toggle_details(self) -> None:
        self.detail.display = not self.detail.display
        self.give_keys(self.table)

    @action("y", "copy", "Copy this row", footer=2, when=lambda tab: tab.table.row is not None)
    def copy_row(self) -> None:
        if self.rows and self.table.row is not None:
            saving.copy_view(self.app, self.rows.shown_view(), self.rows.cursor)

    @action("Y", "copy table", "Copy the table as Markdown", when=lambda tab: tab.rows)
    def copy_table(self) -> None:
        if self.rows:
            saving.copy_view(self.app, self.rows.shown_view())

    @action(
        "S ctrl+s",
        "save",
        "Save the table as CSV, JSON or Markdown",
        footer=2,
        when=lambda tab: tab.rows,
    )
    def save_table(self) -> None:
        if self.rows:
            saving.save_view(self.app, self.rows.shown_view())


class PlainViewTab(ViewTab):
    """A tab for a view that a function returns."""

    def __init__(
        self, label: str, view: Callable[[], View], layout: TableLayout | None = None
    ) -> None:
        super().__init__(label)
        self._view = view
        self._table_layout = layout

    def fetch(self) -> ViewRows:
        view = self._view()
        return ViewRows(view, self._table_layout or layouts.default_layout(view))


def every_column(rows: ViewRows, row: int, width: int) -> list[Line]:
    """The row's name in full, and then all else that the view says of it."""
    name = [(rows.text(row, rows.name), Style.STRONG)] if rows.name else []
    facts = [(rows.title(n), rows.text(row, n)) for n in rows.columns if n != rows.name]
    return [*(wrap(name, width) if name else []), *flowed(facts, width)]
