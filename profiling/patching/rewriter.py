"""Applying several edits to the same files at once.

Edits name nodes of the original trees, and all are applied in one pass from the inside out. So an
edit that wraps some statements gets them with every other edit already made in them.
"""

import itertools
import sys
import textwrap
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from typing import Any

import libcst as cst
from libcst import matchers as m

from compiletui.profiling.patching.files import CannotEditError, Node, UserFile

Statements = list[cst.BaseStatement]
Wrap = Callable[[Statements], Sequence[cst.BaseStatement]]
Regroup = Callable[[list[Statements | None]], Sequence[cst.BaseStatement]]
_Run = tuple[int, int, bool, Regroup]


def joined(parts: Sequence[Statements | None]) -> Statements:
    return [statement for part in parts for statement in part or ()]


def statements(code: str) -> Statements:
    """Write it with four spaces and line feeds. It takes the file's own as it is put there."""
    module = cst.parse_module(textwrap.dedent(code).removeprefix("\n"))
    first, *others = module.body
    return [first.with_changes(leading_lines=module.header), *others]


def lines_above(statement: cst.BaseStatement) -> tuple[list[cst.EmptyLine], list[cst.EmptyLine]]:
    """The blank ones, and then all from its first comment on."""
    lines = list(getattr(statement, "leading_lines", ()))
    first_comment = next((index for index, line in enumerate(lines) if line.comment), len(lines))
    return lines[:first_comment], lines[first_comment:]


class SourceRewriter:
    """Collects the changes of a patch's edits."""

    def __init__(self, names: Collection[str]) -> None:
        self._names = names
        self._files: dict[UserFile, _FileChanges] = {}

    def has(self, name: str) -> bool:
        """Whether the patch also holds that edit, or an alternative of it."""
        return any(name in (each, each.partition(":")[0]) for each in self._names)

    def replace(self, file: UserFile, node: Node, change: Callable[[Node], cst.CSTNode]) -> None:
        """`change` gets the node as other edits have left it."""
        self._of(file).replacements[node].append(change)

    def insert_before(self, file: UserFile, node: cst.CSTNode, code: str) -> None:
        """Above the node's statement and that one's comments."""
        self.wrap(file, node, node, lambda old: _above(statements(code), old))

    def insert_after(self, file: UserFile, node: cst.CSTNode, code: str) -> None:
        self.wrap(file, node, node, lambda old: [*old, *statements(code)])

    def define(self, file: UserFile, user: cst.CSTNode, code: Callable[[], Statements]) -> None:
        """Puts code at the top level, above `user`. It is asked for once that is edited."""
        top, gap = file.top_level(user), [cst.EmptyLine(indent=False)] * 2

        def above(old: Statements) -> Statements:
            _, comments = lines_above(old[0])
            first = old[0].with_changes(leading_lines=[*gap, *comments])
            return [*(each.with_changes(leading_lines=gap) for each in code()), first, *old[1:]]

        self.wrap(file, top, top, above)

    def remove(self, file: UserFile, node: cst.CSTNode) -> None:
        """The node's whole statement, with the comments above it."""
        self.wrap(file, node, node, lambda old: [])

    def wrap(self, file: UserFile, first: cst.CSTNode, last: cst.CSTNode, change: Wrap) -> None:
        """Replaces the statements of one block from `first` to `last`. Shorter runs go first."""
        self._add_run(file, first, last, lambda parts: change(joined(parts)), is_last=False)

    def regroup(
        self, file: UserFile, first: cst.CSTNode, last: cst.CSTNode, change: Regroup
    ) -> None:
        """As `wrap`, but it follows a wrap of the same run, and gets a part for each statement.

        A part is what other edits have made of it, or None if one took it into the part before.
        """
        self._add_run(file, first, last, change, is_last=True)

    def _add_run(
        self, file: UserFile, first: cst.CSTNode, last: cst.CSTNode, change: Regroup, is_last: bool
    ) -> None:
        first, last = file.statement_of(first), file.statement_of(last)
        block, body = file.parent(first), list(file.siblings(first))
        if block is None or last not in body:
            raise CannotEditError(f"{file.where(first)} and {file.where(last)} are in two blocks")
        self._of(file).wraps[block].append((body.index(first), body.index(last), is_last, change))

    def need_import(self, file: UserFile, node: cst.CSTNode, module: str) -> None:
        """Makes sure that code beside `node` can name that top-level module."""
        scope = file.scope(node)
        if module in scope:
            if module not in {each.name for each in scope.get_qualified_names_for(module)}:
                raise CannotEditError(f"`{module}` means something else at {file.where(node)}")
        elif module not in self._of(file).imports:
            self._of(file).imports.add(module)
            if beside := _standard_import(file, module):
                self.insert_after(file, beside, f"import {module}")
            else:
                above = _import_from(file, module) or _first_import(file)
                self.insert_before(file, above, f"import {module}")

    def results(self) -> dict[UserFile, bytes]:
        """The new content of each file that has changed."""
        found = {file: changes.applied_to(file) for file, changes in self._files.items()}
        return {file: content for file, content in found.items() if content != file.content}

    def _of(self, file: UserFile) -> "_FileChanges":
        return self._files.setdefault(file, _FileChanges())


