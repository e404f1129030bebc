"""The `lines` view set into the source files that it is about."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace
from pathlib import PurePath
from typing import Any

import numpy as np
import pandas as pd

from compiletui.profiling.views.table import View
from compiletui.tui.tables.layouts import with_painters
from compiletui.tui.tables.rows import TableLayout, ViewRows
from compiletui.tui.toolkit.drawing.highlight import highlight
from compiletui.tui.toolkit.drawing.spans import Line, dedented, line, text_of
from compiletui.tui.toolkit.drawing.style import Style

_CONTEXT = 2


class SourceRows(ViewRows):
    """Source lines with their times.

    In file order, each line that has time is shown with its neighbours. Once sorted or filtered,
    only the lines that have time are left.
    """

    def __init__(
        self, view: View, layout: TableLayout, read: Callable[[str], str | None], whole: bool
    ) -> None:
        self._code: list[Line] = []
        rows: list[dict[str, object]] = []
        frame = view.frame
        weights = frame.groupby("file")["before_us"].sum().sort_values(ascending=False)
        for file in map(str, weights.index):
            rows.append({"file": file})
            self._code.append(line((PurePath(file).name, Style.ACCENT), (f"  {file}", Style.RULE)))
            for row, code in _listing(file, frame[frame["file"] == file], read(file), whole):
                rows.append(row)
                self._code.append(code)
        for row in _records(frame[frame["file"].isna()]):
            rows.append(row)
            self._code.append([(str(row["label"]), Style.FAINT)])
        self._timed = np.array(["label" in row for row in rows], dtype=bool)
        painters = {
            "line": lambda _, row, width: self._number(row),
            "text": lambda _, row, width: self._source(row),
        }
        super().__init__(view.with_rows(rows), with_painters(layout, **painters))

    def go_to_heaviest(self) -> None:
        frame = self.view.frame
        changes = frame["delta_us"][frame["line"].notna()].dropna().abs()
        if len(changes):
            self.select(changes.index[int(changes.argmax())])
            self.top = max(0, self.cursor - 4)

    def next_with_time(self, step: int) -> None:
        onward = range(self.cursor + step, len(self.order) if step > 0 else -1, step)
        self.move_to(next((at for at in onward if self._timed[self.order[at]]), self.cursor))

    def arranged(self) -> Sequence[int]:
        order = super().arranged()
        return order if self._in_place else [row for row in order if self._timed[row]]

    def identity(self, row: int) -> Hashable:
        return self.value(row, "file"), self.value(row, "line"), self.value(row, "label")

    def shown_view(self) -> View:
        view = super().shown_view()
        return replace(view, frame=view.frame[view.frame["label"].notna()])

    @property
    def _in_place(self) -> bool:
        return not self.query and self.sorted_by is None

    def _number(self, row: int) -> Line:
        return [(self.text(row, "line"), Style.PLAIN if self._timed[row] else Style.RULE)]

    def _source(self, row: int) -> Line:
        if self._in_place or not (file := self.value(row, "file")):
            return self._code[row]
        (code,) = dedented([self._code[row]])
        return line((f"{PurePath(file).name}  ", Style.FAINT), *code)


def _listing(
    file: str, timed: pd.DataFrame, text: str | None, whole: bool
) -> list[tuple[dict[str, object], Line]]:
    by_number = {int(row["line"]): row for row in _records(timed.dropna(subset="line"))}
    code = dict(enumerate(highlight(text or ""), 1))
    near = {n + step for n in by_number for step in range(-_CONTEXT, _CONTEXT + 1)}
    numbers = sorted({*by_number, *(n for n in code if whole or n in near)})
    lines = dedented([code.get(n, [("(the file was not kept)", Style.FAINT)]) for n in numbers])
    listed: list[tuple[dict[str, object], Line]] = []
    for previous, number, spans in zip([None, *numbers], numbers, lines, strict=False):
        if previous and number > previous + 1:
            listed.append(({"file": file}, [("…", Style.RULE)]))
        row = by_number.get(number) or {"file": file, "line": number, "text": text_of(spans)}
        listed.append((row, spans))
    return listed


def _records(frame: pd.DataFrame) -> list[dict[str, Any]]:
    return [{str(name): value for name, value in row.items()} for row in frame.to_dict("records")]
