"""Choosing the statements that go into the graph.

They run from the forward pass to the update. One among them that a graph cannot hold, such as a
metric's, is moved behind the graph if that changes nothing. Otherwise only its part on the host is
moved, to before or after the graph. A branch that most steps do not take becomes a condition, so
that a step which does take it runs eagerly.
"""

import ast
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import libcst as cst

from compiletui.profiling.patching.files import CannotEditError
from compiletui.profiling.patching.flow import plain_trees
from compiletui.profiling.patching.job import OwnCall
from compiletui.profiling.patching.loop import WrittenStep, called_name, owner_of
from compiletui.profiling.patching.moves.graph.code import (
    RunningCode,
    assigned,
    changes_in_place,
    last_name,
    with_functions,
)
from compiletui.profiling.patching.moves.graph.early_inputs import early_input
from compiletui.profiling.patching.moves.graph.hazards import (
    first_hazard,
    holds_tensor,
    kept_results,
)
from compiletui.profiling.patching.moves.graph.late_reads import read_tensor
from compiletui.profiling.records.patches.code import SeenValue, ValueKind

_FACTORY = re.compile(r"torch\.(full|ones|zeros|empty|randn?)(_like)?")


@dataclass
class GraphCut:
    """Some statements that follow one another in the step."""

    step: WrittenStep
    run: list[cst.BaseStatement]
    inside: list[cst.BaseStatement] = field(default_factory=list)
    """Those that go into the graph. The others follow it."""
    codes: list[RunningCode] = field(default_factory=list)
    """All that runs in the graph."""
    conditions: list[str] = field(default_factory=list)
    late_reads: dict[cst.BaseStatement, str] = field(default_factory=dict)
    """Those of `inside` whose `.item()` follows the graph, with the name that each assigns."""
    early_inputs: dict[cst.BaseStatement, tuple[str, str]] = field(default_factory=dict)
    """Those of `inside` that only take a tensor made before the graph: its name and its code."""


def cut_graph(step: WrittenStep) -> GraphCut:
    work = _work(step)
    cut = GraphCut(step, _run(step, work))
    made_here = assigned(plain_trees(step.file, cut.run))
    variables = step.job.variables(step.file, cut.run[0])
    for statement in reversed(cut.run):
        trees = plain_trees(step.file, [statement])
        own = [RunningCode(step.job, step.file, tree, variables, made_here) for tree in trees]
        for code in own:
            _refuse_jumps(code, code.root)
        codes = [each for code in own for each in with_functions(step, code)]
        is_a_total = any(isinstance(tree, ast.AugAssign) for tree in trees)
        should_follow = statement not in work and (is_a_total or first_hazard(codes))
        if should_follow and _can_follow(cut, statement, codes):
            continue
        earlier = cut.run[: cut.run.index(statement)]
        made_early = early_input(
            codes, assigned(plain_trees(step.file, earlier)) if earlier else ()
        )
        if made_early:
            cut.early_inputs = {statement: made_early, **cut.early_inputs}
            own = []
        reading = read_tensor(own[0]) if len(own) == 1 else None
        if reading and not _is_used_in_graph(cut, reading[0]):
            cut.late_reads[statement] = reading[0]
            own = [replace(own[0], root=reading[1])]
        conditions: list[str] = []
        codes = []
        for code in own:
            left_out = frozenset(_unusual_branches(code, code.root, conditions))
            codes += with_functions(step, replace(code, left_out=left_out))
        hazard = first_hazard(codes)
        if hazard:
            raise CannotEditError(hazard)
        cut.inside.insert(0, statement)
        cut.codes[:0] = codes
        cut.conditions = list(dict.fromkeys([*conditions, *cut.conditions]))
    return cut


def is_scaler(value: SeenValue | None) -> bool:
    return value is not None and any(name.endswith(".GradScaler") for name in value.classes)


def _is_used_in_graph(cut: GraphCut, name: str) -> bool:
    flows = (cut.step.flow([statement]) for statement in cut.inside)
    return any(name in flow.reads or name in flow.writes for flow in flows)


def _holding(step: WrittenStep, calls: list[OwnCall]) -> set[cst.BaseStatement]:
    """Those that lead to a call which most steps make."""
    usual = (call for call in calls if step.job.is_usual(call.seen.count))
    return set(filter(None, map(step.statement_of, usual)))


def _updates(step: WrittenStep) -> set[cst.BaseStatement]:
    by_hand = filter(None, map(step.statement_around, step.updates_by_hand))
    return {*_holding(step, step.optimizer_steps), *by_hand}


def _work(step: WrittenStep) -> set[cst.BaseStatement]:
    """The statements without which there is no step."""
    models = [call for call in step.models if call.seen.receiver and call.seen.receiver.device]
    calls = [call for call in models if call.seen.has_grad or not step.job.trains]
    calls += [*step.backwards, *step.clippings]
    scalings = (call for call in step.calls if called_name(call) == "update")
    calls += [call for call in scalings if is_scaler(owner_of(step.job, call))]
    return _holding(step, calls) | _updates(step)


