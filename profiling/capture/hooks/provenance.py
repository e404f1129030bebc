"""Which graph nodes, and so which modules and lines, each of Inductor's call sites computes.

Checked on torch 2.11 to 2.14. If a name has moved, cells are matched by order instead.
"""

import functools
import importlib
import itertools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import torch
from torch import fx

from compiletui.profiling.capture.hooks import graph_cache, graph_nodes, listeners
from compiletui.profiling.capture.hooks.graph_nodes import RegionCall, TracedNode
from compiletui.profiling.records.labels import Phase

_HANDLE = re.compile(r"(?:#|//) \[Provenance debug handles\] (\S+):(\d+)$")
_KERNEL_DEFINITION = re.compile(r"\n(\S+) = async_compile\.")
_FUNCTION_DEFINITION = re.compile(r"\ndef (\w+)\(")
_MIX_ORDER = "mix_order_reduction"
_TRITON_LAUNCH = re.compile(r"\s*(?:call_(\w+)|(\w+)\.run)\(")
_FINAL_REDUCTION = re.compile(r"\s*\w+ = workspace_\d+\[")
_WITHOUT_HANDLES: dict[str, Callable[[Any], str]] = {
    "ScatterFallback": lambda node: node.python_kernel_name,
    "IndexPutFallback": lambda node: node.python_kernel_name,
    "InplaceBernoulliFallback": lambda node: node.python_kernel_name,
    "InplaceCopyFallback": lambda _: "copy_",
    "DeviceCopy": lambda _: "copy_",
    "DynamicScalar": lambda _: "item",
    "InvokeSubgraph": lambda node: node.subgraph.graph.name,
    "SubgraphBuffer": lambda node: node.subgraph.name,
}
"""The calls for which Inductor writes no provenance, each with the name that its code calls."""


@dataclass(frozen=True)
class CallSite:
    """One call of a kernel or library function in generated code, and the nodes it computes."""

    name: str
    line: int
    library: bool
    nodes: tuple[TracedNode, ...]
    inside: dict[int, "CallSite"] | None = None
    """If it calls a function of the generated code: that function's sites, for this call."""


@dataclass(frozen=True)
class CompiledGraph:
    """A forward or backward graph that Inductor compiled, and its generated code."""

    name: str
    region: str
    backward: bool
    file: str
    code: str
    sites: dict[int, CallSite]
    """By every line of the code that belongs to the site."""
    cpp_wrapper: bool = False
    """Whether the sites are called from C++, where no trace function sees them."""


@dataclass
class ProvenanceLog:
    """Every graph that Dynamo and Inductor have compiled since `listen` was called."""

    graphs: dict[int, CompiledGraph] = field(default_factory=dict)
    """By the id of the `CompiledFxGraph`."""
    captured: dict[str, list[TracedNode]] = field(default_factory=dict)
    """The operators that Dynamo captured, by region."""
    _graph_of: dict[str, fx.Graph] = field(default_factory=dict)
    """The graph or subgraph behind each handle, since subgraphs reuse their parent's node names."""
    _numbers: Iterator[int] = field(default_factory=itertools.count)

    def listen(self) -> None:
        from torch._dynamo.output_graph import OutputGraph
        from torch._inductor import config
        from torch._inductor.codegen.wrapper import PythonWrapperCodegen
        from torch._inductor.output_code import CompiledFxGraph

        config.trace.provenance_tracking_level = 1
        graph_cache.on_load("provenance", self._on_cached_graph)
        listeners.after(CompiledFxGraph, "__init__", self._on_inductor_graph)
        listeners.before(OutputGraph, "call_user_compiler", self._on_dynamo_graph)
        listeners.after(PythonWrapperCodegen, "write_provenance_debug_handle", self._on_handle)
        for hook in (_name_mix_order_reductions, _name_fallbacks, _name_cpp_templates):
            listeners.softly(hook, (), {})

    def _on_dynamo_graph(self, _: Any, module: fx.GraphModule, *__: Any, **___: Any) -> None:
        self.captured[_region()] = graph_nodes.captured(module)

    def _on_handle(self, _: Any, kernel_name: str, debug_handle: int | None = None) -> None:
        from torch._inductor.virtualized import V

        self._graph_of[f"{kernel_name}:{debug_handle}"] = V.graph.graph

    def _on_inductor_graph(
        self, compiled: Any, _: Any, lowering: Any, module: fx.GraphModule, *__: Any, **___: Any
    ) -> None:
        from torch._inductor.debug import _inductor_triton_kernel_to_post_grad_node_info as handles

        phase = Phase.BACKWARD if lowering.is_backward else Phase.FORWARD
        code = Path(lowering.cache_path).read_text()
        kernels = set(_KERNEL_DEFINITION.findall(code))
        functions = set(_FUNCTION_DEFINITION.findall(code))
        nodes_of = functools.cache(lambda graph: {node.name: node for node in graph.nodes})
        regions_of = functools.cache(graph_nodes.region_calls)
        sites: dict[int, CallSite] = {}
        by_graph: dict[fx.Graph, dict[int, CallSite]] = {}
        # A subgraph's function comes before its callers in the code.
        for name, handle, lines in site_lines(code):
            graph = self._graph_of.pop(handle, module.graph)
            origins = list(filter(None, map(nodes_of(graph).get, handles.get(handle, ()))))
            library = name not in kernels and not name.startswith(("triton_", "cpp_fused"))
            nodes = graph_nodes.computing(origins, library)
            region = None
            if library and nodes:
                nodes = [graph_nodes.called_as(name, nodes[-1])]
                region = regions_of(graph).get(nodes[0])
            site = CallSite(name, lines.call, library, tuple(graph_nodes.describe(nodes, phase)))
            if region:
                site = replace(site, nodes=(), inside=_called(region, by_graph.get(region.graph)))
            elif name in functions:
                # Inductor replaced one node with a subgraph, all of which belongs to that node.
                site = replace(site, inside={})
            sites |= dict.fromkeys(lines.span, site)
            by_graph.setdefault(graph, {}).update(dict.fromkeys(lines.span, site))
        found = _FoundSites(lowering.is_backward, sites, lowering.cpp_wrapper)
        self._add(compiled, lowering.cache_path, found)
        graph_cache.attach(compiled, "provenance", found)

    def _on_cached_graph(self, compiled: Any, found: "_FoundSites") -> None:
        # The generated file is there already. This gives its path, as the cache folder now has it.
        self._add(compiled, compiled.write_to_disk(), found)

    def _add(self, compiled: Any, file: str, found: "_FoundSites") -> None:
        self.graphs[id(compiled)] = CompiledGraph(
            f"{next(self._numbers)} {Phase.BACKWARD if found.backward else Phase.FORWARD}",
            _region(),
            found.backward,
            file,
            compiled.source_code,
            found.sites,
            found.cpp_wrapper,
        )


