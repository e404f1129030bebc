"""The module and source line of a node in a graph that Dynamo or Inductor compiles.

This reads the nodes' metadata, as checked on torch 2.11 to 2.14.
"""

from dataclasses import dataclass, replace
from typing import Any

from torch import fx

from compiletui.profiling.capture import sources
from compiletui.profiling.records.labels import Phase

_MOVE_NO_DATA = ("getitem", "aten.reshape", "aten._unsafe_view", "aten.sym_", "aten.empty")
_PHASES = {"is_forward": Phase.FORWARD, "is_backward": Phase.BACKWARD}


@dataclass(frozen=True)
class TracedNode:
    """A node of a compiled graph, with the modules and the line that it came from."""

    name: str
    modules: tuple[str, ...]
    """Expressions for the modules around it, outermost first, relative to its compiled frame."""
    source: tuple[str, int] | None
    phase: Phase = Phase.FORWARD
    operator: str = ""


@dataclass(frozen=True)
class RegionCall:
    """One call of a nested compile region. All its calls share a graph, which names one module.

    If the graph was traced in `layers.0`, the call from `layers.2` turns `layers.0.mlp` into
    `layers.2.mlp`.
    """

    graph: fx.Graph
    name: str
    traced_in: tuple[str, ...] | None
    """The modules around the call that was traced, or None if the calls cannot be told apart."""
    called_in: tuple[str, ...]

    def relocate(self, node: TracedNode) -> TracedNode | None:
        """A node of the shared graph as this call runs it, or None if its module is unknown."""
        if self.traced_in is None:
            return None
        inner = node.modules[len(self.traced_in) :]
        if self.traced_in != self.called_in:
            if not (self.traced_in and self.called_in):
                return None
            old, new = self.traced_in[-1], self.called_in[-1]
            if not (old and new and all(module.startswith(old) for module in inner)):
                return None
            inner = tuple(new + module.removeprefix(old) for module in inner)
        return replace(node, name=f"{self.name}/{node.name}", modules=(*self.called_in, *inner))


def region_calls(graph: fx.Graph) -> dict[fx.Node, RegionCall]:
    """The calls of nested compile regions in this graph."""
    callers: dict[fx.Graph, dict[fx.Node, tuple[str, ...]]] = {}
    for node in graph.nodes:
        if getattr(node.target, "__name__", "") == "invoke_subgraph":
            region = getattr(graph.owning_module, node.args[0].target).graph
            callers.setdefault(region, {})[node] = _modules(node)
    calls: dict[fx.Node, RegionCall] = {}
    for region, stacks in callers.items():
        traced_in = _traced_in(region, list(stacks.values()))
        calls |= {n: RegionCall(region, n.name, traced_in, stack) for n, stack in stacks.items()}
    return calls


def _traced_in(region: fx.Graph, callers: list[tuple[str, ...]]) -> tuple[str, ...] | None:
    deepest = max(map(_modules, region.nodes), key=len)
    fitting = (stack for stack in callers if deepest[: len(stack)] == stack)
    found = max(fitting, key=len, default=None)
    # A function that is handed another module at each call has the same caller every time.
    return None if found != deepest and len(set(callers)) < len(callers) else found


def captured(module: fx.GraphModule) -> list[TracedNode]:
    """Every operator in one of Dynamo's graphs, and in the graphs inside it."""
    found = []
    for graph in (sub.graph for sub in module.modules() if isinstance(sub, fx.GraphModule)):
        found += _operators(graph)
        for call in region_calls(graph).values():
            found += filter(None, map(call.relocate, _operators(call.graph)))
    return found


def _operators(graph: fx.Graph) -> list[TracedNode]:
    return describe([node for node in graph.nodes if node.op.startswith("call_")], Phase.FORWARD)


def computing(nodes: list[fx.Node], library: bool) -> list[fx.Node]:
    """The nodes that compute something. A view belongs to any kernel that reads through it."""
    real = list(filter(_computes, nodes))
    if library and len(real) > 1:
        # Its other origins made its inputs, and are computed by the kernels before it.
        return [max(real)]
    return real or nodes


def _computes(node: fx.Node) -> bool:
    if node.op != "call_function" or getattr(node.target, "is_view", False):
        return False
    names = str(getattr(node.target, "__name__", "")), str(node.target)
    return not any(name.startswith(_MOVE_NO_DATA) for name in names)


def called_as(name: str, origin: fx.Node) -> fx.Node:
    """The node that a library call of this name computes.

    If a later operator changes the call's result in place, Inductor gives that one as its origin.
    """
    node: object = origin
    while isinstance(node, fx.Node):
        if _operator(node.target).strip("_") in name:
            return node
        schema = getattr(node.target, "_schema", None)
        is_alias = schema and any(result.alias_info for result in schema.returns)
        node = node.args[0] if is_alias else None
    return origin


def describe(nodes: list[fx.Node], phase: Phase) -> list[TracedNode]:
    """Leaves out the nodes that say nothing about where they came from."""
    return [_describe(node, phase) for node in nodes if _has_source(_located(node))]


def source_line(node: fx.Node) -> tuple[str, int] | None:
    return sources.innermost_line(node.meta.get("stack_trace") or "")


def identity(node: fx.Node) -> tuple[object, ...]:
    """All of a node's metadata that this module reads, apart from its line."""
    tags = ("original_aten", "partitioner_tag", "is_gradient_acc")
    return _modules(node), _has_source(node), *(str(node.meta.get(tag)) for tag in tags)


def _describe(node: fx.Node, phase: Phase) -> TracedNode:
    located = _located(node)
    operator = node.meta.get("original_aten") or located.meta.get("original_aten") or node.target
    if _operator(node.target) == "addmm":
        operator = node.target
    return TracedNode(
        name=node.name,
        modules=_modules(located),
        source=source_line(located),
        phase=_PHASES.get(node.meta.get("partitioner_tag", ""), phase),
        operator=_operator(operator),
    )


def _operator(target: object) -> str:
    """By name, since torch can hold two objects for one overload."""
    return str(target).split(".")[1] if "." in str(target) else str(target)


def _located(node: fx.Node) -> fx.Node:
    """The node whose metadata gives this node's place in the source. Usually it is itself."""
    meta = node.meta
    if node.op == "placeholder":
        # A copy of an input into another layout is made for the node that reads it.
        return next(
            (user for user in node.users if "convolution" in str(user.target)),
            min(node.users, default=node),
        )
    is_sum = _operator(meta.get("original_aten")) == "add"
    is_gradient_sum = is_sum and meta.get("partitioner_tag") == "is_backward"
    if _operator(node.target) == "addmm" and (is_gradient_sum or not meta.get("stack_trace")):
        # A sum was folded into this matmul, and left it the sum's metadata or, in 2.11, none.
        return max(operand for operand in node.args[1:3] if isinstance(operand, fx.Node))
    if meta.get("is_gradient_acc") and node.all_input_nodes:
        # It has no module. Eager adds as soon as the later gradient has been computed.
        return _located(max(node.all_input_nodes))
    if not _has_source(node) and node.all_input_nodes:
        # Inductor's and AOTAutograd's own nodes, such as the write back to a changed buffer.
        return _located(max(node.all_input_nodes))
    return node


def _has_source(node: fx.Node) -> bool:
    return bool(node.meta.get("stack_trace") or _modules(node))


def _modules(node: fx.Node) -> tuple[str, ...]:
    meta = node.meta
    stack: dict[str, Any] = meta.get("nn_module_stack") or meta.get("fwd_nn_module_stack") or {}
    return tuple(entry[0] for entry in stack.values())
