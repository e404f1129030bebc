"""Host and stream lanes, one side above the other on one scale."""

from collections.abc import Mapping

from compiletui.profiling.analysis.timeline.lane import PYTHON, STREAM
from compiletui.profiling.views import units
from compiletui.tui.explorer.subject import ShownSide
from compiletui.tui.explorer.timeline import lane_text
from compiletui.tui.explorer.timeline.viewport import Track, Viewport
from compiletui.tui.toolkit.actions import action
from compiletui.tui.toolkit.drawing.spans import Line, fit, line, spread, squeeze, width_of
from compiletui.tui.toolkit.drawing.style import Style
from compiletui.tui.toolkit.widgets.pane import Pane

_GUTTER = 15
_ZOOM = 1.6
_PAN = 0.2


def _loaded(pane: "TimelinePane") -> bool:
    return not pane.placeholder


class TimelinePane(Pane):
    """Draws the viewport, and has the keys that zoom, pan and move the cursor."""

    viewport: Viewport

    def __init__(self) -> None:
        super().__init__("Timeline; the profiler widens the gaps")
        self.names: Mapping[ShownSide, str] = {}
        self._needle = ""
        self._found = True
        self._top = 0
        self._on_screen: list[Track | None] = []

    @property
    def search_text(self) -> str:
        return self._needle

    def search(self, text: str) -> None:
        self._needle = text
        self._found = not text or self.viewport.search(text, onward=False)

    def legend(self) -> list[tuple[str, str]]:
        return [
            (
                "critical",
                "What the step is waiting for: G the GPU, H the host, D data, X communication.",
            ),
            ("passes", "Whether the GPU is running forward, backward or the optimizer."),
            ("modules", "The module that the GPU is working for. Zoom in to see its submodules."),
            ("GPU0 s7", "The kernels of one stream of one GPU, shaded by family."),
            ("letters", f"Kernels too small to name: {lane_text.family_letters()}."),
            ("small letters", "The same, where the GPU was idle for most of that time."),
            ("main", "The thread that runs your code. Backward runs on the autograd thread."),
            ("marks", "Ranges that the code marks with record_function."),
            ("ops", "Operators on the host, with those that they call on the lines below."),
            ("CUDA", "Calls to the GPU's runtime: launches, copies and waits."),
            (
                "▁▄█",
                "Host events too small to name. The height is how much of that time they cover.",
            ),
            (
                "gaps",
                "The profiler slows the host, so the GPU idles more here than it really does.",
            ),
        ]

    def title_note(self) -> Line:
        view = self.viewport
        if self._needle:
            return line((f"/{self._needle[:30]}", Style.KEY), "" if self._found else "  not found")
        step = f"step {view.step + 1} of {view.step_count} · " if view.aligned else ""
        return [(f"{step}{units.duration(view.span / 1000)} wide", Style.FAINT)]

    def _tracks(self) -> list[Track]:
        return self.viewport.tracks(self.size.height - 2 - len(self.names), self._columns)

    @property
    def _columns(self) -> int:
        return max(self.size.width - _GUTTER - 1, 1)

    def body(self, width: int, height: int) -> list[Line]:
        view, tracks = self.viewport, self._tracks()
        columns = self._columns
        rows: list[Track | ShownSide] = []
        for side in view.timelines:
            rows += [side, *(track for track in tracks if track.side is side)]
        here = next((y for y, row in enumerate(rows) if self._has_cursor(row)), 0)
        # It scrolls as little as shows the cursor's lane, and the row above that.
        room = height - 1
        top = max(min(self._top, here - 1), here - room + 1)
        self._top = max(0, min(top, len(rows) - room))
        shown = rows[self._top : self._top + room]
        self._on_screen = [row if isinstance(row, Track) else None for row in shown]

        lines = [line(" " * _GUTTER, *lane_text.ruler(view.start, view.span, columns))]
        for row, above in zip(shown, [None, *self._on_screen], strict=False):
            if isinstance(row, Track):
                lines.append(self._lane(row, above, columns))
            else:
                lines.append(self._side(row, tracks))
        return lines

    def _has_cursor(self, row: Track | ShownSide) -> bool:
        event = self.viewport.event
        return (
            isinstance(row, Track)
            and event is not None
            and row == Track(self.viewport.side, event.lane)
        )

    def _side(self, side: ShownSide, tracks: list[Track]) -> Line:
        """Draws a side's name, the key to its letters, and how to see the lanes left out."""
        view, width = self.viewport, self.size.width - 1
        style = Style.STRONG | (Style.BEFORE if side is ShownSide.BEFORE else Style.AFTER)
        name = [(f" {squeeze(self.names[side], width // 3)}".ljust(_GUTTER - 2), style)]
        hidden, folded = view.hidden(side, tracks)
        more = line(("x", Style.KEY), (f" {hidden} more", Style.FAINT)) if hidden else []
        if folded:
            more += line(("  p", Style.KEY), (" Python", Style.FAINT))
        streams = [t.lane for t in tracks if t.side is side and t.lane.group == STREAM]
        room = width - width_of(name) - width_of(more) - 2
        start = view.start + view.origins[side]
        key = lane_text.family_key(streams, start, view.span, self._columns, room)
        return spread([*name, *key], more, width)

    def _lane(self, track: Track, above: Track | None, columns: int) -> Line:
        view, here = self.viewport, self._has_cursor(track)
        mark = "▸" if here else " "
        name = mark + lane_text.lane_name(track.lane, above.lane if above else None)
        start = view.start + view.origins[track.side]
        outlined = self.app.colours.name == "mono"
        drawn = lane_text.draw_lane(
            track.lane, start, view.span, columns, view.event if here else None, outlined
        )
        return [*fit([(name, Style.STRONG if here else Style.FAINT)], _GUTTER), *drawn]

    def move_by(self, lines: int) -> None:
        if _loaded(self):
            self.viewport.zoom(_ZOOM if lines > 0 else 1 / _ZOOM)

    def click_at(self, x: int, y: int) -> bool:
        track = self._on_screen[y - 1] if 0 < y <= len(self._on_screen) else None
        if track:
            view = self.viewport
            across = (x - _GUTTER + 0.5) / self._columns
            view.enter(track, view.start + int(max(across, 0) * view.span))
        return track is not None

    def _change_lane(self, step: int) -> None:
        tracks = self._tracks()
        here = next((n for n, track in enumerate(tracks) if self._has_cursor(track)), 0)
        if 0 <= here + step < len(tracks):
            self.viewport.enter(tracks[here + step])

    @action("w + =", "zoom in", "Zoom in on the cursor", footer=7, when=_loaded)
    def zoom_in(self) -> None:
        self.viewport.zoom(1 / _ZOOM)

    @action("s -", "out", "Zoom out", footer=7, when=_loaded)
    def zoom_out(self) -> None:
        self.viewport.zoom(_ZOOM)

    @action("a", "left", "Pan to earlier", footer=7, when=_loaded)
    def pan_left(self) -> None:
        self.viewport.pan(-_PAN)

    @action("d", "right", "Pan to later", footer=7, when=_loaded)
    def pan_right(self) -> None:
        self.viewport.pan(_PAN)

    @action("f", "fit", "Zoom to the event under the cursor", footer=3, when=_loaded)
    def fit_event(self) -> None:
        self.viewport.show_event()

    @action("0", "all", "Zoom out to the whole trace", footer=2, when=_loaded)
    def fit_all(self) -> None:
        self.viewport.show_all()

    @action(".", "next step", "Show the next step of each side", footer=2, when=_loaded)
    def next_step(self) -> None:
        self.viewport.align(self.viewport.step + 1)

    @action(",", "previous step", "Show the previous step of each side", when=_loaded)
    def previous_step(self) -> None:
        self.viewport.align(self.viewport.step - 1)

    @action("x", "lanes", "Show every lane, or only the main ones", when=_loaded)
    def all_lanes(self) -> None:
        self.viewport.every_lane = not self.viewport.every_lane

    def _has_python(self) -> bool:
        timelines = self.viewport.timelines.values() if _loaded(self) else ()
        return any(lane.group == PYTHON for each in timelines for lane in each.lanes)

    @action(
        "p",
        "Python",
        "Show the Python frames, or fold them again",
        when=_has_python,
        why_not="This trace has no Python frames. The profiler records them with with_stack=True.",
    )
    def toggle_python(self) -> None:
        view = self.viewport
        view.python_frames = not view.python_frames
        if view.event and view.event.lane.group == PYTHON:
            view.begin_at(view.side)

    @action(
        "c", "launch", "Jump between a kernel and the call that launched it", footer=6, when=_loaded
    )
    def jump_between_kernel_and_launch(self) -> None:
        view = self.viewport
        linked = view.timelines[view.side].linked(view.event) if view.event else None
        if not view.select(view.side, linked):
            on_gpu = view.event and view.event.lane.group == STREAM
            self.app.say(
                "Its launch is not in the trace." if on_gpu else "This launched no kernel itself."
            )

    @action("/", "search", "Find an event by name", footer=6, when=_loaded)
    def start_search(self) -> None:
        self.host.start_search(self)

    @action(
        "n",
        "next",
        "Go to the next match",
        footer=8,
        when=lambda p: _loaded(p) and p.search_text,
        why_not="Press / to search first.",
    )
    def next_match(self) -> None:
        self._found = self.viewport.search(self._needle)

    @action(
        "N",
        "previous",
        "Go to the previous match",
        when=lambda p: _loaded(p) and p.search_text,
        why_not="Press / to search first.",
    )
    def previous_match(self) -> None:
        self._found = self.viewport.search(self._needle, backward=True)

    @action("right l", "next", "The next event in this lane", when=_loaded, motion=True)
    def next_event(self) -> None:
        self.viewport.advance(1)

    @action("left h", "previous", "The previous event in this lane", when=_loaded, motion=True)
    def previous_event(self) -> None:
        self.viewport.advance(-1)

    @action("down j", "down", "The lane below", when=_loaded, motion=True)
    def lane_down(self) -> None:
        self._change_lane(1)

    @action("up k", "up", "The lane above", when=_loaded, motion=True)
    def lane_up(self) -> None:
        self._change_lane(-1)

    @action("home g", "first", "The lane's first event", when=_loaded, motion=True)
    def first_event(self) -> None:
        if event := self.viewport.event:
            self.viewport.select(self.viewport.side, event.lane.event(0))

    @action("end G", "last", "The lane's last event", when=_loaded, motion=True)
    def last_event(self) -> None:
        if event := self.viewport.event:
            self.viewport.select(self.viewport.side, event.lane.event(len(event.lane) - 1))
