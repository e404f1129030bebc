"""Both sides' time by module, as a tree, and by source line, in the margin of the source."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from compiletui.profiling.analysis.text import ROOT
from compiletui.profiling.views.comparison import narrowing
from compiletui.tui.explorer import layouts
from compiletui.tui.explorer.comparison.fusion import (
    Narrowing,
    fusions_in_brief,
    narrowed,
    open_fusions,
)
from compiletui.tui.explorer.comparison.layer_rows import TreeRows
from compiletui.tui.explorer.comparison.source_rows import SourceRows
from compiletui.tui.explorer.subject import ShowsSubject, Subject
from compiletui.tui.tables.layouts import with_painters
from compiletui.tui.tables.rows import ViewRows
from compiletui.tui.tables.tab import ViewTab
from compiletui.tui.toolkit import outside_editor
from compiletui.tui.toolkit.actions import action
from compiletui.tui.toolkit.drawing.spans import Line, clip, line
from compiletui.tui.toolkit.drawing.style import Style
from compiletui.tui.toolkit.widgets.document import Content

_SHARED_HELP = (
    "The row shares a fused kernel with other rows. Its time is divided in proportion to "
    "eager's time in each."
)


class PlacesTab(ViewTab, ShowsSubject):
    """A table of modules or source lines. Each row opens the fusions that have work in it."""

    def __init__(self, label: str, subject: Subject) -> None:
        super().__init__(label)
        self.subject = subject
        self.table.marks = [("*", _SHARED_HELP)]

    def fusions(self, rows: ViewRows, row: int) -> Narrowing | None:
        raise NotImplementedError

    def describe(self, rows: ViewRows, row: int) -> Content:
        find = self.fusions(rows, row)
        view = narrowed(self.subject.comparison, find) if find else None
        note = "  * shares fused kernels with other rows" if rows.value(row, "shared") else ""
        title = line(
            (rows.text(row, "label") or rows.text(row, "file"), Style.STRONG), (note, Style.FAINT)
        )
        return lambda width: [clip(title, width), *(fusions_in_brief(view, width) if view else [])]

    def _fusions_here(self) -> Narrowing | None:
        rows, row = self.rows, self.table.row
        return None if rows is None or row is None else self.fusions(rows, row)

    @action("enter", "fusions", "List the fusions with work here", footer=9, when=_fusions_here)
    def open_row(self) -> None:
        if find := self._fusions_here():
            module = self.here("module")
            crumb = self.here("label") if module is None else module or ROOT
            open_fusions(self.app, crumb, self.subject, find)


class LayersTab(PlacesTab):
    """Both sides' time by module, as a tree."""

    def __init__(self, subject: Subject) -> None:
        super().__init__("Layers", subject)

    def fetch(self) -> ViewRows:
        layout = layouts.two_sided(self.subject)
        layout = with_painters(layout, after_us=_marked_if_shared)
        view = self.subject.view("layers")
        return TreeRows(
            view, layout, self.subject.comparison.matching.eager.labelled.labels.classes
        )

    def fusions(self, rows: ViewRows, row: int) -> Narrowing | None:
        module = rows.value(row, "module")
        return None if module is None else partial(narrowing.within_module, module=module)

    def _change(self, change: Callable[[TreeRows], None]) -> None:
        if isinstance(self.rows, TreeRows):
            change(self.rows)
            self.table.clear_line_cache()

    @action("space", "fold", "Fold or unfold this module", footer=7)
    def toggle(self) -> None:
        self._change(TreeRows.toggle)

    @action("right l", "unfold", "Unfold this module", motion=True)
    def unfold(self) -> None:
        self._change(TreeRows.unfold)

    @action("left h", "fold", "Fold it, or go to its parent", motion=True)
    def fold(self) -> None:
        self._change(TreeRows.fold)

    @action("x", "all", "Unfold every module, or fold them all", footer=4)
    def toggle_all(self) -> None:
        self._change(TreeRows.toggle_all)


class SourceTab(PlacesTab):
    """The source code, with both sides' time beside each line."""

    def __init__(self, subject: Subject) -> None:
        super().__init__("Source", subject)
        self._whole = False
        self._placed = False

    def fetch(self) -> ViewRows:
        subject = self.subject
        layout = replace(
            with_painters(layouts.two_sided(subject, "text"), after_us=_marked_if_shared),
            columns=("before_us", "after_us", "delta_us", "line", "text"),
            merged=("before_kernels", "after_kernels"),
            optional=(),
        )
        layout = replace(layout, titles={**layout.titles, "line": "line"})
        read = subject.comparison.sources.get
        return SourceRows(subject.view("lines"), layout, read, self._whole)

    def loaded(self, rows: ViewRows) -> None:
        if isinstance(rows, SourceRows) and not self._placed:
            self._placed = True
            rows.go_to_heaviest()

    def fusions(self, rows: ViewRows, row: int) -> Narrowing | None:
        if not (rows.value(row, "label") and rows.value(row, "line")):
            return None
        return partial(
            narrowing.at_line, file=rows.value(row, "file"), line=int(rows.value(row, "line"))
        )

    @action(
        "E",
        "edit",
        "Open this line in $EDITOR",
        footer=6,
        when=lambda tab: tab.here("line"),
        why_not="Move to a line of the source first.",
    )
    def edit(self) -> None:
        outside_editor.edit(self.app, Path(self.here("file")), int(self.here("line")))

    @action("n", "next", "Go to the next line that has time", footer=7)
    def next_line(self) -> None:
        if isinstance(self.rows, SourceRows):
            self.rows.next_with_time(1)

    @action("N", "previous", "Go to the previous line that has time")
    def previous_line(self) -> None:
        if isinstance(self.rows, SourceRows):
            self.rows.next_with_time(-1)

    @action(
        "x", "whole files", "Show whole files, or only the lines near those with time", footer=4
    )
    def whole_files(self) -> None:
        self._whole = not self._whole
        self.invalidate()


def _marked_if_shared(rows: ViewRows, row: int, width: int) -> Line:
    text = rows.cell(row, "after_us")
    return line(("*" if rows.value(row, "shared") else "", Style.FAINT), text)
