"""Compiling as a change. Its gain is measured, and never guessed."""

from collections.abc import Sequence
from dataclasses import replace

from compiletui.profiling import speedup
from compiletui.profiling.analysis import wall_time
from compiletui.profiling.analysis.advice.change import StepChange
from compiletui.profiling.analysis.advice.model import Loading, StepModel
from compiletui.profiling.analysis.findings.finding import Evidence
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.candidate import Candidate
from compiletui.profiling.records.measurements import Outcome, Samples
from compiletui.profiling.speedup import Verdict

CODE = "compile"


def best_backend(profile: Profile, others: Sequence[Profile]) -> Profile | None:
    """The fastest other backend that passed its check, if it beats `profile`. It may be eager."""
    sound = [other for other in others if _is_sound(other)]
    own = wall_time.speedup_of(profile)
    if own and own.verdict is Verdict.SLOWER:
        sound += [other for other in others if other.is_eager and other.has_trace]
    best = max(sound, key=_gain, default=None)
    return best if best and _gain(best) > _gain(profile) else None


def change_to(best: Profile, compiled: StepModel, own: Evidence, model: StepModel) -> StepChange:
    """The compiled step takes the place of this one, at the ratio that was measured."""
    assert best.backend is not None
    gain = _gain(best) / _gain(own.profile)
    target_us = replace(model, loading=Loading()).work_us / gain
    factor = target_us / max(replace(compiled, loading=Loading()).work_us, 1.0)
    action = f"{'run' if best.is_uncompiled else 'compile'} with {best.backend}"
    reason = f"Apart from any wait for data, it measured {gain:.2f}x, and its results are right."
    if best.is_eager:
        action = "stop compiling, or mend what slows it"
        reason = f"Apart from any wait for data, eager measured {gain:.2f}x."
    return StepChange(
        CODE,
        action,
        reason,
        lambda step: replace(compiled.stretched(factor), loading=step.loading),
        own.location_of(model.kernels),
        candidate=Candidate(best.backend),
    )


def _is_sound(profile: Profile) -> bool:
    """A step that mostly waits for data hides any gain, so there a backend need not be faster."""
    gain, check = wall_time.speedup_of(profile), profile.check
    if profile.is_eager or not profile.has_trace or gain is None:
        return False
    if check is None or check.outcome is not Outcome.PASSED:
        return False
    return gain.verdict is Verdict.FASTER or wall_time.mostly_waits_for_data(profile)


def _gain(profile: Profile) -> float:
    """Its speed-up over eager, without the wait for data."""
    timing = profile.timing
    if timing is None or profile.is_eager:
        return 1.0
    eager_us = _without_data(speedup.eager_wall_us(timing), timing.eager)
    return eager_us / _without_data(speedup.wall_us(timing), timing.backend)


def _without_data(wall_us: float, samples: Samples) -> float:
    return max(wall_us - wall_time.data_wait_us(samples), 1.0)
