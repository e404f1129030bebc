"""Correcting matmuls whose provenance names the wrong line, by their operands' shapes.

Inductor turns `x + mm(a, b)` into `addmm(x, a, b)`, as in a residual connection or the gradient of
tied weights. The new call then carries the line of the addition, or none, and not the matmul's.
"""

from collections import Counter, defaultdict
from dataclasses import replace

from compiletui.profiling.analysis.attribution.model import LabelledStep, Unit, UnitKind, WorkKey


def reassign_matmuls(compiled: LabelledStep, eager: LabelledStep) -> LabelledStep:
    """Pairs the calls that are unmatched on both sides, if their shapes and counts agree.

    If the counts differ, a call on a line where eager has no such call is left unplaced.
    """
    eager_keys = {key for unit in eager.units for key in unit.keys}
    eager_calls, moved = _calls(eager), dict[Unit, Unit]()
    for kind, calls in _calls(compiled).items():
        unclaimed = [unit.keys[0] for unit in _without_counterpart(eager_calls[kind], calls)]
        misplaced = _without_counterpart(calls, eager_calls[kind])
        if len(misplaced) == len(unclaimed):
            for unit, key in zip(misplaced, unclaimed, strict=True):
                moved[unit] = replace(unit, nodes=dict.fromkeys(unit.nodes, key))
        elif unclaimed:
            for unit in misplaced:
                if (key := unit.keys[0]) not in eager_keys:
                    moved[unit] = replace(unit, kind=UnitKind.UNPLACED, nodes={}, phase=key.phase)
    return replace(compiled, units=[moved.get(unit, unit) for unit in compiled.units])


def _without_counterpart(calls: list[Unit], others: list[Unit]) -> list[Unit]:
    """The calls that are left when each of `others` has taken the first call with its key."""
    available: Counter[WorkKey] = Counter(unit.keys[0] for unit in others)
    left = []
    for unit in calls:
        key = unit.keys[0]
        if available[key]:
            available[key] -= 1
        else:
            left.append(unit)
    return left


def _calls(side: LabelledStep) -> dict[object, list[Unit]]:
    found: dict[object, list[Unit]] = defaultdict(list)
    for unit in side.units:
        if unit.library and unit.shapes:
            key = unit.keys[0]
            found[key.phase, key.library, unit.shapes].append(unit)
    return found
