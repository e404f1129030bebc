"""A user's source file as a syntax tree that keeps its comments and its formatting."""

import hashlib
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import TypeVar

import libcst as cst
from libcst import metadata

from compiletui.errors import CompiletuiError
from compiletui.profiling.records.patches.code import CodeSite

Node = TypeVar("Node", bound=cst.CSTNode)


class CannotEditError(CompiletuiError):
    """Why an edit would help, but cannot be written safely. The message is a clause."""


class UserFile:
    """The file as it was when the script ran. Edits name its nodes, and never change them."""

    def __init__(self, path: Path, digest: str) -> None:
        self.path = path
        try:
            self.content = path.read_bytes()
            self._tree = metadata.MetadataWrapper(cst.parse_module(self.content))
        except (OSError, cst.ParserSyntaxError, UnicodeError) as error:
            raise CannotEditError(f"{path.name} cannot be read as Python") from error
        self.module = self._tree.module
        self._nodes: dict[cst.CSTNode, Sequence[cst.CSTNode]] = {}
        """All that are inside each node which has been searched."""
        if hashlib.sha256(self.content).hexdigest() != digest:
            raise CannotEditError(f"{path.name} has changed since the script ran")
        if self.module.bytes != self.content:
            raise CannotEditError(f"{path.name} could not be written back as it is")

    def line(self, node: cst.CSTNode) -> int:
        return self._ranges[node].start.line

    def lines(self, node: cst.CSTNode) -> range:
        return range(self.line(node), self._ranges[node].end.line + 1)

    def code(self, node: cst.CSTNode) -> str:
        return self.module.code_for_node(node)

    def nodes(self, inside: cst.CSTNode | None = None) -> Sequence[cst.CSTNode]:
        """In the order of the source."""
        root = inside or self.module
        if root not in self._nodes:
            collector = _Collector()
            root.visit(collector)
            self._nodes[root] = collector.nodes
        return self._nodes[root]

    def find(self, kind: type[Node], inside: cst.CSTNode | None = None) -> list[Node]:
        return [node for node in self.nodes(inside) if isinstance(node, kind)]

    @cached_property
    def text(self) -> str:
        return self.module.code

    def call_at(self, site: CodeSite) -> cst.Call | None:
        """None if Python made that call by itself, as for a `for`, an operator or a `with`."""
        call = self._calls_by_end.get((site.end_line, site.end_column))
        # A `with` or a `for` ends where the last call of its block does.
        return call if call and site.line >= self.line(call) else None

    def statement_at(self, line: int) -> cst.BaseStatement | None:
        """The innermost one that covers the line."""
        covering = (n for n in self._statements if line in self.lines(n))
        return min(covering, key=lambda node: len(self.lines(node)), default=None)

    def parent(self, node: cst.CSTNode) -> cst.CSTNode | None:
        return self._parents.get(node)

    def around(self, node: cst.CSTNode) -> Iterator[cst.CSTNode]:
        """The node itself, and then each that holds it."""
        holder: cst.CSTNode | None = node
        while holder is not None:
            yield holder
            holder = self.parent(holder)

    def ancestor(self, node: cst.CSTNode, levels: int) -> cst.CSTNode:
        return list(self.around(node))[levels]

    def top_level(self, node: cst.CSTNode) -> cst.CSTNode:
        """The statement of the file's own body that holds the node."""
        return list(self.around(node))[-2]

    def nearest(self, kind: type[Node], node: cst.CSTNode) -> Node | None:
        return next((each for each in self.around(node) if isinstance(each, kind)), None)

    def statement_of(self, node: cst.CSTNode) -> cst.BaseStatement:
        """The innermost one around it that stands on lines of its own."""
        for each in self.around(node):
            if isinstance(each, cst.SimpleStatementSuite):
                break
            if isinstance(each, cst.BaseStatement) and self.siblings(each):
                return each
        raise CannotEditError(f"{self.where(node)} has a block on the same line as its header")

    def siblings(self, statement: cst.BaseStatement) -> Sequence[cst.BaseStatement]:
        """The statements of its block, itself included. An `elif` has none."""
        block = self.parent(statement)
        return block.body if isinstance(block, cst.IndentedBlock | cst.Module) else ()

    def scope(self, node: cst.CSTNode) -> metadata.Scope:
        scope = self._tree.resolve(metadata.ScopeProvider)[node]
        assert scope is not None
        return scope

    def imported_names(self, node: cst.CSTNode) -> set[str]:
        """Such as `torch.nn.Linear` for `nn.Linear`, however it was imported."""
        names = self.scope(node).get_qualified_names_for(node)
        return {each.name for each in names if each.source is metadata.QualifiedNameSource.IMPORT}

    def where(self, node: cst.CSTNode) -> str:
        return f"{self.path.name}:{self.line(node)}"

    @cached_property
    def _parents(self) -> dict[cst.CSTNode, cst.CSTNode]:
        return dict(self._tree.resolve(metadata.ParentNodeProvider))

    @cached_property
    def _ranges(self) -> dict[cst.CSTNode, metadata.CodeRange]:
        return dict(self._tree.resolve(metadata.PositionProvider))

    @cached_property
    def _statements(self) -> list[cst.BaseStatement]:
        return [node for node in self._ranges if isinstance(node, cst.BaseStatement)]

    @cached_property
    def _calls_by_end(self) -> dict[tuple[int, int], cst.Call]:
        lines = self.text.split("\n")
        ends = {call: self._ranges[call].end for call in self.find(cst.Call)}
        return {
            (end.line, len(lines[end.line - 1][: end.column].encode())): call
            for call, end in ends.items()
        }


class _Collector(cst.CSTVisitor):
    def __init__(self) -> None:
        self.nodes: list[cst.CSTNode] = []

    def on_visit(self, node: cst.CSTNode) -> bool:
        self.nodes.append(node)
        return True
