"""Finding the call sites of a graph whose wrapper is C++, and so leaves no marks.

The sites run in the order of the code. A name that occurs equally often in the code and in the
trace is paired off in order. What lies between two such pairs is paired only if it has no choice:

    code    mm      mm      triton_0   convolution        triton_1   mm   mm
    trace   gemm_a  gemm_b  triton_0   transpose  conv_a  triton_1   gemm_a  reduce  gemm_b

The first two are paired one to one, and both kernels after `triton_0` are the convolution's. The
last three stay without a site.
"""

import re
from collections import Counter, defaultdict
from dataclasses import replace

from compiletui.profiling.analysis.attribution import alignment
from compiletui.profiling.analysis.kernels.fused_names import parse_fusion
from compiletui.profiling.records.labels import Labels, Mark, Site
from compiletui.profiling.trace.kinds import Array
from compiletui.profiling.trace.model import NONE, Trace

_PREFIX = re.compile(r"^graph_\d+_")


def site_marks(
    trace: Trace, labels: Labels, mark_of: dict[int, Mark | None], operator: Array
) -> dict[int, Mark]:
    """New marks for the rows of `timed` whose site is found. `mark_of` is in launch order."""
    steps, kernels = trace.timed["step"].to_numpy(), trace.timed["name"].to_numpy(object)
    operators = trace.host["name"].to_numpy(object)
    graphs: dict[tuple[int, Mark], dict[object, list[int]]] = defaultdict(dict)
    fills: list[int] = []
    for row, mark in mark_of.items():
        if mark is None or not mark.unmarked_sites:
            fills.clear()
        elif operator[row] == NONE and kernels[row].startswith("Memset"):
            # A library clears its workspace just before it launches its kernel.
            fills.append(row)
        else:
            call = operator[row] if operator[row] != NONE else f"row {row}"
            graphs[steps[row], mark].setdefault(call, []).extend([row, *fills])
            fills.clear()
    found: dict[int, Mark] = {}
    for (_, mark), by_call in graphs.items():
        calls = list(by_call.values())
        names = []
        for first, *_ in calls:
            has_operator = operator[first] != NONE
            names.append(operators[operator[first]] if has_operator else kernels[first])
        sites = [labels.sites[index] for index in mark.unmarked_sites]
        for call_index, site_index in pair_calls(names, sites):
            placed = replace(mark, site=mark.unmarked_sites[site_index])
            found |= dict.fromkeys(calls[call_index], placed)
    return found


def pair_calls(calls: list[str], sites: list[Site]) -> list[tuple[int, int]]:
    """The position of each call whose site is certain, with that site's position."""
    names, site_names = [_PREFIX.sub("", name) for name in calls], [site.name for site in sites]
    counts, site_counts = Counter(names), Counter(site_names)
    anchors = [name if counts[name] == site_counts[name] else None for name in names]
    pairs = alignment.common(anchors, site_names)
    for extra, missing in list(alignment.gaps(pairs, len(names), len(sites))):
        generated = any(parse_fusion(names[index]) for index in extra)
        if generated or not all(sites[index].library for index in missing):
            continue
        if len(missing) == 1:
            pairs += [(index, missing.start) for index in extra]
        elif len(missing) == len(extra):
            pairs += zip(extra, missing, strict=True)
    return sorted(pairs)
