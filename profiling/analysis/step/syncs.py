"""Where a step makes the host wait for the GPU."""

import numpy as np
import pandas as pd

from compiletui.profiling.analysis.attribution.marks import Marks
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.analysis.timeline import idle
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.trace.kinds import Array
from compiletui.profiling.trace.model import Trace


def in_operators(trace: Trace) -> pd.DataFrame:
    """The rows of `idle.synchronizations` that an operator such as `item` has caused."""
    found = idle.synchronizations(trace)
    return found[found["operator"] != ""]


def places(profile: Profile) -> list[SourceLocation]:
    """The source line of each row of `in_operators` in the first labelled step."""
    if not profile.has_attribution:
        return []
    labelled = profile.attribution.labelled
    marks, start = Marks(labelled.trace, labelled.labels), labelled.trace.host["start_ns"]
    syncs = in_operators(labelled.trace)
    found = []
    for row in syncs["row"][syncs["step"] == 0]:
        mark = marks.at(int(start.iloc[row]))
        place = marks.place(mark) if mark else SourceLocation()
        if mark and mark.site is not None:
            origins = labelled.labels.sites[mark.site].origins
            place = labelled.labels.places[origins[-1].place] if origins else place
        found.append(SourceLocation("", place.file, place.line))
    return found


def costliest_place(profile: Profile, among: Array | None = None) -> SourceLocation | None:
    """The wait after which the GPU is idle for longest. `among` limits it to rows of `host`."""
    lines = places(profile)
    for _, step in in_operators(profile.trace).groupby("step"):
        wanted = np.full(len(step), True) if among is None else np.isin(step["row"], among)
        if wanted.any() and len(step) == len(lines):
            return lines[int(np.where(wanted, step["idle_ns"], -1).argmax())]
    return None