class _FileChanges(cst.CSTTransformer):
    def __init__(self) -> None:
        self.replacements: dict[cst.CSTNode, list[Callable[[Any], cst.CSTNode]]] = defaultdict(list)
        self.wraps: dict[cst.CSTNode, list[_Run]] = defaultdict(list)
        self.imports: set[str] = set()
        self._on_the_way: set[cst.CSTNode] = set()

    def applied_to(self, file: UserFile) -> bytes:
        changed = [*self.replacements, *self.wraps]
        self._on_the_way = {holder for node in changed for holder in file.around(node)}
        return file.module.visit(self).bytes

    def on_visit(self, node: cst.CSTNode) -> bool:
        return node in self._on_the_way

    def on_leave(self, original_node: Any, updated_node: Any) -> Any:
        if original_node in self.wraps:
            body = _wrapped(updated_node.body, self.wraps[original_node])
            updated_node = updated_node.with_changes(body=body or statements("pass"))
        for change in self.replacements.get(original_node, ()):
            updated_node = change(updated_node)
        return updated_node


def _wrapped(body: Sequence[cst.BaseStatement], wraps: list[_Run]) -> Statements:
    slots: list[Statements | None] = [[statement] for statement in body]
    done = list[tuple[int, int]]()
    for first, last, _, change in sorted(wraps, key=lambda run: (run[1] - run[0], run[2])):
        if any(start < first <= end or start <= last < end for start, end in done):
            raise CannotEditError("two edits would each take in a part of the other's statements")
        changed = list(change(slots[first : last + 1]))
        slots[first : last + 1] = [changed, *[None] * (last - first)]
        done.append((first, last))
    return joined(slots)


def _above(new: Statements, old: Statements) -> Statements:
    """The blank lines above the old statements stay on top, unless those are a definition."""
    if not old or isinstance(old[0], cst.FunctionDef | cst.ClassDef):
        return [*new, *old]
    blanks, comments = lines_above(old[0])
    own = getattr(new[0], "leading_lines", ())
    new[0] = new[0].with_changes(leading_lines=[*blanks, *own])
    return [*new, old[0].with_changes(leading_lines=comments), *old[1:]]


def _standard_import(file: UserFile, module: str) -> cst.BaseStatement | None:
    """The opening import of the standard library after which `module` belongs, if it is of that."""
    if module not in sys.stdlib_module_names:
        return None
    found = None
    for statement in file.module.body[: file.module.body.index(_first_import(file))]:
        for each in file.find(cst.Import, statement):
            name = each.names[0].evaluated_name
            is_plain = isinstance(statement, cst.SimpleStatementLine)
            if is_plain and name in sys.stdlib_module_names and (found is None or name < module):
                found = statement
    return found


def _import_from(file: UserFile, module: str) -> cst.BaseStatement | None:
    """A `from module import ...` among the imports with which the file opens."""
    imports = m.SimpleStatementLine([m.OneOf(m.Import(), m.ImportFrom())])
    body = file.module.body[file.module.body.index(_first_import(file)) :]
    opening = itertools.takewhile(lambda statement: m.matches(statement, imports), body)
    wanted = m.SimpleStatementLine([m.ImportFrom(m.Name(module), relative=[])])
    return next((statement for statement in opening if m.matches(statement, wanted)), None)


def _first_import(file: UserFile) -> cst.BaseStatement:
    """The statement above which an import can go.

    That is the first to import torch, since a script may set variables for it before that.
    """
    body = file.module.body[1 if file.module.get_docstring() else 0 :]
    body = [statement for statement in body if "__future__" not in file.code(statement)]
    imports = [s for s in body if file.find(cst.ImportAlias, s)]
    return next((each for each in imports if "torch" in file.code(each)), (imports or body)[0])