@dataclass(frozen=True)
class _FoundSites:
    """What only the compile of a graph can tell, and so what is cached with it."""

    backward: bool
    sites: dict[int, CallSite]
    cpp_wrapper: bool


@dataclass(frozen=True)
class SiteLines:
    """Where one call site is in the generated code."""

    call: int
    span: range
    """From its comment to its call, or to the last call that completes its work."""


def site_lines(code: str) -> list[tuple[str, str, SiteLines]]:
    """Each site's kernel, its handle, and its lines."""
    lines = code.splitlines()
    comments = {}
    for number, text in enumerate(lines, 1):
        found = _HANDLE.search(text)
        if found:
            comments[number] = found
    sites = []
    for start, end in itertools.pairwise([*comments, len(lines) + 1]):
        name, handle = comments[start].groups()
        kernel, call, last = _find_call(name, lines, range(start + 1, end))
        sites.append((kernel, f"{name}:{handle}", SiteLines(call, range(start, last + 1))))
    return sites


def _find_call(name: str, lines: list[str], numbers: range) -> tuple[str, int, int]:
    """Among the lines with these numbers: the kernel, its call's line and its work's last line."""
    named_call = re.compile(rf"[^#]*{re.escape(name)}[.(]")
    for number in numbers:
        if name != _MIX_ORDER:
            if named_call.match(lines[number - 1]):
                return name, number, number
            continue
        launch = _TRITON_LAUNCH.match(lines[number - 1])
        if launch:
            last = number
            while last + 1 in numbers and _FINAL_REDUCTION.match(lines[last]):
                last += 1
            return launch[1] or launch[2], number, last
    return name, numbers.start, numbers.start


def _called(region: RegionCall, sites: dict[int, CallSite] | None) -> dict[int, CallSite]:
    """A region's sites, as one of its calls runs them."""
    return {
        line: replace(
            site,
            nodes=tuple(filter(None, map(region.relocate, site.nodes))),
            inside=site.inside and _called(region, site.inside),
        )
        for line, site in (sites or {}).items()
    }


@functools.cache
def _name_mix_order_reductions() -> None:
    """Inductor passes no name for these kernels, and so writes no handle for them."""
    from torch._inductor.codegen.triton import TritonScheduling

    original: Callable[..., None] = TritonScheduling.codegen_comment

    def comment(scheduling: Any, node_schedule: Any, kernel_name: str | None = None) -> None:
        original(scheduling, node_schedule, kernel_name or _MIX_ORDER)

    TritonScheduling.codegen_comment = comment  # type: ignore[method-assign]


@functools.cache
def _name_fallbacks() -> None:
    from torch._inductor import ir

    def comment(name_of: Callable[[Any], str], node: Any, wrapper: Any) -> None:
        node.codegen_comment(wrapper, name_of(node))

    for kind, name_of in _WITHOUT_HANDLES.items():
        listeners.before(getattr(ir, kind), "codegen", functools.partial(comment, name_of))


@functools.cache
def _name_cpp_templates() -> None:
    """In a trace, every C++ template would be called `kernel`, be it a matmul or attention."""
    # The templates import each other in a cycle, which in 2.11 only works when entered from here.
    importlib.import_module("torch._inductor.lowering")
    from torch._inductor.codegen.cpp_template_kernel import CppTemplateKernel
    from torch._inductor.utils import Placeholder

    original = CppTemplateKernel.maybe_codegen_profile

    def profile(*args: Any, **kwargs: Any) -> str:
        code = original(*args, **kwargs)
        return code.replace(f'{Placeholder.KERNEL_NAME}"', f'{Placeholder.DESCRIPTIVE_NAME}"')

    CppTemplateKernel.maybe_codegen_profile = profile  # type: ignore[method-assign]


def _region() -> str:
    return str(torch._guards.CompileContext.current_compile_id())
