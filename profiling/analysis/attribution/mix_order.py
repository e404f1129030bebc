"""Recovering the call sites of mix-order reductions, where a run was saved without them.

Inductor computes a norm's input and weight gradients in one "mix-order reduction" kernel, followed
by `sum` calls, and writes no provenance for either. The kernel's arguments still identify the norm:

    triton_per_fused_..._1.run(buf3, primals_202, add_156, rsqrt_44, buf8, workspace_0, ...)

`rsqrt_44` was saved by the forward graph, whose sites place it in one module. The kernel is put on
that module's lines, but only if Inductor's list of its operators holds nothing but a norm's.
"""

import re
from collections import defaultdict
from dataclasses import replace

from compiletui.profiling.analysis.folding import enclosing_paths
from compiletui.profiling.analysis.kernels.generated import GeneratedCode
from compiletui.profiling.records.labels import GraphNode, Labels, Mark, Phase, Site

_LAUNCHES_NOTHING = re.compile(
    r"del |assert_|\w+ = (empty_strided|reinterpret_tensor|get_raw_stream|\w+; del |buf\d+\[\d+\]$)"
    r"|# (?!Call mix order|Topologically)"
)
_REDUCTION = re.compile(
    r"# Call mix order reduction kernel\n"
    r"# Topologically .* Original ATen: \[(?P<operators>.*)\]\n"
    r"(?P<kernel>\w+)\.run\((?P<arguments>.*)\)"
    r"(\n\w+ = workspace_\d+\[.*)*"
    r"(\n# Topologically .*)?"  # The comment of the next site.
)
_INCIDENTAL = {"view", "_unsafe_view", "permute", "expand", "clone", "_to_copy", "add"}
_BACKWARD_OPERATORS = {
    "native_layer_norm": {"native_layer_norm", "native_layer_norm_backward"},
    "_fused_rms_norm": {"_fused_rms_norm", "_fused_rms_norm_backward"},
    "rsqrt": {"mul", "div", "pow", "sum"},
}
"""By the operator that made a norm's saved statistic, the operators of that norm's backward."""


def with_mix_order_sites(labels: Labels, generated: GeneratedCode) -> Labels:
    """`labels`, with a site for each stretch between two sites that runs one norm's backward."""
    marks, sites = list(labels.marks), list(labels.sites)
    forward = _ForwardNodes(labels)
    for index, (before, mark, after) in enumerate(zip(marks, marks[1:], marks[2:], strict=False)):
        if mark.site is not None or before.site is None or after.site is None:
            continue
        first, last = sites[before.site], sites[after.site]
        same_call = before.graph_call == mark.graph_call == after.graph_call
        backward = same_call and mark.phase is Phase.BACKWARD
        if backward and (site := _site_between(first, last, generated, forward)):
            marks[index + 1] = replace(mark, site=len(sites))
            sites.append(site)
    return replace(labels, marks=tuple(marks), sites=tuple(sites))


class _ForwardNodes:
    """The nodes of the step's forward graph. With several graphs, a node's name is ambiguous."""

    def __init__(self, labels: Labels) -> None:
        self._places = labels.places
        self._named: dict[str, set[GraphNode]] = defaultdict(set)
        self._in_module: dict[str, dict[int, GraphNode]] = defaultdict(dict)
        for mark in filter(_is_forward_site, labels.marks):
            for node in labels.sites[mark.site or 0].origins:
                self._named[node.node].add(node)
                self._in_module[labels.places[node.place].module].setdefault(node.place, node)
        self._parents = {
            path for module in self._in_module for path in enclosing_paths(module)[:-1]
        }

    def norm_of(self, arguments: list[str], operators: set[str]) -> list[GraphNode]:
        """A node for each line of the one norm that these arguments and operators agree on."""
        saved = [node for name in arguments for node in self._named.get(name, ())]
        statistics = [node for node in saved if node.operator in _BACKWARD_OPERATORS]
        modules = {self._places[node.place].module for node in statistics}
        if len(modules) != 1:
            return []
        module = modules.pop()
        is_leaf = module and module not in self._parents
        expected = _BACKWARD_OPERATORS[statistics[0].operator] | _INCIDENTAL
        return list(self._in_module[module].values()) if is_leaf and operators <= expected else []


def _is_forward_site(mark: Mark) -> bool:
    return mark.site is not None and mark.phase is Phase.FORWARD


def _site_between(
    first: Site, last: Site, generated: GeneratedCode, forward: _ForwardNodes
) -> Site | None:
    lines = {n: generated.line(first.graph, n) for n in range(first.line + 1, last.line)}
    active = {n: text for n, text in lines.items() if not _LAUNCHES_NOTHING.match(text)}
    found = _REDUCTION.fullmatch("\n".join(active.values()))
    if not found:
        return None
    operators = {name.removeprefix("aten.") for name in found["operators"].split(", ")}
    line = next(n for n, text in active.items() if text.startswith(found["kernel"]))
    origins = tuple(
        replace(node, node=f"{node.node} backward at {line}", phase=Phase.BACKWARD)
        for node in forward.norm_of(found["arguments"].split(", "), operators)
    )
    return Site(found["kernel"], first.graph, line, False, origins)
