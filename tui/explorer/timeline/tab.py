"""The timeline, with the event under its cursor described below it."""

import contextlib
import functools
from collections.abc import Callable
from functools import partial

from compiletui.errors import InputError, UsageError
from compiletui.profiling.analysis.explain.passes import kernel_passes
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.analysis.text import file_and_line
from compiletui.profiling.analysis.timeline import activity
from compiletui.profiling.analysis.timeline.lane import CRITICAL, STREAM, SUMMARIES, LaneEvent
from compiletui.profiling.analysis.timeline.lanes import Timeline
from compiletui.profiling.records.compilation import EventKind
from compiletui.profiling.trace.model import HostKind
from compiletui.profiling.views import units
from compiletui.tui.explorer.subject import ShownSide, ShowsSubject, Subject
from compiletui.tui.explorer.timeline.pane import TimelinePane
from compiletui.tui.explorer.timeline.viewport import Viewport
from compiletui.tui.toolkit.actions import action
from compiletui.tui.toolkit.drawing.facts import Fact, flowed
from compiletui.tui.toolkit.drawing.spans import Line, clip, line, wrap
from compiletui.tui.toolkit.drawing.style import Style
from compiletui.tui.toolkit.jobs import in_thread
from compiletui.tui.toolkit.tab import Tab
from compiletui.tui.toolkit.widgets.document import Document

_REGION = "Torch-Compiled Region: "


class TimelineTab(Tab, ShowsSubject):
    """The lanes, above the details of the event under the cursor."""

    def __init__(
        self,
        subject: Subject,
        open_kernel: Callable[[ShownSide, str, str], None] | None = None,
        to_table: Callable[[ShownSide, str], None] | None = None,
    ) -> None:
        self.lanes = TimelinePane()
        self.detail = Document("Event", classes="event")
        super().__init__("Timeline", self.lanes, self.detail)
        self.open_kernel, self.to_table = open_kernel, to_table
        self.subject = subject
        self._regions: dict[ShownSide, dict[str, list[Fact]]] = {}
        self._sought: tuple[ShownSide, str] | None = None
        self._described: tuple[LaneEvent, int] | None = None
        self.show_placeholder("Loading…")

    def seek(self, side: ShownSide, name: str) -> None:
        """Puts the cursor on a call of this kernel, now or once the lanes are there."""
        self._sought = side, name

    async def load(self) -> None:
        subject = self.subject

        def build() -> Viewport:
            return Viewport({side: _timeline(subject.profile(side)) for side in subject.names})

        viewport = await in_thread(build)
        self._regions = await in_thread(
            lambda: {side: _regions(subject, side) for side in subject.names}
        )
        if viewport.event is None:
            raise UsageError("The trace has no events to draw.")
        self.lanes.viewport, self.lanes.names = viewport, subject.names
        self.lanes.placeholder = None
        self.warnings = viewport.timelines[ShownSide.AFTER].trace.warnings
        self._described = None

    def sync_panes(self) -> None:
        if self.lanes.placeholder:
            return
        view = self.lanes.viewport
        if self._sought:
            (side, name), self._sought = self._sought, None
            view.begin_at(side)
            self.lanes.search(name)
        if view.event and self._described != (now := (view.event, view.offset(view.event))):
            self._described = now
            region = self._regions[view.side].get(view.event.name.removeprefix(_REGION), [])
            content = partial(_description, view.timelines[view.side], *now, region)
            self.detail.show(content, view.event.name)

    @property
    def kernel(self) -> tuple[ShownSide, str] | None:
        """The event under the cursor, if the kernel table has a row for it."""
        if self.lanes.placeholder:
            return None
        view = self.lanes.viewport
        event = view.event
        if event is None:
            return None
        on_gpu = view.timelines[view.side].trace.on_gpu
        timed = event.lane.group == STREAM if on_gpu else event.kind == HostKind.OPERATOR
        return (view.side, event.name) if timed else None

    @action(
        "enter",
        "details",
        "Open this kernel",
        footer=9,
        when=lambda t: t.open_kernel and t.kernel,
        why_not="Move the cursor to a kernel first.",
    )
    def drill(self) -> None:
        if self.open_kernel and self.kernel and (event := self.lanes.viewport.event):
            self.open_kernel(*self.kernel, event.label)

    @action(
        "t",
        "table",
        "Go to this kernel's row",
        footer=5,
        when=lambda t: t.to_table and t.kernel,
        why_not="Move the cursor to a kernel first.",
    )
    def show_row(self) -> None:
        if self.to_table and self.kernel:
            self.to_table(*self.kernel)


@functools.lru_cache(maxsize=4)
def _timeline(profile: Profile) -> Timeline:
    known = None
    # Damaged labels cost only the top lanes. The tabs that need them say what is wrong.
    with contextlib.suppress(InputError):
        known = activity.of_profile(profile, kernel_passes(profile))
    timeline = Timeline(profile.trace, known)
    # The first window of a lane builds its index, which must not wait for a key press.
    for lane in filter(None, (*timeline.lanes, *timeline.modules, timeline.critical)):
        lane.window(0, 1, 1)
        if lane.group in (STREAM, CRITICAL):
            lane.main_kinds(0, 1, 1)
    return timeline


def _regions(subject: Subject, side: ShownSide) -> dict[str, list[Fact]]:
    """Maps Dynamo's id of each compiled region to the graph break that ends the region."""
    compilation = subject.profile(side).compilation
    if compilation is None:
        return {}
    found: dict[str, list[Fact]] = {}
    for event in compilation.events:
        if event.kind is EventKind.BREAK and event.region:
            where = f"{file_and_line(event.location)} " if event.file else ""
            found[event.region] = [
                ("ends in a graph break", line((where, Style.WARN), event.reason))
            ]
    return found


def _description(
    timeline: Timeline, event: LaneEvent, offset: int, region: list[Fact], width: int
) -> list[Line]:
    start = units.duration(abs(offset) / 1000)
    facts: list[Fact] = [
        ("lasts", units.duration(event.dur_ns / 1000)),
        *region,
        ("at", start) if offset >= 0 else ("starts", f"{start} before this step"),
        ("", event.kind),
    ]
    if event.lane.group in SUMMARIES:
        return [clip([(event.label, Style.STRONG)], width), *flowed(facts, width)]
    if event.lane.group == STREAM and (module := timeline.module_of(event)):
        facts.append(("in", module))
    facts.append(("on", event.lane.title))
    if timeline.critical and timeline.is_critical(event):
        facts.append(("", "on the critical path"))
    if event.lane.group != STREAM:
        shapes = timeline.trace.host["shapes"].iloc[event.row]
        facts.append(("shapes", shapes if shapes.strip("[],") else ""))
    elif (launch := timeline.linked(event)) and launch.start_ns <= event.start_ns:
        wait = units.duration((event.start_ns - launch.start_ns) / 1000)
        facts.append(("started", f"{wait} after {launch.name}"))
    lines = [clip([(event.label, Style.STRONG)], width), *flowed(facts, width)]
    if event.name != event.label or len(event.name) > width:
        lines += wrap([(event.name, Style.FAINT)], width)
    return lines
