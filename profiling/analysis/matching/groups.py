"""The smallest groups of work that correspond between two sides.

Say eager runs `mul` on line 1, `add` on line 2 and `mm` on line 3, and the backend runs one fused
kernel for lines 1 and 2, then `mm`. The fused kernel joins the keys of lines 1 and 2, which gives
two groups: `mul` and `add` against the fused kernel, and `mm` against `mm`.
"""

from bisect import bisect_left
from collections import defaultdict
from dataclasses import dataclass, field
from enum import StrEnum

from compiletui.profiling.analysis.attribution.model import Attribution, Unit, UnitKind, WorkKey
from compiletui.profiling.analysis.matching.claims import Claim, EagerTimes
from compiletui.profiling.records.labels import Phase, SourceLocation

_LARGEST_CHAIN = 0.15
"""Groups with a line in common are not merged beyond this share of a side's time."""
_SMALLEST_COUNTERPART = 0.02
"""Unplaced work under this share of a group's time is too little to be that group's other side."""


class Basis(StrEnum):
    """Why a group's two sides belong together, or why one of them is empty."""

    SOURCE = "source"
    ORDER = "order"
    REMOVED = "removed"
    ADDED = "added"
    UNMATCHED = "unmatched"


@dataclass(eq=False)
class Group:
    """The units of each side that do the same work, and the keys of that work."""

    before: list[Unit] = field(default_factory=list)
    after: list[Unit] = field(default_factory=list)
    keys: list[WorkKey] = field(default_factory=list)
    basis: Basis = Basis.SOURCE

    @property
    def sides(self) -> tuple[list[Unit], list[Unit]]:
        return self.before, self.after


class _DisjointKeys:
    """Disjoint sets of keys, each with the time that its units take on either side."""

    def __init__(self) -> None:
        self._parent: dict[WorkKey, WorkKey] = {}
        self.micros: dict[WorkKey, list[float]] = defaultdict(lambda: [0.0, 0.0])

    def find(self, key: WorkKey) -> WorkKey:
        while key in self._parent:
            parent = self._parent[key]
            grandparent = self._parent.get(parent, parent)
            self._parent[key] = grandparent  # Halving the path keeps later searches short.
            key = grandparent
        return key

    def join(self, one: WorkKey, other: WorkKey, most: tuple[float, float] | None = None) -> None:
        one, other = self.find(one), self.find(other)
        both = [a + b for a, b in zip(self.micros[one], self.micros[other], strict=True)]
        is_too_large = most is not None and (both[0] > most[0] or both[1] > most[1])
        if one != other and not is_too_large:
            self._parent[other], self.micros[one] = one, both


def match(
    sides: tuple[Attribution, Attribution],
    claimed: tuple[dict[Unit, Claim], dict[Unit, Claim]],
    eager_times: EagerTimes,
    across_runs: bool = False,
) -> list[Group]:
    """Every unit that ran lies in exactly one group."""
    sets, main_key_of = _join(sides, claimed)
    groups: dict[object, Group] = defaultdict(Group)
    for index, claims in enumerate(claimed):
        for unit, claim in claims.items():
            main_key = sets.find(main_key_of[unit]) if unit in main_key_of else unit.kind
            groups[main_key].sides[index].append(unit)
            groups[main_key].keys += claim.weights
    for group in groups.values():
        group.keys = list(dict.fromkeys(group.keys))
    captured = [_captured(side) for side in sides]
    unplaced = [_unplaced_us(side) for side in sides]
    found = _merge_one_sided(list(groups.values()), eager_times)
    for group in found:
        group.basis = _basis(group, captured[0], captured[1], across_runs)
        if _may_be_unplaced(group, sides, unplaced):
            group.basis = Basis.UNMATCHED
    return [part for group in found for part in _split_library_calls(group, sides)]


def _join(
    sides: tuple[Attribution, Attribution], claimed: tuple[dict[Unit, Claim], dict[Unit, Claim]]
) -> tuple[_DisjointKeys, dict[Unit, WorkKey]]:
    """Joins the keys of which a unit does most, then its others while the groups stay small."""
    sets = _DisjointKeys()
    main_key_of: dict[Unit, WorkKey] = {}
    ties: list[tuple[float, WorkKey, WorkKey]] = []
    for index, (side, claims) in enumerate(zip(sides, claimed, strict=True)):
        placed = {u: c for u, c in claims.items() if c.weights and not u.kind.is_overhead}
        main_unit: dict[WorkKey, Unit] = {}
        for unit, claim in placed.items():
            for key, weight in claim.weights.items():
                if key not in main_unit or weight > placed[main_unit[key]].weights[key]:
                    main_unit[key] = unit
        for unit, claim in placed.items():
            main_keys = [key for key in claim.weights if main_unit[key] is unit]
            main_key = max(main_keys or claim.weights, key=claim.weights.__getitem__)
            main_key_of[unit] = main_key
            sets.micros[sets.find(main_key)][index] += side.step_us[unit]
            for key in main_keys:
                sets.join(main_key, key)
            ties += [(weight, main_key, key) for key, weight in claim.weights.items()]
    first, second = (_LARGEST_CHAIN * sum(side.step_us.values()) for side in sides)
    for _, main_key, key in sorted(ties, key=lambda tie: -tie[0]):
        sets.join(main_key, key, (first, second))
    return sets, main_key_of


