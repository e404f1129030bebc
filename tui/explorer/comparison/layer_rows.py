"""The `layers` view as a tree that folds. A row shows its module with all that is below it."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from compiletui.nouns import counted
from compiletui.profiling.analysis.text import ROOT
from compiletui.profiling.views.table import View
from compiletui.tui.tables.rows import TableLayout, ViewRows
from compiletui.tui.toolkit.drawing.spans import Line, line
from compiletui.tui.toolkit.drawing.style import Style
from compiletui.tui.toolkit.rows import Rows

OWN = "(own)"
_TIMES = ("before_us", "after_us", "delta_us")
_KERNELS = ["before_kernels", "after_kernels"]
_OPEN_AT_FIRST = 16


class TreeRows(ViewRows):
    """Modules that can be folded and unfolded."""

    def __init__(self, view: View, layout: TableLayout, classes: Mapping[str, str]) -> None:
        """`classes` gives the class of each module, by its path."""
        self._classes = classes
        self._layers = view
        frame = _with_own_rows(view.frame)
        paths = [path if isinstance(path, str) else None for path in frame["module"]]
        self._paths = paths
        self._own: list[bool] = frame["own"].tolist()
        rows = {path: row for row, path in enumerate(paths) if not self._own[row]}
        self._parents = [_parent(rows, *each) for each in zip(paths, self._own, strict=True)]
        self._children: dict[int | None, list[int]] = {}
        for row, parent in enumerate(self._parents):
            self._children.setdefault(parent, []).append(row)
        self.opened: set[str | None] = set()
        self._open_top_levels()
        columns = tuple(c for c in view.columns if not c.name.startswith("subtree_"))
        painters = {**layout.painters, "label": lambda _, row, width: self._name(row)}
        shown = View.of(view.name, columns, frame, view.caption, view.warnings)
        super().__init__(shown, replace(layout, painters=painters, summed=()))

    def is_branch(self, row: int) -> bool:
        return row in self._children

    def is_open(self, row: int) -> bool:
        return self.is_branch(row) and (bool(self.query) or self._paths[row] in self.opened)

    def toggle(self) -> None:
        if (row := self.current) is not None and self.is_branch(row):
            self.opened ^= {self._paths[row]}
            self._rearrange(row)

    def unfold(self) -> None:
        if (row := self.current) is not None and not self.is_open(row):
            self.toggle()
        elif row is not None:
            self.move_to(self.cursor + 1)

    def fold(self) -> None:
        """Closes the row, or if it is closed already goes to its parent."""
        if (row := self.current) is not None and self.is_open(row) and not self.query:
            self.toggle()
        elif row is not None:
            self.select(self._parents[row])

    def toggle_all(self) -> None:
        branches = {self._paths[row] for row in self._children if row is not None}
        self.opened = {""} if self.opened >= branches else branches
        self._rearrange(self.current)

    def arranged(self) -> Sequence[int]:
        """Orders rows depth first, with siblings sorted. A filter keeps its matches' ancestors."""
        kept: set[int | None] = set()
        for match in self.matching().tolist():
            row: int | None = match
            while row is not None and row not in kept:
                kept.add(row)
                row = self._parents[row]
        order: list[int] = []

        def visit(parent: int | None) -> None:
            children = [row for row in self._children.get(parent, ()) if row in kept]
            for row in self.sorted(np.array(children, dtype=np.intp)).tolist():
                order.append(row)
                if self.is_open(row):
                    visit(row)

        visit(None)
        return order

    def keep_state_of(self, old: Rows) -> None:
        if isinstance(old, TreeRows):
            self.opened = old.opened
        super().keep_state_of(old)

    def identity(self, row: int) -> Hashable:
        return self._paths[row], self._own[row]

    def matched(self) -> str:
        times = np.nan_to_num(self.view.frame["after_us"].to_numpy(dtype=float))
        leaves = [row for row in self.order if not self.is_branch(row)]
        whole = times[self._children.get(None, [])].sum() or 1
        return f"{counted(len(leaves), 'layer')}, {times[leaves].sum() / whole:.1%} of the time"

    def shown_view(self) -> View:
        """Returns the filtered `layers` view, in which each row has only its own time."""
        if not self.query:
            return self._layers
        frame = self._layers.frame
        kept = [self._paths[row] for row in self.matching().tolist()]
        return self._layers.with_rows(frame[frame["module"].isin(kept)])

    def _rearrange(self, row: int | None) -> None:
        self.order = self.arranged()
        while row is not None and not self.select(row):
            row = self._parents[row]

    def _open_top_levels(self) -> None:
        level, shown = self._children.get(None, []), 0
        while below := [child for row in level for child in self._children.get(row, ())]:
            if self.opened and len(level) > 1 and shown + len(below) > _OPEN_AT_FIRST:
                return
            self.opened |= {self._paths[row] for row in level}
            level, shown = below, shown + len(below)

    def _name(self, row: int) -> Line:
        depth, parent = 0, self._parents[row]
        while parent is not None:
            depth, parent = depth + 1, self._parents[parent]
        mark = "  "
        if self.is_branch(row):
            mark = "- " if self.is_open(row) else "+ "
        if self._own[row]:
            return line(" " * depth + mark, (OWN, Style.FAINT))
        if (path := self._paths[row]) is None:
            return line(" " * depth + mark, self.text(row, "label"))
        kind = self._classes.get(path, "")
        *above, last = (path or ROOT).split(".")
        name = ".".join([*above[-1:], last]) if last.isdigit() else last
        return line(" " * depth, (mark, Style.KEY), name, (f" {kind}", Style.FAINT))


def _with_own_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Rows hold their subtree's times, and a parent's own time becomes its last child."""
    whole = frame.assign(own=False, **{name: frame[f"subtree_{name}"] for name in _TIMES})
    parents = {path.rpartition(".")[0] for path in frame["module"].dropna() if path}
    is_parent = frame["module"].isin(parents)
    rows = {path: row for row, path in enumerate(frame["module"]) if isinstance(path, str)}
    kernels = frame[_KERNELS].to_numpy(dtype=float, copy=True)
    # A module's children come after it, so from the end each is whole before it is added.
    for path, row in reversed(rows.items()):
        if path:
            kernels[rows[path.rpartition(".")[0]]] += kernels[row]
    whole[_KERNELS] = kernels
    own = frame[is_parent & ((frame["before_us"] > 0) | (frame["after_us"] > 0))]
    return pd.concat([whole, own.assign(own=True)], ignore_index=True)


def _parent(rows: dict[str | None, int], path: str | None, own: bool) -> int | None:
    if own:
        return rows[path]
    return rows.get(path.rpartition(".")[0]) if path else None
