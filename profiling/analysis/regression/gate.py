"""Whether a cell has got worse between two runs.

Only what repeats from run to run may trip the gate: GPU time, the paired speed-up, and what the
compiler did. Wall time alone can double within minutes on one machine.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from compiletui.profiling import speedup
from compiletui.profiling.analysis import wall_time
from compiletui.profiling.analysis.comparison import Comparison
from compiletui.profiling.analysis.events import intervals
from compiletui.profiling.analysis.explain import mismatch
from compiletui.profiling.analysis.explain.break_changes import event_changes
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.analysis.regression import host_speed
from compiletui.profiling.analysis.regression.culprits import culprits
from compiletui.profiling.analysis.text import file_and_line
from compiletui.profiling.records.compilation import EventKind
from compiletui.profiling.records.measurements import Outcome
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.state import Status
from compiletui.profiling.speedup import Speedup
from compiletui.profiling.trace.model import Trace

_JITTER_US = 1.0
"""A step of a few tiny kernels varies by a tenth between runs, but by less than this."""


@dataclass
class Judgement:
    """What the gate makes of one cell in two runs."""

    reasons: list[str] = field(default_factory=list)
    """Why the cell regressed, each as a phrase. Empty if it did not."""
    warnings: list[Notice] = field(default_factory=list)
    """Changes that did not trip the gate, since the machine may explain them."""
    obstacle: str | None = None
    """Why the cell cannot be judged at all. The gate never passes such a cell."""


def judge(comparison: Comparison, tolerance: float) -> Judgement:
    """`tolerance` is a fraction, on top of what noise explains."""
    old, new = comparison.profiles
    found = Judgement()
    if old.state.status is Status.OK and _has_no_result(new):
        found.reasons.append(f"it is now {new.state.status}: {new.state.error or 'unfinished'}")
        return found
    if obstacle := _obstacle(comparison):
        return Judgement(obstacle=obstacle)
    if old.state.status is not Status.OK:
        message = f"it was {old.state.status} in the first run, so has no times to compare with"
        return Judgement(warnings=[Notice("no-baseline", message)])
    if unlike := mismatch.between_runs(comparison):
        if mismatch.has_diverged(new) and not mismatch.has_diverged(old):
            return Judgement(reasons=[unlike.message])
        return Judgement(obstacle=unlike.message)
    _judge_gpu_time(old, new, tolerance, found)
    _judge_speedup(old, new, tolerance, found)
    if found.reasons and (slowed := culprits(comparison)):
        found.reasons[-1] += f", mostly in {slowed}"
    found.reasons += _new_compile_events(comparison)
    before_us, after_us = comparison.walls_us or (0.0, 0.0)
    if not found.reasons and after_us > before_us * (1 + tolerance):
        message = f"wall time rose {after_us / before_us - 1:.0%}; alone, that may be the machine"
        found.warnings.insert(0, Notice("wall-time-rose", message))
    outcomes = [side.check and side.check.outcome for side in (old, new)]
    if outcomes == [Outcome.PASSED, Outcome.SKIPPED]:
        found.warnings.append(Notice("check-skipped", "its results can no longer be checked"))
    return found


def _has_no_result(profile: Profile) -> bool:
    """Whether it is known to have ended without a valid result."""
    status = profile.state.status
    return status.finished and status is not Status.OK and profile.damage is None


def _obstacle(comparison: Comparison) -> str | None:
    for name, profile in zip(comparison.names, comparison.profiles, strict=True):
        status = profile.state.status
        if profile.damage:
            return f"in {name}, {profile.damage}"
        if not status.finished:
            return f"it is still {status} in {name}"
    if comparison.before.state.status is Status.CANCELLED:
        return f"it was cancelled in {comparison.names[0]}"
    return None


def _judge_gpu_time(old: Profile, new: Profile, tolerance: float, found: Judgement) -> None:
    if not (old.has_trace and new.has_trace):
        return
    # Time in CPU operators drifts as wall time does, so only GPU time is judged.
    if not all(side.trace.on_gpu and len(side.trace.work) for side in (old, new)):
        return
    before, after = old.totals.busy_us, new.totals.busy_us
    ratio = _busy_range(new.trace).over(_busy_range(old.trace))
    noise_us = max(before * speedup.NOISE_FLOOR, _JITTER_US)
    if ratio.low <= 1 + tolerance or after <= before + noise_us:
        return
    rise = f"GPU time rose {after / before - 1:.0%}, from {before:.1f} to {after:.1f} us"
    # A throttled clock varies. That shows in a few profiled steps, but evens out in wall time.
    old_us, new_us = wall_time.wall_us(old), wall_time.wall_us(new)
    is_throttled = any(notice.code == "throttled" for notice in new.state.warnings)
    if is_throttled and old_us and new_us and new_us <= old_us * (1 + tolerance):
        cause = "the GPU was throttled and wall time did not follow; that may be its clock"
        found.warnings.append(Notice("throttled", f"{rise}, but {cause}"))
    else:
        found.reasons.append(rise)


def _busy_range(trace: Trace) -> Speedup:
    """The mean GPU time of a step, with the range that the profiled steps show."""
    steps = [intervals.busy_ns(trace, work) for _, work in trace.work.groupby("step")]
    counts = trace.work.groupby("step").size()
    mean = float(np.mean(steps))
    # Steps on different inputs differ by design, so their range is no measure of noise.
    if counts.nunique() > 1 or max(steps) > 1.25 * min(steps):
        return Speedup(mean, mean / (1 + speedup.NOISE_FLOOR), mean * (1 + speedup.NOISE_FLOOR))
    return Speedup(mean, min(steps), max(steps))


def _judge_speedup(old: Profile, new: Profile, tolerance: float, found: Judgement) -> None:
    before, after = wall_time.speedup_of(old), wall_time.speedup_of(new)
    if before is None or after is None or new.is_eager:
        return
    change = after.over(before)

    def is_below(share: float) -> bool:
        beyond_noise = change.value < share * (1 - speedup.NOISE_FLOOR)
        return beyond_noise and change.high < share * (1 - tolerance)

    fall = (
        f"the speed-up fell {1 - change.value:.0%}, from {before.value:.2f}x to {after.value:.2f}x"
    )
    allowance = host_speed.allowance(old, new)
    if is_below(allowance.kept):
        found.reasons.append(fall)
    elif is_below(1.0):
        message = f"{fall}, but {allowance.evidence}; that may be the machine"
        found.warnings.append(Notice(allowance.code, message))


def _new_compile_events(comparison: Comparison) -> Iterator[str]:
    for kind, noun in ((EventKind.BREAK, "graph break"), (EventKind.RECOMPILE, "recompile")):
        new = event_changes(comparison, kind).new
        if not new:
            continue
        first, *others = new
        where = f" at {file_and_line(first.location)}" if first.file else ""
        more = f" (and {len(others)} more)" if others else ""
        yield f"a new {noun}{where}{more}: {first.reason}"
