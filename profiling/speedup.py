"""Computes a speed-up and its confidence interval from paired timings.

Workers use it to decide when to stop sampling, so it needs only the standard library.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from compiletui.profiling.records.measurements import Check, Outcome, SideLayout, Timing
from compiletui.profiling.records.state import Status

NOISE_FLOOR = 0.02
"""Timings vary by about this much between processes, even when each interval is tight."""
WIDE = 0.05
"""An interval that is wider than this on each side gets more samples, and then a warning."""
PROCESS_SPREAD = 0.03
"""Two processes of one script differ by up to this much, because their memory layouts differ."""
_SURE = 2.1
"""A verdict is beyond doubt if it would hold with an interval this many times as wide."""
_STUDENT_SERIES = (1.96, 2.372, 2.822, 2.556, 1.59)
"""The 97.5% quantile of Student's t, as the terms of a series in 1 / degrees of freedom."""


class Verdict(StrEnum):
    """Whether a backend is faster or slower than its baseline, or within noise of it."""

    FASTER = "faster"
    SLOWER = "slower"
    NOISE = "noise"


@dataclass(frozen=True)
class Speedup:
    """A baseline's time divided by a backend's, with the bounds of its 95% confidence interval."""

    value: float
    low: float
    high: float

    @property
    def verdict(self) -> Verdict:
        if self.low <= 1 <= self.high or abs(self.value - 1) < NOISE_FLOOR:
            return Verdict.NOISE
        return Verdict.FASTER if self.value > 1 else Verdict.SLOWER

    @property
    def half_width(self) -> float:
        """Half the interval, as a fraction of the value."""
        return (self.high - self.low) / 2 / self.value

    @property
    def is_doubtful(self) -> bool:
        """Whether it is 2% or more away from 1, on evidence that chance gives now and then.

        One 95% interval in twenty misses the truth, and more do when sampling may stop at any.
        """
        near_end = self.low if self.value > 1 else self.high
        return NOISE_FLOOR <= abs(self.value - 1) <= _SURE * abs(self.value - near_end)

    @property
    def may_hide_a_difference(self) -> bool:
        """Whether it is noise only because its interval is wide."""
        return self.verdict is Verdict.NOISE and self.half_width > WIDE

    @property
    def is_near_threshold(self) -> bool:
        """Whether the interval holds a 2% gain or loss, so that the verdict may yet change."""
        return any(self.low <= 1 + edge <= self.high for edge in (-NOISE_FLOOR, NOISE_FLOOR))

    def over(self, baseline: "Speedup") -> "Speedup":
        """The ratio of two independent speed-ups; their relative errors add in quadrature."""
        value = self.value / baseline.value
        down = math.hypot(math.log(self.value / self.low), math.log(baseline.high / baseline.value))
        up = math.hypot(math.log(self.high / self.value), math.log(baseline.value / baseline.low))
        return Speedup(value, value * math.exp(-down), value * math.exp(up))


def paired(
    eager: Sequence[float], backend: Sequence[float], layout: SideLayout = SideLayout.ONE_PROCESS
) -> Speedup:
    """The ratio of the two means, since users pay for throughput.

    A host that slows both sides of a pair alike does not widen the interval. One long step on one
    side does.
    """
    gain = _ratio_of_means(eager, backend)
    if layout is SideLayout.ONE_PROCESS:
        return gain
    # No number of samples from one pair of processes shows how the next pair would differ.
    unseen = PROCESS_SPREAD
    if layout is SideLayout.MIRRORED:
        unseen = math.hypot(unseen, _between_halves(eager), _between_halves(backend))
    return gain.over(_around(1.0, unseen))


def is_valid(status: Status, check: Check | None) -> bool:
    """Whether a cell's timing counts: it is `ok`, or is still running and was not found wrong."""
    if status is Status.RUNNING:
        return check is not None and check.outcome is not Outcome.FAILED
    return status is Status.OK


def of(timing: Timing) -> Speedup:
    """A side's speed-up over its baseline."""
    before, after = timing.eager.blocks_us, timing.backend.blocks_us
    if not timing.paired:
        return _step_time(before, timing.is_mean).over(_step_time(after, timing.is_mean))
    if not timing.is_mean:
        return _median([one / other for one, other in zip(before, after, strict=True)])
    return paired(before, after, timing.layout)


