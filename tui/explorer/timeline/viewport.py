"""Which lanes and which stretch of time the timeline shows, and the event under its cursor."""

from collections import Counter
from dataclasses import dataclass

from compiletui.profiling.analysis.timeline.lane import MODULES, PYTHON, STREAM, Lane, LaneEvent
from compiletui.profiling.analysis.timeline.lanes import Timeline
from compiletui.profiling.trace.model import Trace
from compiletui.tui.explorer.subject import ShownSide

_NARROWEST_NS = 200
_MARGIN = 0.02
_PRIORITIES = {STREAM: 0.0, "operators": 1.0, "runtime": 1.5, "steps": 2.5, "annotations": 2.7}
_PYTHON_PRIORITY = 6.0
_MODULE_COLUMNS = 7
"""The lane of modules goes one level deeper once a typical module there is this wide."""


@dataclass(frozen=True)
class Track:
    """One lane of one side."""

    side: ShownSide
    lane: Lane


class Viewport:
    """The visible part of the timeline.

    Times are in nanoseconds from each side's origin, which is the start of the step on show.
    """

    def __init__(self, timelines: dict[ShownSide, Timeline]) -> None:
        """It blocks, so call it on a thread."""
        self.timelines = timelines
        self.steps = {side: _step_spans(each.trace) for side, each in timelines.items()}
        self._by_priority = {
            side: _sorted_by_priority(each.lanes) for side, each in timelines.items()
        }
        self.step_count = min(len(spans) for spans in self.steps.values())
        self.every_lane = False
        self.python_frames = False
        self.side = ShownSide.AFTER
        self.event: LaneEvent | None = None
        self.start, self.span = 0, 1
        self.origins = {side: timeline.start_ns for side, timeline in timelines.items()}
        self.step = 0
        self.aligned = False
        """Whether times count from the start of `step`, and not from the start of the trace."""
        self.align(self.step_count // 2)
        for side in timelines:
            self.begin_at(side)

    def begin_at(self, side: ShownSide) -> None:
        """Puts the cursor on the first event of the aligned step, in the side's main lane."""
        for lane in self._by_priority[side][:1]:
            event = lane.nearest(self.origins[side])
            if event.start_ns < self.origins[side]:
                event = lane.event(event.index + 1) or event
            self.side, self.event = side, event

    def align(self, step: int) -> None:
        """Shows a step of each side, starting together. With no steps, shows everything."""
        if not self.step_count:
            self.show_all()
            return
        self.step = max(0, min(step, self.step_count - 1))
        self.aligned = True
        spans = {side: spans[self.step] for side, spans in self.steps.items()}
        self.origins = {side: start for side, (start, _) in spans.items()}
        self._show(0, max(end - start for start, end in spans.values()))

    def show_all(self) -> None:
        self.origins = {side: timeline.start_ns for side, timeline in self.timelines.items()}
        self.aligned = False
        self._show(*self._extent())

    def show_event(self) -> None:
        if event := self.event:
            start = self.offset(event)
            self._show(start - event.dur_ns, start + 2 * event.dur_ns)

    def zoom(self, factor: float) -> None:
        """Zooms around the cursor or, if that is out of sight, around the middle."""
        at = (self._middle() - self.start) / self.span
        around = at if 0 <= at <= 1 else 0.5
        low, high = self._extent()
        span = int(max(_NARROWEST_NS, min(self.span * factor, (high - low) * (1 + 2 * _MARGIN))))
        self.start, self.span = self.start + int((self.span - span) * around), span
        self.pan(0)

    def pan(self, fraction: float) -> None:
        low, high = self._extent()
        margin = int(self.span * _MARGIN)
        latest = high + margin - self.span
        self.start = max(low - margin, min(self.start + int(self.span * fraction), latest))

    def offset(self, event: LaneEvent) -> int:
        return event.start_ns - self.origins[self.side]

    def tracks(self, room: int, columns: int) -> list[Track]:
        """Returns the most useful lanes that fit in `room` lines, GPU first, or else all."""
        tracks = []
        share = max(1, room // len(self.timelines))
        for side, timeline in self.timelines.items():
            cursor = self.event.lane if self.event and side is self.side else None
            modules = self._module_lane(timeline, columns)
            if self.event and cursor and modules and cursor.group == MODULES:
                self._follow_zoom(modules)
                cursor = modules
            summary = [lane for lane in (timeline.critical, timeline.passes, modules) if lane]
            ranked = [each for each in self._by_priority[side] if self._unfolded(each)]
            if self.python_frames:
                ranked.sort(key=lambda lane: (lane.group != STREAM, lane.group != PYTHON))
            # The critical path gives way to the first lane of the host, where there is little room.
            labels = [lane for lane in summary if lane is not timeline.critical]
            path = [timeline.critical] if timeline.critical else []
            useful = [*ranked[:1], *labels, *ranked[1:2], *path, *ranked[2:]]
            kept = useful[: None if self.every_lane else share]
            if cursor and cursor not in kept:
                kept[share - 1 : share] = [cursor]
            chosen = set(kept)
            tracks += [Track(side, lane) for lane in (*summary, *timeline.lanes) if lane in chosen]
        return tracks

    def hidden(self, side: ShownSide, tracks: list[Track]) -> tuple[int, int]:
        """Counts the lanes that are left out: for lack of room, and as folded Python frames."""
        shown = {track.lane for track in tracks if track.side is side}
        absent = [lane for lane in self.timelines[side].lanes if lane not in shown]
        folded = sum(not self._unfolded(lane) for lane in absent)
        return len(absent) - folded, folded

    def _unfolded(self, lane: Lane) -> bool:
        return self.python_frames or lane.group != PYTHON

    def _module_lane(self, timeline: Timeline, columns: int) -> Lane | None:
        """Returns the deepest level of modules whose names can be read at this zoom."""
        shortest = self.span * _MODULE_COLUMNS / max(columns, 1)
        readable = [lane for lane in timeline.modules if lane.typical_ns >= shortest]
        return readable[-1] if readable else next(iter(timeline.modules), None)

    def _follow_zoom(self, modules: Lane) -> None:
        if self.event and self.event.lane is not modules:
            self.enter(Track(self.side, modules))

    def select(self, side: ShownSide, event: LaneEvent | None) -> bool:
        """Moves the cursor, and the window with it if need be."""
        if event is None:
            return False
        self.side, self.event = side, event
        start = self.offset(event)
        if start + event.dur_ns < self.start or start >= self.start + self.span:
            self.start = start - self.span // 2
            self.pan(0)
        return True

    def advance(self, events: int) -> None:
        """Moves the cursor along its lane. If it was panned out of sight, it comes back first."""
        if event := self.event:
            lane = event.lane
            if not self.sees(event):
                self.select(self.side, lane.nearest(self._anchor() + self.origins[self.side]))
            else:
                self.select(self.side, lane.event(max(0, min(event.index + events, len(lane) - 1))))

    def enter(self, track: Track, at: int | None = None) -> None:
        """Moves the cursor to another lane, leaving the window where it is."""
        time = (self._anchor() if at is None else at) + self.origins[track.side]
        self.side, self.event = track.side, track.lane.nearest(time)

    def search(self, text: str, backward: bool = False, onward: bool = True) -> bool:
        """Searches the cursor's side and then the other, each time kernels before host events."""
        sides = sorted(self.timelines, key=lambda side: side is not self.side)
        if (
            not onward
            and self.event
            and text.casefold() in f"{self.event.name} {self.event.label}".casefold()
        ):
            return True
        for side in sides:
            timeline = self.timelines[side]
            after = self.event if side is self.side else None
            streams = [lane for lane in timeline.lanes if lane.group == STREAM]
            for lanes in (streams, timeline.lanes, timeline.modules[-1:]):
                if self.select(side, timeline.search(text, lanes, after, backward=backward)):
                    return True
        return False

    def sees(self, event: LaneEvent) -> bool:
        start = self.offset(event)
        return start + event.dur_ns >= self.start and start < self.start + self.span

    def _middle(self) -> int:
        event = self.event
        return self.offset(event) + event.dur_ns // 2 if event else self.start + self.span // 2

    def _anchor(self) -> int:
        if self.event and self.sees(self.event):
            return max(self.start, self.offset(self.event))
        return self.start + self.span // 2

    def _show(self, start: int, end: int) -> None:
        self.start, self.span = start, max(int((end - start) * (1 + _MARGIN)), _NARROWEST_NS)

    def _extent(self) -> tuple[int, int]:
        sides = self.timelines.items()
        return (
            min(timeline.start_ns - self.origins[side] for side, timeline in sides),
            max(timeline.end_ns - self.origins[side] for side, timeline in sides),
        )


def _step_spans(trace: Trace) -> list[tuple[int, int]]:
    """Returns each step's span, from its start on the CPU to the end of its last kernel."""
    steps, work = trace.steps, trace.work
    last = (work["start_ns"] + work["dur_ns"]).groupby(work["step"]).max().to_dict()
    spans = zip(steps["start_ns"].tolist(), steps["dur_ns"].tolist(), strict=True)
    return [(at, max(at + lasts, last.get(row, 0))) for row, (at, lasts) in enumerate(spans)]


def _sorted_by_priority(lanes: list[Lane]) -> list[Lane]:
    """Puts the busiest stream first, then goes by kind and depth. Quiet threads come later."""
    busiest: Counter[str] = Counter()
    sizes: Counter[tuple[str, str]] = Counter()
    for lane in lanes:
        busiest[lane.group] = max(busiest[lane.group], len(lane))
        sizes[lane.title, lane.group] = max(sizes[lane.title, lane.group], len(lane))

    def priority(lane: Lane) -> tuple[float, int]:
        quiet = sizes[lane.title, lane.group] * 20 < busiest[lane.group]
        # The outermost Python frames last for the whole trace, and say nothing.
        late = 3.0 * quiet + 1000 * (lane.group == PYTHON and len(lane) == 1)
        late += 0.2 if lane.group != STREAM and lane.owner != "main" else 0
        return _PRIORITIES.get(lane.group, _PYTHON_PRIORITY) + lane.level + late, -len(lane)

    return sorted(lanes, key=priority)
