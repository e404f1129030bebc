"""Which names a run of statements takes from the code before it, and leaves for the code after it.

It errs on the safe side: a branch counts whether or not it ran, and a loop may run no times.
"""

import ast
import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import libcst as cst

from compiletui.profiling.patching.files import UserFile

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.Lambda)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@dataclass(frozen=True)
class NameFlow:
    """Of some statements. Each list is in the order in which the names first appear."""

    reads: list[str]
    """Those that it may read before it assigns them, with globals, imports and builtins."""
    writes: list[str]
    always_writes: list[str]
    leaves: list[str]
    """Those of `writes` that later code may read, as may the next turn of a loop around it."""


def flow_of(file: UserFile, statements: Sequence[cst.BaseStatement]) -> NameFlow:
    """They must follow one another in one block."""
    run = plain_trees(file, statements)
    walk = _Walk()
    bound = walk.block(run, set())
    later = _read_after(tree_of(file), run[-1])
    return NameFlow(
        list(walk.reads),
        list(walk.writes),
        [name for name in walk.writes if name in bound],
        [name for name in walk.writes if name in later],
    )


def plain_trees(file: UserFile, statements: Sequence[cst.BaseStatement]) -> list[ast.stmt]:
    """The same statements as Python's own `ast` has them, which is easier to read than to edit."""
    first, last = file.line(statements[0]), file.lines(statements[-1])[-1]
    for node in ast.walk(tree_of(file)):
        for block in _blocks(node):
            inside = [each for each in block if first <= each.lineno <= last]
            if inside:
                return inside
    return []


@functools.lru_cache(maxsize=16)
def tree_of(file: UserFile) -> ast.Module:
    return ast.parse(file.content)


def _blocks(node: ast.AST) -> Iterator[list[ast.stmt]]:
    for field in ("body", "orelse", "finalbody"):
        block = getattr(node, field, None)
        if isinstance(block, list):
            yield block


def _read_after(tree: ast.Module, last: ast.stmt) -> set[str]:
    parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
    walk = _Walk()
    node: ast.AST = last
    while not isinstance(node, (*_FUNCTIONS, ast.Module)):
        holder = parents[node]
        for block in _blocks(holder):
            if isinstance(node, ast.stmt) and node in block:
                walk.block(block[block.index(node) + 1 :], set())
        if isinstance(holder, ast.For | ast.While):
            walk.turn(holder, set())
        elif isinstance(holder, ast.Try):
            for part in (*holder.handlers, *holder.orelse, *holder.finalbody):
                walk.node(part, set())
        node = holder
    found = set(walk.reads)
    for inner in _in_scope(node):
        if isinstance(inner, ast.Global | ast.Nonlocal):
            found.update(inner.names)
        elif isinstance(inner, _FUNCTIONS):
            found.update(_free_names(inner))
    return found


def _in_scope(scope: ast.AST) -> Iterator[ast.AST]:
    """With the functions that are defined there, but without their insides."""
    for child in ast.iter_child_nodes(scope):
        yield child
        if not isinstance(child, _FUNCTIONS):
            yield from _in_scope(child)


def _free_names(function: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> list[str]:
    walk = _Walk()
    walk.block(function.body if isinstance(function.body, list) else [function.body], set())
    own = {each.arg for each in ast.walk(function.args) if isinstance(each, ast.arg)}
    own.update(walk.writes)
    for node in _in_scope(function):
        if isinstance(node, ast.Global | ast.Nonlocal):
            own.difference_update(node.names)
    return [name for name in walk.reads if name not in own]


class _Walk:
    """Goes through code as it runs. Each method takes and returns the names that are sure."""

    def __init__(self) -> None:
        self.reads: dict[str, None] = {}
        self.writes: dict[str, None] = {}

    def block(self, nodes: Iterable[ast.AST | None], bound: set[str]) -> set[str]:
        for node in filter(None, nodes):
            bound = self.node(node, bound)
        return bound

    def turn(self, loop: ast.For | ast.While, bound: set[str]) -> None:
        start = loop.target if isinstance(loop, ast.For) else loop.test
        self.block([start, *loop.body], bound)
        self.block(loop.orelse, bound)

    def node(self, node: ast.AST, bound: set[str]) -> set[str]:
        match node:
            case ast.Name(name, ast.Store()):
                return self._write(name, bound)
            case ast.Name(name):
                self._read([name], bound)
            case ast.alias(name, other_name):
                return self._write(other_name or name.partition(".")[0], bound)
            case ast.Assign(targets, value):
                return self.block([value, *targets], bound)
            case ast.AugAssign(ast.Name(name) as target, _, value):
                self._read([name], bound)
                return self.block([value, target], bound)
            case ast.AnnAssign(target, _, value) | ast.NamedExpr(target, value):
                return self.block([value, target], bound) if value else bound
            case ast.If(test, body, orelse):
                bound = self.node(test, bound)
                return self.block(body, bound) & self.block(orelse, bound)
            case ast.For() | ast.While():
                if isinstance(node, ast.For):
                    bound = self.node(node.iter, bound)
                self.turn(node, bound)
            case ast.Try(body, handlers, orelse, finalbody):
                ends = [self.block([*body, *orelse], bound)]
                ends += [self.node(handler, bound) for handler in handlers]
                return self.block(finalbody, bound).union(set.intersection(*ends))
            case ast.Match() | ast.IfExp() | ast.BoolOp():
                for child in ast.iter_child_nodes(node):
                    self.node(child, bound)
            case _ if isinstance(node, _FUNCTIONS):
                self._read(_free_names(node), self.node(node.args, bound))
                if not isinstance(node, ast.Lambda):
                    return self._write(node.name, self.block(node.decorator_list, bound))
            case _ if isinstance(node, _COMPREHENSIONS):
                inner = _Walk()
                parts = [part for each in node.generators for part in (each.iter, each.target)]
                inner.block([*parts, *ast.iter_child_nodes(node)], bound)
                self._read(inner.reads, bound)
            case _:
                return self.block(ast.iter_child_nodes(node), bound)
        return bound

    def _read(self, names: Iterable[str], bound: set[str]) -> None:
        self.reads.update({name: None for name in names if name not in bound})

    def _write(self, name: str, bound: set[str]) -> set[str]:
        self.writes[name] = None
        return bound | {name}