def of_usual_steps(timing: Timing) -> Speedup | None:
    """The median pair's speed-up, which a few long steps cannot move. It is never the verdict."""
    if not timing.paired or timing.layout is not SideLayout.ONE_PROCESS:
        return None
    return of(replace(timing, is_mean=False))


def across(before: Timing, after: Timing) -> Speedup:
    """The speed-up of one timing's backend over another's, which were not taken in turn."""
    one, other = (_step_time(each.backend.blocks_us, each.is_mean) for each in (before, after))
    return one.over(other)


def over_fixed(baseline_us: float, timing: Timing) -> Speedup:
    """The speed-up of a timing's backend over a step time that is taken as exact."""
    return _around(baseline_us, 0.0).over(_step_time(timing.backend.blocks_us, timing.is_mean))


def wall_us(timing: Timing) -> float:
    return _step_time(timing.backend.blocks_us, timing.is_mean).value


def eager_wall_us(timing: Timing) -> float:
    """The baseline's step, so that the speed-up is the ratio of the two times."""
    return wall_us(timing) * of(timing).value


def _step_time(blocks_us: Sequence[float], is_mean: bool) -> Speedup:
    """The mean or the median step, with its interval. `Speedup.over` divides two of these."""
    if not is_mean:
        return _median(blocks_us)
    mean = statistics.fmean(blocks_us)
    return _around(mean, _half_width(blocks_us) / mean)


def _ratio_of_means(before: Sequence[float], after: Sequence[float]) -> Speedup:
    """With Fieller's interval: the ratios r for which a t-test finds `before - r * after` zero.

    With r at the estimate times 1 + x, the test is x² = margin(a - x b)², where b is `after` over
    its mean, and a is `before` over its mean, less b.
    """
    before_mean, after_mean = statistics.fmean(before), statistics.fmean(after)
    value = before_mean / after_mean
    b = [each / after_mean for each in after]
    a = [each / before_mean - other for each, other in zip(before, b, strict=True)]
    widening = math.sqrt(_samples_per_independent_one(a))
    a = [widening * each for each in a]
    aa, bb = _half_width(a) ** 2, _half_width(b) ** 2
    ab = (_half_width([x + y for x, y in zip(a, b, strict=True)]) ** 2 - aa - bb) / 2
    if bb < 1:
        root = math.sqrt(ab**2 + (1 - bb) * aa)
        low, high = (1 + (sign * root - ab) / (1 - bb) for sign in (-1, 1))
        if low > 0:
            return Speedup(value, value * low, value * high)
    # A side's mean is so uncertain that the interval has no end. The pairs' own range stands in.
    ratios = [one / other for one, other in zip(before, after, strict=True)]
    return Speedup(value, min(ratios), max(ratios))


def _samples_per_independent_one(values: Sequence[float]) -> float:
    """Their autocorrelation time, summed up to the first lag that shows none.

    The host's speed changes in streaks, so two neighbouring samples may tell no more than one.
    """
    mean = statistics.fmean(values)
    centred = [value - mean for value in values]
    variation, total = math.fsum(each**2 for each in centred), 1.0
    for lag in range(1, len(values) // 4 + 1):
        shared = math.fsum(x * y for x, y in zip(centred, centred[lag:], strict=False))
        if shared <= 0:
            break
        total += 2 * shared / variation
    return total


def _between_halves(times: Sequence[float]) -> float:
    """How far a side's two launches differ."""
    half = len(times) // 2
    return abs(math.log(statistics.fmean(times[:half]) / statistics.fmean(times[half:])))


def _around(value: float, relative: float) -> Speedup:
    return Speedup(value, value * math.exp(-relative), value * math.exp(relative))


def _half_width(values: Sequence[float]) -> float:
    """Half of the 95% interval of their mean."""
    freedom = len(values) - 1
    if freedom < 1:
        return 0.0
    # This is within 1% from two degrees of freedom on.
    quantile = sum(term / freedom**power for power, term in enumerate(_STUDENT_SERIES))
    mean = statistics.fmean(values)
    variance = math.fsum((value - mean) ** 2 for value in values) / freedom
    return quantile * math.sqrt(variance / len(values))


def _median(values: Sequence[float]) -> Speedup:
    """With an interval that drops as many values from each end as the binomial tail allows."""
    ordered, count = sorted(values), len(values)
    dropped, tail = 0, 1 + count
    while tail / 2**count <= 0.025:
        dropped += 1
        tail += math.comb(count, dropped + 1)
    return Speedup(statistics.median(ordered), ordered[dropped], ordered[-1 - dropped])
