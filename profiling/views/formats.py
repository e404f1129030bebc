"""A view as text: a table for a terminal, JSON, CSV or Markdown.

Names come from traces and users' code, so each format keeps them from being taken as anything
but text.
"""

import csv
import io
import json
import re
import textwrap
from collections.abc import Callable, Mapping
from enum import StrEnum
from pathlib import Path
from typing import Any

import numpy as np
from rich.cells import cell_len, set_cell_size

from compiletui.errors import CompiletuiError, UsageError
from compiletui.profiling.trace.output import writing
from compiletui.profiling.views.column_units import ColumnUnit, column_format
from compiletui.profiling.views.table import Column, Kind, View
from compiletui.profiling.views.units import is_unknown, printable, show

SCHEMA = 1

_GAP = "  "
_ELLIPSIS = "..."
_NARROWEST_TEXT = 12
_SIDE = re.compile(r"^(before|after|delta|eager)_")
_FORMULA = re.compile(r"\s*[=+\-@]")
# An underscore between letters is no markup, and escaping it would make kernel names unreadable.
_MARKUP = re.compile(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])|(?<=\w):(?=//)|(?<=www)\.")


class Format(StrEnum):
    """An output format, as named after --format."""

    TABLE = "table"
    JSON = "json"
    CSV = "csv"
    MD = "md"


def render(
    view: View, format: Format, width: int | None = None, error: CompiletuiError | None = None
) -> str:
    """Ends with a line break. A table is fitted to `width`; without one nothing is cut.

    Only JSON holds the warnings and the `error`. With the others, show them apart from the data.
    """
    match format:
        case Format.TABLE:
            return _table(view, width)
        case Format.JSON:
            return _json(view, error)
        case Format.CSV:
            return _csv(view)
        case Format.MD:
            return _markdown(view)


def save(view: View, path: Path, *, force: bool = False) -> None:
    """Writes `view` in the format that the file's suffix names."""
    formats = {".json": Format.JSON, ".csv": Format.CSV, ".md": Format.MD, ".txt": Format.TABLE}
    if (format := formats.get(path.suffix.lower())) is None:
        raise UsageError(f"{path}: the name must end in one of {', '.join(formats)}")
    with writing(path, force=force) as file:
        file.write(render(view, format).encode(errors="replace"))


def records(view: View) -> list[dict[str, Any]]:
    """The rows as plain Python values, with None for unknown ones."""
    names = [column.name for column in view.columns]
    columns = [_plain_column(view, column) for column in view.columns]
    return [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]


def _plain_column(view: View, column: Column) -> list[Any]:
    """A view may have 100,000 rows, so ordinary text and numbers skip `_plain`."""
    series = view.frame[column.name]
    values = series.tolist()
    is_exact = series.dtype == int or (
        series.dtype == float and column.kind not in (Kind.COUNT, Kind.BYTES)
    )
    if column.kind.numeric and is_exact and np.isfinite(series).all():
        return values
    return [v if type(v) is str else _plain(v, column.kind) for v in values]


def _plain(value: Any, kind: Kind) -> Any:
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Mapping):
        return {str(key): _plain(item, Kind.OBJECT) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item, Kind.OBJECT) for item in value]
    if is_unknown(value):
        return None
    if kind is Kind.FLAG:
        return bool(value)
    if kind in (Kind.COUNT, Kind.BYTES) and value == int(value):
        return int(value)
    return value


def error_as_json(error: CompiletuiError) -> str:
    """The document of a command that has no view to print."""
    return _document({}, error)


def _json(view: View, error: CompiletuiError | None) -> str:
    fields = {
        "view": view.name,
        "headline": view.caption,
        "rows": records(view),
        "warnings": [{"code": each.code, "message": each.message} for each in view.warnings],
    }
    return _document(fields, error)


def _document(fields: Mapping[str, object], error: CompiletuiError | None) -> str:
    document = {"schema": SCHEMA, **fields}
    if error is not None:
        document["error"] = {"code": error.code, "message": str(error)}
    return json.dumps(document, indent=2, allow_nan=False, default=str) + "\n"


def _csv(view: View) -> str:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_csv_cell(column.name, Kind.TEXT) for column in view.columns)
    for row in records(view):
        writer.writerow(_csv_cell(row[column.name], column.kind) for column in view.columns)
    return text.getvalue()


