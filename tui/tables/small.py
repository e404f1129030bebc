"""A small view as lines of text, for the details beside a table."""

from compiletui.profiling.views import formats, units
from compiletui.profiling.views.column_units import column_format
from compiletui.profiling.views.table import View
from compiletui.tui.toolkit.drawing.facts import Fact, and_more
from compiletui.tui.toolkit.drawing.spans import Line, clip, fit, line
from compiletui.tui.toolkit.drawing.style import Style


def first_row(view: View) -> dict[str, Fact]:
    """Returns the first row's values with their columns' titles, by column name."""
    rows = formats.records(view.head(1))
    return {
        c.name: (c.title, units.show(row[c.name], c.kind)) for row in rows for c in view.columns
    }


def small_table(view: View, width: int, most: int = 12) -> list[Line]:
    rows = formats.records(view.head(most))
    columns = []
    for column in view.columns:
        values = [row[column.name] for row in rows]
        cells = list(map(column_format(column.kind, values), values))
        if column.brief and any(cells):
            columns.append((column, [column.title, *cells]))

    lines: list[Line] = [[] for _ in range(len(rows) + 1)]
    for column, cells in columns:
        size = min(max(map(len, cells)), width)
        is_last = column is columns[-1][0]
        for y, text in enumerate(cells):
            cell = [(text, Style.PLAIN if y else Style.FAINT)]
            if column.kind.numeric or not is_last:
                cell = fit(cell, size, right=column.kind.numeric)
            lines[y] += cell if is_last else line(*cell, "  ")
    more = len(view.frame) - len(rows)
    return [clip(row, width) for row in lines] + and_more(more)
