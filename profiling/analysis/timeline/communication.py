"""How much communication is hidden behind compute, and which rank the others wait for."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

from compiletui.profiling.analysis.events.intervals import Intervals, pauses
from compiletui.profiling.analysis.events.ranges import named
from compiletui.profiling.analysis.kernels.families import Family, classify
from compiletui.profiling.speedup import NOISE_FLOOR
from compiletui.profiling.trace.model import Trace

_NOTABLE_SHARE_ON_CPU = 0.15
"""Ranks that share a machine's cores also wait for each other by chance."""


@dataclass(frozen=True)
class Breakdown:
    """One device's time per step, in microseconds. The parts add up to the span of its work."""

    compute_only: float
    overlapped: float
    exposed: float
    """Communication with no compute beside it."""
    transfer_only: float
    idle: float

    @property
    def compute(self) -> float:
        return self.compute_only + self.overlapped

    @property
    def communication(self) -> float:
        return self.overlapped + self.exposed

    @property
    def span(self) -> float:
        return self.compute + self.exposed + self.transfer_only + self.idle


@dataclass(frozen=True)
class CpuCollectives:
    """The time that a CPU job's process spent in Gloo's collectives, in microseconds."""

    by_step: tuple[float, ...]
    exposed: float
    """Per step, the part with no operator running beside it."""
    step: float


def cpu_collectives(trace: Trace) -> CpuCollectives | None:
    """Gloo works on threads of its own, in ranges named after each collective."""
    host, steps = trace.host, trace.steps
    is_collective = named(trace, "gloo:")
    if trace.on_gpu or steps.empty or not is_collective.any():
        return None
    computes = named(trace, r"aten::|(graph_\d+_)?cpp_")
    start = steps["start_ns"].to_numpy()
    end = start + steps["dur_ns"].to_numpy()
    collectives = Intervals.covering(host[is_collective]).within(start, end)
    computing = Intervals.covering(host[computes]).within(start, end)
    either = Intervals.covering(host[is_collective | computes]).within(start, end)
    return CpuCollectives(
        by_step=tuple(collectives / 1000),
        exposed=trace.step_us(int((either - computing).sum())),
        step=trace.step_us(int(steps["dur_ns"].sum())),
    )


def cpu_straggler(ranks: Sequence[CpuCollectives]) -> tuple[int, float] | None:
    """As `straggler`, but the others must wait notably for the same rank in every step."""
    if len(ranks) < 2:
        return None
    last = min(range(len(ranks)), key=lambda position: sum(ranks[position].by_step))
    steps = zip(*(rank.by_step for rank in ranks), strict=False)
    waits = [median(times[:last] + times[last + 1 :]) - times[last] for times in steps]
    notable = min(waits) > _NOTABLE_SHARE_ON_CPU * ranks[last].step
    return (last, fmean(waits)) if notable else None


def breakdowns(trace: Trace) -> dict[int, Breakdown]:
    """By device. It is empty for a trace with no GPU work."""
    if trace.work.empty:
        return {}
    family = classify(trace)
    work = trace.work[["device", "start_ns", "dur_ns"]].assign(
        communicates=family == Family.COMMUNICATION, transfers=family == Family.TRANSFER
    )
    idle = pauses(trace.work).groupby("device")["dur_ns"].sum()
    found = {}
    for device in sorted(work["device"].unique()):
        rows = work[work["device"] == device]
        everything = Intervals.covering(rows)
        kernels = Intervals.covering(rows[~rows["transfers"]]).length
        compute = Intervals.covering(rows[~rows["transfers"] & ~rows["communicates"]]).length
        communication = Intervals.covering(rows[rows["communicates"]]).length
        found[int(device)] = Breakdown(
            compute_only=trace.step_us(kernels - communication),
            overlapped=trace.step_us(compute + communication - kernels),
            exposed=trace.step_us(kernels - compute),
            transfer_only=trace.step_us(everything.length - kernels),
            idle=trace.step_us(int(idle.get(device, 0))),
        )
    return found


def straggler(ranks: Sequence[Breakdown]) -> tuple[int, float] | None:
    """The position of the rank that the others wait for, and for how long per step.

    A collective ends for all ranks together, so the one that arrives last spends least time in it.
    Step times cannot tell, since the waiting makes them equal.
    """
    if len(ranks) < 2 or not all(rank.communication for rank in ranks):
        return None
    times = [rank.communication for rank in ranks]
    last = times.index(min(times))
    wait = median(times[:last] + times[last + 1 :]) - times[last]
    return (last, wait) if wait > NOISE_FLOOR * median(rank.span for rank in ranks) else None
