"""Any table with a row per kernel, and the ways on from such a row."""

from collections.abc import Callable

from compiletui.profiling.views.table import View
from compiletui.tui.explorer import layouts
from compiletui.tui.explorer.kernel.page import KernelPage
from compiletui.tui.explorer.kernel.tabs import kernel_in_brief
from compiletui.tui.explorer.subject import ShownSide, ShowsSubject, Subject
from compiletui.tui.tables.rows import ViewRows
from compiletui.tui.tables.tab import ViewTab
from compiletui.tui.toolkit.actions import action
from compiletui.tui.toolkit.widgets.document import Content
from compiletui.tui.toolkit.widgets.table import Table


class KernelTableTab(ViewTab, ShowsSubject):
    """A table of kernels, from which a kernel's page or its code can be opened."""

    def __init__(self, subject: Subject, side: ShownSide, table: Table | None = None) -> None:
        super().__init__("Kernels", table)
        self.subject, self.side = subject, side

    def describe(self, rows: ViewRows, row: int) -> Content:
        if rows.view.name != "kernels":
            return super().describe(rows, row)
        return kernel_in_brief(self.subject, self.side, rows.value(row, "name"))

    @property
    def kernel(self) -> str | None:
        return self.here("name") if self.rows and self.rows.view.name == "kernels" else None

    def _may_have_code(self) -> bool:
        return self.kernel is not None and self.subject.profile(self.side).plan is not None

    @action("enter", "details", "Open this kernel", footer=9, when=lambda tab: tab.kernel)
    def open_kernel(self) -> None:
        self._open(at_code=False)

    @action(
        "c",
        "code",
        "Show this kernel's generated code",
        footer=6,
        when=_may_have_code,
        why_not="Generated code is kept only for the kernels of a compiletui run.",
    )
    def open_code(self) -> None:
        self._open(at_code=True)

    def _open(self, at_code: bool) -> None:
        if self.kernel:
            title = self.here("short_name")
            self.app.show(KernelPage(self.subject, self.side, self.kernel, title, at_code))


class KernelSubsetTab(KernelTableTab):
    """The kernels of one operator, family or layer."""

    def __init__(self, subject: Subject, side: ShownSide, view: Callable[[], View]) -> None:
        super().__init__(subject, side)
        self._view = view

    def fetch(self) -> ViewRows:
        return ViewRows(self._view(), layouts.KERNELS)
