"""Copying labels from the labelled step to the profiled steps.

Labelling slows the host and bypasses CUDA graphs, so its times are never used. But it launches the
same kernels in the same order, so the two kernel sequences can be aligned.
"""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from compiletui.profiling.analysis.attribution import alignment
from compiletui.profiling.analysis.attribution.model import (
    Attribution,
    LabelledStep,
    Unit,
    UnitKind,
    WorkKey,
)
from compiletui.profiling.analysis.events.cuda_graphs import replayed
from compiletui.profiling.analysis.events.operators import host_text
from compiletui.profiling.analysis.events.ranges import launch_order
from compiletui.profiling.analysis.kernels.families import KNOWN, classify
from compiletui.profiling.records.labels import Phase, SourceLocation
from compiletui.profiling.trace.kinds import Array
from compiletui.profiling.trace.model import NONE, Trace

_ALIKE = 0.98
"""If a smaller share of a step's kernels is in the labelled step, it had inputs of other shapes."""


@dataclass(frozen=True, eq=False)
class StepAlignment:
    """One profiled step, lined up with the labelled step that ran the same input."""

    rows: Array
    """The profiled step's rows of `timed` in launch order, without CUDA graph input copies."""
    labelled_rows: Array
    pairs: list[tuple[int, int]]
    """The positions in `rows` and in `labelled_rows` that hold the same kernel."""

    @property
    def paired_rows(self) -> tuple[Array, Array]:
        here, there = np.array(self.pairs, int).reshape(-1, 2).T
        return self.rows[here], self.labelled_rows[there]


def steps_of(trace: Trace) -> list[Array]:
    """For each step, its rows of `timed` in launch order."""
    order = launch_order(trace)
    step = trace.timed["step"].to_numpy()[order]
    return [order[step == index] for index in range(len(trace.steps))]


def signatures(trace: Trace) -> Array:
    """For each row of `timed`, a name that is the same in every step and every process."""
    names = trace.timed["name"].astype(str)
    if trace.on_gpu:
        # Inside a CUDA graph, copies and fills lose their direction or become kernels.
        plain = names.str.lower().str.extract(r"^(mem(?:cpy|set))", expand=False)
        return plain.fillna(names).to_numpy(object)
    shapes = np.asarray(host_text(trace, "shapes", trace.timed["operator"].to_numpy()), object)
    return np.asarray(names.to_numpy(object) + shapes)


def align(trace: Trace, labelled: Trace, input_copies: Array) -> list[StepAlignment]:
    names, labelled_names = signatures(trace), signatures(labelled)
    plain, labelled_plain = (each.timed["name"].to_numpy(object) for each in (trace, labelled))
    labelled_steps = steps_of(labelled)
    if not labelled_steps:
        return []
    found = []
    for index, step_rows in enumerate(steps_of(trace)):
        rows = step_rows[~input_copies[step_rows]]
        labelled_rows = labelled_steps[index % len(labelled_steps)]
        pairs = alignment.common(names[rows].tolist(), labelled_names[labelled_rows].tolist())
        if not trace.on_gpu:
            # The labelled step of a live job may have had a batch of another shape.
            pairs = _with_gaps_aligned(pairs, plain[rows], labelled_plain[labelled_rows])
        elif len(pairs) < _ALIKE * len(rows):
            by_call = _pairs_by_call(_calls(trace, rows), _calls(labelled, labelled_rows))
            if _ALIKE * len(by_call) > len(pairs):
                pairs = by_call
        found.append(StepAlignment(rows, labelled_rows, pairs))
    return found


def _with_gaps_aligned(
    pairs: list[tuple[int, int]], names: Array, labelled_names: Array
) -> list[tuple[int, int]]:
    """`pairs`, completed by the operators' names alone.

    With other shapes, a call whose shapes happen to fit another layer's is a false pair. So if the
    names alone agree throughout, they decide.
    """
    if np.array_equal(names, labelled_names):
        return [(index, index) for index in range(len(names))]
    found = list(pairs)
    for extra, missing in alignment.gaps(pairs, len(names), len(labelled_names)):
        inner = alignment.common(names[extra].tolist(), labelled_names[missing].tolist())
        found += [(extra[here], missing[there]) for here, there in inner]
    return sorted(found)


