"""A run as two tables: every figure of every cell, and the speed-ups as a heat map."""

from functools import partial

from compiletui.profiling.backends import EAGER
from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.runs.run import Cell
from compiletui.profiling.views.runs.matrix import column_name, matrix
from compiletui.profiling.views.table import Kind
from compiletui.tui.results import cell_text
from compiletui.tui.results.snapshot import RunSnapshot
from compiletui.tui.results.watcher import RunWatcher
from compiletui.tui.tables.layouts import told_apart
from compiletui.tui.tables.rows import TableLayout, ViewRows
from compiletui.tui.tables.tab import ViewTab
from compiletui.tui.toolkit.drawing import charts
from compiletui.tui.toolkit.drawing.names import shorten_all
from compiletui.tui.toolkit.drawing.spans import Line, fit, line, styled
from compiletui.tui.toolkit.drawing.style import Style
from compiletui.tui.toolkit.widgets.document import Content
from compiletui.tui.toolkit.widgets.grid import Grid
from compiletui.workloads.suites import SUITES

_LONGEST_TITLE = 22
_FIGURES = ("wall_us", "busy_us", "compile_s", "kernels", "latency_us", "peak_bytes")


class SnapshotRows(ViewRows):
    """Rows that keep the snapshot they were made from, since the run moves on."""

    snapshot: RunSnapshot


class SummaryTab(ViewTab):
    """The `summary` view, with a row for each cell."""

    def __init__(self, watcher: RunWatcher) -> None:
        super().__init__("Cells")
        self._watcher = watcher

    def fetch(self) -> ViewRows:
        snapshot = self._watcher.snapshot

        labels = tuple(map(snapshot.label, snapshot.cells))
        backends = tuple(cell.plan.backend for cell in snapshot.cells)

        def eager_time(rows: ViewRows, row: int, width: int) -> Line:
            if backends[row] == EAGER:
                return []
            return rows.painted(rows.value(row, "eager_wall_us"), "eager_wall_us", Style.FAINT)

        def gain(rows: ViewRows, row: int, width: int) -> Line:
            cell = snapshot.cells[row]
            return cell_text.verdict(cell, snapshot.figures[cell.plan.id], snapshot.against)

        suite = SUITES.get(snapshot.plan.suite or "")
        figures = tuple(dict.fromkeys((*(suite.columns if suite else ()), *_FIGURES)))
        if snapshot.against == EAGER:
            # A speed-up is the ratio of these two times, so they stand together.
            figures = tuple(dict.fromkeys(("eager_wall_us", "wall_us", *figures)))
        layout = TableLayout(
            ("workload", "backend", "speedup", *figures, "bar"),
            merged=("speedup_low", "speedup_high"),
            optional=(*figures, "bar"),
            name="workload",
            bar="speedup",
            painters={
                "workload": told_apart(labels),
                "backend": told_apart(backends),
                "speedup": gain,
                "eager_wall_us": eager_time,
            },
            titles={"eager_wall_us": "eager"},
            always=("speedup",),
        )
        rows = SnapshotRows(snapshot.summary, layout)
        rows.snapshot = snapshot
        return rows

    @property
    def cell(self) -> Cell | None:
        rows, row = self.rows, self.table.row
        return (
            rows.snapshot.cells[row] if isinstance(rows, SnapshotRows) and row is not None else None
        )

    def describe(self, rows: ViewRows, row: int) -> Content:
        assert isinstance(rows, SnapshotRows)
        return partial(_described, rows.snapshot, rows.snapshot.cells[row])


class MatrixTab(ViewTab):
    """The `matrix` view, with each speed-up coloured by its size."""

    def __init__(self, watcher: RunWatcher) -> None:
        self.grid = Grid("Matrix")
        super().__init__("Matrix", self.grid)
        self.grid.when_empty = "There is nothing to compare. Press a to add a backend."
        self._watcher = watcher

    def fetch(self) -> ViewRows:
        snapshot = self._watcher.snapshot
        selection = Selection(against=None if snapshot.against == EAGER else snapshot.against)
        view = matrix(snapshot.profiles, selection)
        ratios = [column.name for column in view.columns if column.kind is Kind.RATIO]

        workloads = tuple(view.frame["workload"])
        titles = shorten_all(tuple(ratios), _LONGEST_TITLE)

        def name(rows: ViewRows, row: int, width: int) -> Line:
            over = rows.text(row, "against")
            note = f" over {over}" if over != snapshot.against else ""
            workload = shorten_all(workloads, width - len(note))[workloads[row]]
            return line(workload, (note, Style.FAINT))

        def tile(column: str, rows: ViewRows, row: int, width: int) -> Line:
            width = min(width, max(len(titles[column]) + 1, 9))
            if (ratio := rows.value(row, column)) is None:
                return [("- ", Style.FAINT)]
            return styled(fit(line(rows.text(row, column), " "), width, True), charts.heat(ratio))

        painters = {"workload": name} | {column: partial(tile, column) for column in ratios}
        layout = TableLayout(
            ("workload", *ratios), painters=painters, titles=titles, always=tuple(ratios)
        )
        rows = SnapshotRows(view, layout)
        rows.snapshot = snapshot
        return rows

    @property
    def cell(self) -> Cell | None:
        rows, field = self.rows, self.grid.field
        if not isinstance(rows, SnapshotRows) or field is None:
            return None
        found = (
            cell
            for cell in rows.snapshot.cells
            if cell.plan.workload == self.here("workload")
            and column_name(cell, rows.snapshot.swept) == field.name
        )
        return next(found, None)

    def sync_panes(self) -> None:
        rows, cell = self.rows, self.cell
        if isinstance(rows, SnapshotRows) and cell:
            self.detail.show(partial(_described, rows.snapshot, cell), top=self.detail.top)
        else:
            self.detail.show_placeholder("")


def _described(snapshot: RunSnapshot, cell: Cell, width: int) -> list[Line]:
    figures = snapshot.figures[cell.plan.id]
    return [
        [(cell.title, Style.STRONG)],
        *cell_text.description(cell, figures, snapshot.against, width),
    ]
