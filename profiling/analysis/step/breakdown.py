"""One side's step, in parts that add up to its time without a profiler.

The wait for data and the step are timed with no profiler, and kernels take as long under one as
without. What is left is the host's, and only its shares come from the profile. So the profiler's
own cost is in no part.
"""

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from compiletui.errors import UsageError
from compiletui.profiling.analysis import wall_time
from compiletui.profiling.analysis.events import intervals
from compiletui.profiling.analysis.events.ranges import named, outermost
from compiletui.profiling.analysis.kernels.families import Family
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.analysis.roofline import model
from compiletui.profiling.analysis.step import python_lines, syncs
from compiletui.profiling.analysis.step.critical import CriticalPaths
from compiletui.profiling.analysis.step.parts import StepPart, part_of
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.trace.kinds import DATA_LOADER, Array
from compiletui.profiling.trace.model import NONE

_MOSTLY_COUNTED = 0.5
"""A part has a floor only if the work of this share of its time can be counted."""


@dataclass(frozen=True)
class BreakdownPart:
    """One part of a step."""

    part: str
    step_us: float
    location: SourceLocation = field(default_factory=SourceLocation)
    """The line that has most of it."""
    floor_us: float | None = None


def breakdown(profile: Profile) -> list[BreakdownPart]:
    """The largest first."""
    timing, wall_us = profile.timing, wall_time.wall_us(profile)
    if timing is None or wall_us is None:
        raise UsageError(f"{profile.title} was not timed")
    data_us = min(wall_time.data_wait_us(timing.backend), wall_us)
    plain = python_lines.plain_python(profile)
    on_gpu = profile.trace.on_gpu
    # On the CPU the profiler stretches the operators themselves, so the samples come first.
    python_us = 0.0 if on_gpu else min(plain["cost_us"].sum(), wall_us - data_us)
    unprofiled_us = wall_time.unprofiled_share(timing) * wall_us
    room_us = max(wall_us - data_us - max(python_us, 0.0 if on_gpu else unprofiled_us), 0.0)
    parts = _kernel_parts(profile, room_us)
    host_us = max(wall_us - data_us - sum(part.step_us for part in parts), 0.0)
    # The samples cover those calls too, so the plain Python between them keeps its own part.
    unexplained_us = max(host_us - plain["cost_us"].sum(), 0.0)
    further_us = min(unprofiled_us, unexplained_us)
    parts.append(BreakdownPart(StepPart.FURTHER_CALLS.value, further_us))
    # While the GPU is busy, the host's wait for a core costs the step nothing.
    exposed_us = host_us if on_gpu else wall_us
    queued_us = timing.queued_share * exposed_us if wall_time.waited_for_cores(timing) else 0.0
    queued_us = min(queued_us, unexplained_us - further_us)
    parts.append(BreakdownPart(StepPart.CORE_WAIT.value, queued_us))
    parts += _host_parts(profile, host_us - further_us - queued_us, plain)
    loader = timing.loader
    place = SourceLocation("", loader.file, loader.line) if loader else SourceLocation()
    parts.append(BreakdownPart(StepPart.DATA.value, data_us, place))
    return _largest_first(parts)


def _largest_first(parts: list[BreakdownPart]) -> list[BreakdownPart]:
    """On the CPU, communication comes both as operators and as waiting."""
    joined: dict[str, BreakdownPart] = {}
    for part in (each for each in parts if each.step_us > 0):
        first = joined.setdefault(part.part, replace(part, step_us=0.0))
        joined[part.part] = replace(first, step_us=first.step_us + part.step_us)
    return sorted(joined.values(), key=lambda part: -part.step_us)


