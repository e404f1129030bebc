"""The kinds of work that both sides do alike on a CPU, so that only noise tells them apart."""

from collections import Counter, defaultdict
from collections.abc import Hashable

import numpy as np

from compiletui.profiling.analysis.attribution.labelled_step import library_calls
from compiletui.profiling.analysis.attribution.model import library_of
from compiletui.profiling.analysis.comparison import Comparison
from compiletui.profiling.analysis.events.ranges import named, outermost
from compiletui.profiling.analysis.explain import arguments
from compiletui.profiling.analysis.kernels.families import Family
from compiletui.profiling.analysis.matching.work_kinds import LIBRARY_KINDS
from compiletui.profiling.analysis.roofline.work import OperatorCall
from compiletui.profiling.trace.kinds import COMPILED_REGION
from compiletui.profiling.trace.model import NONE, Trace


def labels(comparison: Comparison) -> set[str]:
    """Two runs have none, since their machines, threads or libraries may differ."""
    if comparison.across_runs or comparison.after.trace.on_gpu:
        return set()
    before, after = map(_library_work, comparison.traces)
    found = _uncompiled(comparison)
    for family, calls in before.items():
        # Without labels, a cause is named by its kernel family.
        names = {LIBRARY_KINDS[family], family.value}
        if calls == after.get(family):
            found |= names
        else:
            found -= names
    return found


def _library_work(trace: Trace) -> dict[Family, dict[Hashable, float]]:
    """For matmuls, convolutions and attention: how often a step makes each call."""
    counts: dict[Family, Counter[Hashable]] = defaultdict(Counter)
    rows = library_calls(trace)
    for row in np.unique(rows[rows != NONE]):
        family = library_of(trace.host["name"].iloc[row])
        if family in LIBRARY_KINDS:
            counts[family][arguments.signature(OperatorCall.at(trace, row))] += 1
    return {
        family: {call: count / trace.step_count for call, count in calls.items()}
        for family, calls in counts.items()
    }


def _uncompiled(comparison: Comparison) -> set[str]:
    """The causes for which both sides call as many operators, all outside compiled code."""
    compilation = comparison.after.compilation
    if not (compilation and compilation.dynamo):
        return set()
    compiled: set[str] = set()
    counts = []
    for trace, kernels in zip(comparison.traces, comparison.causes, strict=True):
        launches = trace.timed["launch"].to_numpy()[kernels["row"]]
        in_region = outermost(trace, named(trace, COMPILED_REGION), launches) != NONE
        compiled.update(kernels["label"][in_region])
        counts.append(kernels.groupby("label")["share"].sum() / trace.step_count)
    difference = counts[1].sub(counts[0], fill_value=0)
    return set(difference.index[np.isclose(difference, 0)]) - compiled
