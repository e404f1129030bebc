"""Folding the matched groups of a model's repeated layers into one."""

import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace

from compiletui.profiling.analysis.attribution.model import Unit
from compiletui.profiling.analysis.folding import common_pattern, fold_path
from compiletui.profiling.analysis.matching.groups import Group

_ALIKE = 1.5
"""Layers within this factor of the median time count as taking the same time."""


@dataclass(frozen=True, eq=False)
class FoldedGroup:
    """Groups that differ only in a layer's number. It holds at most one group of each layer."""

    groups: list[Group]

    @property
    def module(self) -> str:
        """The module that holds the work, such as `model.layers.*.mlp`."""
        return common_pattern(key.location.module for group in self.groups for key in group.keys)

    def units(self, side: int) -> list[Unit]:
        return [unit for group in self.groups for unit in group.sides[side]]

    def outlier(self, time_of: Callable[[Group], float]) -> tuple[Group, float] | None:
        """The layer that takes far longer than its siblings, and how many times their median.

        There is none unless nearly all the others take about the same time. The stages of a
        convolutional network, which differ by design, therefore have none.
        """
        times = {group: time_of(group) for group in self.groups}
        usual, slowest = statistics.median(times.values()), max(times, key=times.__getitem__)
        unlike = sum(not usual / _ALIKE <= time <= usual * _ALIKE for time in times.values())
        if len(times) < 3 or unlike > max(1, len(times) // 8) or not usual:
            return None
        return (slowest, times[slowest] / usual) if times[slowest] > _ALIKE * usual else None


def fold(groups: Iterable[Group]) -> list[FoldedGroup]:
    """Groups fold if they have the same lines and operators, in modules that differ by a number.

    A linear layer's backward has two matmuls on one line. The first of each layer fold together,
    and so do the second.
    """
    seen: Counter[Hashable] = Counter()
    found: dict[Hashable, list[Group]] = defaultdict(list)
    for group in groups:
        work = _work(group)
        in_this_layer = work, frozenset(group.keys)
        found[work, seen[in_this_layer]].append(group)
        seen[in_this_layer] += 1
    return [FoldedGroup(members) for members in found.values()]


def _work(group: Group) -> Hashable:
    keys = frozenset(
        replace(key, location=replace(key.location, module=fold_path(key.location.module)))
        for key in group.keys
    )
    # Generated kernels are numbered differently in each layer, so only operators are compared.
    operators = frozenset(unit.name for unit in group.before if not unit.site or unit.site.library)
    return keys, operators, group.basis
