"""Time by kernel, or grouped by family, operator or layer, for either side."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from compiletui.profiling.views.comparison import narrowing
from compiletui.profiling.views.traces import drill
from compiletui.profiling.views.traces.headline import headline
from compiletui.profiling.views.traces.kernels import by_family
from compiletui.tui.explorer import layouts
from compiletui.tui.explorer.comparison.fusion import open_fusions
from compiletui.tui.explorer.kernel import origin_text
from compiletui.tui.explorer.kernel.origins import kernels_of
from compiletui.tui.explorer.kernel.table import KernelSubsetTab, KernelTableTab
from compiletui.tui.explorer.subject import ShownSide, Subject
from compiletui.tui.explorer.subject_page import SubjectPage
from compiletui.tui.tables.layouts import default_layout
from compiletui.tui.tables.rows import TableLayout, ViewRows
from compiletui.tui.toolkit.actions import action
from compiletui.tui.toolkit.dialogs.menu import Menu, Option
from compiletui.tui.toolkit.drawing.spans import Line, paragraphs
from compiletui.tui.toolkit.drawing.style import Style
from compiletui.tui.toolkit.rows import Rows

_GROUPINGS = {
    "kernel": "a row for each kernel's name",
    "family": "convolution, pointwise, layout conversion and so on",
    "operator": "the operator that launched it, by input shapes",
    "layer": "each module's own time",
}


def _of_limit(rows: ViewRows, row: int, width: int) -> Line:
    return origin_text.of_limit(
        rows.value(row, "of_limit"), rows.value(row, "bound"), min(width, 10)
    )


_HEADROOM = TableLayout(
    (
        "step_us",
        "share",
        "bar",
        "step_calls",
        "mean_us",
        "achieved",
        "of_limit",
        "headroom_us",
        "family",
        "short_name",
    ),
    optional=("of_limit", "headroom_us", "step_calls", "mean_us", "achieved", "bar", "family"),
    bar="step_us",
    painters={"of_limit": _of_limit},
    merged=("bytes_per_s", "flops_per_s"),
    sorted_by="step_us",
)


class KernelsTab(KernelTableTab):
    """One side's time, grouped as the user chooses."""

    def __init__(self, subject: Subject, to_timeline: Callable[[ShownSide, str], None]) -> None:
        super().__init__(subject, ShownSide.AFTER)
        self.grouping = "kernel"
        self._to_timeline = to_timeline
        self._sought: str | None = None
        self._headline = ""

    def preface(self, width: int) -> list[Line]:
        return [*paragraphs(self._headline, width, Style.STRONG), *super().preface(width)]

    def seek(self, side: ShownSide, name: str) -> None:
        self._sought = name
        self._regroup("kernel", side)

    def fetch(self) -> ViewRows:
        subject = self.subject
        side = self.side = self.side if self.side in subject.names else ShownSide.AFTER
        profile = subject.profile(side)
        # A lone trace opens on this tab, and has no other that gives its step.
        self._headline = "" if profile.plan or subject.compared else headline(profile)
        if self.grouping == "kernel":
            view = kernels_of(subject, side)
            modelled = "of_limit" in view.frame and view.frame["of_limit"].notna().any()
            return ViewRows(view, _HEADROOM if modelled else layouts.KERNELS)
        if self.grouping == "layer" and profile.plan:
            return self._layers(subject, side)
        if self.grouping == "family":
            view = by_family(subject.trace(side))
        else:
            view = subject.view("modules" if self.grouping == "layer" else "operators", side)
        return ViewRows(view, replace(default_layout(view), sorted_by="step_us"))

    def _layers(self, subject: Subject, side: ShownSide) -> ViewRows:
        view = subject.view("layers")
        time, count = f"{side.value}_us", f"{side.value}_kernels"
        kept = tuple(
            c for c in view.columns if c.name in (time, count, "shared", "label", "module")
        )
        caption = f"{subject.trace(side).clock} per step, in each module's own code"
        view = view.of(view.name, kept, view.frame[view.frame[time] > 0], caption, view.warnings)
        titles = {time: "per step", count: "kernels"}
        return ViewRows(
            view,
            TableLayout((time, "bar", count, "label"), bar=time, titles=titles, sorted_by=time),
        )

    def loaded(self, rows: ViewRows) -> None:
        if self.subject.compared:
            self.table.heading = f"{self.subject.names[self.side]}: {rows.view.caption}"
        if self._sought:
            rows.filter("")
            rows.select(rows.find("name", self._sought))
            self._sought = None

    def _regroup(self, grouping: str, side: ShownSide) -> None:
        if grouping != self.grouping:
            self.table.rows = Rows()
        self.grouping, self.side = grouping, side
        self.invalidate()

    def _on_group(self) -> bool:
        if self.grouping == "layer":
            return self.here("module") is not None
        return self.grouping != "kernel" and self.table.row is not None

    @action("enter", "kernels", "List the kernels of this row", footer=9, when=_on_group)
    def open_group(self) -> None:
        subject, side = self.subject, self.side
        name, shapes, module = map(self.here, ("name", "shapes", "module"))
        if module is not None:
            crumb = module or self.here("label")
            open_fusions(self.app, crumb, subject, partial(narrowing.within_module, module=module))
            return
        by_operator = self.grouping == "operator"
        members = (
            partial(drill.of_operator, name=name, shapes=shapes)
            if by_operator
            else partial(drill.in_family, family=name)
        )
        tab = KernelSubsetTab(subject, side, lambda: members(subject.trace(side)))
        self.app.show(SubjectPage(name, subject, [tab]))

    @action("p", "group", "Time per kernel, family, operator or layer", footer=5)
    def choose_grouping(self) -> None:
        options = [
            Option(name, partial(self._regroup, name, self.side), about)
            for name, about in _GROUPINGS.items()
        ]
        self.app.show(Menu("Time per", options, start=self.grouping))

    @action(
        "x",
        "other side",
        "Switch between the two sides' kernels",
        footer=5,
        when=lambda tab: tab.subject.compared,
        why_not="There is only one side here.",
    )
    def switch_side(self) -> None:
        self._regroup(self.grouping, self.side.other)

    @action(
        "t",
        "timeline",
        "Show this kernel on the timeline",
        footer=3,
        when=lambda tab: tab.kernel,
        why_not="Only a kernel can be shown on the timeline. Press p to list kernels.",
    )
    def show_calls(self) -> None:
        if self.kernel:
            self._to_timeline(self.side, self.kernel)
