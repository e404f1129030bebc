"""Diagnoses, each with its evidence, the time at stake and a next step.

The time at stake is the most that one fix could save per step, so the findings' stakes overlap and
do not add up. While a loader's workers set the pace, a quicker step only waits longer, and no other
finding has anything at stake.
"""

from dataclasses import replace

from compiletui.profiling.analysis.findings import (
    communication,
    compiler,
    cuda_graphs,
    data_loading,
    fallback,
    host,
    kernels,
    noise,
    optimizer,
    padding,
    scope,
    slow_python,
)
from compiletui.profiling.analysis.findings.compile_time import cache_miss, slow_compile
from compiletui.profiling.analysis.findings.finding import Evidence, Finding
from compiletui.profiling.analysis.findings.slower import calls, edits, fusions
from compiletui.profiling.analysis.timeline import traced_step

_RULES = (
    host.host_bound,
    host.host_sync,
    slow_python.slow_python,
    padding.padding,
    communication.exposed_communication,
    scope.nothing_compiled,
    scope.generation,
    scope.outside_scope,
    compiler.graph_break,
    compiler.recompile,
    fallback.eager_fallback,
    cuda_graphs.cudagraph_skipped,
    cuda_graphs.cudagraph_partitioned,
    cuda_graphs.input_copies,
    calls.slower_call,
    fusions.slower_fusion,
    fusions.slower_template,
    optimizer.slow_optimizer,
    edits.slower_line,
    edits.fixed_graph_break,
    kernels.layout_copies,
    kernels.underfilled_grid,
    kernels.tf32_off,
    kernels.low_precision_unused,
)


def find(evidence: Evidence) -> list[Finding]:
    """The most time at stake first, then compile time, and noise last. Stakes do not add up."""
    found = [_within_step(finding, evidence) for rule in _RULES for finding in rule(evidence)]
    found.sort(key=_most_at_stake)
    if data_loading.sets_the_pace(evidence):
        found = [data_loading.held_back(finding) for finding in found]
    found = sorted([*data_loading.data_wait(evidence), *found], key=_most_at_stake)
    of_compiling = [*slow_compile.slow_compile(evidence), *cache_miss.cache_miss(evidence)]
    return [*found, *of_compiling, *noise.noisy(evidence)]


def _most_at_stake(finding: Finding) -> float:
    return -(finding.at_stake_us or 0)


def _within_step(finding: Finding, evidence: Evidence) -> Finding:
    """The profiler can stretch work beyond the step that it is a part of."""
    step_us = evidence.wall_us
    if step_us is None and evidence.trace:
        step_us = traced_step.step_us(evidence.trace)
    if finding.at_stake_us is None or step_us is None:
        return finding
    work_us = max(step_us - evidence.data_wait_us, 0.0)
    return replace(finding, at_stake_us=min(finding.at_stake_us, work_us))