def _merge_one_sided(groups: list[Group], eager_times: EagerTimes) -> list[Group]:
    """Merges work that only one side has into the matched group of its line.

    Storing a gradient has no line, so it joins the matched group of its module.
    """
    matched_keys: dict[object, list[WorkKey]] = defaultdict(list)
    owner: dict[WorkKey, Group] = {}
    for group in groups:
        if not all(group.sides):
            continue
        for key in group.keys:
            owner[key] = group
            matched_keys[key.phase, key.location].append(key)
            matched_keys[key.phase, key.location.module].append(key)
    kept = []
    for group in groups:
        units = [*group.before, *group.after]
        nearby: list[WorkKey] = []
        if not all(group.sides) and not units[0].kind.is_overhead:
            stores = all(unit.kind is UnitKind.GRADIENT for unit in units)
            for key in group.keys:
                nearby += matched_keys[key.phase, key.location.module if stores else key.location]
        if target := eager_times.heaviest(nearby):
            owner[target].before += group.before
            owner[target].after += group.after
            owner[target].keys += group.keys
        else:
            kept.append(group)
    return kept


def _captured(side: Attribution) -> set[SourceLocation]:
    labels = side.labelled.labels
    return {labels.places[index] for index in labels.captured}


def _basis(
    group: Group, before: set[SourceLocation], after: set[SourceLocation], edited: bool
) -> Basis:
    kinds = {unit.kind for units in group.sides for unit in units}
    if UnitKind.UNPLACED in kinds:
        return Basis.UNMATCHED
    if all(group.sides):
        return Basis.ORDER if UnitKind.BY_ORDER in kinds else Basis.SOURCE
    # An empty side counts only if it is known to have run no kernel: the compiler captured these
    # lines and removed them, or an edit did.
    captured = after if group.before else before
    known = kinds != {UnitKind.OPERATOR} or all(key.location in captured for key in group.keys)
    if not (known or edited):
        return Basis.UNMATCHED
    return Basis.REMOVED if group.before else Basis.ADDED


def _unplaced_us(side: Attribution) -> dict[Phase, float]:
    """For each phase, the time of the work without a source that may belong to it."""
    units = [unit for unit in side.units if unit.kind is UnitKind.UNPLACED]
    return {
        phase: sum(side.step_us[unit] for unit in units if unit.phase in (phase, None))
        for phase in Phase
    }


def _may_be_unplaced(
    group: Group, sides: tuple[Attribution, Attribution], unplaced: list[dict[Phase, float]]
) -> bool:
    """Whether the counterpart of a one-sided group may be among the other side's unplaced work."""
    present = 0 if group.before else 1
    units = group.sides[present]
    if all(group.sides) or units[0].kind.is_overhead:
        return False
    least = _SMALLEST_COUNTERPART * sum(sides[present].step_us[unit] for unit in units)
    return any(unplaced[1 - present][key.phase] > least for key in group.keys)


def _split_library_calls(group: Group, sides: tuple[Attribution, Attribution]) -> list[Group]:
    """Pairs the library calls of one line by their shapes. A matmul's backward has two calls."""
    before, after = ([unit for unit in units if unit.library] for units in group.sides)
    if len(before) < 2 or sorted(u.shapes for u in before) != sorted(u.shapes for u in after):
        return [group]
    parts = [Group(keys=group.keys, basis=group.basis) for _ in before]
    for index, calls in enumerate((before, after)):
        position = sides[index].positions
        by_shape = sorted(calls, key=lambda call: (call.shapes, position[call]))
        part_of = dict(zip(by_shape, parts, strict=True))
        for unit, call in _nearest_calls(group.sides[index], calls, position).items():
            part_of[call].sides[index].append(unit)
    return parts


def _nearest_calls(
    units: list[Unit], calls: list[Unit], position: dict[Unit, int]
) -> dict[Unit, Unit]:
    """For each unit, the call that ran closest to it. In a tie, the first of `calls` wins."""
    ordered = sorted((position[call], number) for number, call in enumerate(calls))
    nearest = {}
    for unit in units:
        following = bisect_left(ordered, (position[unit], 0))
        neighbours = ordered[max(following - 1, 0) : following + 1]
        _, number = min((abs(at - position[unit]), number) for at, number in neighbours)
        nearest[unit] = calls[number]
    return nearest
