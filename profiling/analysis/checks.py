"""Figures from a cell's check, and from the timings of each shape of its inputs."""

import statistics
from dataclasses import dataclass

from compiletui.profiling import speedup
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.records.measurements import (
    Check,
    Outcome,
    TensorCheck,
    TensorOutcome,
    Timing,
)
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.state import Status
from compiletui.profiling.speedup import Speedup, Verdict

_WORST_FIRST = (TensorOutcome.FAILED, TensorOutcome.UNCHECKED, TensorOutcome.PASSED)


def checked_share(check: Check) -> float | None:
    """The share of the tensors, by count, that were really compared."""
    if check.rows:
        return statistics.fmean(row.outcome is not TensorOutcome.UNCHECKED for row in check.rows)
    # Older runs have no rows. They passed only if every tensor was compared.
    if check.outcome is Outcome.PASSED:
        return 1.0
    return 0.0 if check.outcome is Outcome.SKIPPED and not check.tensors else None


def worst_first(check: Check) -> list[TensorCheck]:
    """Failed and unchecked tensors in the model's order, then those nearest to failing."""

    def key(row: TensorCheck) -> tuple[int, float]:
        used = row.error / row.allowed if row.error and row.allowed else 0.0
        nearness = used if row.outcome is TensorOutcome.PASSED else 0.0
        return _WORST_FIRST.index(row.outcome), -nearness

    return sorted(check.rows, key=key)


@dataclass(frozen=True)
class InputSpeedup:
    """The step time and the speed-up on the inputs of one set of shapes."""

    shapes: str
    inputs: int
    wall_us: float
    eager_wall_us: float
    gain: Speedup | None
    """None if the cell's results were wrong."""


def by_input(profile: Profile) -> list[InputSpeedup]:
    if profile.timing is None:
        return []
    found = []
    for each in profile.timing.inputs:
        timing = Timing(each.eager, each.backend, is_mean=profile.timing.is_mean)
        wall_us = speedup.wall_us(timing)
        eager_wall_us = speedup.eager_wall_us(timing)
        gain = speedup.of(timing) if profile.state.status is Status.OK else None
        found.append(InputSpeedup(each.shapes, each.inputs, wall_us, eager_wall_us, gain))
    return found


def mixed_verdicts(profile: Profile) -> list[Notice]:
    """Warns when the one speed-up of a cell hides inputs on which the backend loses."""
    gains = {each.shapes: each.gain for each in by_input(profile) if each.gain}
    slower = [shapes for shapes, gain in gains.items() if gain.verdict is Verdict.SLOWER]
    if not slower or profile.timing is None or speedup.of(profile.timing).verdict is Verdict.SLOWER:
        return []
    worst = min(slower, key=lambda shapes: gains[shapes].value)
    message = (
        f"it is slower on {len(slower)} of {len(gains)} input shapes, with a speed-up of "
        f"{gains[worst].value:.2f}x on {worst}; the `inputs` view has each"
    )
    return [Notice("inputs-differ", message, case="slower")]
