"""Reading a number after the graph, when its tensor does not last until then.

score = output.mean().item()        score = output.mean()       in the graph
output = model(fake)                output = model(fake)
                                    score = score.item()        after it
"""

import ast

import libcst as cst
from libcst import matchers as m

from compiletui.profiling.patching.files import UserFile
from compiletui.profiling.patching.moves.graph.code import RunningCode
from compiletui.profiling.patching.rewriter import SourceRewriter, Statements, statements

_ITEM = m.Call(m.Attribute(attr=m.Name("item")), args=[])
_REDUCTION = m.Call(m.Attribute(attr=m.Name(m.MatchRegex("mean|sum|norm|std|max|min"))))


def read_tensor(code: RunningCode) -> tuple[str, ast.expr] | None:
    """The name and the tensor, if the statement is `name = tensor.item()`."""
    match code.root:
        case ast.Assign([ast.Name(name)], ast.Call(ast.Attribute(tensor, "item"), []) as call):
            seen = code.seen(call)
            if seen and seen.receiver and seen.receiver.device == "cuda":
                return name, tensor
    return None


def read_after_graph(
    rewriter: SourceRewriter, file: UserFile, statement: cst.BaseStatement, name: str
) -> Statements:
    """Returns what must follow the graph. It is filled in as the statement is rewritten."""
    after: Statements = []

    def without_item(old: cst.Assign) -> cst.Assign:
        if not m.matches(old.value, _ITEM):
            return old  # Another edit keeps it on the GPU for good.
        after[:] = statements(f"{name} = {name}.item()")
        method = cst.ensure_type(cst.ensure_type(old.value, cst.Call).func, cst.Attribute)
        if m.matches(method.value, _REDUCTION):
            return old.with_changes(value=method.value.with_changes(**_brackets(old.value)))
        # The step may go on to change that tensor in place.
        copy = method.with_changes(attr=cst.Name("clone"))
        return old.with_changes(value=old.value.with_changes(func=copy))

    rewriter.replace(file, file.find(cst.Assign, statement)[0], without_item)
    return after


def _brackets(node: cst.BaseExpression) -> dict[str, object]:
    return {"lpar": node.lpar, "rpar": node.rpar} if node.lpar else {}
