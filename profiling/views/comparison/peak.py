"""What is alive at each side's peak memory, by kind and module."""

from collections import Counter
from collections.abc import Iterator

from compiletui.profiling.analysis.comparison import Comparison
from compiletui.profiling.analysis.memory.peak import MemoryKind, Peak
from compiletui.profiling.analysis.memory.sides import ModuleNames, SidePeak, by_module, peak_of
from compiletui.profiling.analysis.text import ROOT
from compiletui.profiling.records.labels import Phase
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.views.table import Column, Kind, View
from compiletui.profiling.views.units import size

COLUMNS = (
    Column("kind", Kind.TEXT, "kind", "Weights, gradients, optimizer, activations or other."),
    Column("before_bytes", Kind.BYTES, "before", "Alive at the first side's peak."),
    Column("after_bytes", Kind.BYTES, "after", "Alive at the second side's peak."),
    Column("delta_bytes", Kind.BYTES, "delta", "After minus before; negative is less memory."),
    Column("label", Kind.TEXT, "layer", "The module, without its submodules, or what else it is."),
    Column("module", Kind.TEXT, "module", "Its path; * is a repeated layer's number.", brief=False),
)

_SAME = 0.01
"""A change of under this share of the larger peak is not worth a mention."""
_AGREEMENT = 0.05
_MOSTLY_KNOWN = 0.1
_PHASES = {
    Phase.FORWARD: "the forward pass",
    Phase.BACKWARD: "the backward pass",
    Phase.OPTIMIZER: "the optimizer's step",
}
_SUBJECTS = {MemoryKind.OPTIMIZER: "the optimizer", MemoryKind.OTHER: "other memory"}


def peak(comparison: Comparison) -> View:
    """The kind that changed most comes first, and within a kind the module that changed most."""
    alone = comparison.before is comparison.after
    after = peak_of(comparison.after)
    sides = after if alone else peak_of(comparison.before), after
    known = [side.peak for side in sides if side.peak]
    names = ModuleNames({path: name for each in known for path, name in each.classes.items()})
    named = dict(zip(comparison.names, sides, strict=True))
    if len(known) == 2 and not alone:
        caption = _change(known[0], known[1], comparison.names, names)
    else:
        caption = " ".join(_alone(name, side, names) for name, side in named.items())
    warnings = tuple(notice for name, side in named.items() for notice in _limits(name, side))
    return View.of("peak", COLUMNS, _rows(*sides, names), caption, warnings)


def _rows(first: SidePeak, second: SidePeak, names: ModuleNames) -> list[dict[str, object]]:
    before, after = (by_module(s.peak, names) if s.peak else Counter() for s in (first, second))
    deltas = {key: after[key] - before[key] for key in before | after}
    by_kind = {kind: sum(deltas[key] for key in deltas if key[0] is kind) for kind in MemoryKind}
    kinds = sorted(MemoryKind, key=lambda kind: -abs(by_kind[kind]))
    rows: list[dict[str, object]] = []
    for key in sorted(deltas, key=lambda k: (kinds.index(k[0]), -abs(deltas[k]), -after[k])):
        kind, module, description = key
        rows.append(
            {
                "kind": kind.value,
                "before_bytes": before[key] if first.peak else None,
                "after_bytes": after[key] if second.peak else None,
                "delta_bytes": deltas[key] if first.peak and second.peak else None,
                "label": description or module or ROOT,
                "module": module,
            }
        )
    return rows


def _change(before: Peak, after: Peak, sides: tuple[str, str], names: ModuleNames) -> str:
    least = _SAME * max(before.total, after.total)
    delta = after.total - before.total
    deltas = {kind: after.size_of(kind) - before.size_of(kind) for kind in MemoryKind}
    causes = [
        f"{size(abs(change))} {'less' if change < 0 else 'more'} for {_SUBJECTS.get(kind, kind)}"
        for kind, change in sorted(deltas.items(), key=lambda item: -abs(item[1]))
        if abs(change) > least
    ]
    first, second = (
        f"{size(each.total)} ({side}, {_moment(each, names)})"
        for each, side in zip((before, after), sides, strict=True)
    )
    if abs(delta) <= least:
        change = f"is about the same, {first} and {second}"
    else:
        change = f"{'falls' if delta < 0 else 'rises'} from {first} to {second}"
    return f"Peak memory {change}: {', '.join(causes) or _largest_kind(after)}."


def _alone(name: str, side: SidePeak, names: ModuleNames) -> str:
    if side.peak:
        total, moment = size(side.peak.total), _moment(side.peak, names)
        return f"The peak of {name} is {total}, {moment}: {_largest_kind(side.peak)}."
    if side.timed_bytes is not None:
        return f"The peak of {name} is {size(side.timed_bytes)}, but what it holds is unknown."
    return f"The peak of {name} is unknown."


def _largest_kind(peak: Peak) -> str:
    if not peak.total:
        return "it holds no tensors"
    kind = max(MemoryKind, key=peak.size_of)
    return f"{peak.size_of(kind) / peak.total:.0%} of it is for {_SUBJECTS.get(kind, kind)}"


def _moment(peak: Peak, names: ModuleNames) -> str:
    if (owner := peak.reached_by) is None:
        return "throughout the step"
    module = None if owner.phase is Phase.OPTIMIZER else names.of(owner.modules)
    phase = _PHASES[owner.phase]
    return f"in {phase} of {module}" if module and module != "*" else f"in {phase}"


def _limits(name: str, side: SidePeak) -> Iterator[Notice]:
    """What cannot be known about one side."""
    if side.peak is None:
        yield Notice(
            "peak-unknown", f"What {name} holds at its peak is unknown: {side.why_unknown}."
        )
        return
    total, timed = side.peak.total, side.timed_bytes
    if side.replays_graphs:
        yield Notice(
            "peak-without-graphs",
            f"A CUDA graph's replay allocates nothing, so the rows of {name} come from a step that "
            "ran without graphs. Whatever more their pools reserve is listed under other.",
        )
    elif (other := side.peak.size_of(MemoryKind.OTHER)) > _MOSTLY_KNOWN * total:
        yield Notice(
            "peak-unexplained",
            f"{size(other)} of the peak of {name} was allocated before the step, or on another "
            "thread, and belongs to no module or optimizer. cuBLAS's workspaces, DDP's buckets and "
            "tensors that a script keeps are of this kind.",
        )
    if timed and abs(total - timed) > _AGREEMENT * timed:
        yield Notice(
            "peak-differs",
            f"The rows of {name} add up to {size(total)}, but the summary's peak, which was "
            f"measured in other steps, is {size(timed)}.",
        )
    if not side.has_provenance:
        yield Notice(
            "peak-by-region",
            f"The modules inside the compiled regions of {name} are unknown, so their activations "
            "are listed under the module that was compiled. Compare the sides by kind.",
        )
