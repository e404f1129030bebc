"""What the graph's function takes and returns, and what else it reads."""

import ast
from dataclasses import dataclass

import libcst as cst
from libcst import metadata

from compiletui.profiling.patching.files import CannotEditError
from compiletui.profiling.patching.flow import plain_trees
from compiletui.profiling.patching.moves.graph.code import (
    RunningCode,
    changes_in_place,
    root_name,
    simple_statements,
)
from compiletui.profiling.patching.moves.graph.cut import GraphCut, has_gradient
from compiletui.profiling.patching.moves.graph.hazards import kept_results, moves_a_name
from compiletui.profiling.patching.moves.graph.state import state_of
from compiletui.profiling.records.patches.code import SeenValue, ValueKind

_DATA = (ValueKind.TENSOR, ValueKind.SEQUENCE, ValueKind.MAPPING)


@dataclass(frozen=True)
class GraphArguments:
    """All are code that can be evaluated where the step stands."""

    inputs: dict[str, str]
    """By parameter: what is passed for it."""
    outputs: list[str]
    state: dict[str, SeenValue]
    only_in_branches: list[str]
    """The names among these that a run with other settings may never assign."""


def arguments_of(cut: GraphCut) -> GraphArguments:
    step = cut.step
    variables = cut.codes[0].variables
    reads, writes, sure = list[str](), list[str](), set[str]()
    for statement in cut.inside:
        flow = step.flow([statement])
        if statement not in cut.early_inputs:
            reads += [name for name in flow.reads if name not in sure]
        writes += flow.writes
        sure.update(flow.always_writes)
    wanted = {*step.flow(cut.run).leaves, *cut.late_reads.values()}
    for statement in cut.run:
        if statement not in cut.inside:
            wanted.update(step.flow([statement]).reads)
    outputs = [name for name in dict.fromkeys(writes) if name in wanted]
    own = [code for code in cut.codes if not code.is_function]
    used = {root_name(node) for code in own for node, _ in code.paths()}
    new = [
        name
        for name in reads
        if name in used and variables[name].kind in _DATA and _is_new_in_each_step(cut, name)
    ]
    carried = [name for name in reads if name in writes]
    names = dict.fromkeys([*new, *carried, *(name for name in outputs if name not in sure)])
    inputs = {name: _passed(own, name, name in writes) for name in names}
    for name in (*names, *outputs):
        if name in variables and not _can_be_copied(variables[name]):
            where = step.file.where(cut.run[0])
            raise CannotEditError(f"`{name}` at {where} holds more than tensors and numbers")
    attributes = _kept_attributes(cut)
    outputs += attributes
    state = state_of(cut, {*inputs, *writes}, attributes)
    roots = dict.fromkeys([*inputs, *(path.partition(".")[0] for path in state)])
    always_read = {name for code in own for name in _read_in_any_case(code.root)}
    return GraphArguments(inputs, outputs, state, [n for n in roots if n not in always_read])


def _kept_attributes(cut: GraphCut) -> list[str]:
    """Each must be assigned only once, and before any use."""
    kept = [node for code in cut.codes for node in kept_results(code)]
    trees = plain_trees(cut.step.file, cut.run)
    statements = [each for tree in trees for each in simple_statements(tree)]
    for target in kept:
        path, has_been_set = ast.unparse(target), False
        for statement in statements:
            nodes = [node for node in ast.walk(statement) if isinstance(node, ast.Attribute)]
            for node in nodes:
                is_other = node is not target and ast.unparse(node) == path
                if is_other and (isinstance(node.ctx, ast.Store) or not has_been_set):
                    where = cut.codes[0].where(node)
                    raise CannotEditError(f"{where} needs another `{path}` than the step's last")
            has_been_set |= target in nodes
    return [ast.unparse(target) for target in kept]


def _is_new_in_each_step(cut: GraphCut, name: str) -> bool:
    step, value = cut.step, cut.codes[0].variables[name]
    for assignment in step.file.scope(cut.run[0])[name]:
        if not isinstance(assignment, metadata.Assignment):
            continue
        if isinstance(assignment.node, cst.Param):
            is_given = step.file.nearest(cst.FunctionDef, assignment.node) is step.holder
            if is_given and not has_gradient(value):
                return True
        elif step.ran(assignment.node):
            return True
    return False


def _passed(own: list[RunningCode], name: str, is_assigned: bool) -> str:
    """A batch that the step moves to the GPU is moved before it, which leaves it nothing to do."""
    uses = [
        (code, node)
        for code in own
        for node, _ in code.nodes()
        if isinstance(node, ast.Name) and node.id == name and isinstance(node.ctx, ast.Load)
    ]
    value = own[0].variables.get(name)
    if not uses or not value:
        return name
    code, first = uses[0]
    if not is_assigned:
        _refuse_what_a_copy_changes(own, name, value, code.where(first))
    moves = {
        node.func.value: each.text(node)
        for each in own
        for node, _ in each.nodes()
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)
        if moves_a_name(node) and not each.made_here & _names(node) - {name}
    }
    is_moved_first = first in moves and name in _read_in_any_case(code.root)
    if is_moved_first and (is_assigned or all(moves.get(n) == moves[first] for _, n in uses)):
        return moves[first]
    if any(each.device == "cpu" for each in (value, *value.items.values())):
        raise CannotEditError(f"{code.where(first)} uses `{name}` while that is on the CPU")
    return name


def _refuse_what_a_copy_changes(
    own: list[RunningCode], name: str, value: SeenValue, where: str
) -> None:
    if value.varies:
        raise CannotEditError(f"`{name}` at {where} changes its shape from step to step")
    if has_gradient(value):
        raise CannotEditError(f"`{name}` at {where} needs a gradient from outside the step")
    for code in own:
        for node, _ in code.nodes():
            if changes_in_place(node, name):
                raise CannotEditError(f"{code.where(node)} changes `{name}` in place")


def _can_be_copied(value: SeenValue) -> bool:
    if value.kind == ValueKind.SEQUENCE and len(value.classes) > 1:
        return False
    if value.kind not in (*_DATA, ValueKind.NUMBER, ValueKind.NONE):
        return False
    return "collections.defaultdict" not in value.classes and all(
        map(_can_be_copied, value.items.values())
    )


def _read_in_any_case(node: ast.AST) -> set[str]:
    if isinstance(node, ast.If | ast.IfExp):
        branches = [
            {name for each in block for name in _read_in_any_case(each)}
            for block in (_as_list(node.body), _as_list(node.orelse))
        ]
        return _names(node.test) | (branches[0] & branches[1])
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Load) else set()
    return {name for child in ast.iter_child_nodes(node) for name in _read_in_any_case(child)}


def _as_list(part: list[ast.stmt] | ast.expr) -> list[ast.AST]:
    return [*part] if isinstance(part, list) else [part]


def _names(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}
