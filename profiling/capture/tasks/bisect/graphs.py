"""Dynamo's graphs, run with only some of their operators compiled and the rest left to eager."""

import copy
import linecache
import operator
import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx, nn

from compiletui.profiling.capture import sources
from compiletui.profiling.capture.hooks.bisecting import interception
from compiletui.profiling.capture.hooks.tensors import uncompiled
from compiletui.profiling.records.jobs.bisection import CodePlace

_FRAME = re.compile(r'File "(.+?)", line (\d+)')
_SIZES = (torch.SymInt, torch.SymFloat, torch.SymBool, torch.Size, int)


@dataclass(frozen=True)
class TracedOperator:
    """One call in a graph. It is equal in every tracing of the same code."""

    place: CodePlace
    repeat: int
    """How many calls at the same place come before it in its graph."""


def place_of(
    module: nn.Module | None,
    names: Mapping[nn.Module, str],
    line: tuple[str, int] | None,
    called: str | None = None,
) -> CodePlace:
    path = kind = None
    plain = None if module is None else uncompiled(module)
    if plain is not None and plain in names:
        path, kind = names[plain], type(plain).__name__
    if line is None:
        return CodePlace(path, kind, operator=called)
    text = linecache.getline(*line).strip() or None
    return CodePlace(path, kind, sources.public_name(line[0]), line[1], text, called)


class TracedGraph:
    """A graph as Dynamo handed it over, with its backend and the place of each operator."""

    def __init__(
        self,
        graph: fx.GraphModule,
        compiler: interception.Compiler,
        module_of: interception.ModuleFinder,
        names: Mapping[nn.Module, str],
    ) -> None:
        self.module = fx.GraphModule(graph, copy.deepcopy(graph.graph))
        self.compiler = compiler
        self.operators: dict[fx.Node, TracedOperator] = {}
        values = [node.meta.get("example_value") for node in graph.graph.nodes]
        self.has_dynamic_shapes = any(isinstance(value, torch.SymInt) for value in values)
        self.has_dynamic_floats = any(map(_is_float, graph.graph.nodes))
        self.is_dynamic = self.has_dynamic_shapes or self.has_dynamic_floats
        repeats = Counter[CodePlace]()
        for node in filter(_computes, self.module.graph.nodes):
            called = getattr(node.target, "__name__", str(node.target))
            place = place_of(module_of(node), names, _line_of(node), called)
            self.operators[node] = TracedOperator(place, repeats[place])
            repeats[place] += 1

    def with_compiled(
        self,
        chosen: Collection[TracedOperator],
        build: Callable[[fx.GraphModule], Callable[..., Any]],
    ) -> Callable[..., Any]:
        """The graph, with the stretch of chosen operators replaced by what `build` makes of it."""
        outer = fx.Graph()
        copies: dict[fx.Node, fx.Node] = {}
        parts = self._parts(chosen)
        inside = {node for part in parts.values() for node in part}
        needed = {last: _with_float_arithmetic(part) for last, part in parts.items()}
        for node in self.module.graph.nodes:
            if node in parts:
                part, inputs, outputs = _extracted(self.module, needed[node], parts[node])
                call = outer.call_function(_as_function(build(part)), (*map(copies.get, inputs),))
                for index, output in enumerate(outputs):
                    copies[output] = outer.call_function(operator.getitem, (call, index))
            elif node not in inside:
                copies[node] = outer.node_copy(node, copies.__getitem__)
        return fx.GraphModule(self.module, outer).forward

    def _parts(self, chosen: Collection[TracedOperator]) -> dict[fx.Node, list[fx.Node]]:
        """The nodes of each part, by its last. A switch of autocast or the like ends a part."""
        nodes = list(self.module.graph.nodes)
        at = [index for index, node in enumerate(nodes) if self.operators.get(node) in chosen]
        if not at:
            return {}
        runs: list[list[fx.Node]] = [[]]
        for node in nodes[at[0] : at[-1] + 1]:
            if interception.switches_a_mode(node):
                runs.append([])
            elif node.op.startswith("call") and not (_unpacks(node) or _is_float_input(node)):
                runs[-1].append(node)
        return {run[-1]: _with_unpacking(run) for run in runs if run}


