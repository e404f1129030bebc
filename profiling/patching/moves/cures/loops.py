"""A `while` on a tensor, as a `for`, if its count follows from constants alone.

A loop that runs until it converges is left alone, even if it took as many rounds in every step.
"""

import ast
import operator
from collections.abc import Callable, Iterator
from typing import Any

import libcst as cst
import numpy as np

from compiletui.profiling.patching.edit import Edit
from compiletui.profiling.patching.files import UserFile
from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.moves.cures import sites
from compiletui.profiling.patching.moves.cures.sites import BreakSite, cure
from compiletui.profiling.patching.names import unused_name
from compiletui.profiling.patching.rewriter import SourceRewriter
from compiletui.profiling.records.causes.cause import CompileCause

_MOST_ROUNDS = 200
"""The compiler unrolls the loop, so more would take too long to compile."""
_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.USub: operator.neg,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_Known = dict[str, Any]
"""The variables whose values follow from constants."""


def cures(job: ScriptJob) -> Iterator[Edit]:
    for site in sites.own_sites(job, CompileCause.LOOP):
        if isinstance(site.statement, cst.While):
            rounds = _rounds(site.file, site.statement)
            if rounds:
                yield _as_a_for(site, site.statement, rounds)


def _as_a_for(site: BreakSite, loop: cst.While, rounds: int) -> Edit:
    counter = cst.Name(unused_name(site.file, "_"))

    def counted(old: cst.While) -> cst.For:
        numbers = cst.parse_expression(f"range({rounds})")
        return cst.For(counter, numbers, old.body, old.orelse, leading_lines=old.leading_lines)

    def rewrite(rewriter: SourceRewriter) -> None:
        rewriter.replace(site.file, loop, counted)

    reason = f"The constants above the loop make it run {rounds} times, whatever the data."
    return cure(site.name("loop"), f"`for` over `range({rounds})`", reason, site.events, rewrite)


def _rounds(file: UserFile, loop: cst.While) -> int | None:
    """Follows the loop's variables from the start of its block."""
    siblings = list(file.siblings(loop))
    upto = cst.Module(siblings[: siblings.index(loop) + 1])  # type: ignore[arg-type]
    *above, parsed = ast.parse(upto.code).body
    assert isinstance(parsed, ast.While)
    if any(isinstance(node, ast.Continue) for node in ast.walk(parsed)):
        return None
    known: _Known = {}
    _follow(above, known)
    for rounds in range(_MOST_ROUNDS + 1):
        goes_on = _value(parsed.test, known)
        if goes_on is None:
            return None
        if not goes_on:
            return rounds
        _follow(parsed.body, known)
    return None


def _follow(body: list[ast.stmt], known: _Known) -> None:
    for statement in body:
        values = {name: _value(node, known) for name, node in _assignments(statement)}
        for node in ast.walk(statement):
            # A method or an index may change a tensor in place.
            if isinstance(node, ast.Attribute) and node.attr.endswith("_"):
                known.pop(ast.unparse(node.value), None)
            elif isinstance(getattr(node, "ctx", None), ast.Store):
                known.pop(ast.unparse(getattr(node, "value", node)), None)
        known.update(values)


def _assignments(statement: ast.stmt) -> list[tuple[str, ast.expr]]:
    match statement:
        case ast.Assign([ast.Name(name)], value):
            return [(name, value)]
        case ast.Assign([ast.Tuple(targets)], ast.Tuple(values)) if len(targets) == len(values):
            return list(zip(map(ast.unparse, targets), values, strict=True))
        case ast.AugAssign(ast.Name(name) as target, operation, value):
            return [(name, ast.BinOp(target, operation, value))]
    return []


def _value(node: ast.expr, known: _Known) -> Any:
    """None if it is not known. A tensor is a NumPy number, which rounds as float32 does."""
    match node:
        case ast.Constant(int() | float() as number):
            return number
        case ast.Name(name):
            return known.get(name)
        case ast.Call(function, [argument], keywords) if ast.unparse(function) == "torch.tensor":
            value = _value(argument, known)
            if value is None or any(keyword.arg != "device" for keyword in keywords):
                return None
            return np.float32(value)
        case ast.UnaryOp(operation, operand):
            return _applied(operation, _value(operand, known))
        case ast.BinOp(left, operation, right):
            return _applied(operation, _value(left, known), _value(right, known))
        case ast.Compare(left, [comparison], [right]):
            return _applied(comparison, _value(left, known), _value(right, known))
    return None


def _applied(operation: ast.AST, *operands: Any) -> Any:
    if type(operation) not in _OPERATORS or any(each is None for each in operands):
        return None
    if any(isinstance(each, np.float32) for each in operands):
        operands = tuple(map(np.float32, operands))
    return _OPERATORS[type(operation)](*operands)
