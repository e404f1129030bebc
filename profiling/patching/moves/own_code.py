"""Searching all of the user's own files, whether or not the code ran in the watched steps."""

import ast
from collections.abc import Iterator

import libcst as cst

from compiletui.profiling.patching.files import Node, UserFile
from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.names import files_with
from compiletui.profiling.records.labels import SourceLocation

NOT_LITERAL = object()


def nodes(job: ScriptJob, *words: str) -> Iterator[tuple[UserFile, cst.CSTNode]]:
    """Those of each file that has one of the words."""
    return ((file, node) for file in files_with(job, *words) for node in file.nodes())


def search(job: ScriptJob, kind: type[Node], *words: str) -> Iterator[tuple[UserFile, Node]]:
    return ((file, node) for file, node in nodes(job, *words) if isinstance(node, kind))


def first_use(job: ScriptJob, *names: str) -> str | None:
    """Where one of them is first used as a name, an attribute or a keyword."""
    uses = (file.where(node) for file, node in search(job, cst.Name, *names) if node.value in names)
    return next(uses, None)


def calls_of(job: ScriptJob, *names: str) -> Iterator[tuple[UserFile, cst.Call]]:
    """Of any function or method that has one of those names."""
    for file, call in search(job, cst.Call, *names):
        if last_name(call.func) in names:
            yield file, call


def assignments_to(job: ScriptJob, name: str) -> Iterator[tuple[UserFile, cst.BaseExpression]]:
    """The values that are assigned to any variable, attribute or key of that name."""
    for file, statement in nodes(job, name):
        if isinstance(statement, cst.Assign | cst.AnnAssign) and statement.value:
            names = map(last_name, targets_of(statement))
            if name in names:
                yield file, statement.value


def targets_of(statement: cst.CSTNode) -> list[cst.BaseExpression]:
    if isinstance(statement, cst.Assign):
        return [each.target for each in statement.targets]
    return [statement.target] if isinstance(statement, cst.AnnAssign | cst.AugAssign) else []


def small_statements(block: cst.BaseSuite) -> list[cst.CSTNode]:
    """A compound statement stays whole."""
    found: list[cst.CSTNode] = []
    for each in block.body:
        found += each.body if isinstance(each, cst.SimpleStatementLine) else [each]
    return found


def chain(node: cst.CSTNode) -> list[str]:
    """Gives `a`, `b`, `c` and `d` for `a.b["c"].d()`. Any other index is an empty name."""
    if isinstance(node, cst.Name):
        return [node.value]
    if isinstance(node, cst.Attribute):
        return [*chain(node.value), node.attr.value]
    if isinstance(node, cst.Call):
        return chain(node.func)
    if isinstance(node, cst.Subscript):
        index = node.slice[0].slice
        key = literal(index.value) if isinstance(index, cst.Index) else None
        return [*chain(node.value), key if isinstance(key, str) else ""]
    return [""]


def last_name(node: cst.CSTNode) -> str:
    return chain(node)[-1]


def literal(node: cst.CSTNode) -> object:
    """Its value, or `NOT_LITERAL`."""
    try:
        return ast.literal_eval(cst.Module([]).code_for_node(node))
    except (ValueError, SyntaxError, TypeError):
        return NOT_LITERAL


def location(file: UserFile, node: cst.CSTNode) -> SourceLocation:
    return SourceLocation(file=str(file.path), line=file.line(node))