def _run(step: WrittenStep, work: set[cst.BaseStatement]) -> list[cst.BaseStatement]:
    statements = step.statements
    places = [statements.index(each) for each in work]
    if not places:
        raise CannotEditError(f"the step at {step.file.where(step.holder)} runs no model")
    first, last = min(places), max(places)
    # A graph works on copies of its inputs. A backward pass cannot reach through those, and a
    # change in place would not reach the original.
    variables = step.job.variables(step.file, statements[first])
    for index in reversed(range(first)):
        later = statements[index + 1 : last + 1]
        for name in set(step.flow([statements[index]]).writes) & set(step.flow(later).reads):
            needs_gradient = name in variables and has_gradient(variables[name])
            is_buffer = _makes_a_tensor(step, statements[index]) and _changes(step, later, name)
            if needs_gradient or is_buffer:
                first = index
    zeroings = _holding(step, step.zero_grads)
    while first and statements[first - 1] in zeroings:
        first -= 1
    while last + 1 < len(statements) and statements[last + 1] in zeroings:
        last += 1
    return statements[first : last + 1]


def _makes_a_tensor(step: WrittenStep, statement: cst.BaseStatement) -> bool:
    match plain_trees(step.file, [statement]):
        case [ast.Assign([ast.Name()], ast.Call(function))]:
            return bool(_FACTORY.fullmatch(ast.unparse(function)))
    return False


def _changes(step: WrittenStep, statements: list[cst.BaseStatement], name: str) -> bool:
    nodes = (node for tree in plain_trees(step.file, statements) for node in ast.walk(tree))
    return any(changes_in_place(node, name) for node in nodes)


def has_gradient(value: SeenValue) -> bool:
    is_tensor = value.kind == ValueKind.TENSOR
    return (is_tensor and value.requires_grad) or any(map(has_gradient, value.items.values()))


def _refuse_jumps(code: RunningCode, node: ast.AST, is_in_loop: bool = False) -> None:
    leaves_loop = isinstance(node, ast.Break | ast.Continue) and not is_in_loop
    if leaves_loop or isinstance(node, ast.Return | ast.Yield | ast.YieldFrom | ast.Await):
        raise CannotEditError(f"{code.where(node)} may leave the step before its end")
    if isinstance(node, ast.Raise | ast.Assert) and not is_in_loop:
        test = code.root.test if isinstance(code.root, ast.If | ast.Assert) else None
        if test and (holds_tensor(code, test) or first_hazard([replace(code, root=test)])):
            raise CannotEditError(f"{code.where(node)} may stop the step by a tensor's value")
    if not isinstance(node, ast.FunctionDef):
        for child in ast.iter_child_nodes(node):
            _refuse_jumps(code, child, is_in_loop or isinstance(node, ast.For | ast.While))


def _can_follow(cut: GraphCut, statement: cst.BaseStatement, codes: list[RunningCode]) -> bool:
    """Whether it does the same after the statements that are in the graph so far."""
    step = cut.step
    own, later = step.flow([statement]), [step.flow([each]) for each in cut.inside]
    if any(set(flow.writes) & {*own.reads, *own.writes} for flow in later):
        return False
    if any(set(flow.reads) & set(own.writes) for flow in later):
        return False
    changed = {"grad", *(node.attr for code in cut.codes for node in kept_results(code))}
    attributes = (n for code in codes for n, _ in code.nodes() if isinstance(n, ast.Attribute))
    if any(node.attr in changed for node in attributes):
        return False
    values = [value for code in codes for _, value in code.paths()]
    if not _updates(step).isdisjoint(cut.inside):
        if any(map(_is_trained, values)):
            return False
    elif any(value.kind == ValueKind.MODULE and value.device for value in values):
        return False
    # It may change an object, such as a list, that the rest of the step reads.
    read_later = {value.identity for code in cut.codes for _, value in code.paths()}
    containers = (ValueKind.SEQUENCE, ValueKind.MAPPING)
    return not any(v.kind in containers and v.identity in read_later for v in values)


def _is_trained(value: SeenValue) -> bool:
    """Whether an update changes it, or it an update."""
    if value.kind == ValueKind.MODULE:
        return bool(value.device)
    is_weight = "torch.nn.parameter.Parameter" in value.classes
    is_schedule = value.kind == ValueKind.SCHEDULER or any("Scheduler" in c for c in value.classes)
    holds_one = any(map(_is_trained, value.items.values()))
    return value.kind == ValueKind.OPTIMIZER or is_weight or is_schedule or holds_one


def _unusual_branches(code: RunningCode, node: ast.AST, conditions: list[str]) -> Iterator[ast.AST]:
    """Yields each with its test, and adds the condition under which it is not taken."""
    blocks = [getattr(node, "body", [])] if isinstance(node, ast.With | ast.Try) else []
    if isinstance(node, ast.If) and _can_be_asked_first(code, node.test):
        takes_body = any(map(code.is_usual, node.body))
        taken, other = (node.body, node.orelse) if takes_body else (node.orelse, node.body)
        blocks = [taken]
        if other:
            test = code.text(node.test)
            if isinstance(node.test, ast.BoolOp | ast.IfExp):
                test = f"({test})"
            conditions.append(test if takes_body else f"not {test}")
            yield from (node.test, *other)
    for block in blocks:
        for statement in block:
            yield from _unusual_branches(code, statement, conditions)


def _can_be_asked_first(code: RunningCode, test: ast.expr) -> bool:
    for node in ast.walk(test):
        if isinstance(node, ast.Name) and node.id in code.made_here:
            return False
        if isinstance(node, ast.Call) and last_name(node.func) not in ("len", "isinstance"):
            return False
    return not holds_tensor(code, test)
