"""Findings about kernels that Inductor generated, and that lose to the ones they replaced."""

from collections.abc import Iterator
from dataclasses import replace

from compiletui.nouns import counted
from compiletui.profiling.analysis.comparison import Comparison
from compiletui.profiling.analysis.findings.finding import NOTICEABLE, Evidence, Finding
from compiletui.profiling.analysis.findings.slower.common import (
    GPU_NOISE,
    MOST_OF_A_KIND,
    costliest_kernel,
    in_layers,
    is_slower,
)
from compiletui.profiling.analysis.folding import common_pattern
from compiletui.profiling.analysis.kernels.families import Family
from compiletui.profiling.analysis.matching.folded import FoldedGroup
from compiletui.profiling.analysis.matching.groups import Basis, Group
from compiletui.profiling.analysis.matching.work_kinds import LIBRARY_KINDS
from compiletui.profiling.analysis.text import duration
from compiletui.profiling.analysis.wall_time import CPU_NOISE

_CANDIDATES = {
    Family.CONVOLUTION: "max_autotune_conv_backends",
    Family.MATMUL: "max_autotune_gemm_backends",
}
"""Inductor's option for where autotuning takes each kind of kernel from."""


def slower_fusion(evidence: Evidence) -> Iterator[Finding]:
    comparison = evidence.comparison
    if not _can_judge_kernels(comparison):
        return
    matching = comparison.matching
    least_us = NOTICEABLE * evidence.profile.totals.busy_us
    found = []
    for layers in matching.folded:
        folded = FoldedGroup([group for group in layers.groups if _fusion_lost(group, comparison)])
        before = sum(matching.micros(group)[0] for group in folded.groups)
        after = sum(matching.micros(group)[1] for group in folded.groups)
        if after - before > least_us and is_slower(matching, folded.units(0), folded.units(1)):
            found.append(_fusion_finding(evidence, folded, before, after))
    yield from sorted(found, key=lambda finding: -(finding.at_stake_us or 0))[:MOST_OF_A_KIND]


def _can_judge_kernels(comparison: Comparison) -> bool:
    """Between two runs, the code itself may be what changed."""
    return comparison.by_source and not (comparison.across_runs or comparison.kernels_disturbed)


def _fusion_lost(group: Group, comparison: Comparison) -> bool:
    # Beside a library call, a generated kernel is a layout copy or a bias, not a fusion.
    has_library_call = any(unit.library or unit.prepares for unit in group.after)
    if group.basis is not Basis.SOURCE or has_library_call:
        return False
    matching = comparison.matching
    before, after = matching.micros(group)
    generated = (unit for unit in group.after if unit.site and not unit.site.library)
    generated_us = sum(matching.after.step_us[unit] for unit in generated)
    noise = GPU_NOISE if comparison.after.trace.on_gpu else CPU_NOISE
    return after > noise * before and generated_us > after / 2


def _fusion_finding(
    evidence: Evidence, folded: FoldedGroup, before_us: float, after_us: float
) -> Finding:
    matching, layers = evidence.comparison.matching, len(folded.groups)
    units = folded.units(1)
    others = round(sum(matching.after.kernels[unit] for unit in units) / layers) - 1
    name = costliest_kernel(matching.after, units)
    subject = f"{name} and {counted(others, 'more kernel')}" if others > 0 else name
    message = (
        f"{subject}{in_layers(folded.module, layers)} {'take' if others > 0 else 'takes'} "
        f"{duration(after_us)}, where {evidence.comparison.names[0]} takes "
        f"{duration(before_us)} for the same work."
    )
    key = matching.eager_times.heaviest(folded.groups[0].keys)
    assert key is not None
    heaviest = (matching.eager_times.heaviest(group.keys) for group in folded.groups)
    module = common_pattern(each.location.module for each in heaviest if each)
    advice = "Write the line another way, or keep this piece out of the compiler."
    location = replace(key.location, module=module)
    return Finding(
        "slower-fusion", message, after_us - before_us, advice, location, evidence.with_skip(module)
    )


def slower_template(evidence: Evidence) -> Iterator[Finding]:
    """Autotuning counts a library call's launch overhead, so it can pick a slower Triton kernel."""
    comparison = evidence.comparison
    if not _can_judge_kernels(comparison):
        return
    matching = comparison.matching
    for family, option in _CANDIDATES.items():
        chosen = {g: matching.micros(g) for g in matching.groups if _has_template(g, family)}
        lost = {
            group: (old, new) for group, (old, new) in chosen.items() if new > GPU_NOISE * old > 0
        }
        before, after = (sum(pair[side] for pair in lost.values()) for side in (0, 1))
        if after - before <= NOTICEABLE * sum(matching.after.step_us.values()):
            continue
        worst = max(lost, key=lambda group: lost[group][1] - lost[group][0])
        key = matching.eager_times.heaviest(worst.keys)
        assert key is not None
        message = (
            f"Autotuning chose a slower kernel for {counted(len(lost), LIBRARY_KINDS[family])}: "
            f"{duration(after)}, where {comparison.names[0]} takes {duration(before)}."
        )
        if key.location.module:
            message += f" The largest loss is in {key.location.module}."
        advice = f'Leave these to the library, with {option}="ATEN".'
        candidate = evidence.with_option(option, "ATEN")
        yield Finding("slower-fusion", message, after - before, advice, key.location, candidate)


def _has_template(group: Group, family: Family) -> bool:
    return any(key.library is family for unit in group.after if unit.template for key in unit.keys)
