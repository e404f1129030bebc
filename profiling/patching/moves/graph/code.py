"""The user's own code that a statement runs: itself, and the functions that it enters."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from compiletui.profiling.patching.files import UserFile
from compiletui.profiling.patching.flow import tree_of
from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.loop import WrittenStep
from compiletui.profiling.records.patches.code import SeenCall, SeenValue, ValueKind

Function = ast.FunctionDef | ast.Lambda


@dataclass(frozen=True, eq=False)
class RunningCode:
    """A statement of the step, or the whole of a function."""

    job: ScriptJob
    file: UserFile
    root: ast.AST
    variables: dict[str, SeenValue]
    made_here: frozenset[str]
    """The names that are assigned anew in each step, so that no earlier step has their values."""
    left_out: frozenset[ast.AST] = frozenset()
    """The parts that a graph will not hold."""

    @property
    def is_function(self) -> bool:
        return isinstance(self.root, Function)

    @property
    def parameters(self) -> set[str]:
        if not isinstance(self.root, Function):
            return set()
        return {each.arg for each in ast.walk(self.root.args) if isinstance(each, ast.arg)}

    def nodes(self) -> Iterator[tuple[ast.AST, bool]]:
        """Each with whether its statement ran in most steps. Raising an error is left out."""
        yield from self._below(self.root, True)

    def is_usual(self, statement: ast.stmt) -> bool:
        lines = range(statement.lineno, (statement.end_lineno or statement.lineno) + 1)
        return self.job.is_usual(max(self.job.times_run(self.file, line) for line in lines))

    def value(self, node: ast.AST) -> SeenValue | None:
        is_named = isinstance(node, ast.Name | ast.Attribute)
        return self.variables.get(ast.unparse(node)) if is_named else None

    def kind(self, node: ast.AST) -> ValueKind | None:
        value = self.value(node)
        return value.kind if value else None

    def seen(self, call: ast.Call) -> SeenCall | None:
        """None if it did not run, or if it makes an object of a native class such as `range`."""
        found = self._calls.get((call.end_lineno or 0, call.end_col_offset or 0), ())
        return next((each for each in found if each.site.line >= call.lineno), None)

    def paths(self) -> Iterator[tuple[ast.expr, SeenValue]]:
        """What it reads, each as far as it is known: `self.model` of `self.model.zero_grad()`."""
        inner: set[ast.AST] = set()
        for node, _ in self.nodes():
            value = self.value(node)
            if isinstance(node, ast.Attribute) and (value or node in inner):
                inner.add(node.value)
            if value and node not in inner and isinstance(node, ast.Name | ast.Attribute):
                yield node, value

    def text(self, node: ast.AST) -> str:
        """As it is written, if that is on one line."""
        written = ast.get_source_segment(self.file.text, node)
        return written if written and "\n" not in written else ast.unparse(node)

    def where(self, node: ast.AST) -> str:
        return f"{self.file.path.name}:{getattr(node, 'lineno', 0)}"

    def _below(self, node: ast.AST, is_usual: bool) -> Iterator[tuple[ast.AST, bool]]:
        if node in self.left_out or isinstance(node, ast.Raise):
            return
        if isinstance(node, ast.stmt):
            is_usual = self.is_usual(node)
        yield node, is_usual
        for child in ast.iter_child_nodes(node):
            is_message = isinstance(node, ast.Assert) and child is node.msg
            if not is_message and not isinstance(child, ast.FunctionDef):
                yield from self._below(child, is_usual)

    @cached_property
    def _calls(self) -> dict[tuple[int, int], list[SeenCall]]:
        found: dict[tuple[int, int], list[SeenCall]] = {}
        for call in self.job.facts.calls:
            if call.site.file == str(self.file.path):
                found.setdefault((call.site.end_line, call.site.end_column), []).append(call)
        return found


def with_functions(step: WrittenStep, code: RunningCode) -> list[RunningCode]:
    """The statement comes first."""
    calls = (code.seen(node) for node, _ in code.nodes() if isinstance(node, ast.Call))
    sites = {call.site for call in calls if call}
    found = [code]
    for seen in step.job.facts.functions:
        if sites.isdisjoint(seen.entered_from):
            continue
        file = step.job.file(seen.file)
        for node in ast.walk(tree_of(file)):
            if isinstance(node, Function) and _first_line(node) == seen.line:
                found.append(RunningCode(step.job, file, node, seen.variables, assigned([node])))
    return found


def assigned(trees: Sequence[ast.AST]) -> frozenset[str]:
    """The local names that they assign, with a function's `**kwargs`."""
    nodes = [node for tree in trees for node in ast.walk(tree)]
    names = {n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store)}
    names |= {n.kwarg.arg for n in nodes if isinstance(n, ast.arguments) and n.kwarg}
    for node in nodes:
        if isinstance(node, ast.Global | ast.Nonlocal):
            names.difference_update(node.names)
    return frozenset(names)


def simple_statements(tree: ast.AST) -> list[ast.AST]:
    """In the order in which they run. A `with` is taken apart."""
    if not isinstance(tree, ast.With):
        return [tree]
    return [*tree.items, *(each for child in tree.body for each in simple_statements(child))]


def root_name(node: ast.AST) -> str:
    """Such as `self` for `self.layers[0].weight`. It is empty for what a call returns."""
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def changes_in_place(node: ast.AST, name: str) -> bool:
    """As `x[0] = 1` and `x.fill_(1)` do to `x`."""
    is_stored = isinstance(getattr(node, "ctx", None), ast.Store)
    is_in_place = last_name(node).endswith("_") and last_name(node) != "detach_"
    is_part = isinstance(node, ast.Attribute | ast.Subscript) and root_name(node) == name
    return is_part and (is_stored or is_in_place)


def last_name(node: ast.AST) -> str:
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def _first_line(function: Function) -> int:
    return min(each.lineno for each in (function, *getattr(function, "decorator_list", ())))
