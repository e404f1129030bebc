"""Profiling a few steps of a side, and labelling their kernels with modules and source lines.

Kernel times come from the profile, and wall time from the timing. So the idle time is the wall time
less the time in which some kernel ran. The gaps inside a trace are longer than that, because the
profiler slows the host.
"""

import functools
import statistics
from collections.abc import Callable
from dataclasses import dataclass

import torch

from compiletui.profiling.capture.device import peaks
from compiletui.profiling.capture.engine.side import Side
from compiletui.profiling.capture.engine.steps import RanStep, Steps
from compiletui.profiling.capture.engine.target import ProfilerInUseError, Target
from compiletui.profiling.capture.engine.timing import Match
from compiletui.profiling.capture.recorder.profiler import ProfiledSteps
from compiletui.profiling.records.notice import Notice

_UNLIKE_SIZES = 1.1


@dataclass(frozen=True)
class _Taken:
    side: Side
    profile: ProfiledSteps
    steps: list[RanStep]

    @property
    def total_us(self) -> float:
        return sum(step.time().us for step in self.steps)

    @property
    def mean_size(self) -> float:
        return statistics.fmean(step.time().size for step in self.steps)


def profile_and_label(target: Target, match: Match) -> Steps[None]:
    """Saves every kind of profile for each cell that the match fills. A failure is a warning."""
    with target.sampling_workers():
        yield from _profile_and_label(target, match)
        for side in match.filled:
            with target.optional("no-samples"):
                yield from target.sample_python(side, match.sampler)


def _profile_and_label(target: Target, match: Match) -> Steps[None]:
    target.enter("profiling")
    profiles = yield from _profile(target, match)
    _save_limits(target, match)
    if target.ranks.any(len(profiles) < len(match.filled)):
        return
    _warn_of_unlike_batches(target, profiles)
    # Nothing is timed from here on, so other cells may use the device.
    target.enter("labelling")
    if not target.is_live:
        _save_totals(target, profiles[0])
    yield from _label(target, match)
    with target.optional("no-profile"):
        match.sampler.after_profiling()
        match.save()


def _profile(target: Target, match: Match) -> Steps[list[_Taken]]:
    length = target.profile_length(match.sampler)
    new = functools.partial(target.recorder.profile, target.device, length.steps, length.warm_up)
    profiles = []
    for side in match.filled:
        taken = yield from _take_and_save(target, match, side, new, length.tries, "no-profile")
        if taken is None:
            continue
        profiles.append(taken)
        if target.is_live:
            taken.profile.release()
    return profiles


def _label(target: Target, match: Match) -> Steps[None]:
    # Labelling slows every step, so only a live step's own calls can show it to be unusual.
    tries = target.profile_length(match.sampler).tries if target.is_live else 1
    for side in match.filled:
        new = functools.partial(target.labelled_steps, side)
        taken = yield from _take_and_save(target, match, side, new, tries, "no-labels")
        if taken:
            taken.profile.release()


def _take_and_save(
    target: Target,
    match: Match,
    side: Side,
    new: Callable[[], ProfiledSteps],
    tries: int,
    warning: str,
) -> Steps[_Taken | None]:
    """None if it failed, which gives the warning of that code."""
    with target.optional(warning):
        try:
            taken = yield from _take(target, match, side, new, tries)
        except ProfilerInUseError:
            message = "the script runs torch.profiler itself, so ours could not run"
            target.warn(Notice("own-profiler", message))
            return None
        if side.folder:
            taken.profile.save(side.folder)
        return taken
    return None


def _take(
    target: Target, match: Match, side: Side, new: Callable[[], ProfiledSteps], tries: int
) -> Steps[_Taken]:
    """The first profile whose steps are like the timed ones, or else the quickest."""
    kept = None
    for attempt in range(tries):
        target.switch(side)
        taken = _Taken(side, new(), [])
        with target.profiling(taken.profile, is_retake=attempt > 0):
            yield from _run_steps(target, taken)
        is_typical_here = match.sampler.are_typical(taken.steps)
        is_typical = not target.ranks.any(not is_typical_here)
        if kept and not is_typical and kept.total_us < taken.total_us:
            taken.profile.release()
            continue
        if kept:
            kept.profile.release()
        kept = taken
        if is_typical:
            break
    assert kept is not None
    return kept


def _run_steps(target: Target, taken: _Taken) -> Steps[None]:
    profile = taken.profile
    # Every rank takes all these steps, even one whose profiler has had to stop.
    for index in range(profile.index, profile.count):
        step = yield from target.step(max(index, 0) % target.steps_in_a_pass)
        if index >= 0:
            taken.steps.append(step)
        if profile.is_running:
            profile.step()


def _warn_of_unlike_batches(target: Target, profiles: list[_Taken]) -> None:
    sizes = [taken.mean_size for taken in profiles]
    if max(sizes) > _UNLIKE_SIZES * min(sizes):
        message = (
            f"the profiled batches were {sizes[1] / sizes[0]:.2f}x the size of eager's, which "
            "shifts the times of kernels and lines; the speed-up is not affected"
        )
        target.warn(Notice("unlike-batches", message))


def _save_totals(target: Target, taken: _Taken) -> None:
    with target.optional("no-profile"):
        if taken.side.folder:
            taken.profile.save_totals(taken.side.folder)
    taken.profile.release()


def _save_limits(target: Target, match: Match) -> None:
    """The device's peak speeds go in eager's cell. Measuring them needs a quiet machine."""
    for side in match.filled:
        if side.is_eager and side.folder and target.ranks.rank == 0:
            with target.optional("no-limits"), torch.inference_mode(False):
                with torch.autocast(target.device.type, enabled=False):
                    limits = peaks.of(target.device, target.cache)
                side.folder.limits.write(limits)
