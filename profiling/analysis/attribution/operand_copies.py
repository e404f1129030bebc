"""Kernels that copy a weight or an input into the layout or type that a library call wants.

Inductor also gives such a kernel the origins of the call's other operand. Uncorrected, a
convolution's weight copy would count as the batch norm before it, and make that look slow.
"""

import re
from dataclasses import replace

from compiletui.profiling.analysis.attribution.model import LabelledStep, Unit, library_of
from compiletui.profiling.analysis.kernels.generated import GeneratedCode
from compiletui.profiling.records.labels import Labels, Site

_GRAPH_INPUT = re.compile(r"\b(?:arg\d+_\d+|primals_\d+)\b")
_BUFFER = re.compile(r"\bbuf\d+\b")
_WEIGHT = re.compile(r"extern_kernels\.convolution\(\w+, (buf\d+),")
_DERIVED = re.compile(r"\btmp\d+ = (.*\btmp\d+.*)")
_LOAD = re.compile(r"::loadu\(tmp\d+ ")
_CAST = re.compile(r"tmp\d+\.to\(|(c10|at::vec)::convert<")


def assign_to_library_calls(labels: Labels, generated: GeneratedCode) -> Labels:
    """`labels`, with each such copy left only the origins of the library call that it feeds."""
    return replace(labels, sites=tuple(_narrowed(site, generated) for site in labels.sites))


def mark_weight_writers(labelled: LabelledStep, generated: GeneratedCode) -> LabelledStep:
    """Notes which generated kernel wrote the weight of each convolution.

    On the CPU, one C++ function may hold both such a copy and the loops of another layer.
    """
    units = [replace(unit, prepares=[]) for unit in labelled.units]
    last_use: dict[str, Unit] = {}
    for unit in units:
        call = generated.call(unit.site) if unit.site else ""
        weight = _WEIGHT.search(call)
        writer = last_use.get(weight[1]) if weight else None
        if writer and writer.site and not writer.site.library:
            writer.prepares += unit.keys
        last_use |= dict.fromkeys(_BUFFER.findall(call), unit)
    return replace(labelled, units=units)


def _narrowed(site: Site, generated: GeneratedCode) -> Site:
    served = {origin.place for origin in site.origins if library_of(origin.operator)}
    own = tuple(origin for origin in site.origins if origin.place in served)
    if site.library or not own or len(own) == len(site.origins):
        return site
    # Autocast's casts are on the call's own line. Any other cast belongs to the line that wrote it.
    may_cast = any(origin.operator == "_to_copy" for origin in own)
    return replace(site, origins=own) if _copies_inputs(site, generated, may_cast) else site


def _copies_inputs(site: Site, generated: GeneratedCode, may_cast: bool) -> bool:
    code = generated.kernel(site)
    if code is None or "in_out_ptr" in code.text:
        return False
    read = set(re.findall(r"\bin_ptr\d+", code.text))
    if not read or len(read) != len(_GRAPH_INPUT.findall(generated.call(site))):
        return False
    return all(
        _LOAD.search(value) or (may_cast and _CAST.match(value))
        for value in _DERIVED.findall(code.text)
    )
