"""The blocks and loops that Dynamo has unrolled into a graph. Checked on torch 2.11 and 2.14."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from torch import fx

from compiletui.profiling.capture import sources
from compiletui.profiling.capture.hooks import graph_nodes, listeners
from compiletui.profiling.capture.hooks.compile_events import CompileLog
from compiletui.profiling.records.compile_time.work import RepeatedCode
from compiletui.profiling.records.labels import SourceLocation

_FEWEST_COPIES = 4
_NUMBERED = re.compile(r"\b\d+['\])]*$")


@dataclass(frozen=True)
class _ModuleCall:
    path: str
    kind: type
    is_repeated: bool
    """Whether the graph has called this very module before."""


@dataclass(frozen=True)
class _Repeat:
    copies: int
    operators: int
    class_name: str | None
    line: tuple[str, int] | None
    is_loop: bool


class RepeatLog:
    """Looks at each graph that Dynamo hands to its backend."""

    def __init__(self, log: CompileLog) -> None:
        self._log = log
        self.forget()
        with contextlib.suppress(AttributeError, ImportError):
            from torch._dynamo.output_graph import OutputGraph

            listeners.before(OutputGraph, "call_user_compiler", self._on_graph)

    def forget(self) -> None:
        self._operators = 0
        self._repeats: list[_Repeat] = []

    def repeated_code(self) -> tuple[RepeatedCode, ...]:
        """All the blocks as one entry and all the loops as another, each named by its largest."""
        found = []
        for is_loop in (False, True):
            alike = [repeat for repeat in self._repeats if repeat.is_loop == is_loop]
            if not alike:
                continue
            largest = max(alike, key=lambda repeat: repeat.operators)
            share = sum(repeat.operators for repeat in alike) / self._operators
            location = SourceLocation()
            if largest.line:
                location = SourceLocation("", sources.public_name(largest.line[0]), largest.line[1])
            found.append(RepeatedCode(largest.copies, share, largest.class_name, location, is_loop))
        return tuple(found)

    def _on_graph(self, _: Any, module: fx.GraphModule, *__: Any, **___: Any) -> None:
        if self._log.is_ignoring:
            return
        operators = [node for node in module.graph.nodes if node.op.startswith("call_")]
        self._operators += len(operators)
        self._repeats += [*_blocks(operators), *_loops(operators)]


def _blocks(operators: list[fx.Node]) -> Iterator[_Repeat]:
    """A block is the outermost numbered module around an operator, unless it is a single layer."""
    paths: dict[type, set[str]] = defaultdict(set)
    inside: dict[type, list[fx.Node]] = defaultdict(list)
    for node in operators:
        calls = _module_calls(node)
        for call in calls:
            is_single_layer = call is calls[-1] and call.kind.__module__.startswith("torch.")
            if _NUMBERED.search(call.path) and not is_single_layer:
                paths[call.kind].add(call.path)
                inside[call.kind].append(node)
                break
    for kind, nodes in inside.items():
        if len(paths[kind]) >= _FEWEST_COPIES:
            line = graph_nodes.source_line(nodes[0])
            yield _Repeat(len(paths[kind]), len(nodes), kind.__name__, line, is_loop=False)


def _loops(operators: list[fx.Node]) -> Iterator[_Repeat]:
    """A loop's turns run the same operator, from the same stack, in the very same module."""
    turns: dict[object, list[fx.Node]] = defaultdict(list)
    for node in operators:
        if graph_nodes.source_line(node):
            paths = tuple(call.path for call in _module_calls(node))
            turns[node.meta["stack_trace"], paths, node.target].append(node)
    for nodes in turns.values():
        if len(nodes) >= _FEWEST_COPIES:
            repeated = (call for call in _module_calls(nodes[-1]) if call.is_repeated)
            body = next((call.kind.__name__ for call in repeated), None)
            line = graph_nodes.source_line(nodes[-1])
            yield _Repeat(len(nodes), len(nodes), body, line, is_loop=True)


def _module_calls(node: fx.Node) -> list[_ModuleCall]:
    """Outermost first. Dynamo adds `@1` to the key of a module's second call, and so on."""
    stack = node.meta.get("nn_module_stack") or {}
    return [_ModuleCall(path, kind, "@" in key) for key, (path, kind) in stack.items()]
