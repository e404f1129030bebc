"""One cell against its baseline, with everything derived from the two worked out once."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from compiletui.profiling.analysis import kernels, measures, replays
from compiletui.profiling.analysis.attribution.matching import Matching, is_labelled, side_of
from compiletui.profiling.analysis.families import classify
from compiletui.profiling.records.environment import Device
from compiletui.profiling.records.measurements import Limits
from compiletui.profiling.runs.run import Cell
from compiletui.profiling.trace.model import NONE, Trace

INPUT_COPIES = "CUDA graph input copies"


@dataclass(frozen=True, eq=False)
class Comparison:
    cell: Cell
    baseline: Cell
    eager: Cell
    """The eager cell of the same work, whichever the baseline is."""
    device: Device | None = None

    @property
    def before(self) -> Trace:
        return measures.trace_of(self.baseline)

    @property
    def after(self) -> Trace:
        return measures.trace_of(self.cell)

    @property
    def cells(self) -> tuple[Cell, Cell]:
        return self.baseline, self.cell

    @property
    def labelled(self) -> bool:
        """Whether `matching` can be had."""
        return all(is_labelled(cell) for cell in (*self.cells, self.eager))

    @cached_property
    def matching(self) -> Matching:
        return Matching(*(side_of(cell, self.eager) for cell in (*self.cells, self.eager)))

    @cached_property
    def family_labels(self) -> list["pd.Series[str]"]:
        """Each side's labels in the `families` view, by row of `timed`."""
        families = [self._families(cell) for cell in self.cells]
        return kernels.family_labels(self.before, self.after, families=families)

    @cached_property
    def cause_labels(self) -> list["pd.Series[str]"]:
        """As `family_labels`, but the copies that feed a CUDA graph stand apart."""
        return [
            labels.cat.add_categories(INPUT_COPIES).mask(replays.input_copies(trace), INPUT_COPIES)
            for trace, labels in zip((self.before, self.after), self.family_labels, strict=True)
        ]

    def _families(self, cell: Cell) -> "pd.Series[str]":
        """A replayed kernel has no operator, without which many convolutions pass for products.

        The labelled step launched it from one.
        """
        trace = measures.trace_of(cell)
        families, replayed = classify(trace), replays.replayed(trace)
        if replayed.any() and self.labelled:
            side = side_of(cell, self.eager)
            known = replayed & (side.twin != NONE)
            families[known] = classify(side.labelled.trace).to_numpy()[side.twin[known]]
        return families

    @cached_property
    def limits(self) -> Limits | None:
        """The eager cell measures them, as the last thing in its turn."""
        return self.eager.folder.limits.read()

    @property
    def paired(self) -> bool:
        """Whether the baseline is eager, which the cell timed beside itself."""
        return self.baseline.plan.id == self.eager.plan.id

    @property
    def walls_us(self) -> tuple[float, float] | None:
        """Both sides' wall times. Eager's is the one that this cell took beside its own."""
        before = (
            measures.eager_wall_us(self.cell) if self.paired else measures.wall_us(self.baseline)
        )
        after = measures.wall_us(self.cell)
        return None if before is None or after is None else (before, after)
