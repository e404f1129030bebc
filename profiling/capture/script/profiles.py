"""Profiling and labelling a few of a live script's steps on each side."""

import statistics
from collections.abc import Callable

from compiletui.profiling.capture.recorder.profiler import ProfiledSteps
from compiletui.profiling.capture.script.live_steps import LiveSteps, Steps
from compiletui.profiling.capture.script.steps import pairing
from compiletui.profiling.capture.script.steps.pairing import StepTime

WARM_UP_STEPS = 1
_MOST_TRIES = 3


def take(
    steps: LiveSteps, compiled: bool, begin: Callable[[], ProfiledSteps], samples: list[StepTime]
) -> Steps[tuple[ProfiledSteps, list[StepTime]] | None]:
    """Profiles one side. If a step compiled, or is unlike the timed `samples`, it tries again.

    None if the script runs a profiler of its own, beside which ours cannot run.
    """
    for attempt in range(1, _MOST_TRIES + 1):
        steps.switch(compiled)
        if steps.ranks.any(steps.script_is_profiling):
            return None
        profile, times, compiles = yield from _one_try(steps, begin())
        if steps.ranks.any(steps.script_profiles):
            return None
        if not steps.ranks.any(compiles or not pairing.are_typical(times, samples)):
            break
        if attempt < _MOST_TRIES:
            profile.release()
    return profile, times


def mean_size(times: list[StepTime]) -> float:
    return statistics.fmean(time.size for time in times)


def _one_try(
    steps: LiveSteps, profile: ProfiledSteps
) -> Steps[tuple[ProfiledSteps, list[StepTime], bool]]:
    def stop() -> None:
        if steps.stop_our_profiler:
            steps.stop_our_profiler = None
            profile.stop()

    kept = []
    steps.script_profiles = False
    profile.start()
    steps.stop_our_profiler = stop
    try:
        # Every rank takes all these steps, even one whose profiler had to give way.
        for index in range(profile.index, profile.count):
            step = yield from steps.one()
            if index >= 0:
                kept.append(step)
            if steps.stop_our_profiler is not None:
                profile.step()
    finally:
        stop()
    return profile, [step.time() for step in kept], any(step.compiles for step in kept)
