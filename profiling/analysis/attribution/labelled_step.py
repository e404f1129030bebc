"""From a labelled trace to units: which operator or call site launched each kernel, and where."""

import json
import re
from dataclasses import replace

import numpy as np

from compiletui.profiling.analysis.attribution import cpp_wrapper
from compiletui.profiling.analysis.attribution.marks import ForwardMarks, Marks
from compiletui.profiling.analysis.attribution.model import (
    LabelledStep,
    Unit,
    UnitKind,
    WorkKey,
    library_of,
)
from compiletui.profiling.analysis.events.ranges import launch_order, named, of_kind, outermost
from compiletui.profiling.analysis.kernels.fused_names import parse_fusion
from compiletui.profiling.records.labels import Labels, Mark, Phase, Site, SourceLocation
from compiletui.profiling.trace.kinds import AUTOGRAD_NODE, Array
from compiletui.profiling.trace.model import NONE, HostKind, Trace
from compiletui.profiling.trace.nesting import ancestors, nearest

_AROUND_NAME = re.compile(r"^aten::|^GeneratedBackwardFor_|_default$")
"""A custom operator that needs gradients is recorded as `GeneratedBackwardFor_NAME_default`."""


def library_calls(trace: Trace) -> Array:
    """For each row of `timed`, the row of `host` that is the library call around it, or `NONE`."""
    names = trace.host["name"].cat
    is_library = np.array([library_of(name) is not None for name in names.categories], bool)
    return outermost(trace, is_library[names.codes], trace.timed["launch"].to_numpy())


def _operator_calls(trace: Trace, inside_functions: bool) -> Array:
    """For each row of `timed`, the row of `host` that is the operator called for it, or `NONE`."""
    launch, is_operator = trace.timed["launch"].to_numpy(), of_kind(trace, HostKind.OPERATOR)
    if not inside_functions:
        return outermost(trace, is_operator & ~_spans_lines(trace), launch)
    found = outermost(trace, is_operator & named(trace, r"\w+::\w+$"), launch)
    return np.where(found == NONE, trace.timed["operator"].to_numpy(), found)


def _spans_lines(trace: Trace) -> Array:
    """Which rows of `host` have marks inside, as the range of an autograd function does."""
    marks = np.flatnonzero(of_kind(trace, HostKind.LABEL))
    return ancestors(trace.host["parent"].to_numpy(), marks)


def read_units(trace: Trace, labels: Labels, inside_functions: bool = False) -> LabelledStep:
    """TorchScript records a whole function as one operator, so it needs `inside_functions`."""
    host, launch = trace.host, trace.timed["launch"].to_numpy()
    names, shapes = host["name"].to_numpy(object), host["shapes"].to_numpy(object)
    start, sequence = host["start_ns"].to_numpy(), host["sequence"].to_numpy()
    step, kernels = trace.timed["step"].to_numpy(), trace.timed["name"].to_numpy(object)
    operator = _operator_calls(trace, inside_functions)
    library = library_calls(trace)
    node = nearest(host["parent"].to_numpy(), named(trace, AUTOGRAD_NODE), launch)
    marks, forward = Marks(trace, labels), ForwardMarks(labels)
    order = launch_order(trace).tolist()
    mark_of = {row: marks.at(start[launch[row]]) if launch[row] != NONE else None for row in order}
    mark_of |= cpp_wrapper.site_marks(trace, labels, mark_of, operator)

    def operator_unit(row: int, mark: Mark) -> Unit:
        # A user's own Triton kernel is launched by no operator.
        called = names[operator[row]] if operator[row] != NONE else kernels[row]
        name = _AROUND_NAME.sub("", str(called))
        kind, source = UnitKind.OPERATOR, mark
        if mark.graph_call is not None:
            # The mark's line only called the graph, and says nothing about the work inside it.
            return Unit(UnitKind.UNPLACED, name, phase=mark.phase)
        if mark.phase is Phase.BACKWARD and node[row] != NONE and not mark.own_place:
            if labels.sites and names[node[row]].endswith("CompiledFunctionBackward"):
                nowhere = WorkKey(mark.phase, SourceLocation())
                return Unit(UnitKind.RUNTIME, name, {f"row {row}": nowhere})
            if names[node[row]].endswith("AccumulateGrad"):
                kind, name = UnitKind.GRADIENT, "storing gradients"
            else:
                source = forward.of(sequence[node[row]]) or mark
        family = library_of(names[library[row]]) if library[row] != NONE else None
        return Unit(kind, name, {f"row {row}": WorkKey(mark.phase, marks.place(source), family)})

    units: dict[object, tuple[int, Unit]] = {}
    unit = np.zeros(len(launch), np.int64)
    for row, mark in mark_of.items():
        if mark and _is_at_wrong_site(mark, labels, kernels[row]):
            mark = replace(mark, site=None)
        identity: object
        if mark is None:
            identity = None
        elif mark.site is not None:
            identity = step[row], mark.graph_call, mark.site
        else:
            identity = operator[row] if operator[row] != NONE else launch[row], library[row]
        if identity not in units:
            if mark is None:
                new = Unit(UnitKind.UNPLACED, "launch not recorded")
            elif mark.site is not None:
                new = _site_unit(labels.sites[mark.site], mark, labels, step[row])
            else:
                new = operator_unit(row, mark)
            units[identity] = len(units), new
        unit[row], found = units[identity]
        if library[row] != NONE:
            # Only the two operands compare: Inductor adds `out=`, and may add the bias separately.
            operands = json.loads(shapes[library[row]] or "[]")
            found.shapes = str(operands[1:3] if "add" in names[library[row]] else operands[:2])
    return LabelledStep(trace, labels, [found for _, found in units.values()], unit)


def _is_at_wrong_site(mark: Mark, labels: Labels, kernel: str) -> bool:
    """Whether the trace names one of Inductor's kernels, and the mark's site another."""
    if mark.site is None:
        return False
    expected, launched = parse_fusion(labels.sites[mark.site].name), parse_fusion(kernel)
    return bool(expected and launched and expected != launched)


def _site_unit(site: Site, mark: Mark, labels: Labels, step: int) -> Unit:
    # A backward kernel may recompute forward nodes. Its time belongs to its backward nodes.
    phase = Phase.FORWARD if mark.own_place else mark.phase
    origins = [origin for origin in site.origins if origin.phase is phase] or site.origins
    nodes = {
        f"{step} {mark.graph_call} {origin.node}": WorkKey(
            mark.phase, labels.places[origin.place], library_of(origin.operator)
        )
        for origin in origins
    }
    if not nodes:
        return Unit(UnitKind.UNPLACED, site.name, site=site, phase=mark.phase)
    return Unit(UnitKind.SITE, site.name, nodes, site)
