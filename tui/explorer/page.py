"""The page that explores a subject, with a tab for each view that the subject can fill."""

from collections.abc import Callable, Collection
from functools import partial

from compiletui.tui.explorer.comparison.fusion import FusionTab
from compiletui.tui.explorer.comparison.places import LayersTab, SourceTab
from compiletui.tui.explorer.comparison.tab import ComparedTab
from compiletui.tui.explorer.comparison.why import WhyTab
from compiletui.tui.explorer.findings import FindingsTab
from compiletui.tui.explorer.kernel.page import KernelPage
from compiletui.tui.explorer.kernels_tab import KernelsTab
from compiletui.tui.explorer.measurements.check import CheckTab
from compiletui.tui.explorer.measurements.compiling import CompileTab
from compiletui.tui.explorer.measurements.divergence import DivergenceTab
from compiletui.tui.explorer.measurements.inputs import InputsTab
from compiletui.tui.explorer.measurements.peak import PeakTab
from compiletui.tui.explorer.measurements.timing import TimingTab
from compiletui.tui.explorer.subject import ShownSide, ShowsSubject, Subject
from compiletui.tui.explorer.subject_page import SubjectPage
from compiletui.tui.explorer.timeline.tab import TimelineTab
from compiletui.tui.explorer.view_tab import NamedViewTab
from compiletui.tui.toolkit.actions import action
from compiletui.tui.toolkit.dialogs.menu import Menu, Option
from compiletui.tui.toolkit.jobs import in_thread
from compiletui.tui.toolkit.page import MOST_TABS
from compiletui.tui.toolkit.tab import Tab

_OWN_TABS: dict[str, Callable[[Subject], Tab]] = {
    "why": WhyTab,
    "delta": FusionTab,
    "families": partial(ComparedTab, view="families"),
    "passes": partial(ComparedTab, view="passes"),
    "layers": LayersTab,
    "lines": SourceTab,
    "compile": CompileTab,
    "findings": FindingsTab,
    "timing": TimingTab,
    "check": CheckTab,
    "divergence": DivergenceTab,
    "inputs": InputsTab,
    "peak": PeakTab,
}
"""The views that have a tab of their own design. Any other view gets a plain table."""

_ONLY_RUNS = "A trace file does not hold that. `compiletui run` and `record` measure it."
_ONLY_BACKENDS = "Only `compiletui run` and `record` measure that."
_IN_KERNELS_TAB = ("operators", "headroom")
TIMED_TABS = ("why", "kernels", "delta", "layers", "lines", "timeline", "compile", "timing")


class ExplorerPage(SubjectPage):
    """A cell, a cell in two runs, one trace or two. `v` opens the views that have no tab."""

    def __init__(self, crumb: str, subject: Subject, views: Collection[str]) -> None:
        """`views` are those that the subject can fill."""
        self.subject = subject
        self.kernels = KernelsTab(subject, self._to_timeline)
        self.timeline = TimelineTab(subject, self._open_kernel, self._to_table)
        names = _tab_names(subject, views)[:MOST_TABS]
        self.named_tabs = {name: self.make_tab(name) for name in names}
        super().__init__(crumb, subject, list(self.named_tabs.values()))

    def make_tab(self, name: str) -> Tab:
        linked = {"kernels": self.kernels, "timeline": self.timeline}
        return linked[name] if name in linked else _tab_for(self.subject, name)

    def change_subject(self, subject: Subject) -> None:
        """Each tab keeps its filter, order and cursor, and loads again when it is next shown."""
        self.subject, self.context = subject, list(subject.context)
        for tab in self.all_tabs():
            if isinstance(tab, ShowsSubject):
                tab.subject = subject
            tab.invalidate()

    def open_view(self, name: str) -> None:
        tab = self.named_tabs.get("delta" if name == "folded" else name)
        if tab and tab in self.tabs:
            self.show_tab(tab)
        else:
            self.app.show(SubjectPage(name, self.subject, [_tab_for(self.subject, name)]))

    def _open_kernel(self, side: ShownSide, name: str, title: str) -> None:
        self.app.show(KernelPage(self.subject, side, name, title))

    def _to_timeline(self, side: ShownSide, name: str) -> None:
        self.timeline.seek(side, name)
        self.show_tab(self.timeline)

    def _to_table(self, side: ShownSide, name: str) -> None:
        self.kernels.seek(side, name)
        self.show_tab(self.kernels)

    def _has_cells(self) -> bool:
        return self.subject.profile().plan is not None

    def _has_backends(self) -> bool:
        return self._has_cells() and not self.subject.profile().version

    @action(
        "C",
        "check",
        "Show each tensor's error against eager",
        when=_has_backends,
        why_not=_ONLY_BACKENDS,
    )
    def show_check(self) -> None:
        self.open_view("check")

    @action("m", "memory", "Show what is alive at peak memory", when=_has_cells, why_not=_ONLY_RUNS)
    def show_peak(self) -> None:
        self.open_view("peak")

    @action(
        "I",
        "inputs",
        "Show the speed-up on each input shape",
        when=_has_backends,
        why_not=_ONLY_BACKENDS,
    )
    def show_inputs(self) -> None:
        self.open_view("inputs")

    @action("v", "views", "Open any view that `compiletui report` has", footer=2)
    def choose_view(self) -> None:
        async def list_views() -> None:
            names = [name for name in await in_thread(self.subject.views) if name != "snippet"]
            menu = Menu("Views", [Option(name, partial(self.open_view, name)) for name in names])
            self.app.when_on_top(self, partial(self.app.show, menu))

        self.app.spawn(self, "views", list_views, hold_keys=True)


def _tab_for(subject: Subject, name: str) -> Tab:
    return _OWN_TABS[name](subject) if name in _OWN_TABS else NamedViewTab(subject, name)


def _tab_names(subject: Subject, views: Collection[str]) -> list[str]:
    """The first tab answers the most likely question: why, what changed, or what is slow."""
    if "why" in views:
        return [name for name in TIMED_TABS if name in (*views, "timeline", "timing")]
    if subject.compared:
        return ["delta", "families", "kernels", "timeline"]
    first = ["kernels", "timeline", "findings"]
    return [*first, *(name for name in views if name not in (*first, *_IN_KERNELS_TAB))]
