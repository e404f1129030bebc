"""The table widget. It formats only the rows on screen, so their number does not matter."""

from collections.abc import Callable

from compiletui.tui.toolkit.actions import action
from compiletui.tui.toolkit.drawing.spans import Line, fit, line, styled
from compiletui.tui.toolkit.drawing.style import Style
from compiletui.tui.toolkit.rows import GAP, Field, Rows
from compiletui.tui.toolkit.widgets.pane import ScrollingPane

ColumnWidths = list[tuple[Field, int]]

_MARGIN = 1
"""The cursor's mark on the left, and as much again for the scroll bar on the right."""


class Table(ScrollingPane):
    """A pane that shows `Rows`, with keys to filter and sort them."""

    def __init__(self, heading: str = "", classes: str = "", titles: bool = True) -> None:
        super().__init__(heading, classes)
        self.rows = Rows()
        self.when_empty = "Nothing to show."
        self.marks: list[tuple[str, str]] = []
        """Signs in its cells, and what they mean."""
        self._titles = titles
        self._room = 0
        self._lines: dict[int, Line] = {}
        self._lines_layout: ColumnWidths = []

    def show(self, rows: Rows) -> None:
        if self.rows.fields:
            rows.keep_state_of(self.rows)
        self.rows, self.placeholder = rows, None
        self.clear_line_cache()

    def clear_line_cache(self) -> None:
        self._lines.clear()

    @property
    def row(self) -> int | None:
        """The row under the cursor, if the table is showing any."""
        return None if self.placeholder else self.rows.current

    @property
    def search_text(self) -> str:
        return self.rows.query

    def search(self, text: str) -> None:
        self.rows.filter(text)
        self.clear_line_cache()

    def move_by(self, lines: int) -> None:
        self.rows.move_to(self.rows.cursor + lines)

    def legend(self) -> list[tuple[str, str]]:
        fields = [field for field in self.rows.fields if field.help]
        return [*((field.title or field.name, field.help) for field in fields), *self.marks]

    def title_note(self) -> Line:
        rows = self.rows
        if rows.query:
            roomy = self.size.width >= 60
            return line((f"/{rows.query}", Style.KEY), f"  {rows.matched()}" if roomy else "")
        if len(rows.order) > self._room:
            return [(f"{rows.cursor + 1:,}/{len(rows.order):,}", Style.FAINT)]
        return []

    def columns(self, width: int) -> ColumnWidths:
        return self.rows.column_widths(width - 2 * _MARGIN)

    def body(self, width: int, height: int) -> list[Line]:
        rows, layout = self.rows, self.columns(width)
        if not len(rows.order):
            none = f"Nothing matches {rows.query!r}. Esc clears the filter."
            return [[], line("  ", (none if rows.query else self.when_empty, Style.FAINT))]
        if layout != self._lines_layout or len(self._lines) > 1000:
            self._lines, self._lines_layout = {}, layout
        head = [self._line(layout, self._column_title)] if self._titles else []
        totals = rows.totals() if height > min(5, len(rows.order) + 1) else {}
        foot = [self._line(layout, lambda f, _: totals.get(f.name, []))] if totals else []
        room = self._room = height - len(head) - len(foot)
        lines = [
            [*self._row(int(row), layout, width - _MARGIN), (self._thumb(y, room), Style.RULE)]
            for y, row in enumerate(rows.page(room))
        ]
        return head + lines + foot

    def click_at(self, x: int, y: int) -> bool:
        field = self.field_at(x)
        if y == 0 and self._titles and field and field.sortable:
            again = field.name == self.rows.sorted_by
            self.rows.sort(field.name, not self.rows.descending if again else field.right)
            self.clear_line_cache()
        position = self.rows.top + y - self._titles
        if y < self._titles or position >= len(self.rows.order):
            return False
        self.rows.move_to(position)
        return True

    def field_at(self, x: int) -> Field | None:
        for field, width in self.columns(self.size.width):
            if (x := x - width - GAP) < _MARGIN:
                return field
        return None

    def highlighted(self, row: int, layout: ColumnWidths, width: int, style: Style) -> Line:
        return styled(fit(line("▸", *self._cells(row, layout)[1:]), width), style)

    def _row(self, row: int, layout: ColumnWidths, width: int) -> Line:
        # A plain list, which has no titles, shows its cursor only while it has the keys.
        if row == self.rows.current and (self.has_keys or self._titles):
            style = Style.CURSOR if self.has_keys else Style.RESTING
            return self.highlighted(row, layout, width, style)
        if row not in self._lines:
            self._lines[row] = self._cells(row, layout)
        return fit(self._lines[row], width)

    def _cells(self, row: int, layout: ColumnWidths) -> Line:
        return self._line(layout, lambda field, width: field.draw(row, width))

    def _line(self, layout: ColumnWidths, draw: Callable[[Field, int], Line]) -> Line:
        spans: Line = []
        for field, width in layout:
            gap = " " * (GAP if spans else _MARGIN)
            spans += [(gap, Style.PLAIN), *fit(draw(field, width), width, field.right)]
        return spans

    def _column_title(self, field: Field, width: int) -> Line:
        if field.name != self.rows.sorted_by:
            return [(field.title, Style.FAINT)]
        return [(field.title + ("↓" if self.rows.descending else "↑"), Style.STRONG)]

    def _thumb(self, y: int, room: int) -> str:
        count = len(self.rows.order)
        if count <= room:
            return " "
        size = max(1, room * room // count)
        start = round(self.rows.top / (count - room) * (room - size))
        return "┃" if start <= y < start + size else " "

    def _sortable(self) -> bool:
        return self.row is not None and any(field.sortable for field in self.rows.fields)

    @action("/", "filter", "Keep rows with all these words; !word leaves rows out", footer=6)
    def start_filter(self) -> None:
        self.host.start_search(self)

    @action("escape", "clear", "Clear the filter", footer=8, when=lambda t: t.rows.query)
    def clear_filter(self) -> None:
        row = self.rows.current
        self.search("")
        self.rows.select(row)

    @action(
        ">",
        "sort",
        "Sort by the next column, even a hidden one",
        footer=4,
        when=_sortable,
        why_not="These rows cannot be sorted.",
    )
    def sort_right(self) -> None:
        self.rows.sort_next(1)
        self.clear_line_cache()

    @action(
        "<",
        "sort left",
        "Sort by the previous column",
        when=_sortable,
        why_not="These rows cannot be sorted.",
    )
    def sort_left(self) -> None:
        self.rows.sort_next(-1)
        self.clear_line_cache()

    @action(
        "i",
        "invert",
        "Reverse the order",
        when=lambda table: table.rows.sorted_by,
        why_not="Press > to sort by a column first.",
    )
    def invert(self) -> None:
        self.rows.sort(self.rows.sorted_by, not self.rows.descending)
        self.clear_line_cache()
