"""Time by kernel, or grouped by family, operator or layer, for either side."""

from collections.abc import Callable
from functools import partial

from compiletui.profiling.views.table import View
from compiletui.profiling.views.traces import drill
from compiletui.profiling.views.traces.detail import kernel_detail
from compiletui.tui import looks
from compiletui.tui.actions import action
from compiletui.tui.drawing import kernel
from compiletui.tui.screens.kernel import KernelPage
from compiletui.tui.screens.menu import Menu, Option
from compiletui.tui.screens.subject import SubjectPage
from compiletui.tui.state.rows import Rows
from compiletui.tui.state.view_rows import ViewRows
from compiletui.tui.subject import Scope, Side
from compiletui.tui.tabs.timeline import KernelAction
from compiletui.tui.tabs.view import ViewTab
from compiletui.tui.widgets.document import Content


class KernelList(ViewTab):
    """Any view with a row per kernel."""

    def __init__(self, scope: Scope, side: Side, view: Callable[[], View] | None = None) -> None:
        super().__init__("Kernels")
        self.scope, self.side = scope, side
        self._view = view

    def fetch(self) -> ViewRows:
        view = self._view() if self._view else self.scope.subject.view("kernels", self.side)
        return ViewRows(view, looks.KERNELS)

    def loaded(self, rows: ViewRows) -> None:
        if self.scope.subject.compared:
            self.table.heading = f"{self.scope.subject.names[self.side]}: {rows.view.caption}"

    def describe(self, rows: ViewRows, row: int) -> Content:
        if rows.view.name != "kernels":
            return super().describe(rows, row)
        detail = kernel_detail(self.scope.subject.trace(self.side), rows.value(row, "name"))
        return partial(kernel.brief, detail, [("family", rows.text(row, "family"))])

    @property
    def kernel(self) -> str | None:
        return self.here("name") if self.rows and self.rows.view.name == "kernels" else None

    @action("enter", "details", "Open this kernel", footer=9, when=lambda tab: tab.kernel)
    def open_kernel(self) -> None:
        if self.kernel:
            self.shell.show(KernelPage(self.scope.subject, self.side, self.kernel))


class KernelsTab(KernelList):
    def __init__(self, scope: Scope, to_timeline: KernelAction) -> None:
        super().__init__(scope, Side.AFTER)
        self.grouping = "kernel"
        self._to_timeline = to_timeline
        self._sought: str | None = None

    def seek(self, side: Side, name: str) -> None:
        self._sought = name
        self._regroup("kernel", side)

    def fetch(self) -> ViewRows:
        subject = self.scope.subject
        if self.side not in subject.names:
            self.side = Side.AFTER
        if self.grouping == "kernel":
            return super().fetch()
        view = subject.view("operators", self.side)
        return ViewRows(view, looks.usual(view))

    def loaded(self, rows: ViewRows) -> None:
        super().loaded(rows)
        if self._sought:
            rows.filter("")
            rows.select(rows.find("name", self._sought))
            self._sought = None

    def _regroup(self, grouping: str, side: Side) -> None:
        if grouping != self.grouping:
            self.table.rows = Rows()
        self.grouping, self.side = grouping, side
        self.invalidate()

    def _on_group(self) -> bool:
        return self.grouping != "kernel" and self.table.row is not None

    @action("enter", "kernels", "List the kernels of this row", footer=9, when=_on_group)
    def open_group(self) -> None:
        subject, side = self.scope.subject, self.side
        name, shapes = self.here("name"), self.here("shapes")
        scope = Scope(subject)
        tab = KernelList(scope, side, lambda: drill.of_operator(subject.trace(side), name, shapes))
        self.shell.show(SubjectPage(name, scope, [tab]))

    @action("p", "group", "Time per kernel, family, operator or layer", footer=5)
    def choose_grouping(self) -> None:
        options = [
            Option(name, partial(self._regroup, name, self.side)) for name in ("kernel", "operator")
        ]
        self.shell.show(Menu("Time per", options, start=self.grouping))

    @action(
        "x",
        "other side",
        "Switch between the two sides' kernels",
        footer=5,
        when=lambda t: t.scope.subject.compared,
    )
    def switch_side(self) -> None:
        self._regroup(self.grouping, self.side.other)

    @action(
        "t", "timeline", "Show this kernel on the timeline", footer=3, when=lambda tab: tab.kernel
    )
    def show_calls(self) -> None:
        if self.kernel:
            self._to_timeline(self.side, self.kernel)
