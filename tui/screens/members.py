"""The kernels behind one row of a comparison, with the two sides next to each other."""

from collections.abc import Callable, Sequence
from functools import partial

from textual.app import ComposeResult
from textual.containers import Container

from compiletui.profiling.views import formats, units
from compiletui.profiling.views.table import View
from compiletui.profiling.views.traces.detail import kernel_detail
from compiletui.tui.actions import action
from compiletui.tui.drawing import kernel
from compiletui.tui.drawing.ink import Ink
from compiletui.tui.drawing.spans import Line, beside, line, squeeze
from compiletui.tui.jobs import in_thread
from compiletui.tui.screens.kernel import KernelPage
from compiletui.tui.screens.subject import SubjectPage
from compiletui.tui.state.view_rows import Look, ViewRows
from compiletui.tui.subject import Scope, Side, Subject
from compiletui.tui.tabs.view import ViewTab
from compiletui.tui.widgets.document import Content
from compiletui.tui.widgets.pane import Pane
from compiletui.tui.widgets.table import Table

Members = Callable[[], Sequence[View]]
"""Each side's kernels, with `name`, `short_name` and `step_us`. It is called on a thread."""

_MOST_LISTED = 40
_LOOK = Look(
    ("step_us", "calls", "mean_us", "short_name"),
    spare=("calls", "mean_us"),
    sorted_by="step_us",
    summed=("step_us",),
)


def side_by_side(subject: Subject, views: Sequence[View], width: int) -> list[Line]:
    """The two lists in brief, for the details under a table."""
    stacked = width < 70
    each = width if stacked else (width - 2) // 2
    blocks = []
    for (side, name), view in zip(subject.names.items(), views[-len(subject.names) :], strict=True):
        rows = formats.records(View(view.name, view.columns, view.frame.head(_MOST_LISTED)))
        block = [[(name, Ink.BEFORE if side is Side.BEFORE else Ink.AFTER)]]
        block += [
            line(
                (f"{units.duration(row['step_us']):>9}  ", Ink.FAINT),
                squeeze(row["short_name"], each - 11),
            )
            for row in rows
        ] or [[("  nothing", Ink.FAINT)]]
        more = len(view.frame) - len(rows)
        blocks.append(block + [[(f"  and {more:,} more", Ink.FAINT)]] * bool(more))
    return [row for block in blocks for row in block] if stacked else beside(blocks, each)


class MembersTab(ViewTab):
    """`table` is whichever side has the keys, or last had them."""

    def __init__(self, subject: Subject, members: Members) -> None:
        self.tables = {side: Table(name) for side, name in subject.names.items()}
        super().__init__("Kernels", self.tables[Side.AFTER])
        self.remove_class("detailed")
        self.panes = [*self.tables.values(), self.detail]
        self.subject, self.side = subject, Side.AFTER
        self._members = members
        self.blank("Loading…")

    def compose(self) -> ComposeResult:
        yield Container(*self.tables.values(), classes="sides")
        yield self.detail

    async def load(self) -> None:
        found = await in_thread(lambda: [ViewRows(view, _LOOK) for view in self._members()])
        for table, rows in zip(self.tables.values(), found[-len(self.tables) :], strict=True):
            table.when_empty = "No kernel on this side: the work was fused away, or is new."
            table.show(rows)
        if not self.table.rows.count:
            self.give_keys(self.panes[0])

    def give_keys(self, pane: Pane) -> None:
        super().give_keys(pane)
        for side, table in self.tables.items():
            if table is pane:
                self.side, self.table = side, table

    def describe(self, rows: ViewRows, row: int) -> Content:
        side = next(side for side, table in self.tables.items() if table.rows is rows)
        return partial(
            kernel.brief, kernel_detail(self.subject.trace(side), rows.value(row, "name")), []
        )

    @action("enter", "details", "Open this kernel", footer=9, when=lambda tab: tab.here("name"))
    def open_kernel(self) -> None:
        self.shell.show(KernelPage(self.subject, self.side, self.here("name")))

    @action(
        "x left right h l",
        "other side",
        "Move to the other side",
        footer=6,
        when=lambda tab: len(tab.tables) == 2,
    )
    def switch_side(self) -> None:
        self.give_keys(self.tables[self.side.other])


def members_page(crumb: str, subject: Subject, members: Members) -> SubjectPage:
    return SubjectPage(crumb, Scope(subject), [MembersTab(subject, members)])
