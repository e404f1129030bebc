"""What each graph break costs.

Between two compiled graphs the host leaves one region, runs Python, checks guards and enters the
next. The profiled steps give the length of each such pause. The labelled step says which break's
line ran in it.
"""

from collections import defaultdict
from itertools import pairwise

import numpy as np

from compiletui.profiling.analysis import wall_time
from compiletui.profiling.analysis.events.ranges import named
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.analysis.timeline import host
from compiletui.profiling.analysis.timeline.idle import synchronizations
from compiletui.profiling.records.compilation import CompileEvent, EventKind
from compiletui.profiling.records.labels import Labels, Phase
from compiletui.profiling.trace.kinds import AUTOGRAD_NODE, GRAPH_CALL
from compiletui.profiling.trace.model import Trace

_Line = tuple[str | None, int | None]


def costs_us(profile: Profile) -> dict[CompileEvent, float]:
    """Host time per step, scaled to a step with no profiler. Empty without Inductor's graphs."""
    breaks = [event for event in profile.events(EventKind.BREAK) if not event.hidden]
    if not (breaks and profile.has_attribution):
        return {}
    side, wall_us = profile.attribution, wall_time.wall_us(profile)
    lines = _lines_between_graphs(side.labelled.labels)
    if not lines:
        return {}
    costs: dict[CompileEvent, float] = defaultdict(float)
    scale = host.unprofiled_scale(side.trace, wall_us) / side.trace.step_count
    for step in range(len(side.trace.steps)):
        ran = lines[step % len(lines)]
        pauses = _pauses_us(side.trace, step, len(ran) - 1)
        for index, (micros, seen) in enumerate(zip(pauses, ran, strict=False)):
            blamed = [event for event in breaks if (event.file, event.line) in seen]
            if not blamed and 0 < index < len(ran) - 1:
                # A frame that Dynamo gave up on pauses between each of the calls that it makes.
                blamed = [event for event in breaks if event.gave_up]
            for event in blamed:
                costs[event] += micros * scale / len(blamed)
    return dict(costs)


def _lines_between_graphs(labels: Labels) -> list[list[set[_Line]]]:
    """For each labelled step's forward pass: the lines before, between and after its graphs."""
    steps: list[list[set[_Line]]] = []
    phase = None
    for mark in labels.marks:
        if mark.phase is Phase.FORWARD:
            if phase is not Phase.FORWARD:
                steps.append([set()])
            if mark.graph_call is None:
                place = labels.places[mark.place]
                steps[-1][-1].add((place.file, place.line))
            elif mark.graph_call == len(steps[-1]) - 1:
                steps[-1].append(set())
        phase = mark.phase
    return steps if labels.sites else []


def _pauses_us(trace: Trace, step: int, graphs: int) -> list[float]:
    """The host's time before, between and after the first `graphs` graph calls, less its waits."""
    events = trace.host
    in_step = events["step"].to_numpy() == step
    calls = events[in_step & named(trace, GRAPH_CALL)].sort_values("start_ns").head(graphs)
    if len(calls) < graphs:
        return []
    start = int(trace.steps["start_ns"].iloc[step])
    backward = events["start_ns"][in_step & named(trace, AUTOGRAD_NODE)]
    end = int(backward.min()) if len(backward) else start + int(trace.steps["dur_ns"].iloc[step])
    edges = np.column_stack([calls["start_ns"], calls["start_ns"] + calls["dur_ns"]]).ravel()
    waits = events.iloc[synchronizations(trace)["row"].to_numpy(int)]
    pauses_us = []
    for low, high in list(pairwise([start, *edges.tolist(), end]))[::2]:
        waited_ns = waits["dur_ns"][waits["start_ns"].between(low, high)].sum()
        pauses_us.append(max(high - low - waited_ns, 0) / 1000)
    return pauses_us
