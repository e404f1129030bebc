"""A trace as lanes of events: passes, modules, GPU streams and host threads."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from compiletui.profiling.analysis.events.ranges import of_kind
from compiletui.profiling.analysis.kernels.families import classify
from compiletui.profiling.analysis.step.critical import CriticalPaths, PathEvent
from compiletui.profiling.analysis.step.parts import StepPart
from compiletui.profiling.analysis.timeline import activity, threads
from compiletui.profiling.analysis.timeline.activity import Activity
from compiletui.profiling.analysis.timeline.lane import (
    CRITICAL,
    MODULES,
    PASSES,
    PYTHON,
    STREAM,
    SUMMARIES,
    Lane,
    LaneEvent,
)
from compiletui.profiling.trace.kinds import Array
from compiletui.profiling.trace.model import NONE, HostKind, Trace
from compiletui.profiling.trace.nesting import depths, look_up, nearest, positions_in

_HOST_GROUPS = {
    "steps": (HostKind.STEP,),
    "annotations": (HostKind.ANNOTATION,),
    PYTHON: (HostKind.PYTHON,),
    "operators": (HostKind.OVERHEAD, HostKind.OPERATOR),
    "runtime": (HostKind.RUNTIME,),
}


class Timeline:
    """All the lanes of a trace. Building one sorts every event, so do that on a thread."""

    def __init__(self, trace: Trace, known: Activity | None = None) -> None:
        """`known` gives the lanes of passes and modules. Without it there are none."""
        self.trace = trace
        self.lanes = [*_stream_lanes(trace), *_host_lanes(trace)]
        """The streams, and then each thread's lanes, outermost first. No lane is empty."""
        self._activity = known
        summary = _activity_lanes(trace, known) if known else []
        self.passes = next((lane for lane in summary if lane.group == PASSES), None)
        self.modules = [lane for lane in summary if lane.group == MODULES]
        """One lane for each depth of the module tree, from the outside in."""
        path = CriticalPaths(trace).of_all_steps()
        self.critical = _critical_lane(path) if path and trace.on_gpu else None
        """Whether the steps wait for the host or for the GPU. On the CPU that needs no saying."""
        self._critical_rows = {
            True: {event.work for event in path if not event.is_delay},
            False: {event.host for event in path},
        }
        frames = [frame for frame in (trace.host, trace.work) if len(frame)]
        self.start_ns = min((int(frame["start_ns"].min()) for frame in frames), default=0)
        self.end_ns = max((int((f["start_ns"] + f["dur_ns"]).max()) for f in frames), default=0)

    def search(
        self,
        text: str,
        lanes: list[Lane],
        after: LaneEvent | None = None,
        *,
        backward: bool = False,
    ) -> LaneEvent | None:
        """The next match in time among `lanes`, wrapping round at the end."""
        sign = -1 if backward else 1
        found = []
        for order, lane in enumerate(lanes):
            positions = lane.matching(text)[::sign]
            if not len(positions):
                continue
            start = lane.starts(positions) * sign
            passed = np.zeros(len(positions), bool)
            if after:
                # Events that start together go in the order of their lanes, then of their places.
                own = lanes.index(after.lane) if after.lane in lanes else NONE
                if order == own:
                    comes_first = positions * sign <= after.index * sign
                else:
                    comes_first = np.full(len(positions), (order - own) * sign < 0)
                now = after.start_ns * sign
                passed = (start < now) | ((start == now) & comes_first)
            best = int(passed.argmin())
            found.append(((passed[best], start[best], order * sign), lane, int(positions[best])))
        if not found:
            return None
        _, lane, index = min(found, key=lambda each: each[0])
        return lane.event(index)

    def module_of(self, kernel: LaneEvent) -> str:
        """Returns the path of the module that a kernel works for, or "" if that is unknown."""
        return str(self._activity.modules[kernel.row]) if self._activity else ""

    def is_critical(self, event: LaneEvent) -> bool:
        """Whether a kernel or a host event is on its step's critical path."""
        return event.row in self._critical_rows[event.lane.group == STREAM]

    def linked(self, event: LaneEvent) -> LaneEvent | None:
        """A kernel's launch, or the first kernel that a host event launched."""
        launch = self.trace.work["launch"].to_numpy()
        if event.lane.group in SUMMARIES:
            return None
        if event.lane.group == STREAM:
            return self._at_row(int(launch[event.row]), on_stream=False)
        host = self.trace.host
        at = look_up(host["start_ns"].to_numpy(), launch)
        inside = (launch >= event.row) & (at <= event.start_ns + event.dur_ns)
        inside &= look_up(host["thread"].to_numpy(), launch) == host["thread"].iloc[event.row]
        return self._at_row(int(inside.argmax()), on_stream=True) if inside.any() else None

    def _at_row(self, row: int, *, on_stream: bool) -> LaneEvent | None:
        for lane in self.lanes:
            index = int(np.searchsorted(lane.rows, row))
            if (lane.group == STREAM) == on_stream and row in lane.rows[index : index + 1]:
                return lane.event(index)
        return None


