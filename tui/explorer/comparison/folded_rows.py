"""The `folded` view, in which a row of repeated layers unfolds into one row for each layer."""

from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd

from compiletui.profiling.views.table import View
from compiletui.tui.tables.layouts import with_painters
from compiletui.tui.tables.rows import TableLayout, ViewRows
from compiletui.tui.toolkit.drawing.spans import Line, line
from compiletui.tui.toolkit.drawing.style import Style
from compiletui.tui.toolkit.rows import Rows


class FoldedRows(ViewRows):
    """The rows of `folded`, each followed by its rows of `delta` while it is unfolded."""

    def __init__(self, folded: View, delta: View, layout: TableLayout) -> None:
        parent_of = {
            group: row
            for row, groups in enumerate(folded.frame["groups"])
            for group in groups
            if len(groups) > 1
        }
        layers = delta.frame[delta.frame["group"].isin(parent_of)]
        self._folded_count = len(folded.frame)
        self._parents = {
            row: parent_of[group] for row, group in enumerate(layers["group"], self._folded_count)
        }
        self.opened: set[int] = set()
        own_group = layers["group"].map(lambda group: [group])
        frame = pd.concat([folded.frame, layers.assign(groups=own_group)])
        painters = {
            "label": lambda _, row, width: self._label(row, width),
            "repeats": lambda _, row, width: self._repeats(row),
        }
        super().__init__(folded.with_rows(frame), with_painters(layout, **painters))

    def can_unfold(self, row: int) -> bool:
        return row in self._parents or self.value(row, "repeats") > 1

    def toggle(self) -> None:
        """Unfolds the row under the cursor. On one of its layers, folds it again."""
        if (row := self.current) is not None:
            parent = self._parents.get(row, row)
            self.opened ^= {parent}
            self.order = self.arranged()
            self.select(parent)

    def arranged(self) -> Sequence[int]:
        """A filter that matches only some of a row's layers, as `layers.7.` does, shows those."""
        matching = self.sorted(self.matching()).tolist()
        shown = {row for row in matching if row not in self._parents}
        layers: dict[int, list[int]] = {}
        for row in self.sorted(np.arange(self._folded_count, self.count)).tolist():
            layers.setdefault(self._parents[row], []).append(row)
        order = []
        for row in matching:
            if row in shown:
                order += [row, *(layers.get(row, ()) if row in self.opened else ())]
            elif self._parents[row] not in shown:
                order.append(row)
        return order

    def counted_once(self, rows: Sequence[int]) -> Sequence[int]:
        present = set(rows)
        return [row for row in rows if self._parents.get(row) not in present]

    def identity(self, row: int) -> Hashable:
        return self.text(row, "label")

    def keep_state_of(self, old: Rows) -> None:
        if isinstance(old, FoldedRows):
            labels = {old.identity(row) for row in old.opened}
            self.opened = {row for row in range(self._folded_count) if self.identity(row) in labels}
        super().keep_state_of(old)

    def _label(self, row: int, width: int) -> Line:
        """If room is short, `model.layers.*.mlp` loses the start that all layers share."""
        label, parts = self.text(row, "label"), self.text(row, "module").split(".")
        number = next((n for n, part in enumerate(parts) if part == "*" or part.isdigit()), 0)
        if len(label) >= width and number:
            label = label.replace(".".join(parts), ".".join(parts[number:]), 1)
        if row in self._parents:
            return line("    ", label)
        if not self.can_unfold(row):
            return line("  " if self._parents else "", label)
        return line(("- " if row in self.opened else "+ ", Style.KEY), label)

    def _repeats(self, row: int) -> Line:
        if row in self._parents or not self.can_unfold(row):
            return []
        outlier = ("!" if self.value(row, "outlier") else "", Style.WARN)
        return line(outlier, (f"x{self.text(row, 'repeats')}", Style.FAINT))
