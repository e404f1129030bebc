"""Naming groups of work for people."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence

from compiletui.profiling.analysis.attribution.model import Unit, UnitKind
from compiletui.profiling.analysis.folding import common_pattern, fold_path
from compiletui.profiling.analysis.kernels.names import short_name
from compiletui.profiling.analysis.matching.by_source import Matching
from compiletui.profiling.analysis.matching.causes import UNMATCHED
from compiletui.profiling.analysis.matching.groups import Basis, Group
from compiletui.profiling.analysis.text import ROOT, file_and_line
from compiletui.profiling.records.labels import Phase

_MOST_NAMES = 4
_MOST_MODULES = 3


def listed(calls: Iterable[tuple[str, float]], steps: int) -> str:
    """The names of calls, the costliest first, counted per step: "mul x2, relu, +3 more"."""
    counts: Counter[str] = Counter()
    costs: dict[str, float] = {}
    for name, cost in calls:
        counts[name] += 1
        costs[name] = costs.get(name, 0.0) + cost
    parts = []
    for name in sorted(costs, key=lambda name: -costs[name]):
        per_step = math.ceil(counts[name] / steps)
        parts.append(name if per_step == 1 else f"{name} x{per_step}")
    more = len(parts) - _MOST_NAMES
    return ", ".join(parts if more <= 1 else [*parts[:_MOST_NAMES], f"+{more} more"])


def module_of(groups: Sequence[Group]) -> str:
    """The module that holds the work. It has `*` only for the layers that are folded."""
    pattern = common_pattern(key.location.module for group in groups for key in group.keys)
    return pattern if len(groups) > 1 else pattern.partition("*")[0].rstrip(".")


def label_of(groups: Sequence[Group], matching: Matching) -> str:
    """Where the work is and what it is, such as "layer1.0 bn1+relu: batch_norm, relu_".

    It is named by the first side's operators, or by the second's if the first has none. Several
    groups must be the layers of one folded group.
    """
    group = groups[0]
    side, units = (matching.before, group.before) if group.before else (matching.after, group.after)
    if units[0].kind is UnitKind.INPUT_COPY:
        return "copying inputs for a CUDA graph's replay"
    # One `linear` is two units: its matmul, and the views and copies around that.
    libraries = {unit.name for unit in units if unit.library}
    named = [unit for unit in units if unit.library or unit.name not in libraries]
    calls = [(_name(unit), side.step_us[unit]) for unit in named]
    what = listed(calls, side.labelled.trace.step_count)
    if not group.keys:
        return f"{UNMATCHED} {what}"
    first = group.keys[0]
    phase = "" if first.phase is Phase.FORWARD else f" {first.phase}"
    label = f"{_modules(groups) or file_and_line(first.location) or ROOT}{phase}: {what}"
    return f"{UNMATCHED} {label}" if group.basis is Basis.UNMATCHED else label


def _name(unit: Unit) -> str:
    """An operator's or a library call's own name, and a generated kernel's short one."""
    is_generated = unit.site is not None and not unit.site.library
    return short_name(unit.name) if is_generated or not unit.name else unit.name


def _modules(groups: Sequence[Group]) -> str:
    """The module that holds the work, then the submodules that it is in."""
    parent = module_of(groups)
    depth = len(parent.split(".")) if parent else 0
    inner = [".".join(key.location.module.split(".")[depth:]) for key in groups[0].keys]
    if len(groups) > 1:
        inner = [fold_path(path) for path in inner]
    children = list(dict.fromkeys(path for path in inner if path))
    if len(children) > _MOST_MODULES:
        children[_MOST_MODULES:] = ["..."]
    return " ".join(filter(None, (parent, "+".join(children))))
