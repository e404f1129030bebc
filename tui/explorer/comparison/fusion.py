"""Which of the baseline's kernels became which of the cell's."""

from collections.abc import Callable
from dataclasses import replace

from compiletui.profiling.analysis.comparison import Comparison
from compiletui.profiling.views import formats
from compiletui.profiling.views.column_units import column_format
from compiletui.profiling.views.comparison import delta, detail
from compiletui.profiling.views.table import Kind, View
from compiletui.tui.explorer import layouts
from compiletui.tui.explorer.comparison.folded_rows import FoldedRows
from compiletui.tui.explorer.comparison.members import RowKernels
from compiletui.tui.explorer.comparison.tab import ComparedTab
from compiletui.tui.explorer.subject import Subject
from compiletui.tui.explorer.subject_page import SubjectPage
from compiletui.tui.tables.rows import ViewRows
from compiletui.tui.toolkit.actions import action
from compiletui.tui.toolkit.app import BaseApp
from compiletui.tui.toolkit.drawing.facts import and_more
from compiletui.tui.toolkit.drawing.spans import Line, clip, line, paragraphs
from compiletui.tui.toolkit.drawing.style import Style, of_delta
from compiletui.tui.toolkit.widgets.document import Content

Narrowing = Callable[[Comparison], delta.Keep]
"""Chooses some of the rows of `delta`."""

_MOST_LISTED = 40


class FusionTab(ComparedTab):
    """The matched groups of kernels, or the part of them that `narrowing` selects."""

    def __init__(self, subject: Subject, narrowing: Narrowing | None = None) -> None:
        super().__init__(subject, "delta", label="Fusion" if subject.profile().plan else "Delta")
        self._narrowing = narrowing
        self.table.marks = [
            ("x22", "The row adds up the same work in 22 layers. Space unfolds it."),
            ("!", "One of those layers takes far longer than the others. The details name it."),
        ]
        self.table.when_empty = "No kernel ran here, on either side."

    def fetch(self) -> ViewRows:
        subject, comparison = self.subject, self.subject.comparison
        if not comparison.by_source:
            view = subject.view("delta")
            return ViewRows(view, layouts.of(view, subject))
        if self._narrowing:
            folded = narrowed(comparison, self._narrowing)
            unfolded = delta.delta(comparison, self._narrowing(comparison))
        else:
            folded, unfolded = subject.view("folded"), subject.view("delta")
        layout = layouts.two_sided(subject, "label", "after_names")
        layout = replace(
            layout,
            columns=("label", "repeats", *layout.columns[1:]),
            name_width=38,
            optional=("after_names", "before_kernels", "bar"),
            titles={**layout.titles, "repeats": ""},
            merged=(*layout.merged, "line", "group", "repeats"),
        )
        if not (folded.frame["repeats"] > 1).any():
            layout = replace(layout, columns=("label", *layout.columns[2:]))
        return FoldedRows(folded, unfolded, layout)

    def members(self, rows: ViewRows, row: int) -> RowKernels:
        if not isinstance(rows, FoldedRows):
            return super().members(rows, row)
        found = detail.fusion(self.subject.comparison, *rows.value(row, "groups"))
        return RowKernels((found.before, found.after), found.sources)

    def describe(self, rows: ViewRows, row: int) -> Content:
        rest, outlier = super().describe(rows, row), rows.text(row, "outlier")
        return lambda width: [*paragraphs(outlier, width, Style.WARN), *rest(width)]

    def _on_repeated_row(self) -> bool:
        rows, row = self.rows, self.table.row
        return isinstance(rows, FoldedRows) and row is not None and rows.can_unfold(row)

    @action(
        "space",
        "unfold",
        "Show each layer of this row, or fold them again",
        footer=7,
        when=_on_repeated_row,
        why_not="Only a row of repeated layers, marked +, can be unfolded.",
    )
    def toggle(self) -> None:
        if isinstance(self.rows, FoldedRows):
            self.rows.toggle()
            self.table.clear_line_cache()


def narrowed(comparison: Comparison, narrowing: Narrowing) -> View:
    """Returns the rows of `folded` that `narrowing` selects."""
    view = delta.folded(comparison, narrowing(comparison))
    clock = comparison.after.trace.clock
    return replace(view, caption=f"Fusions that hold such work, with all their {clock}")


def fusions_in_brief(view: View, width: int) -> list[Line]:
    """Lists some rows of `folded`, each with its change in time and the kernels that it became."""
    rows = formats.records(view.head(_MOST_LISTED))
    show_change = column_format(Kind.DELTA_MICROS, [row["delta_us"] for row in rows])
    lines = []
    for row in rows:
        change = (f"{show_change(row['delta_us']):>10}  ", of_delta(row["delta_us"]))
        became = (f" → {row.get('after_names') or 'nothing'}", Style.FAINT)
        repeats = (f"x{row['repeats']:.0f} " if row["repeats"] > 1 else "", Style.FAINT)
        lines.append(clip(line(change, repeats, row["label"], became), width))
    more = len(view.frame) - len(rows)
    return lines + and_more(more)


def open_fusions(app: BaseApp, crumb: str, subject: Subject, narrowing: Narrowing) -> None:
    app.show(SubjectPage(crumb, subject, [FusionTab(subject, narrowing)]))
