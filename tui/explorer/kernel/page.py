"""One kernel: its calls, where it came from, its code, and its place on the timeline."""

from compiletui.profiling.analysis.kernels.fused_names import parse_fusion
from compiletui.profiling.profiles.cell import CellProfile
from compiletui.profiling.sources.kernels import CellKernel
from compiletui.tui.explorer.export import ask_and_reproduce
from compiletui.tui.explorer.kernel.inside import CompiledTab, CountersTab
from compiletui.tui.explorer.kernel.tabs import CodeTab, KernelTab
from compiletui.tui.explorer.subject import ShownSide, Subject
from compiletui.tui.explorer.subject_page import SubjectPage
from compiletui.tui.explorer.timeline.tab import TimelineTab
from compiletui.tui.toolkit.actions import action
from compiletui.tui.toolkit.dialogs.waiting import Progress, ProgressDialog


class KernelPage(SubjectPage):
    """The page of one kernel."""

    def __init__(
        self, subject: Subject, side: ShownSide, name: str, title: str, at_code: bool = False
    ) -> None:
        self.details = KernelTab(subject, side, name)
        self.code = CodeTab(subject, side, name) if subject.profile(side).plan else None
        self.timeline = TimelineTab(subject)
        self.timeline.seek(side, name)
        profile = subject.profile(side)
        self._saved = CellKernel(profile, name) if isinstance(profile, CellProfile) else None
        on_gpu = profile.plan is not None and profile.plan.device != "cpu"
        self.counters = CountersTab(subject, side, name) if on_gpu else None
        compiled = (
            CompiledTab(subject, side, name) if on_gpu and name.startswith("triton_") else None
        )
        tabs = (self.details, self.code, self.timeline, compiled, self.counters)
        super().__init__(title, subject, [tab for tab in tabs if tab is not None])
        self._kernel = name
        self._drilled = False
        if at_code and self.code is not None:
            self.tab = self.code

    def _before_code(self) -> bool:
        return self.code is not None and self.tab is self.details

    @action("enter c", "code", "Show its generated code", footer=9, when=_before_code)
    def to_code(self) -> None:
        if self.code is not None:
            self.show_tab(self.code)
            self._drilled = True

    @action(
        "escape",
        "back",
        "Go back to the kernel's details",
        footer=8,
        when=lambda page: page._drilled and page.tab is page.code,
    )
    def from_code(self) -> None:
        self.show_tab(self.details)
        self._drilled = False

    @action(
        "t",
        "timeline",
        "Show its calls on the timeline",
        footer=5,
        when=lambda page: page.tab is not page.timeline,
    )
    def to_timeline(self) -> None:
        self.show_tab(self.timeline)

    @action(
        "i",
        "inspect",
        "Read its hardware counters with Nsight Compute",
        footer=4,
        when=lambda page: page.counters,
        why_not="Only a kernel of a run on a GPU can be inspected.",
    )
    def inspect(self) -> None:
        saved, counters = self._saved, self.counters
        assert saved is not None
        assert counters is not None

        def show(_: object) -> None:
            counters.reload()
            self.show_tab(counters)

        def work(progress: Progress) -> object:
            return saved.inspect(lambda _: progress(0))

        self.app.show(ProgressDialog("Running the cell again under Nsight Compute", work, show))

    @action(
        "w",
        "reproducer",
        "Write a script that runs and times this kernel alone",
        footer=3,
        when=lambda page: page._saved and parse_fusion(page._kernel),
        why_not="Only a kernel that Inductor generated in a run has code for a script.",
    )
    def write_reproducer(self) -> None:
        assert self._saved is not None
        ask_and_reproduce(self.app, "kernel", self._saved.export)

    @action("Y", "copy name", "Copy the kernel's whole name")
    def copy_name(self) -> None:
        self.app.copy(self._kernel)
