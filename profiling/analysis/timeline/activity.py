"""Says which pass and which module each kernel belongs to, for the timeline's top lanes."""

from dataclasses import dataclass
from statistics import mode
from typing import TypeAlias

import numpy as np
import pandas as pd

from compiletui.profiling.analysis.attribution.model import Attribution, Unit
from compiletui.profiling.analysis.events.ranges import MODULE_PREFIX, named, owners
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.analysis.text import ROOT
from compiletui.profiling.records.labels import Phase
from compiletui.profiling.trace.kinds import Array
from compiletui.profiling.trace.model import NONE, Trace
from compiletui.profiling.trace.nesting import look_up, nearest

Names: TypeAlias = "pd.Categorical[str]"


@dataclass(frozen=True, eq=False)
class Activity:
    """The pass and the module's dotted path for each row of `Trace.timed`, or "" if unknown."""

    passes: Names
    modules: Names


def of_profile(profile: Profile, passes: Array) -> Activity:
    """Takes modules from a run's labels or, without them, from the profiler's ranges."""
    if profile.has_attribution:
        return Activity(pd.Categorical(passes), from_labels(profile.attribution).modules)
    return Activity(pd.Categorical(passes), _modules_from_ranges(profile.trace))


def from_labels(attribution: Attribution) -> Activity:
    """Reads both from a run's labels, which also see inside compiled graphs and CUDA graphs."""
    passes, modules = zip(*map(_pass_and_module, attribution.units), ("", ""), strict=True)
    return Activity(*(pd.Categorical(names).take(attribution.unit) for names in (passes, modules)))


def stretches(events: pd.DataFrame, names: Names, breaks: Array) -> pd.DataFrame:
    """Joins consecutive events of one name, unless `breaks` changes between them.

    Events named "" are skipped, and do not end a stretch. With `breaks` all equal, the events
    a(0-2) a(3-4) ""(5-6) a(7-8) b(9-10) become a(0-8) and b(9-10).
    """
    known = np.flatnonzero(np.asarray(names != ""))
    start = events["start_ns"].to_numpy()[known]
    end = start + events["dur_ns"].to_numpy()[known]
    is_renamed = np.diff(names.codes[known], prepend=NONE) != 0
    is_after_break = np.diff(breaks[known], prepend=NONE) != 0
    first = np.flatnonzero(is_renamed | is_after_break)
    ends = np.maximum.reduceat(end, first) if len(first) else end
    ends[:-1] = np.minimum(ends[:-1], start[first[1:]])
    name = names.take(known[first])
    times = {"start_ns": start[first], "dur_ns": ends - start[first]}
    return pd.DataFrame({"name": name, **times, "part": breaks[known[first]]})


def without_interruptions(joined: pd.DataFrame) -> pd.DataFrame:
    """Joins two stretches of one name across a much shorter one between them.

    Compiled code often slips a small kernel of another module in. At a coarse level of the module
    tree, that would cut a long stretch into pieces too short to name.
    """
    names = pd.Categorical(joined["name"])
    codes, duration = names.codes, joined["dur_ns"].to_numpy()
    brief = np.zeros(len(joined), bool)
    brief[1:-1] = (codes[:-2] == codes[2:]) & (duration[1:-1] * 10 < duration[:-2] + duration[2:])
    kept = np.flatnonzero(~brief)
    return stretches(joined.iloc[kept], names.take(kept), joined["part"].to_numpy()[kept])


def cut_to_depth(modules: Names, depth: int) -> Names:
    """Replaces each path by its first `depth` parts: at 2, `layers.3.mlp` becomes `layers.3`."""
    paths = [".".join(path.split(".")[:depth]) for path in modules.categories]
    return pd.Categorical(paths).take(modules.codes)


def _pass_and_module(unit: Unit) -> tuple[str, str]:
    """A fused kernel goes to the module that most of its operators come from."""
    keys = list(unit.nodes.values())
    if not keys:
        return "", ""
    phases = {key.phase for key in keys}
    # A backward kernel may recompute forward operators.
    phase = next(p for p in (Phase.OPTIMIZER, Phase.BACKWARD, Phase.FORWARD) if p in phases)
    if phase is Phase.OPTIMIZER:
        return phase.value, ""
    return phase.value, mode(key.location.module for key in keys if key.phase is phase) or ROOT


def _modules_from_ranges(trace: Trace) -> Names:
    """The profiler records a range for each module call only when it records Python stacks."""
    wanted = named(trace, MODULE_PREFIX)
    rows = np.flatnonzero(wanted)
    if not len(rows):
        return pd.Categorical.from_codes(np.zeros(len(trace.timed), np.int8), pd.Index([""]))
    parent = trace.host["parent"].to_numpy()
    outer = nearest(parent, wanted, parent[rows]).tolist()
    paths = {NONE: ""}
    for row, above, name in zip(rows.tolist(), outer, trace.host["name"].iloc[rows], strict=True):
        paths[row] = f"{paths[above]}.{name.removeprefix(MODULE_PREFIX)}".lstrip(".")
    position = np.zeros(len(parent), np.int32)
    position[rows] = np.arange(1, len(rows) + 1)
    owner = owners(trace, wanted, follow_forward=True)
    return pd.Categorical(list(paths.values())).take(look_up(position, owner, missing=0))
