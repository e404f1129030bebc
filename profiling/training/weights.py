"""Which weight of one version is which of the other, and whether they start the same.

Names change when a module is wrapped, renamed or moved, but a seeded weight's values do not. So
weights are paired by their values first. Among those with equal values, such as biases that start
at zero, names decide if they are the same on both sides, and otherwise the order does.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

from compiletui.profiling.records.versions.trajectory import Redraw, StartingWeight, Trajectory
from compiletui.profiling.training.sketches import unpacked

_SURE = 6
"""Two draws from one distribution are never this many standard errors apart."""
_ENOUGH_ELEMENTS = 16
"""Fewer say nothing of the distribution that they came from."""


@dataclass(frozen=True)
class WeightPair:
    """One weight in both versions."""

    before: StartingWeight
    after: StartingWeight

    @property
    def size(self) -> int:
        return math.prod(self.before.shape)

    @property
    def epsilon(self) -> float:
        return max(self.before.epsilon, self.after.epsilon)

    @cached_property
    def starts_the_same(self) -> bool:
        before, after = unpacked(self.before.sketch), unpacked(self.after.sketch)
        return before.distance(after) <= 2 * self.epsilon * before.norm

    @property
    def is_same_distribution(self) -> bool:
        (mean, std), (other_mean, other_std) = _moments(self.before), _moments(self.after)
        limit = _SURE * max(std, other_std) * math.sqrt(2 / self.size)
        is_alike = abs(mean - other_mean) <= limit and abs(std - other_std) <= limit / math.sqrt(2)
        return is_alike and min(std, other_std) > 0


class PairedWeights:
    """The weights of two trajectories."""

    def __init__(self, before: Trajectory, after: Trajectory) -> None:
        trained = _trained(before), _trained(after)
        left = [list(before.weights), list(after.weights)]
        self.pairs: list[WeightPair] = []
        keys: list[Callable[[StartingWeight, int], Hashable]] = [
            lambda weight, side: (weight.sketch, weight.is_buffer, weight.name in trained[side]),
            lambda weight, _: (weight.sketch, math.prod(weight.shape)),
            lambda weight, side: (weight.shape, weight.is_buffer, weight.name in trained[side]),
            lambda weight, _: (weight.shape, weight.name),
        ]
        for key in keys:
            self.pairs += _pairs_by(key, left)
            paired = [{pair.before.name for pair in self.pairs}, {p.after.name for p in self.pairs}]
            left = [[w for w in left[side] if w.name not in paired[side]] for side in (0, 1)]
        order = {weight.name: number for number, weight in enumerate(before.weights)}
        self.pairs.sort(key=lambda pair: order[pair.before.name])
        self.unpaired = [[w for w in left[side] if w.name in trained[side]] for side in (0, 1)]
        """For each side, the trained weights that the other lacks."""
        self.comparable = [pair for pair in self.pairs if pair.starts_the_same]
        self.other_starts = [
            pair
            for pair in self.pairs
            if not (pair.starts_the_same or pair.before.is_buffer)
            if pair.before.name in trained[0] or not trained[0]
        ]
        """The trained parameters that start from other values. In inference, any parameter."""

    @property
    def changed_start(self) -> WeightPair | None:
        """The first whose other values are no mere other draws."""
        large = [pair for pair in self.other_starts if pair.size >= _ENOUGH_ELEMENTS]
        unlike = (pair for pair in large if not pair.is_same_distribution)
        return next(unlike, None) if large else next(iter(self.other_starts), None)

    def redraws(self) -> tuple[dict[str, Redraw], dict[str, Redraw]]:
        """For each side, what gives the weights that start otherwise the same values."""
        before, after = {}, {}
        for seed, pair in enumerate(self.other_starts):
            before[pair.before.name] = after[pair.after.name] = Redraw(*_moments(pair.before), seed)
        return before, after


def _pairs_by(
    key: Callable[[StartingWeight, int], Hashable], sides: Sequence[Sequence[StartingWeight]]
) -> list[WeightPair]:
    groups: dict[Hashable, tuple[list[StartingWeight], ...]] = defaultdict(lambda: ([], []))
    for side, weights in enumerate(sides):
        for weight in weights:
            groups[key(weight, side)][side].append(weight)
    pairs = []
    for before, after in groups.values():
        by_name = {weight.name: weight for weight in after}
        named = [WeightPair(each, by_name[each.name]) for each in before if each.name in by_name]
        if len(named) == min(len(before), len(after)):
            pairs += named
        else:
            pairs += (WeightPair(*pair) for pair in zip(before, after, strict=False))
    return pairs


def _trained(trajectory: Trajectory) -> set[str]:
    return {name for step in trajectory.steps for name in step.gradients}


def _moments(weight: StartingWeight) -> tuple[float, float]:
    """Its mean and its standard deviation."""
    summary, size = unpacked(weight.sketch), math.prod(weight.shape)
    mean = summary.total / size
    return mean, math.sqrt(max(summary.norm**2 / size - mean**2, 0.0))
