"""The change in wall time as parts that add up, and the largest gain and loss among them.

Where kernels overlap, the first to start gets the time, and collectives get only what is exposed.
The first side's wall time is the second's times the speed-up, so that the three figures agree.
"""

from dataclasses import dataclass

import pandas as pd

from compiletui.errors import UsageError
from compiletui.profiling.analysis import wall_time
from compiletui.profiling.analysis.comparison import Comparison
from compiletui.profiling.analysis.events import intervals
from compiletui.profiling.analysis.explain.passes import Pass, kernel_passes
from compiletui.profiling.analysis.kernels.families import Family
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.analysis.timeline import host
from compiletui.profiling.records.measurements import Timing

DATA = "waiting for data"
IDLE = "GPU idle"
OUTSIDE = "outside operators"


@dataclass(frozen=True)
class StepTimes:
    """One side's step: its wall time, how much of that the GPU was busy, and its launches."""

    wall_us: float
    busy_us: float
    launches: float
    data_us: float = 0.0
    """How long it waited for its DataLoader, with no kernel or operator running."""

    @property
    def work_us(self) -> float:
        return self.wall_us - self.data_us

    @property
    def idle_us(self) -> float:
        """The profiler can make kernels look longer than the whole step. Then nothing is idle."""
        return max(self.work_us - self.busy_us, 0.0)


def step_times(comparison: Comparison) -> list[StepTimes]:
    if (walls_us := comparison.walls_us) is None:
        untimed = comparison.before if comparison.after.timing else comparison.after
        raise UsageError(f"{untimed.title} was not timed")
    found = []
    sides = zip(comparison.profiles, walls_us, _data_waits_us(comparison), strict=True)
    for profile, wall_us, wait_us in sides:
        data_us = 0.0
        if wait_us:
            data_us = min(max(wait_us - _loaders_operators_us(profile), 0.0), wall_us)
        launches = host.launches(profile.trace)
        found.append(StepTimes(wall_us, profile.totals.busy_us, launches, data_us))
    return found


def _data_waits_us(comparison: Comparison) -> tuple[float, float]:
    """From the same samples as `walls_us`."""

    def own_wait_us(timing: Timing | None) -> float:
        return wall_time.data_wait_us(timing.backend) if timing else 0.0

    timing = comparison.after.timing
    if timing and comparison.paired:
        return wall_time.data_wait_us(timing.eager), own_wait_us(timing)
    return own_wait_us(comparison.before.timing), own_wait_us(timing)


def _loaders_operators_us(profile: Profile) -> float:
    """On a CPU, the operators that a loader runs in the step's process have rows of their own."""
    trace = profile.trace
    if trace.on_gpu:
        return 0.0
    loading = trace.timed[kernel_passes(profile) == Pass.DATA]
    return float(trace.step_us(intervals.busy_ns(trace, loading)))


def parts(comparison: Comparison) -> pd.DataFrame:
    """A row for each cause, the largest change first, then any wait for data and the idle time.

    Each side's rows add up to its wall time. Its columns are label, is_family, delta_us, and for
    `before` and `after` each of `_us` and `_kernels`.
    """
    times = step_times(comparison)
    sides = [_side(comparison, side, times[side]) for side in (0, 1)]
    rows = pd.concat(sides, axis=1).fillna(0.0).reset_index(names="label").assign(is_family=True)
    idle = {
        "label": IDLE if comparison.after.trace.on_gpu else OUTSIDE,
        "before_us": times[0].idle_us,
        "after_us": times[1].idle_us,
        "is_family": False,
    }
    rest = [idle]
    if times[0].data_us or times[1].data_us:
        waits = {"before_us": times[0].data_us, "after_us": times[1].data_us}
        rest.insert(0, idle | waits | {"label": DATA})
    order = (rows["after_us"] - rows["before_us"]).abs().sort_values(ascending=False, kind="stable")
    rows = pd.concat([rows.loc[order.index], pd.DataFrame(rest)], ignore_index=True)
    return rows.assign(delta_us=rows["after_us"] - rows["before_us"])


def _side(comparison: Comparison, side: int, times: StepTimes) -> pd.DataFrame:
    profile, trace = comparison.profiles[side], comparison.traces[side]
    causes = comparison.causes[side]
    exclusive_ns = intervals.exclusive_ns(
        trace, background=(profile.families == Family.COMMUNICATION).to_numpy()
    )
    scale = times.work_us / (max(times.work_us, times.busy_us) or 1)
    name = ("before", "after")[side]
    figures = {
        f"{name}_us": trace.step_us(causes["share"] * exclusive_ns[causes["row"]]) * scale,
        f"{name}_kernels": causes["share"] / trace.step_count,
    }
    return pd.DataFrame(figures).groupby(causes["label"].to_numpy()).sum()
