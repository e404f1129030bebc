"""Pairing eager steps with compiled steps that did the same work.

A live script gives each step another batch. If the sizes vary, one side may by chance get the
larger ones, so steps are paired by size, and what difference remains is corrected for.

Say eager took 10 ms for 100 tokens and 20 ms for 200, and the backend took 9 ms for 180. That step
is paired with eager's 200, whose time is scaled along eager's own curve to 18 ms. The pair's ratio
is then 2.0, and not 2.2.
"""

import itertools
import math
import statistics
from collections import Counter
from collections.abc import Hashable, Sequence

from compiletui.profiling.capture.engine.steps import StepTime

_OUTLIER, _OUTLIER_US = 2.5, 50_000
"""A step this many times the usual, and this much longer, has also saved a checkpoint, say."""
_FURTHEST = math.log(1.9)
"""Steps whose sizes differ more than this are never paired."""
_DISTINCT = math.log(1.1)
"""Sizes closer than this say nothing about how time grows with size."""
_NEARLY_ALL = 0.75
"""The share of steps that must make one number of calls for another number to be unusual."""


def paired_us(steps: Sequence[StepTime]) -> tuple[list[float], list[float]]:
    """Eager's and the backend's times, pair by pair, in the order in which they were taken."""
    eager, compiled = (ordinary(steps, side) for side in (False, True))
    growth = growth_of(eager)
    candidates = sorted(
        (round(gap, 2), abs(one.number - other.number), first, second)
        for (first, one), (second, other) in itertools.product(
            enumerate(eager), enumerate(compiled)
        )
        if (gap := abs(math.log(other.size / one.size))) < _FURTHEST
    )
    partner: dict[int, int] = {}
    taken: set[int] = set()
    for _, _, first, second in candidates:
        if first not in partner and second not in taken:
            partner[first] = second
            taken.add(second)
    pairs = [(eager[first], compiled[second]) for first, second in sorted(partner.items())]
    return (
        [one.us * (other.size / one.size) ** growth for one, other in pairs],
        [other.us for _, other in pairs],
    )


def ordinary(steps: Sequence[StepTime], compiled: bool) -> list[StepTime]:
    """One side's steps, without those that also did something else."""
    usual = usual_calls(steps)
    own = [step for step in steps if step.compiled == compiled and step.calls == usual]
    growth = growth_of(own)
    costs = [max(step.us - step.wait_us, 0.0) / step.size**growth for step in own]
    typical = statistics.median(costs or [0.0])
    return [
        step
        for step, cost in zip(own, costs, strict=True)
        if cost <= _OUTLIER * typical or (cost - typical) * step.size**growth <= _OUTLIER_US
    ]


def usual_calls(steps: Sequence[StepTime]) -> Hashable:
    return Counter(step.calls for step in steps).most_common(1)[0][0] if steps else ()


def are_typical(steps: Sequence[StepTime], samples: Sequence[StepTime]) -> bool:
    """Whether these steps of one side did what the timed `samples` usually did.

    When a gradient scaler skips the optimizer, two iterations run into one step. That shows in its
    number of calls, unless this varies anyway.
    """
    calls = usual_calls(samples)
    if any(step.calls != calls for step in steps) or ordinary(steps, steps[0].compiled) != [*steps]:
        return False
    ((usual, seen),) = Counter(step.call_count for step in samples).most_common(1)
    return seen < _NEARLY_ALL * len(samples) or all(step.call_count == usual for step in steps)


def growth_of(steps: Sequence[StepTime]) -> float:
    """The power of the size with which time grows: the median slope between any two steps."""
    slopes = [
        math.log(other.us / one.us) / gap
        for one, other in itertools.combinations(steps, 2)
        if abs(gap := math.log(other.size / one.size)) > _DISTINCT
    ]
    return min(max(statistics.median(slopes), 0.0), 2.0) if slopes else 0.0


def merged(steps: Sequence[StepTime]) -> StepTime:
    """Steps in a row as one sample, with their mean time and size."""
    return StepTime(
        steps[0].number,
        steps[0].compiled,
        statistics.fmean(step.us for step in steps),
        statistics.fmean(step.wait_us for step in steps),
        frozenset(step.calls for step in steps) if len(steps) > 1 else steps[0].calls,
        statistics.fmean(step.size for step in steps),
        steps[0].shapes if len({step.shapes for step in steps}) == 1 else "",
        statistics.fmean(step.call_count for step in steps),
    )
