"""The change for a job whose ranks all wait for one."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace

from compiletui.profiling.analysis.advice.change import StepChange
from compiletui.profiling.analysis.findings import slow_python
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.analysis.step import python_lines
from compiletui.profiling.analysis.text import duration
from compiletui.profiling.analysis.timeline import communication
from compiletui.profiling.records.labels import SourceLocation


@dataclass(frozen=True)
class Straggler:
    """The rank that the others wait for, and one of those others."""

    change: StepChange
    waiting: Profile


def straggler(ranks: Sequence[Profile]) -> Straggler | None:
    if len(ranks) < 2 or not all(rank.has_trace for rank in ranks):
        return None
    found = _longest_in_python(ranks) or _last_to_arrive(ranks)
    if found is None:
        return None
    slow, wait_us = found
    waiting = ranks[1 if slow == 0 else 0]
    change = StepChange(
        "straggler",
        f"give rank {slow} no more work than the others",
        f"The other ranks wait {duration(wait_us)} a step for it in collectives.",
        lambda step: replace(step, rest_us=step.rest_us - min(wait_us, 0.9 * step.work_us)),
        _longer_line(ranks[slow], waiting),
    )
    return Straggler(change, waiting)


def _last_to_arrive(ranks: Sequence[Profile]) -> tuple[int, float] | None:
    on_cpu = [communication.cpu_collectives(rank.trace) for rank in ranks]
    if all(on_cpu):
        return communication.cpu_straggler([each for each in on_cpu if each])
    by_device = [communication.breakdowns(rank.trace).values() for rank in ranks]
    if not all(by_device):
        return None
    return communication.straggler([max(each, key=lambda gpu: gpu.compute) for each in by_device])


def _longest_in_python(ranks: Sequence[Profile]) -> tuple[int, float] | None:
    """The samples cover more steps than the profile, whose waits one stall can distort."""
    if not all(rank.python_samples and _communicates(rank) for rank in ranks):
        return None
    times = [float(python_lines.plain_python(rank)["cost_us"].sum()) for rank in ranks]
    slow = times.index(max(times))
    extra_us = times[slow] - statistics.median(times[:slow] + times[slow + 1 :])
    return (slow, extra_us) if slow_python.is_notable(ranks[slow], extra_us) else None


def _communicates(rank: Profile) -> bool:
    on_gpus = communication.breakdowns(rank.trace).values()
    on_cpu = communication.cpu_collectives(rank.trace)
    return on_cpu is not None or any(gpu.communication for gpu in on_gpus)


def _longer_line(slow: Profile, other: Profile) -> SourceLocation:
    """The line in which the slow rank spends most beyond what the other does."""
    ours, theirs = (
        lines[~lines["in_worker"]].groupby(["file", "line"])["host_us"].sum()
        for lines in map(python_lines.sampled_lines, (slow, other))
    )
    if ours.empty or theirs.empty:
        return SourceLocation()
    longest = ours.sub(theirs, fill_value=0.0).nlargest(1).reset_index().iloc[0]
    return SourceLocation("", longest["file"] or None, int(longest["line"]) or None)
