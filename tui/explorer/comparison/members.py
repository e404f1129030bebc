"""The kernels behind one row of a comparison, with the two sides next to each other."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

from textual.app import ComposeResult
from textual.containers import Container

from compiletui.profiling.views import formats
from compiletui.profiling.views.column_units import column_format
from compiletui.profiling.views.table import Kind, View
from compiletui.tui.explorer.kernel.origin_text import source_lines
from compiletui.tui.explorer.kernel.table import KernelTableTab
from compiletui.tui.explorer.kernel.tabs import kernel_in_brief
from compiletui.tui.explorer.subject import ShownSide, Subject
from compiletui.tui.explorer.subject_page import SubjectPage
from compiletui.tui.tables.rows import TableLayout, ViewRows
from compiletui.tui.toolkit.actions import action
from compiletui.tui.toolkit.drawing.spans import Line, beside, indented, line, squeeze
from compiletui.tui.toolkit.drawing.style import Style
from compiletui.tui.toolkit.jobs import in_thread
from compiletui.tui.toolkit.widgets.canvas import Banner
from compiletui.tui.toolkit.widgets.document import Content
from compiletui.tui.toolkit.widgets.pane import Pane
from compiletui.tui.toolkit.widgets.table import Table

_MOST_LISTED = 40
_LAYOUT = TableLayout(
    ("step_us", "step_calls", "mean_us", "short_name"),
    optional=("step_calls", "mean_us"),
    sorted_by="step_us",
    summed=("step_us",),
    merged=("share",),
)


@dataclass(frozen=True)
class RowKernels:
    """The kernels behind one row of a comparison, and their source lines."""

    kernels: Sequence[View]
    """The `kernels` view of the row's work, before and after."""
    sources: View | None = None

    def by_side(self, subject: Subject) -> dict[ShownSide, View]:
        return {
            side: view
            for side, view in zip(ShownSide, self.kernels, strict=True)
            if side in subject.names
        }


def side_by_side(subject: Subject, members: RowKernels, width: int) -> list[Line]:
    """Lists each side's kernels briefly, for the details under a table."""
    stacked = width < 70
    each = width if stacked else (width - 2) // 2
    blocks = []
    times = [us for view in members.kernels for us in view.frame["step_us"]]
    show_time = column_format(Kind.MICROS, times)
    for side, view in members.by_side(subject).items():
        rows = formats.records(view.head(_MOST_LISTED))
        block = [[(subject.names[side], Style.BEFORE if side is ShownSide.BEFORE else Style.AFTER)]]
        for row in rows:
            time = (f"{show_time(row['step_us']):>9}  ", Style.FAINT)
            block.append(line(time, squeeze(row["short_name"], each - 11)))
        more = len(view.frame) - len(rows)
        if more:
            block.append([(f"  and {more:,} more", Style.FAINT)])
        elif not rows:
            block.append([("  no kernel", Style.FAINT)])
        elif stacked:
            block.append([])
        blocks.append(block)
    if stacked:
        return [row for block in blocks for row in block] + source_lines(members.sources, width)
    return source_lines(members.sources, width, most=1) + beside(blocks, each)


class MembersTab(KernelTableTab):
    """A table of kernels for each side. `table` is the side that last had the keys."""

    has_own_layout = True

    def __init__(self, subject: Subject, find: Callable[[], RowKernels]) -> None:
        self.tables = {side: Table(name) for side, name in subject.names.items()}
        super().__init__(subject, ShownSide.AFTER, self.tables[ShownSide.AFTER])
        self.panes = [*self.tables.values(), self.detail]
        self._find = find
        self._sources: View | None = None
        self.show_placeholder("Loading…")

    def compose(self) -> ComposeResult:
        yield Banner(self._from)
        yield Container(*self.tables.values(), classes="sides")
        yield self.detail

    def _from(self, width: int) -> list[Line]:
        most = max(2, self.app.size.height // 6 - 2)
        return indented(source_lines(self._sources, width - 2, most))

    async def load(self) -> None:
        members = await in_thread(self._find)
        self._sources = members.sources
        for side, view in members.by_side(self.subject).items():
            table = self.tables[side]
            table.when_empty = "No kernel on this side: the work is gone, or new."
            layout = _LAYOUT if len(view.frame) > 1 else replace(_LAYOUT, summed=())
            table.show(await in_thread(partial(ViewRows, view, layout)))
            # A side with one fused kernel leaves its room to the side with many.
            table.styles.height = f"{min(max(len(view.frame), 2), 12) + 3}fr"
        if not self.table.rows.count:
            self.give_keys(self.panes[0])

    def give_keys(self, pane: Pane) -> None:
        super().give_keys(pane)
        for side, table in self.tables.items():
            if table is pane:
                self.side, self.table = side, table

    def describe(self, rows: ViewRows, row: int) -> Content:
        side = next(side for side, table in self.tables.items() if table.rows is rows)
        return kernel_in_brief(self.subject, side, rows.value(row, "name"))

    @action(
        "x left right h l",
        "other side",
        "Move to the other side",
        footer=6,
        when=lambda tab: len(tab.tables) == 2,
    )
    def switch_side(self) -> None:
        self.give_keys(self.tables[self.side.other])


def members_page(crumb: str, subject: Subject, find: Callable[[], RowKernels]) -> SubjectPage:
    return SubjectPage(crumb, subject, [MembersTab(subject, find)])
