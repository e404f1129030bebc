"""The host's time by source line, and how much of it the GPU spent idle.

Times are scaled so that the stepping thread's add up to the timed step. The GPU's idle time is
known from the timing, and the samples divide it. A sample can ask the GPU only between two native
calls, so what those asked do not explain goes to the long calls: first to those after which the GPU
was idle, and never to one that waits for the GPU.
"""

from collections.abc import Iterable
from dataclasses import asdict

import numpy as np
import pandas as pd

from compiletui.profiling.analysis import wall_time
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.analysis.step import syncs
from compiletui.profiling.records.host.samples import HostActivity, HostSamples, PythonSamples
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.trace.kinds import Array

PLACE = ["file", "line", "function", "text"]
LIBRARY_PLACE = [f"library_{name}" for name in PLACE]
_TIMES = ["host_us", "idle_us", "native_us", "native_idle_us"]
_FEWEST_SAMPLES = 10
"""With fewer, whichever line they happened to hit would be given the whole step."""
_NOWHERE = {"file": "", "line": 0, "function": "", "text": ""}


def sampled_lines(profile: Profile) -> pd.DataFrame:
    """A row per line and activity, per step. It is empty if too little was sampled.

    Its columns are `PLACE`, `LIBRARY_PLACE`, activity, in_worker, host_us and exposed_us, which is
    NaN on the CPU and in a worker.
    """
    samples, wall_us = profile.python_samples, wall_time.wall_us(profile)
    samples = samples or PythonSamples(HostSamples(), HostSamples())
    has_enough = samples.main.samples >= _FEWEST_SAMPLES
    main = _per_step(samples.main if has_enough else HostSamples())
    workers = _per_step(samples.workers)
    if wall_us and len(main):
        main[_TIMES] *= wall_us / main["host_us"].sum()
        if profile.has_trace and profile.totals.on_gpu:
            main["exposed_us"] = _exposed(profile, main, max(wall_us - profile.totals.busy_us, 0.0))
    both = [main.assign(in_worker=False), workers.assign(in_worker=True)]
    found = pd.concat([each for each in both if len(each)] or both[:1], ignore_index=True)
    return found.drop(columns=_TIMES[1:])


def plain_python(profile: Profile) -> pd.DataFrame:
    """The rows of the loop that run no operator of torch's, with what each costs the step."""
    lines = sampled_lines(profile)
    eager = profile.eager
    if lines.empty or eager is None or not eager.has_attribution:
        return lines.iloc[:0].assign(cost_us=0.0)
    places = (key.location for unit in eager.attribution.units for key in unit.keys)
    in_library = lines["library_file"] != ""
    files = lines["library_file"].where(in_library, lines["file"])
    computes = _are_among(files, lines["library_line"].where(in_library, lines["line"]), places)
    is_plain = (lines["activity"] == HostActivity.PYTHON) & ~computes
    plain = lines[(is_plain | (lines["activity"] == HostActivity.GARBAGE)) & ~lines["in_worker"]]
    return plain.assign(cost_us=plain["exposed_us"].fillna(plain["host_us"]))


def _per_step(samples: HostSamples) -> pd.DataFrame:
    lines = samples.lines if samples.steps else ()
    rows = []
    for line in lines:
        own, library = (asdict(each) if each else _NOWHERE for each in (line.own, line.library))
        times = (getattr(line, name) / samples.steps for name in _TIMES)
        rows.append((*own.values(), *library.values(), line.activity.value, *times))
    found = pd.DataFrame(rows, columns=[*PLACE, *LIBRARY_PLACE, "activity", *_TIMES])
    return found.assign(exposed_us=float("nan"))


def _exposed(profile: Profile, lines: pd.DataFrame, idle_us: float) -> "pd.Series[float]":
    waits = _are_among(lines["file"], lines["line"], syncs.places(profile))
    times = lines[_TIMES].copy()
    times[waits | (lines["activity"] == HostActivity.SYNC)] = 0.0
    ended_idle, exposed = times["native_idle_us"], times["idle_us"] * 0.0
    for candidate in (times["idle_us"], ended_idle, times["native_us"] - ended_idle):
        if total_us := candidate.sum():
            exposed += candidate * min(max(idle_us - exposed.sum(), 0.0) / total_us, 1.0)
    return exposed


def _are_among(
    files: "pd.Series[str]", lines: "pd.Series[int]", places: Iterable[SourceLocation]
) -> Array:
    known = {(place.file, place.line) for place in places}
    return np.array([place in known for place in zip(files, lines, strict=True)], bool)
