"""One kernel: its calls, how it was launched, and where it came from."""

from functools import partial

from compiletui.profiling.analysis.names import short_name
from compiletui.profiling.views.traces.detail import kernel_detail
from compiletui.tui.actions import action
from compiletui.tui.drawing import kernel
from compiletui.tui.jobs import in_thread
from compiletui.tui.screens.subject import SubjectPage
from compiletui.tui.subject import Scope, Side, Subject
from compiletui.tui.tabs.tab import Tab
from compiletui.tui.tabs.timeline import TimelineTab
from compiletui.tui.widgets.document import Document


class KernelTab(Tab):
    def __init__(self, subject: Subject, side: Side, name: str) -> None:
        self.text = Document(f"A kernel of {subject.names[side]}")
        super().__init__("Details", self.text)
        self._read = lambda: kernel_detail(subject.trace(side), name)
        self.blank("Loading…")

    async def load(self) -> None:
        detail = await in_thread(self._read)
        self.text.show(partial(kernel.in_full, detail, []))


class KernelPage(SubjectPage):
    def __init__(self, subject: Subject, side: Side, name: str) -> None:
        scope = Scope(subject)
        self.timeline = TimelineTab(scope)
        self.timeline.seek(side, name)
        super().__init__(short_name(name), scope, [KernelTab(subject, side, name), self.timeline])
        self._kernel = name

    @action(
        "t",
        "timeline",
        "Show its calls on the timeline",
        footer=5,
        when=lambda page: page.tab is not page.timeline,
    )
    def to_timeline(self) -> None:
        self.show_tab(self.timeline)

    @action("Y", "copy name", "Copy the kernel's whole name")
    def copy_name(self) -> None:
        self.shell.copy(self._kernel)
