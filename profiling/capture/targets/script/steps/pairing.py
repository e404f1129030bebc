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
from collections.abc import Sequence
from dataclasses import replace

from compiletui.profiling.capture.engine.steps import StepTime

_FURTHEST = math.log(1.9)
"""Steps whose sizes differ more than this are never paired."""
_DISTINCT = math.log(1.1)
"""Sizes closer than this say nothing about how time grows with size."""
_STEPS_FOR_A_CURVE = 60


def paired(
    eager: Sequence[StepTime], compiled: Sequence[StepTime]
) -> list[tuple[StepTime, StepTime]]:
    """In the order in which eager's were taken, each with its time scaled to its partner's size."""
    if len({step.size for step in (*eager, *compiled)}) == 1:
        return list(zip(eager, compiled, strict=False))
    candidates = []
    for (first, one), (second, other) in itertools.product(enumerate(eager), enumerate(compiled)):
        gap = abs(math.log(other.size / one.size))
        if gap < _FURTHEST:
            candidates.append((round(gap, 2), abs(one.number - other.number), first, second))
    partner: dict[int, int] = {}
    taken: set[int] = set()
    for _, _, first, second in sorted(candidates):
        if first not in partner and second not in taken:
            partner[first] = second
            taken.add(second)
    growth, pairs = growth_of(eager), []
    for first, second in sorted(partner.items()):
        one, other = eager[first], compiled[second]
        pairs.append((replace(one, us=one.us * (other.size / one.size) ** growth), other))
    return pairs


def growth_of(steps: Sequence[StepTime]) -> float:
    """The power of the size with which time grows: the median slope between any two steps."""
    slopes = []
    for one, other in itertools.combinations(steps[-_STEPS_FOR_A_CURVE:], 2):
        gap = math.log(other.size / one.size)
        if abs(gap) > _DISTINCT:
            slopes.append(math.log(other.us / one.us) / gap)
    return min(max(statistics.median(slopes), 0.0), 2.0) if slopes else 0.0


def merged_into(count: int, pieces: Sequence[Sequence[StepTime]]) -> list[StepTime]:
    """That many samples, each the mean of some neighbouring pieces."""
    samples = []
    for number in range(count):
        own = pieces[number * len(pieces) // count : (number + 1) * len(pieces) // count]
        samples.append(merged([step for piece in own for step in piece]))
    return samples


def merged(steps: Sequence[StepTime]) -> StepTime:
    """Steps as one sample, with their mean time and size."""
    return StepTime(
        steps[0].number,
        steps[0].compiled,
        statistics.fmean(step.us for step in steps),
        statistics.fmean(step.wait_us for step in steps),
        size=statistics.fmean(step.size for step in steps),
    )
