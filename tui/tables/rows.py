"""A view as a table's rows. Sorting and filtering move row numbers, never data."""

import math
import re
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import numpy.typing as npt
import pandas as pd
from rich.cells import cell_len

from compiletui.profiling.views import units
from compiletui.profiling.views.column_units import column_format
from compiletui.profiling.views.table import Column, Kind, View
from compiletui.tui.toolkit.drawing import charts
from compiletui.tui.toolkit.drawing.spans import Line, squeeze
from compiletui.tui.toolkit.drawing.style import Style, of_delta
from compiletui.tui.toolkit.rows import Field, Rows, terms

_SAMPLE = 300
_WEIGHTS = ("step_us", "after_us", "total_us", "at_stake_us")
_SIDES = ("before_us", "after_us", "before_bytes", "after_bytes")
_OPTIONAL, _HIDDEN = 50, 100
"""The rank of the first optional column, and that of the numbers which a layout does not list."""
_WIDEST_BAR = 61

Painter = Callable[["ViewRows", int, int], Line]


@dataclass(frozen=True)
class TableLayout:
    """How a view is shown as a table. The default is its brief columns, in its own order."""

    columns: tuple[str, ...] = ()
    """The columns to show, from left to right. The name `bar` stands for the bar."""
    optional: tuple[str, ...] = ()
    """The columns that are left out when there is no room, starting from the last."""
    name: str | None = None
    """The column that names a row. By default the last text column shown."""
    name_width: int = 26
    """The width that the name gets before other columns are considered."""
    bar: str | None = None
    titles: Mapping[str, str] = field(default_factory=dict)
    helps: Mapping[str, str] = field(default_factory=dict)
    painters: Mapping[str, Painter] = field(default_factory=dict)
    always: tuple[str, ...] = ()
    """The columns that show even when all their values are unknown."""
    merged: tuple[str, ...] = ()
    """The columns that another column's painter already shows."""
    summed: tuple[str, ...] = ()
    sorted_by: str | None = None