def _host_lanes(trace: Trace) -> list[Lane]:
    host = trace.host
    parent, thread = host["parent"].to_numpy(), host["thread"].to_numpy()
    roles, titles = threads.roles(trace), threads.titles(trace)
    lanes = []
    for group, kinds in _HOST_GROUPS.items():
        wanted = of_kind(trace, *kinds)
        rows = np.flatnonzero(wanted)
        outer = nearest(parent, wanted, parent[rows])
        level = depths(positions_in(rows, outer))
        for (number, depth), members in _split(rows, thread[rows], level):
            role, tid = roles.get(number), trace.threads[number].rpartition("/")[2]
            alone = list(roles.values()).count(role or "") == 1
            owner = role if role and alone else f"{role or 't'}{tid[-3:]}"
            order = role != "main", role is None, number
            lanes.append((order, Lane(titles[number], owner, group, depth, host, members)))
    return [lane for _, lane in sorted(lanes, key=lambda each: each[0])]


def _activity_lanes(trace: Trace, known: Activity) -> list[Lane]:
    """Follows the busiest stream alone, since work that overlaps it would break every stretch."""
    work = trace.timed
    if work.empty:
        return []
    stream = work["device"].to_numpy(np.int64) << 32 | work["stream"].to_numpy(np.int64)
    rows = np.flatnonzero(stream == work["dur_ns"].groupby(stream).sum().idxmax())
    events = work[["start_ns", "dur_ns"]].iloc[rows]
    passes, modules = known.passes.take(rows), known.modules.take(rows)
    step = work["step"].to_numpy(np.int64)[rows]

    def lane(group: str, kind: str, level: int, joined: pd.DataFrame) -> Lane:
        joined["kind"] = pd.Categorical([kind]).repeat(len(joined))
        return Lane(group, "", group, level, joined, np.arange(len(joined)))

    # Inference is all forward, and a lane that said so would waste a line.
    several = len(set(passes.unique()) - {"", "other", "data"}) > 1
    lanes = [lane(PASSES, "pass", 0, activity.stretches(events, passes, step))] if several else []
    step_and_pass = step * len(passes.categories) + passes.codes
    deepest = max(path.count(".") for path in modules.categories) + 1
    for depth in range(1, deepest + 1):
        joined = activity.stretches(events, activity.cut_to_depth(modules, depth), step_and_pass)
        if depth < deepest:
            joined = activity.without_interruptions(joined)
        lanes.append(lane(MODULES, "module", depth - 1, joined))
    return [each for each in lanes if len(each)]


def _critical_lane(path: list[PathEvent]) -> Lane:
    """Neighbouring events that wait for the same thing make one stretch."""
    stretches: list[tuple[str, int, int]] = []
    for event in path:
        name = "host" if event.work == NONE else "GPU"
        if event.part in (StepPart.DATA, StepPart.COMMUNICATION):
            name = str(event.part)
        if stretches and stretches[-1][0] == name and stretches[-1][2] == event.start_ns:
            stretches[-1] = name, stretches[-1][1], event.end_ns
        else:
            stretches.append((name, event.start_ns, event.end_ns))
    events = pd.DataFrame(stretches, columns=["name", "start_ns", "end_ns"])
    names = events["name"].astype("category")
    events = events.assign(name=names, kind=names, dur_ns=events["end_ns"] - events["start_ns"])
    return Lane(CRITICAL, "", CRITICAL, 0, events, np.argsort(events["start_ns"].to_numpy()))


def _stream_lanes(trace: Trace) -> Iterator[Lane]:
    work = trace.work
    if work.empty:
        return
    events = work[["name", "start_ns", "dur_ns"]].assign(kind=classify(trace))
    tracks = _split(np.arange(len(work)), work["device"].to_numpy(), work["stream"].to_numpy())
    for (device, stream), rows in tracks:
        yield Lane(
            f"GPU {device} stream {stream}", f"GPU{device} s{stream}", STREAM, 0, events, rows
        )


def _split(rows: Array, major: Array, minor: Array) -> Iterator[tuple[tuple[int, int], Array]]:
    """Groups `rows` by their pairs of `major` and `minor`, in the order of those."""
    if not len(rows):
        return
    order = np.lexsort((minor, major))
    changes = np.flatnonzero((np.diff(major[order]) != 0) | (np.diff(minor[order]) != 0)) + 1
    for part in np.split(order, changes):
        yield (int(major[part[0]]), int(minor[part[0]])), rows[part]
