"""Writing the step as a function, its call, and the helper above them."""

from dataclasses import replace
from functools import partial

import libcst as cst
from libcst import metadata

from compiletui.profiling.patching.files import CannotEditError, UserFile
from compiletui.profiling.patching.flow import flow_of
from compiletui.profiling.patching.moves.graph import helper
from compiletui.profiling.patching.moves.graph.arguments import GraphArguments
from compiletui.profiling.patching.moves.graph.cut import GraphCut
from compiletui.profiling.patching.moves.graph.late_reads import read_after_graph
from compiletui.profiling.patching.names import unused_name
from compiletui.profiling.patching.rewriter import (
    SourceRewriter,
    Statements,
    joined,
    lines_above,
    statements,
)

_WIDTH = 100
_BLANK = cst.EmptyLine(indent=False)


def write_graph(rewriter: SourceRewriter, cut: GraphCut, arguments: GraphArguments) -> None:
    file, first = cut.step.file, cut.run[0]
    runner, name = unused_name(file, "graphed"), unused_name(file, "whole_step")
    _add_helper(rewriter, cut, runner)
    for each in arguments.only_in_branches:
        _define_first(rewriter, file, first, each)
    arguments = replace(arguments, inputs=arguments.inputs | _pass_early_inputs(rewriter, cut))
    (call,) = statements(_call(cut, arguments, runner, name))
    (function,) = statements(f"def {name}({', '.join(arguments.inputs)}):\n    pass")
    ending = statements(f"return {', '.join(arguments.outputs)}") if arguments.outputs else []
    late_reads = {
        statement: read_after_graph(rewriter, file, statement, number)
        for statement, number in cut.late_reads.items()
    }
    blank = [] if first is cut.step.statements[0] else [_BLANK]

    def regroup(parts: list[Statements | None]) -> Statements:
        inside: list[Statements | None] = []
        after: list[Statements | None] = []
        is_inside = True
        for statement, part in zip(cut.run, parts, strict=True):
            if part is None and is_inside != (statement in cut.inside):
                raise CannotEditError(f"another edit takes {file.where(statement)} into the graph")
            if part == [] and statement in late_reads:
                raise CannotEditError(f"another edit moves {file.where(statement)} from the graph")
            is_inside = statement in cut.inside
            (inside if is_inside else after).append(part)
            after.append(late_reads.get(statement))
        top, *rest = joined(inside)
        _, comments = lines_above(top)
        body = cst.IndentedBlock([top.with_changes(leading_lines=comments), *rest, *ending])
        defined = function.with_changes(body=body, leading_lines=blank)
        return [defined, call.with_changes(leading_lines=[_BLANK]), *joined(after)]

    rewriter.regroup(file, first, cut.run[-1], regroup)


def _pass_early_inputs(rewriter: SourceRewriter, cut: GraphCut) -> dict[str, str]:
    """Returns what is passed for each, by its parameter."""
    file, inputs = cut.step.file, dict[str, str]()
    names = [name for name, _ in cut.early_inputs.values()]
    for index, (statement, (name, code)) in enumerate(cut.early_inputs.items()):
        number = f"_{names[: index + 1].count(name)}" if names.count(name) > 1 else ""
        parameter = unused_name(file, f"new_{name}{number}")
        inputs[parameter] = code
        rewriter.replace(file, file.find(cst.Assign, statement)[0], partial(_assigning, parameter))
    return inputs


def _assigning(name: str, old: cst.Assign) -> cst.Assign:
    return old.with_changes(value=cst.Name(name))


def _call(cut: GraphCut, arguments: GraphArguments, runner: str, function: str) -> str:
    inputs, state = ", ".join(arguments.inputs.values()), ", ".join(arguments.state)
    parts = [function, f"inputs=[{inputs}]", f"state=[{state}]"]
    if cut.conditions:
        parts.append(f"when={' and '.join(cut.conditions)}")
    start = f"{', '.join(arguments.outputs)} = {runner}(" if arguments.outputs else f"{runner}("
    depth = sum(isinstance(node, cst.IndentedBlock) for node in cut.step.file.around(cut.run[0]))
    line = f"{start}{', '.join(parts)})"
    if 4 * depth + len(line) <= _WIDTH:
        return line
    indent = cut.step.file.module.default_indent
    return "\n".join([start, *(f"{indent}{part}," for part in parts), ")"])


def _add_helper(rewriter: SourceRewriter, cut: GraphCut, runner: str) -> None:
    file = cut.step.file
    code, kind, modules = helper.GRAPHED_STEP, "GraphedStep", ["itertools"]
    if cut.step.optimizer_steps:
        code, kind = f"{code}\n{helper.GRAPHED_UPDATE}", "GraphedUpdate"
        modules.append("warnings")
    code += f"\n\n{runner} = {kind}()\n"
    for name in ("GraphedStep", "GraphedUpdate"):
        code = code.replace(name, unused_name(file, name))
    # The lines inside a docstring are not given the file's style as others are.
    code = code.replace("    ", file.module.default_indent)
    code = code.replace("\n", file.module.default_newline)
    top = file.top_level(cut.run[0])
    for module in ("torch", *modules):
        rewriter.need_import(file, top, module)

    def above(old: Statements) -> Statements:
        new, *others = cst.parse_module(code).body
        _, comments = lines_above(old[0])
        lines = [_BLANK, _BLANK, *comments]
        first = new.with_changes(leading_lines=[_BLANK, _BLANK])
        return [first, *others, old[0].with_changes(leading_lines=lines), *old[1:]]

    rewriter.wrap(file, top, top, above)


def _define_first(rewriter: SourceRewriter, file: UserFile, user: cst.CSTNode, name: str) -> None:
    """The call names it in any case, so it starts as None unless it is sure to be assigned."""
    found = file.scope(user)[name]
    nodes = [each.node for each in found if isinstance(each, metadata.Assignment)]
    if not nodes or any(isinstance(node, cst.Param) for node in nodes):
        return
    first = min(nodes, key=file.line)
    blocks = [node for node in file.around(first) if isinstance(node, cst.BaseStatement)]
    for statement in blocks:
        holder = file.parent(statement)
        owner = holder and file.parent(holder)
        is_main = isinstance(owner, cst.If) and "__name__" in file.code(owner.test)
        if isinstance(holder, cst.Module) or isinstance(owner, cst.FunctionDef) or is_main:
            if not _is_sure(file, statement, blocks, user, name):
                rewriter.insert_before(file, statement, f"{name} = None")
            return


def _is_sure(
    file: UserFile,
    outermost: cst.BaseStatement,
    around_first: list[cst.BaseStatement],
    user: cst.CSTNode,
    name: str,
) -> bool:
    """Whether a statement that always assigns it comes before the step, in a block around that."""
    around_user = list(file.around(user))
    for statement in around_first[: around_first.index(outermost) + 1]:
        if statement in around_user:
            return isinstance(statement, cst.For) and statement is around_first[0]
        always_runs = statement is outermost or file.parent(statement) in around_user
        if always_runs and name in flow_of(file, [statement]).always_writes:
            return True
    return False
