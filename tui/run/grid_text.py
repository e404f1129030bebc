"""What each cell of the run's grid says, in as much detail as its width allows."""

from compiletui.profiling.backends import EAGER
from compiletui.profiling.runs.run import Cell
from compiletui.profiling.views.column_units import ColumnUnit
from compiletui.profiling.views.table import Kind
from compiletui.tui.results import cell_text
from compiletui.tui.results.snapshot import RunSnapshot
from compiletui.tui.toolkit.drawing.spans import Line, line, spread, width_of
from compiletui.tui.toolkit.drawing.style import Style

_SPEEDUP_WIDTH = len("10.00x faster")
_INTERVAL_WIDTH = len(" [10.00, 10.00]")


class GridText:
    """Words a snapshot's results. All their times share one unit."""

    def __init__(self, snapshot: RunSnapshot) -> None:
        self._snapshot = snapshot
        rows = snapshot.figures.values()
        times = [row[name] for row in rows for name in ("wall_us", "eager_wall_us")]
        self._unit = ColumnUnit.of(Kind.MICROS, times)
        self._time_width = max((len(self._unit.show(time)) for time in times), default=0)
        self._pair_width = 2 * self._time_width + 2
        self.full_width = _SPEEDUP_WIDTH + _INTERVAL_WIDTH + self._pair_width

    @property
    def baseline_width(self) -> int:
        cells = (c for c in self._snapshot.cells if c.plan.backend == self._snapshot.against)
        return max((width_of(self.result(cell, 0)) for cell in cells), default=0)

    def result(self, cell: Cell, width: int) -> Line:
        """Returns the baseline's time, a speed-up, or how far the cell has come."""
        snapshot = self._snapshot
        figures = snapshot.figures[cell.plan.id]
        if not cell_text.has_result(cell, figures):
            return cell_text.status(cell.state)
        if cell.plan.backend == snapshot.against:
            return self._baseline(cell)
        if figures["speedup"] is None:
            return line(self._unit.show(figures["wall_us"]))
        times = self._pair(cell)
        for interval in (True, False):
            said = cell_text.speedup(figures, interval)
            needed = self.full_width if interval else _SPEEDUP_WIDTH + self._pair_width
            if width >= needed and width_of([*said, *times]) < width:
                return spread(said, times, width if interval else needed)
        return cell_text.speedup(figures, interval=width >= _SPEEDUP_WIDTH + _INTERVAL_WIDTH)

    def _baseline_us(self, cell: Cell) -> float | None:
        snapshot = self._snapshot
        if snapshot.against == EAGER:
            paired: float | None = snapshot.figures[cell.plan.id]["eager_wall_us"]
            return paired
        baseline = snapshot.profiles.find(cell.key.on(snapshot.against))
        return snapshot.figures[baseline.plan.id]["wall_us"] if baseline else None

    def _baseline(self, cell: Cell) -> Line:
        """Eager is timed beside every backend. Where those times differ, it shows their range."""
        figures = self._snapshot.figures
        own = figures[cell.plan.id]["wall_us"]
        others = [each for each in self._snapshot.siblings(cell).values() if each is not cell]
        times = [time for time in map(self._baseline_us, others) if time] or [own]
        if times == [None] or cell_text.agree(min(times), max(times)):
            return line(self._unit.show(times[0]))
        return line(f"{self._unit.number(min(times))} to {self._unit.show(max(times))}")

    def _pair(self, cell: Cell) -> Line:
        """The baseline's time and the cell's, if the speed-up is their ratio."""
        figures = self._snapshot.figures[cell.plan.id]
        before, after = self._baseline_us(cell), figures["wall_us"]
        # Against another backend it is a ratio of speed-ups, which cancels a drift in the host.
        paired = self._snapshot.against == EAGER
        if not (before and (paired or cell_text.agree(before / after, figures["speedup"]))):
            return []
        start = (f"{self._unit.number(before)} → ", Style.FAINT)
        return line(start, self._unit.show(after).rjust(self._time_width))