def step_kernels_ns(profile: Profile) -> Array:
    """What each row of `trace.timed` adds to its step. A collective adds only its exposed part."""
    trace = profile.trace
    times_ns = intervals.exclusive_ns(trace, (profile.families == Family.COMMUNICATION).to_numpy())
    if not trace.on_gpu:
        # A loader with no workers runs its operators inside the wait for data.
        callers = outermost(trace, named(trace, DATA_LOADER), trace.timed["launch"].to_numpy())
        times_ns[callers != NONE] = 0
    return times_ns


def _kernel_parts(profile: Profile, room_us: float) -> list[BreakdownPart]:
    trace, families, times_ns = profile.trace, profile.families, step_kernels_ns(profile)
    scale = min(room_us / (trace.step_us(float(times_ns.sum())) or 1.0), 1.0)
    floors = _floors_by_name(profile)
    parts = []
    for family, rows in families.groupby(families, observed=True).indices.items():
        step_us = trace.step_us(float(times_ns[rows].sum())) * scale
        share = _floor_share(profile, np.asarray(rows), floors)
        place = _main_line(profile, np.asarray(rows), times_ns)
        parts.append(BreakdownPart(part_of(str(family)), step_us, place, share and share * step_us))
    return parts


def _host_parts(profile: Profile, host_us: float, plain: pd.DataFrame) -> list[BreakdownPart]:
    """Plain Python has its sampled time. The rest is divided as the critical path divides it."""
    python_us = min(float(plain["cost_us"].sum()), host_us)
    times = {part: share * (host_us - python_us) for part, share in _host_shares(profile).items()}
    times[StepPart.PYTHON] = times.get(StepPart.PYTHON, 0.0) + python_us
    places = {StepPart.SYNC: syncs.costliest_place(profile) or SourceLocation()}
    if python_us > times[StepPart.PYTHON] / 2:
        hottest = plain.nlargest(1, "cost_us").iloc[0]
        file, line = str(hottest["file"]), int(hottest["line"])
        places[StepPart.PYTHON] = SourceLocation("", file or None, line or None)
    return [
        BreakdownPart(part.value, step_us, places.get(part, SourceLocation()))
        for part, step_us in times.items()
    ]


def _host_shares(profile: Profile) -> dict[StepPart, float]:
    trace, on_the_path = profile.trace, CriticalPaths(profile.trace).ns_by_part()
    wanted = StepPart.PYTHON, StepPart.LAUNCH if trace.on_gpu else StepPart.COMMUNICATION
    times_ns = {part: on_the_path[part] for part in wanted}
    total_ns = sum(times_ns.values())
    if not total_ns:
        return {StepPart.PYTHON: 1.0}
    # A wait for the GPU costs nothing in itself. It costs the idle time that follows it.
    emptied = min(syncs.in_operators(trace)["idle_ns"].sum() / total_ns, 1.0)
    shares = {part: (1 - emptied) * ns / total_ns for part, ns in times_ns.items()}
    return shares | {StepPart.SYNC: emptied}


def _floors_by_name(profile: Profile) -> "pd.Series[float]":
    """For each kernel whose work can be counted, its least time as a share of its time."""
    if not (profile.has_attribution and profile.peaks):
        return pd.Series(dtype=float)
    kernels = model.by_kernel(profile)
    shares = kernels["floor_ns"].astype(float) / kernels["total_ns"].astype(float)
    return shares.dropna().clip(upper=1.0)


def _floor_share(profile: Profile, rows: Array, floors: "pd.Series[float]") -> float | None:
    """A kernel whose work cannot be counted is taken to be at its floor already."""
    timed = profile.trace.timed.iloc[rows]
    shares, times = timed["name"].astype(str).map(floors).astype(float), timed["dur_ns"]
    if times[shares.notna()].sum() <= _MOSTLY_COUNTED * times.sum():
        return None
    return float((shares.fillna(1.0) * times).sum() / times.sum())


def _main_line(profile: Profile, rows: Array, times_ns: Array) -> SourceLocation:
    if not profile.has_attribution:
        return SourceLocation()
    return profile.attribution.main_line(rows, times_ns[rows])