def _computes(node: fx.Node) -> bool:
    is_size = isinstance(node.meta.get("example_value"), _SIZES)
    is_call = node.op.startswith("call")
    return is_call and not (is_size or _unpacks(node) or interception.switches_a_mode(node))


def _unpacks(node: fx.Node) -> bool:
    """Whether it takes one item of an operator's several results."""
    if node.target is not operator.getitem or not isinstance(node.args[0], fx.Node):
        return False
    return isinstance(node.args[0].meta.get("example_value"), tuple | list)


def _with_unpacking(nodes: list[fx.Node]) -> list[fx.Node]:
    """Each node, followed by those that take its results apart."""
    found = []
    for node in nodes:
        found += [node, *_with_unpacking(list(filter(_unpacks, node.users)))]
    return found


def _is_float(node: fx.Node) -> bool:
    """Whether it is a Python float that has changed between calls, so that Dynamo traces it."""
    return isinstance(node.meta.get("example_value"), torch.SymFloat)


def _is_float_input(node: fx.Node) -> bool:
    """Dynamo passes such a float as a tensor. Reading that in a part would break its graph."""
    is_read = node.op == "call_method" and node.target == "item"
    return is_read and _is_float(node) and node.all_input_nodes[0].op == "placeholder"


def _with_float_arithmetic(nodes: list[fx.Node]) -> list[fx.Node]:
    """A part repeats the arithmetic on floats that leads to it, since a backend compiles that too.

    Given only the results, it could not tell that two of them come from the same float.
    """
    needed, waiting = set(nodes), list(nodes)
    while waiting:
        for arg in waiting.pop().all_input_nodes:
            if arg not in needed and _is_float(arg) and any(map(_is_float, arg.all_input_nodes)):
                needed.add(arg)
                waiting.append(arg)
    return [node for node in nodes[0].graph.nodes if node in needed]


def _line_of(node: fx.Node) -> tuple[str, int] | None:
    """The model's own line. A model made of torch's modules alone has only lines of torch."""
    stack = node.meta.get("stack_trace") or ""
    frames = [(file, int(line)) for file, line in _FRAME.findall(stack)]
    return sources.innermost_line(stack) or (frames[-1] if frames else None)


def _extracted(
    root: fx.GraphModule, nodes: list[fx.Node], own: list[fx.Node]
) -> tuple[fx.GraphModule, list[fx.Node], list[fx.Node]]:
    """These nodes as a graph of their own, with the nodes that are its inputs and its outputs.

    Only those in `own` can be outputs. The outer graph computes the others too.
    """
    graph, inside, own_set = fx.Graph(), set(nodes), set(own)
    read = dict.fromkeys(arg for node in nodes for arg in node.all_input_nodes if arg not in inside)
    inputs = [node for node in read if node.op != "get_attr"]
    outputs = [node for node in own if not own_set.issuperset(node.users)]
    copies = {node: graph.placeholder(node.name) for node in inputs}
    for node, placeholder in copies.items():
        placeholder.meta["example_value"] = node.meta.get("example_value")
    for node in [*(node for node in read if node.op == "get_attr"), *nodes]:
        copies[node] = graph.node_copy(node, copies.__getitem__)
    graph.output(tuple(copies[node] for node in outputs))
    part = fx.GraphModule(root, graph)
    for name, child in list(part.named_children()):
        # A backend may edit the subgraphs, such as a checkpoint's, and later trials need them.
        if isinstance(child, fx.GraphModule):
            setattr(part, name, fx.GraphModule(child, copy.deepcopy(child.graph)))
    return part, inputs, outputs


def _as_function(part: Callable[..., Any]) -> Callable[..., Any]:
    """FX can call only what has a function's name."""

    def compiled_part(*args: Any) -> Any:
        return part(*args)

    return compiled_part