class ViewRows(Rows):
    """The rows of a view. Build it on a thread: it prepares all that sorts and filters need."""

    def __init__(self, view: View, layout: TableLayout | None = None) -> None:
        super().__init__(len(view.frame))
        self.view = view
        self.layout = layout = layout or TableLayout()
        self.columns = {column.name: column for column in view.columns}
        self._values = {column.name: _values(view, column) for column in view.columns}
        self._formats = self._column_formats()
        self._keys = {c.name: _sort_keys(self._values[c.name], c) for c in view.columns}
        texts = [self._texts(c) for c in view.columns if c.kind in (Kind.TEXT, Kind.OBJECT)]
        self._searched = [" ".join(parts).lower() for parts in zip(*texts, strict=True)]
        self._sums: tuple[object, dict[str, Line]] = (None, {})
        listed = [name for name in layout.columns if name in self.columns or name == "bar"]
        shown = listed or [column.name for column in view.columns if column.brief]
        named = [n for n in shown if n != "bar" and self.columns[n].kind is Kind.TEXT]
        self.name = layout.name or (named[-1] if named else None)
        self.fields = self._fields(shown)
        if layout.sorted_by in self.columns:
            self.sorted_by, self.descending = layout.sorted_by, True
        self.order = self.arranged()

    def value(self, row: int, name: str) -> Any:
        """Returns a value, or None if it is unknown or the view has no such column."""
        value = self._values[name][row] if name in self._values else None
        return None if units.is_unknown(value) else value

    def text(self, row: int, name: str) -> str:
        value = self.value(row, name)
        return "" if value is None else units.show(value, self.columns[name].kind)

    def cell(self, row: int, name: str) -> str:
        """Like `text`, but in the one unit that the whole column uses."""
        return self._formats[name](self._values[name][row])

    def title(self, name: str) -> str:
        return self.layout.titles.get(name, self.columns[name].title)

    def find(self, name: str, value: object) -> int | None:
        found = np.flatnonzero(self._values[name] == value)
        return int(found[0]) if len(found) else None

    def shown_view(self) -> View:
        """The view as it is on screen: filtered and sorted."""
        return self.view.with_rows(self.view.frame.iloc[np.asarray(self.order, dtype=np.intp)])

    def arranged(self) -> Sequence[int]:
        order = self.sorted(self.matching())
        rows: list[int] = order.tolist()
        return rows

    def matching(self) -> npt.NDArray[np.intp]:
        wanted, unwanted = terms(self.query)
        texts = self._searched or [""] * self.count
        rows: Sequence[int] = range(self.count)
        for word in wanted:
            rows = [row for row in rows if word in texts[row]]
        for word in unwanted:
            rows = [row for row in rows if word not in texts[row]]
        return np.asarray(rows, dtype=np.intp)

    def sorted(self, rows: npt.NDArray[np.intp]) -> npt.NDArray[np.intp]:
        """Unknown values come last in either direction."""
        if self.sorted_by not in self._keys:
            return rows
        keys = self._keys[self.sorted_by][rows]
        return rows[np.argsort(-keys if self.descending else keys, kind="stable")]

    def identity(self, row: int) -> Hashable:
        return self._searched[row] if self._searched else row

    def matched(self) -> str:
        weight = next((name for name in _WEIGHTS if name in self._values), None)
        if weight is None or not (whole := self._sum(weight, range(self.count))):
            return super().matched()
        return f"{super().matched()} rows, {self._sum(weight) / whole:.1%} of the time"

    def counted_once(self, rows: Sequence[int]) -> Sequence[int]:
        """Returns those of `rows` that a total adds up, leaving out any that another includes."""
        return rows

    def totals(self) -> dict[str, Line]:
        names = [name for name in self.layout.summed if name in self._values]
        if names and self.name and self._sums[0] is not self.order:
            sums = {name: self.painted(self._sum(name), name, Style.STRONG) for name in names}
            label = "matched" if self.query else "total"
            self._sums = self.order, {self.name: [(label, Style.STRONG)], **sums}
        return self._sums[1]

    def painted(self, value: Any, name: str, style: Style = Style.PLAIN) -> Line:
        show = self._formats[name]
        if _is_change(self.columns[name]) and not units.is_unknown(value):
            style = of_delta(0 if show(value) == show(0) else value)
        return [(show(value), style)]

    def _column_formats(self) -> dict[str, Callable[[Any], str]]:
        """Columns that are read against each other, such as before and after, share a unit."""
        related: dict[str, list[npt.NDArray[Any]]] = {}
        numeric = [column for column in self.view.columns if column.kind.numeric]
        for column in numeric:
            values = self._values[column.name]
            total = [self._sum(column.name)] if column.name in self.layout.summed else []
            related.setdefault(_quantity(column.name), []).append(np.append(values, total))
        return {
            c.name: c.write
            or column_format(c.kind, np.concatenate(related[_quantity(c.name)]), _is_change(c))
            for c in numeric
        }

    def _sum(self, name: str, rows: Sequence[int] | None = None) -> float:
        counted = self.counted_once(self.order if rows is None else rows)
        values = self._values[name][np.asarray(counted, dtype=np.intp)]
        unknown = len(values) and np.isnan(values).all()
        return math.nan if unknown else float(np.nansum(values))

    def _texts(self, column: Column) -> list[str]:
        values = self._values[column.name].tolist()
        return [v if isinstance(v, str) else units.show(v, column.kind) for v in values]

    def _fields(self, shown: list[str]) -> list[Field]:
        layout = self.layout
        fields = []
        for index, name in enumerate(shown):
            rank = index + 1
            if name in layout.optional:
                rank = _OPTIONAL + layout.optional.index(name)
            if name == "bar":
                fields += self._bar(rank)
            elif name in (self.name, *layout.always) or self._has_values(name):
                fields.append(self._field(name, 0 if name == self.name else rank))
        # The other numbers show when there is room to spare, and whenever they are sorted by.
        placed = (*shown, *layout.merged)
        others = [c.name for c in self.view.columns if c.kind.numeric and c.name not in placed]
        known = [name for name in others if not np.isnan(self._values[name]).all()]
        last = max((n + 1 for n, f in enumerate(fields) if f.right), default=len(fields))
        fields[last:last] = [self._field(name, _HIDDEN) for name in known]
        return fields

    def _has_values(self, name: str) -> bool:
        return any(self.text(row, name) for row in self._sample(name))

    def _sample(self, name: str) -> list[int]:
        """Returns enough rows to estimate a column's width."""
        rows = list(range(0, self.count, max(1, self.count // _SAMPLE)))
        keys = self._keys[name]
        if self.count > _SAMPLE and not np.isnan(keys).all():
            rows += [int(np.nanargmax(keys)), int(np.nanargmin(keys))]
        return rows

    def _field(self, name: str, rank: int) -> Field:
        column, title = self.columns[name], self.title(name)
        painter = self.layout.painters.get(name)

        def draw(row: int, width: int) -> Line:
            if painter:
                return painter(self, row, width)
            if column.kind.numeric:
                return self.painted(self._values[name][row], name)
            style = Style.PLAIN if name == self.name else Style.FAINT
            text = self.text(row, name)
            return [(text if _is_prose(text) else squeeze(text, width), style)]

        cells = ("".join(text for text, _ in draw(row, 400)) for row in self._sample(name))
        content = max(map(cell_len, cells), default=0)
        # A backend's name as a title may be cut; the breadcrumb has it whole.
        most = max(content, min(len(title) + 1, 9) if name in _SIDES else len(title) + 1)
        if column.kind.numeric:
            if name in self.layout.summed:
                most = max(most, len(self._formats[name](self._sum(name))))
            least, most = most, max(most, len(title) + 1)
        else:
            if self.layout.summed and name == self.name:
                most = max(most, len("matched"))
            least = min(most, self.layout.name_width if name == self.name else 14)
        return Field(
            name,
            title,
            draw,
            width=least,
            max_width=most,
            right=column.kind.numeric,
            rank=rank,
            help=self.layout.helps.get(name, column.help),
            sortable=True,
            extra=rank == _HIDDEN,
        )

    def _bar(self, rank: int) -> list[Field]:
        name = self.layout.bar
        if name not in self._values or not self.count:
            return []
        values = np.nan_to_num(self._values[name])
        largest = float(np.abs(values).max()) or 1.0
        signed = _is_change(self.columns[name])
        painter = self.layout.painters.get("bar")

        def draw(row: int, width: int) -> Line:
            if painter:
                return painter(self, row, width)
            if signed:
                return charts.signed_bar(values[row], largest, width)
            return charts.bar(values[row] / largest, width)

        sides = ": savings to the left, and costs to the right" if signed else ""
        help = f"The {self.title(name)} column, drawn to scale{sides}."
        return [
            Field(
                "bar", "", draw, 9 if signed else 7, _WIDEST_BAR, rank=rank, help=help, stretch=True
            )
        ]


def _is_prose(text: str) -> bool:
    """Prose and lists are cut at their end. A name is cut in the middle."""
    return ": " in text or ", " in text or text.count(" ") > 5


def _is_change(column: Column) -> bool:
    return column.kind is Kind.DELTA_MICROS or column.name.startswith("delta_")


def _quantity(column: str) -> str:
    """`before_wall_us` and `eager_wall_us` hold the same quantity, and so does `busy_us`."""
    return re.sub(r"^(before|after|delta|eager)_", "", column).replace("busy_", "wall_")


def _values(view: View, column: Column) -> npt.NDArray[Any]:
    series = view.frame[column.name]
    if column.kind.numeric:
        return pd.to_numeric(series).to_numpy(dtype=float, na_value=np.nan)
    return np.asarray(series.astype(object))


def _sort_keys(values: npt.NDArray[Any], column: Column) -> npt.NDArray[np.float64]:
    if column.kind.numeric:
        return values
    texts = [v if isinstance(v, str) else units.show(v, column.kind) for v in values.tolist()]
    ranks = {text: rank for rank, text in enumerate(sorted(set(texts), key=str.lower))}
    return np.array([ranks[text] if text else np.nan for text in texts], dtype=float)
