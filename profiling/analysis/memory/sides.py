"""Each side's peak as far as it can be known, and the two side by side."""

import itertools
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from compiletui.profiling.analysis.events import cuda_graphs
from compiletui.profiling.analysis.memory.peak import GRAPH_POOLS, MemoryKind, Peak, find_peak
from compiletui.profiling.analysis.profile import Profile

_FEWEST_REPEATS = 4
_NOT_RECORDED = (
    "its allocations were not recorded. An older version or --no-profile records none, so run it "
    "again; otherwise its log says why"
)


@dataclass(frozen=True)
class SidePeak:
    """One side's peak, with what limits our knowledge of it."""

    peak: Peak | None
    timed_bytes: int | None = None
    """The peak that was measured on its own, without labels, and that `summary` shows."""
    why_unknown: str = ""
    replays_graphs: bool = False
    has_provenance: bool = True
    """Whether buffers inside its compiled regions can be traced to their modules."""


def peak_of(profile: Profile) -> SidePeak:
    if profile.backend and profile.backend.backend.foreign_memory:
        return SidePeak(None, None, "its runtime allocates memory that PyTorch cannot see")
    timed = profile.timing.backend.peak_bytes if profile.timing else None
    allocations = profile.load_allocations()
    labels = None if allocations is None else profile.load_labels()
    if allocations is None or labels is None:
        status = profile.state.status
        reason = _NOT_RECORDED if status.measured else f"its status is {status}"
        return SidePeak(None, timed, reason)
    peak = find_peak(allocations, labels, profile.generated_code)
    on_cpu = profile.plan is not None and profile.plan.device == "cpu"
    replays = not on_cpu and bool(cuda_graphs.replayed(profile.trace).any())
    if replays and timed and timed > peak.total:
        peak = replace(peak, sizes=peak.sizes | {GRAPH_POOLS: timed - peak.total})
    has_provenance = profile.is_uncompiled or bool(labels.sites)
    return SidePeak(peak, timed, replays_graphs=replays, has_provenance=has_provenance)


class ModuleNames:
    """Gives any set of modules one path, in which `*` stands for a repeated layer's number.

    A number is folded where at least four numbered siblings have the same class. So a transformer's
    layers share their rows, and the different parts of a short `nn.Sequential` keep their own.
    """

    def __init__(self, classes: Mapping[str, str]) -> None:
        numbered = {
            path: (path.rpartition(".")[0], name)
            for path, name in classes.items()
            if path.rpartition(".")[2].isdigit()
        }
        counts = Counter(numbered.values())
        self._repeated = {path for path, key in numbered.items() if counts[key] >= _FEWEST_REPEATS}

    def of(self, modules: Iterable[str]) -> str | None:
        """The innermost module that contains them all, or None if there are none."""
        paths = [self._folded(module) for module in modules]
        levels = (set(parts) for parts in zip(*paths, strict=False))
        shared = itertools.takewhile(lambda parts: len(parts) == 1, levels)
        return ".".join(parts.pop() for parts in shared) if paths else None

    def _folded(self, module: str) -> list[str]:
        parts = module.split(".")
        return [
            "*" if ".".join(parts[: depth + 1]) in self._repeated else part
            for depth, part in enumerate(parts)
        ]


def by_module(peak: Peak, names: ModuleNames) -> Counter[tuple[MemoryKind, str | None, str]]:
    """Bytes by kind and module. The third key describes memory that has no module."""
    sizes: Counter[tuple[MemoryKind, str | None, str]] = Counter()
    for holding, size in peak.sizes.items():
        module = names.of(holding.modules)
        sizes[holding.kind, module, holding.description if module is None else ""] += size
    return sizes
