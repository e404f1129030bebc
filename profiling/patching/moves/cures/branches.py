"""An `if` on a tensor's value, as `torch.where`, `torch.cond` or an assertion inside the graph."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import libcst as cst
from libcst import matchers as m

from compiletui.profiling.patching.edit import Edit, Rewrite
from compiletui.profiling.patching.files import UserFile
from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.moves import own_code
from compiletui.profiling.patching.moves.cures import sites
from compiletui.profiling.patching.moves.cures.sites import BreakSite, cure
from compiletui.profiling.patching.names import mention, unused_name
from compiletui.profiling.patching.rewriter import SourceRewriter, Statements, statements
from compiletui.profiling.records.causes.cause import CompileCause

_HARMLESS = re.compile(
    r"abs|a?m(in|ax)(imum)?|clamp(_min|_max)?|clip|cos|detach|finfo|flip|(full|ones|zeros)_like"
    r"|[gr]elu|masked_fill|mean|nan_to_num|neg|sigmoid|sign|silu|sin|sum|tanh"
)
"""`torch.where` computes both sides. A side that divides by zero would make the gradient NaN even
when it is not chosen, perhaps long after the check's steps. These functions cannot do that."""
_BY_KEY = m.Subscript(slice=[m.SubscriptElement(m.Index(m.SimpleString()))])
_Choose = Callable[[str, cst.BaseExpression, cst.BaseExpression], str]


@dataclass(frozen=True)
class _Choice:
    """What the two sides of an `if` give to one variable, or return."""

    start: str
    """Such as `x = ` or `return `."""
    if_true: cst.BaseExpression
    if_false: cst.BaseExpression


def cures(job: ScriptJob) -> Iterator[Edit]:
    for site in sites.own_sites(job, CompileCause.BRANCH):
        yield from _as_a_choice(site)
    for site in sites.own_sites(job, CompileCause.ASSERTION):
        yield from _as_an_assertion(job, site)


def _as_a_choice(site: BreakSite) -> Iterator[Edit]:
    file, node = site.file, site.statement
    inline = [each for each in file.find(cst.IfExp, node) if site.line in file.lines(each)]
    if isinstance(node, cst.If):
        choices = _choices(file, node)
    else:
        choices = [_Choice("", each.body, each.orelse) for each in inline[:1]]
    values = [value for choice in choices for value in (choice.if_true, choice.if_false)]
    if not values or not all(_may_be_a_tensor(file, value) for value in values):
        return

    def where(test: str, *sides: cst.BaseExpression) -> str:
        return f"torch.where({test}, {', '.join(map(file.code, sides))})"

    def cond(test: str, *sides: cst.BaseExpression) -> str:
        return f"torch.cond({test}, {', '.join(_as_a_function(file, side) for side in sides)})"

    def written(choose: _Choose) -> Rewrite:
        if isinstance(node, cst.If):
            return _choosing(file, node, choices, choose)
        return sites.replacing(file, inline[0], choose(_condition(file, inline[0].test), *values))

    name = site.name("branch")
    if all(_is_harmless(file, value) for value in values):
        reason = "Both sides are computed, and the condition picks one without leaving the graph."
        yield cure(f"{name}:where", "`torch.where`", reason, site.events, written(where))
    reason = "The graph holds both sides, and runs the one that the condition picks."
    yield cure(f"{name}:cond", "`torch.cond`", reason, site.events, written(cond))


def _choices(file: UserFile, node: cst.If) -> list[_Choice]:
    """Empty unless both sides only assign the same variables, or only return."""
    if not file.siblings(node) or isinstance(node.orelse, cst.If):
        return []
    if_true = [_given(each) for each in own_code.small_statements(node.body)]
    following = _final_return(file, node)
    if node.orelse:
        if_false = [_given(each) for each in own_code.small_statements(node.orelse.body)]
    elif following:
        if_false = [_given(following.body[0])]
    else:
        if_false = [_unchanged(each) for each in own_code.small_statements(node.body)]
    if len(if_true) != len(if_false):
        return []
    choices = []
    for one, other in zip(if_true, if_false, strict=True):
        if one is None or other is None or one[0] != other[0]:
            return []
        choices.append(_Choice(one[0], one[1], other[1]))
    return choices


def _given(statement: cst.CSTNode) -> tuple[str, cst.BaseExpression] | None:
    if isinstance(statement, cst.Return) and statement.value:
        return "return ", statement.value
    unchanged = _unchanged(statement)
    if unchanged and isinstance(statement, cst.Assign):
        return unchanged[0], statement.value
    return None


def _unchanged(statement: cst.CSTNode) -> tuple[str, cst.BaseExpression] | None:
    """What the variable holds if this assignment is skipped."""
    if not isinstance(statement, cst.Assign) or len(statement.targets) > 1:
        return None
    target = statement.targets[0].target
    return (f"{cst.Module([]).code_for_node(target)} = ", target) if _is_a_name(target) else None