def _calls(trace: Trace, rows: Array) -> list[tuple[str, list[int]]]:
    """Each operator call's name, with the positions in `rows` of the kernels that it launched."""
    operator = trace.timed["operator"].to_numpy()[rows]
    operators = np.asarray(host_text(trace, "name", operator), str)
    # A generated or replayed kernel has no operator of its own, and stands for itself.
    alone = (np.char.find(operators, "aten::") != 0) | replayed(trace)[rows]
    names = np.where(alone, signatures(trace)[rows], operators)
    call = np.where(alone, -2 - np.arange(len(rows)), operator)
    groups = (list(group) for _, group in itertools.groupby(range(len(rows)), call.__getitem__))
    return [(str(names[group[0]]), group) for group in groups]


def _pairs_by_call(
    calls: list[tuple[str, list[int]]], labelled_calls: list[tuple[str, list[int]]]
) -> list[tuple[int, int]]:
    """Aligns a live script's steps, whose batches differ in shape but call the same operators.

    For another shape a GPU library picks other kernels, and perhaps more of them.
    """
    common = alignment.common([name for name, _ in calls], [name for name, _ in labelled_calls])
    pairs = []
    for call, labelled_call in common:
        ours, theirs = calls[call][1], labelled_calls[labelled_call][1]
        for index, position in enumerate(ours):
            # Any further kernels go with the last one of the labelled call.
            pairs.append((position, theirs[min(index, len(theirs) - 1)]))
    return pairs


def with_replayed_families(trace: Trace, labelled: Trace, steps: list[StepAlignment]) -> Trace:
    """`trace`, with each kernel of a CUDA graph in the family that it had in the labelled step.

    A replayed kernel has no operator around it, and by name alone many convolutions look like
    matmuls.
    """
    labelled_families = classify(labelled).cat.codes.to_numpy()
    known = np.full(len(trace.work), NONE, np.int8)
    for step in steps:
        rows, labelled_rows = step.paired_rows
        known[rows] = labelled_families[labelled_rows]
    known[~replayed(trace)] = NONE
    return replace(trace, work=trace.work.assign(**{KNOWN: known}))


def transfer_labels(
    labelled: LabelledStep, trace: Trace, steps: list[StepAlignment], input_copies: Array
) -> Attribution:
    """Gives each profiled kernel the unit that its counterpart had in the labelled step."""
    nowhere = WorkKey(Phase.FORWARD, SourceLocation())
    copies = Unit(UnitKind.INPUT_COPY, "input copies", {"copy": nowhere})
    units = [*labelled.units, copies, Unit(UnitKind.UNPLACED, "not in the labelled step")]
    unit = np.full(len(trace.timed), len(units) - 1)
    labelled_row = np.full(len(trace.timed), NONE)
    unit[input_copies] = len(units) - 2
    for step in steps:
        rows, labelled_rows = step.paired_rows
        labelled_row[rows], unit[rows] = labelled_rows, labelled.unit[labelled_rows]
        for extra, missing in alignment.gaps(step.pairs, len(step.rows), len(step.labelled_rows)):
            # A library may pick other kernels while a CUDA graph is captured. They get a unit
            # only where exactly one can have launched them.
            launcher = _only_launcher(labelled, step.labelled_rows, missing)
            if launcher is not None:
                unit[step.rows[extra.start : extra.stop]] = launcher
    return Attribution(trace, labelled, units, unit, labelled_row)


def _only_launcher(labelled: LabelledStep, rows: Array, missing: range) -> int | None:
    """The one unit whose kernels are `missing` or, if none are, that runs on both sides of them."""
    if not missing and missing.start in (0, len(rows)):
        return None
    around = missing or range(missing.start - 1, missing.start + 1)
    candidates: set[int] = set(labelled.unit[rows[around.start : around.stop]].tolist())
    return candidates.pop() if len(candidates) == 1 else None
