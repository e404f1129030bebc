"""One cell against its baseline, with everything derived from the two worked out once."""

from dataclasses import dataclass

from compiletui.profiling.analysis import measures
from compiletui.profiling.records.environment import Device
from compiletui.profiling.runs.run import Cell
from compiletui.profiling.trace.model import Trace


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
