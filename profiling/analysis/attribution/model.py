"""The data types of attribution: keys, units, and the steps that they label."""

import re
from collections import Counter
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property, lru_cache

import numpy as np

from compiletui.profiling.analysis.kernels.families import Family
from compiletui.profiling.records.labels import Labels, Phase, Site, SourceLocation
from compiletui.profiling.trace.kinds import Array
from compiletui.profiling.trace.model import NONE, Trace

# The names that the dispatcher uses below autograd, which eager and a compiled graph share.
_LIBRARIES = {
    Family.CONVOLUTION: r"convolution(_backward)?|_convolution_\w*pointwise_?",
    Family.ATTENTION: r"_scaled_dot_product_(flash|efficient|cudnn|fused)\w*"
    r"|flex_attention(_backward)?|FlexAttentionAutogradOp(Backward)?",
    Family.MATMUL: r"(add|b|badd|addb|_int_|_scaled_|_grouped_|_scaled_grouped_)?mm|(add)?mv|dot"
    r"|_addmm_activation|_linear_pointwise|_mkl_linear",
}
_TEMPLATE = re.compile("_tem_|^cpp_fused.*_flex_attention")


@lru_cache(maxsize=1 << 12)
def library_of(operator: str) -> Family | None:
    """Whether an operator is a matmul, convolution or attention, which libraries implement."""
    name = operator.rpartition("::")[2]
    return next((family for family, names in _LIBRARIES.items() if re.fullmatch(names, name)), None)


@dataclass(frozen=True)
class WorkKey:
    """A piece of work as both eager and a compiler can name it. The sides are joined on this."""

    phase: Phase
    location: SourceLocation
    library: Family | None = None


class UnitKind(Enum):
    """What launched a unit's kernels, which decides how its source is known."""

    OPERATOR = auto()
    """An uncompiled operator: all of eager, and whatever a compiler left out."""
    GRADIENT = auto()
    """Storing a gradient on its parameter."""
    SITE = auto()
    """A call site of a compiled graph."""
    BY_ORDER = auto()
    """An operator of a backend without provenance, labelled like eager's in the same position."""
    INPUT_COPY = auto()
    """Copying inputs to the fixed addresses of a CUDA graph."""
    RUNTIME = auto()
    """What PyTorch adds around a compiled graph, such as zeros for an unused output's gradient."""
    UNPLACED = auto()
    """Work whose source is unknown."""

    @property
    def is_overhead(self) -> bool:
        """Whether compiling added this work, so that it belongs to no line of the model."""
        return self in (UnitKind.INPUT_COPY, UnitKind.RUNTIME)


@dataclass(eq=False)
class Unit:
    """The kernels of one operator call, or of one call site in Inductor's generated code."""

    kind: UnitKind
    name: str
    nodes: dict[str, WorkKey] = field(default_factory=dict)
    """The graph nodes that it computes. A recomputed node has the same name in each unit."""
    site: Site | None = None
    shapes: str = ""
    """The input shapes of its library call, if it is one."""
    prepares: list[WorkKey] = field(default_factory=list)
    """The convolutions whose weights it writes, beside any work of its own."""
    phase: Phase | None = None
    """The phase of an unplaced unit, if that much is known. Other units have it in their keys."""

    @property
    def keys(self) -> list[WorkKey]:
        return list(dict.fromkeys(self.nodes.values()))

    @property
    def template(self) -> bool:
        """Whether it is an autotuned Triton template, which replaces a library call."""
        return self.site is not None and _TEMPLATE.search(self.name) is not None

    @property
    def library(self) -> bool:
        """Whether it runs a matmul, convolution or attention, and does not just prepare one."""
        generated = self.site is not None and not self.site.library and not self.template
        return not generated and any(key.library for key in self.nodes.values())


@dataclass(frozen=True, eq=False)
class LabelledStep:
    """The extra step that was recorded with labels, with each kernel given to a unit."""

    trace: Trace
    labels: Labels
    units: list[Unit]
    """In the order in which they ran."""
    unit: Array
    """For each row of `trace.timed`, its position in `units`."""


@dataclass(frozen=True, eq=False)
class Attribution:
    """The profiled steps, with each kernel given to a unit."""

    trace: Trace
    labelled: LabelledStep
    units: list[Unit]
    unit: Array
    """For each row of `trace.timed`, its position in `units`."""
    labelled_row: Array
    """For each row of `trace.timed`, the same kernel's row in the labelled step, or `NONE`."""

    @cached_property
    def step_us(self) -> dict[Unit, float]:
        return self._per_step(self.trace.timed["dur_ns"].to_numpy() / 1000)

    @cached_property
    def kernels(self) -> dict[Unit, float]:
        return self._per_step(np.ones(len(self.unit)))

    @cached_property
    def positions(self) -> dict[Unit, int]:
        """Each unit's position in `units`."""
        return {unit: index for index, unit in enumerate(self.units)}

    def rows_of(self, units: list[Unit]) -> Array:
        """The rows of `trace.timed` that belong to any of `units`."""
        chosen = [self.positions[unit] for unit in units if unit in self.positions]
        return np.flatnonzero(np.isin(self.unit, chosen))

    def _per_step(self, values: Array) -> dict[Unit, float]:
        assert (self.unit != NONE).all()
        totals = np.bincount(self.unit, values, len(self.units)) / self.trace.step_count
        return dict(zip(self.units, totals.tolist(), strict=True))

    def main_line(self, rows: Array, times_ns: Array) -> SourceLocation:
        """The source line that most of these rows' time came from."""
        weights: Counter[SourceLocation] = Counter()
        for index, time_ns in zip(self.unit[rows].tolist(), times_ns.tolist(), strict=True):
            for key in self.units[index].keys[:1]:
                weights[replace(key.location, module="")] += time_ns
        return weights.most_common(1)[0][0] if weights else SourceLocation()