def _is_a_name(node: cst.CSTNode) -> bool:
    """Such as `x`, `self.mean` or `state["mean"]`."""
    if m.matches(node, m.Attribute() | _BY_KEY):
        return _is_a_name(node.children[0])
    return isinstance(node, cst.Name)


def _final_return(file: UserFile, node: cst.If) -> cst.SimpleStatementLine | None:
    """The `return` that follows an `if` which returns, and so stands for its `else`."""
    siblings = list(file.siblings(node))
    following = siblings[siblings.index(node) + 1 :][:1]
    if node.orelse or not isinstance(own_code.small_statements(node.body)[-1], cst.Return):
        return None
    if following and isinstance(following[0], cst.SimpleStatementLine):
        return following[0]
    return None


def _choosing(file: UserFile, node: cst.If, choices: list[_Choice], choose: _Choose) -> Rewrite:
    lines, test = [], _condition(file, node.test)
    if len(choices) > 1:
        name = unused_name(file, "condition")
        lines, test = [f"{name} = {test}"], name
    lines += [each.start + choose(test, each.if_true, each.if_false) for each in choices]
    return _in_place_of(file, node, _final_return(file, node) or node, "\n".join(lines))


def _as_an_assertion(job: ScriptJob, site: BreakSite) -> Iterator[Edit]:
    file, node = site.file, site.statement
    if not isinstance(node, cst.If) or node.orelse or not file.siblings(node):
        return
    raised, *others = own_code.small_statements(node.body)
    if others or not isinstance(raised, cst.Raise) or raised.exc is None:
        return
    if mention(job, rf"except\b.*\b{own_code.last_name(raised.exc)}\b"):
        return
    message = json.dumps(" ".join(file.code(raised.exc).replace('"', "'").split()))
    code = f"torch._assert_async(~{_condition(file, node.test, is_operand=True)}, {message})"
    reason = (
        "The graph makes the test itself. A failure is then a RuntimeError, and on a GPU it ends "
        "the process."
    )
    rewrite = _in_place_of(file, node, node, code)
    yield cure(site.name("assertion"), "`torch._assert_async`", reason, site.events, rewrite)


def _in_place_of(file: UserFile, first: cst.If, last: cst.BaseStatement, code: str) -> Rewrite:
    def replaced(_: Statements) -> Statements:
        top, *others = statements(code)
        return [top.with_changes(leading_lines=first.leading_lines), *others]

    def rewrite(rewriter: SourceRewriter) -> None:
        rewriter.need_import(file, first, "torch")
        rewriter.wrap(file, first, last, replaced)

    return rewrite


def _condition(file: UserFile, test: cst.BaseExpression, is_operand: bool = False) -> str:
    """The test as a tensor of one bool, with nothing read from the device."""
    if isinstance(test, cst.UnaryOperation) and isinstance(test.operator, cst.Not):
        return f"~{_condition(file, test.expression, is_operand=True)}"
    if isinstance(test, cst.BooleanOperation):
        left, right = (_condition(file, side, is_operand=True) for side in (test.left, test.right))
        code = f"{left} {'&' if isinstance(test.operator, cst.And) else '|'} {right}"
        return f"({code})" if is_operand else code
    bare = m.replace(test, m.Call(), lambda node, _: sites.read_tensor(node) or node)
    assert isinstance(bare, cst.BaseExpression)
    if isinstance(bare, cst.Comparison):
        return sites.operand(file, bare) if is_operand else file.code(bare)
    if not isinstance(bare, cst.Call):
        return f"torch.as_tensor({file.code(bare)}).bool()"
    if own_code.last_name(bare) in ("any", "all", "isnan", "isinf", "isfinite"):
        return file.code(bare)
    return f"{file.code(bare)}.bool()"


def _as_a_function(file: UserFile, side: cst.BaseExpression) -> str:
    """A side of `torch.cond` must not return a tensor that exists outside it."""
    if isinstance(side, cst.Name | cst.Attribute | cst.Subscript):
        return f"lambda: {file.code(side)}.clone()"
    return f"lambda: {file.code(side)}"


def _may_be_a_tensor(file: UserFile, value: cst.BaseExpression) -> bool:
    """A flag or a count that became a tensor would only break the graph where it is used."""
    literal = own_code.literal(value)
    is_single = not isinstance(value, cst.Tuple) and "\n" not in file.code(value)
    return is_single and (literal is own_code.NOT_LITERAL or isinstance(literal, float))


def _is_harmless(file: UserFile, value: cst.BaseExpression) -> bool:
    for node in file.nodes(value):
        if isinstance(node, cst.Subscript) and not m.matches(node, _BY_KEY):
            return False
        if isinstance(node, cst.Call) and not _HARMLESS.fullmatch(own_code.last_name(node)):
            return False
        if isinstance(node, cst.BinaryOperation):
            is_total = isinstance(node.operator, cst.Add | cst.Subtract | cst.Multiply)
            if not is_total and not isinstance(node.right, cst.Integer):
                return False
    return True
