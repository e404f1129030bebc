"""The finding that the same library call takes longer when compiled, and what differs about it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from compiletui.profiling.analysis.attribution.labelled_step import library_calls
from compiletui.profiling.analysis.attribution.model import Attribution, Unit, UnitKind, library_of
from compiletui.profiling.analysis.explain import arguments, mismatch
from compiletui.profiling.analysis.findings.finding import NOTICEABLE, Evidence, Finding
from compiletui.profiling.analysis.findings.slower.common import (
    GPU_NOISE,
    costliest_kernel,
    in_layers,
    is_slower,
)
from compiletui.profiling.analysis.folding import common_pattern, fold_path
from compiletui.profiling.analysis.kernels.families import Family
from compiletui.profiling.analysis.matching.by_source import Matching
from compiletui.profiling.analysis.matching.work_kinds import LIBRARY_KINDS
from compiletui.profiling.analysis.roofline.work import OperatorCall
from compiletui.profiling.analysis.text import duration
from compiletui.profiling.analysis.wall_time import CPU_NOISE
from compiletui.profiling.backends import ScopeName
from compiletui.profiling.candidate import Candidate
from compiletui.profiling.records.labels import Phase, SourceLocation
from compiletui.profiling.trace.model import NONE


@dataclass
class _Calls:
    """The calls of one line in all repeated layers, forward and backward."""

    pairs: list[tuple[Unit, Unit]] = field(default_factory=list)
    modules: set[str] = field(default_factory=set)


@dataclass(frozen=True)
class _Difference:
    values: list[str]
    layouts: list[str]
    turns_channels_last: bool
    kernels: tuple[str, str]


def slower_call(evidence: Evidence) -> Iterator[Finding]:
    comparison = evidence.comparison
    if not comparison.by_source or comparison.before is comparison.after:
        return
    if mismatch.between_runs(comparison) or (evidence.ran_no_graph and not comparison.across_runs):
        return
    matching = comparison.matching
    for (location, family), calls in _calls_by_line(matching).items():
        old_units, new_units = [old for old, _ in calls.pairs], [new for _, new in calls.pairs]
        before = sum(matching.before.step_us[unit] for unit in old_units)
        after = sum(matching.after.step_us[unit] for unit in new_units)
        if after - before < NOTICEABLE * evidence.profile.totals.busy_us:
            continue
        on_gpu = matching.after.trace.on_gpu
        is_beyond_noise = on_gpu or after > CPU_NOISE * before
        if not (is_beyond_noise and is_slower(matching, old_units, new_units)):
            continue
        difference = _difference(matching, calls.pairs)
        cause = _describe(difference)
        is_steady = on_gpu and not comparison.kernels_disturbed
        if cause is None and not (is_steady and after > GPU_NOISE * before):
            continue
        module = common_pattern(calls.modules)
        message = (
            f"{LIBRARY_KINDS[family].capitalize()}{in_layers(module, len(calls.modules))} takes "
            f"{duration(after)}, against {duration(before)} in {comparison.names[0]}. "
            f"{cause or 'Its arguments and kernel are the same, so the cause is unknown'}."
        )
        advice, candidate = _advice(evidence, difference, family, calls.modules)
        where = replace(location, module=module)
        yield Finding("slower-call", message, after - before, advice, where, candidate)


def _calls_by_line(matching: Matching) -> dict[tuple[SourceLocation, Family], _Calls]:
    found: dict[tuple[SourceLocation, Family], _Calls] = defaultdict(_Calls)
    for group in matching.groups:
        before, after = map(_library_units, group.sides)
        # An autotuned template is another implementation, which `slower_template` judges.
        if len(before) != len(after) or any(unit.template for unit in after):
            continue
        for pair in zip(before, after, strict=True):
            key = next(key for key in pair[0].keys if key.library)
            if key.library and any(other.library is key.library for other in pair[1].keys):
                line = replace(key.location, module=fold_path(key.location.module))
                found[line, key.library].pairs.append(pair)
                found[line, key.library].modules.add(key.location.module)
    return found


def _library_units(units: Iterable[Unit]) -> list[Unit]:
    """Matching by order also gives a call's key to the small operators around it."""
    found = [unit for unit in units if unit.library]
    calls = [unit for unit in found if unit.kind is not UnitKind.BY_ORDER or library_of(unit.name)]
    # A backend with kernels of its own has no ATen names.
    return calls or found


def _difference(matching: Matching, pairs: list[tuple[Unit, Unit]]) -> _Difference:
    """Compares the call that lost most. A forward call comes first, since its arguments decide."""

    def loss_us(pair: tuple[Unit, Unit]) -> float:
        return matching.after.step_us[pair[1]] - matching.before.step_us[pair[0]]

    worst = max(pairs, key=loss_us)
    module = worst[0].keys[0].location.module
    forward = []
    for pair in pairs:
        key = pair[0].keys[0]
        if key.phase is Phase.FORWARD and key.location.module == module:
            forward.append(pair)
    values: list[str] = []
    layouts: list[str] = []
    turns_channels_last = False
    for pair in (*forward[:1], worst):
        before, after = (_call(side, unit) for side, unit in zip(matching.sides, pair, strict=True))
        if before and after and not (values or layouts):
            values = arguments.changed_values(before, after)
            layouts = arguments.changed_layouts(before, after)
            turns_channels_last = arguments.turns_channels_last(before, after)
    old = costliest_kernel(matching.before, [worst[0]])
    new = costliest_kernel(matching.after, [worst[1]])
    is_comparable = matching.after.trace.on_gpu or "attention" in old
    kernels = (old, new) if is_comparable else (old, old)
    return _Difference(values, layouts, turns_channels_last, kernels)


def _call(side: Attribution, unit: Unit) -> OperatorCall | None:
    """Its arguments come from the labelled step, which has them for a CUDA graph's calls too."""
    labelled = side.labelled
    rows = library_calls(labelled.trace)[np.asarray(labelled.unit) == side.units.index(unit)]
    rows = rows[rows != NONE]
    return OperatorCall.at(labelled.trace, int(rows[0])) if len(rows) else None


def _describe(difference: _Difference) -> str | None:
    if difference.values:
        return f"It gets other arguments: {', '.join(difference.values)}"
    if difference.layouts:
        return f"It gets other memory layouts: {', '.join(difference.layouts)}"
    old, new = difference.kernels
    return f"It runs {new} in place of {old}" if old != new else None


def _advice(
    evidence: Evidence, difference: _Difference, family: Family, modules: set[str]
) -> tuple[str, Candidate | None]:
    """Each setting gives the call its eager arguments back."""
    if evidence.comparison.across_runs:
        return "Look at what changed in the code or the environment that feeds this call.", None
    if _describe(difference) is None:
        return "Run it again, to see whether it lasts. Clocks and caches can do this.", None
    own_layout = evidence.with_option("layout_optimization", False)
    only_blocks = evidence.with_scope(ScopeName.BLOCKS)
    if family is Family.CONVOLUTION and difference.turns_channels_last:
        if own_layout:
            return "Keep eager's memory layout, with layout_optimization off.", own_layout
    elif difference.values and len(modules) > 1 and only_blocks:
        advice = (
            "The code that prepares these arguments takes another path while it is compiled. "
            "Compile only the repeated blocks, and leave that code eager."
        )
        return advice, only_blocks
    return "Leave this module uncompiled.", evidence.with_skip(common_pattern(modules))
