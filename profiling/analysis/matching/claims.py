"""Dividing each operator call or generated kernel between the pieces of eager's work it does."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from compiletui.profiling.analysis.attribution.model import Attribution, Unit, UnitKind, WorkKey


class EagerTimes:
    """Eager's time per step for each key. Every side is described in terms of these keys."""

    def __init__(self, eager: Attribution) -> None:
        self.step_us: dict[WorkKey, float] = defaultdict(float)
        for unit, micros in eager.step_us.items():
            if unit.kind in (UnitKind.OPERATOR, UnitKind.GRADIENT):
                self.step_us[unit.keys[0]] += micros
        self.step_us = dict(self.step_us)

    def translate(self, key: WorkKey) -> WorkKey:
        """The key under which eager did this work, or `key` itself if it did none."""
        # Eager can run a whole module as one fused operator, where a graph has its submodules.
        module = key.location.module
        while True:
            candidate = replace(key, location=replace(key.location, module=module))
            for near in (candidate, replace(candidate, library=None)):
                if near in self.step_us:
                    return near
            if found := self.heaviest(self._at.get((key.phase, candidate.location), ())):
                return found
            if not module:
                return key
            module = module.rpartition(".")[0]

    def heaviest(self, keys: Iterable[WorkKey]) -> WorkKey | None:
        return max(keys, key=lambda key: self.step_us.get(key, 0.0), default=None)

    @cached_property
    def _at(self) -> dict[object, list[WorkKey]]:
        found: dict[object, list[WorkKey]] = defaultdict(list)
        for key in self.step_us:
            found[key.phase, key.location].append(key)
        return found


@dataclass(frozen=True)
class Claim:
    """The part of eager's work that one unit does."""

    weights: dict[WorkKey, float]
    """For each key, the eager time that this unit replaces. Empty if it has no source."""

    @property
    def fractions(self) -> dict[WorkKey, float]:
        """How to divide the unit's time: as eager's was, or evenly if eager spent none."""
        total = sum(self.weights.values())
        even = 1 / max(len(self.weights), 1)
        return {key: weight / total if total else even for key, weight in self.weights.items()}


def claims(side: Attribution, eager_times: EagerTimes) -> dict[Unit, Claim]:
    """Gives each graph node to the first unit that computes it, and a matmul to the library call.

    Inductor recomputes cheap nodes in later kernels, and lists a kernel's consumers among its
    origins. Counting those would chain half a model into one group.
    """
    active = [unit for unit in side.units if side.kernels[unit]]
    translated = {unit: _eager_keys(unit, eager_times) for unit in active}
    implemented = {
        key for unit in active if unit.library for key in translated[unit].values() if key.library
    }
    seen: set[str] = set()
    owned: dict[Unit, Counter[WorkKey]] = {}
    for unit, nodes in translated.items():
        own = {n: key for n, key in nodes.items() if unit.library or key not in implemented}
        first_computed = [key for node, key in own.items() if node not in seen]
        seen.update(own)
        # Inductor puts its write-backs to buffers on the graph's last line, so prefer eager's keys.
        known_to_eager = [key for key in first_computed if key in eager_times.step_us]
        first_computed = known_to_eager or first_computed
        first_computed += [eager_times.translate(key) for key in unit.prepares]
        # A unit that only repeats or prepares work goes with the largest piece of that work.
        fallback = eager_times.heaviest((own or nodes).values())
        owned[unit] = Counter(first_computed or ([fallback] if fallback else []))
    totals: Counter[WorkKey] = Counter()
    for counts in owned.values():
        totals.update(counts)
    found = {}
    for unit, counts in owned.items():
        # Units that share a key divide eager's time for it by their numbers of nodes.
        weights = {k: eager_times.step_us.get(k, 0) * n / totals[k] for k, n in counts.items()}
        found[unit] = Claim(weights)
    return found


def _eager_keys(unit: Unit, eager_times: EagerTimes) -> dict[str, WorkKey]:
    """By node. What compiling adds has no counterpart in eager, and keeps its own keys."""
    if unit.kind.is_overhead:
        return unit.nodes
    return {node: eager_times.translate(key) for node, key in unit.nodes.items()}