def _csv_cell(value: Any, kind: Kind) -> Any:
    if value is None or kind.numeric:
        return value
    if kind is Kind.FLAG:
        return str(value).lower()
    text = show(value, kind)
    return f"'{text}" if _FORMULA.match(text) else text  # A spreadsheet would run it.


def _shown(view: View) -> list[tuple[Column, list[str]]]:
    """The main columns as text, each under its title. A column with no values is left out."""
    columns = [(column, column_text(view, column)) for column in view.columns if column.brief]
    known = [(column, cells) for column, cells in columns if any(cells)] or columns
    return [(column, [printable(column.title), *cells]) for column, cells in known]


def column_text(view: View, column: Column) -> list[str]:
    is_change = column.name.startswith("delta_")
    in_one_unit = column_format(column.kind, _values_in_one_unit(view, column), is_change)
    show_value = column.write or in_one_unit
    values = _plain_column(view, column)
    if column.kind is Kind.OBJECT:
        return list(map(show_value, values))
    texts = {value: show_value(value) for value in set(values)}
    return [texts[value] for value in values]


def column_signs(view: View, column: Column) -> list[int]:
    """The sign of each time or size, which is 0 where `column_text` writes it as zero."""
    unit = ColumnUnit.of(column.kind, _values_in_one_unit(view, column))
    return list(map(unit.sign, _plain_column(view, column)))


def _values_in_one_unit(view: View, column: Column) -> list[Any]:
    """A figure's columns for the two sides, and their difference, share one unit."""
    figure = _SIDE.sub("", column.name)
    related = [each for each in view.columns if _SIDE.sub("", each.name) == figure]
    return [value for each in related for value in _plain_column(view, each)]


def markdown_text(text: str) -> str:
    """`text` on one line, escaped so that Markdown shows it as it is."""
    return _MARKUP.sub(r"\\\g<0>", printable(text))


def _markdown(view: View) -> str:
    shown = _shown(view)
    columns = []
    for column, cells in shown:
        title, *rest = map(markdown_text, cells)
        columns.append([title, "---:" if column.kind.numeric else "---", *rest])
    table = "".join(f"| {' | '.join(row)} |\n" for row in zip(*columns, strict=True))
    caption = f"{markdown_text(view.caption)}\n\n" if view.caption else ""
    footer = "".join(f"- {markdown_text(sentence)}\n" for sentence in view.footer)
    return f"{caption}{table}\n{footer}" if footer else f"{caption}{table}"


def _table(view: View, width: int | None) -> str:
    shown = _shown(view)
    widths = [max(map(_width_function(cells), cells)) for _, cells in shown]
    if width is not None:
        widths = _fitted(widths, [not column.kind.numeric for column, _ in shown], width)
    columns = [
        [cell.rjust(size) for cell in cells] if column.kind.numeric else _left_aligned(cells, size)
        for (column, cells), size in zip(shown, widths, strict=True)
    ]
    lines = [_GAP.join(row).rstrip() for row in zip(*columns, strict=True)]
    if view.frame.empty:
        lines.append("(no rows)")
    footer = [line for sentence in view.footer for line in _wrapped(sentence, width)]
    return "\n".join([*_wrapped(view.caption, width), *lines, *footer]) + "\n"


def _wrapped(sentence: str, width: int | None) -> list[str]:
    """A terminal would break a long sentence inside a word."""
    text = printable(sentence)
    return textwrap.wrap(
        text, width or len(text) + 1, break_long_words=False, break_on_hyphens=False
    )


def _fitted(widths: list[int], can_shrink: list[bool], width: int) -> list[int]:
    """The longest texts are cut first, to one length. Numbers are never cut."""
    room = width - len(_GAP) * (len(widths) - 1)
    for longest in range(max(width, _NARROWEST_TEXT), _NARROWEST_TEXT - 1, -1):
        cut = [min(w, longest) if text else w for w, text in zip(widths, can_shrink, strict=True)]
        if sum(cut) <= room:
            break
    return cut


def _left_aligned(cells: list[str], size: int) -> list[str]:
    measure, room = _width_function(cells), size - len(_ELLIPSIS)
    return [
        cell + " " * (size - width) if width <= size else set_cell_size(cell, room) + _ELLIPSIS
        for cell, width in zip(cells, map(measure, cells), strict=True)
    ]


def _width_function(cells: list[str]) -> Callable[[str], int]:
    """The quickest function that gives each of these texts' width in a terminal."""
    return len if all(map(str.isascii, cells)) else cell_len
