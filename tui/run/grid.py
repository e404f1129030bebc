"""The run's cells as work by backend, filling in as they finish."""

from collections import Counter
from functools import partial

from compiletui.profiling.runs.run import Cell
from compiletui.tui.results import cell_text
from compiletui.tui.results.snapshot import RunSnapshot
from compiletui.tui.run.grid_text import GridText
from compiletui.tui.toolkit.drawing.names import shorten_all
from compiletui.tui.toolkit.drawing.spans import Line, line
from compiletui.tui.toolkit.rows import Field, ListRows
from compiletui.tui.toolkit.tab import Tab
from compiletui.tui.toolkit.widgets.document import Document
from compiletui.tui.toolkit.widgets.grid import Grid

_MOST_BACKENDS_ACROSS = 4
_COLUMN = 15
_BASELINE_COLUMN = 11
_LONGEST_TITLE = 28
_BASELINE_HELP = (
    "The baseline's wall time per step, with steps back to back and no profiler. Every cell times "
    "eager again, in alternation with itself, so this can be a range."
)
_SPEEDUP_HELP = (
    "The speed-up in wall time, its 95% interval, and the two times that it is the ratio of. "
    "It is noise when the interval holds 1 or "
    "the difference is under 2%. A cell whose results differ from eager's is WRONG, and has none."
)


class GridTab(Tab):
    """One result for each workload and backend, with the current cell described below."""

    def __init__(self, snapshot: RunSnapshot) -> None:
        self.grid = Grid()
        self.detail = Document(classes="cell")
        super().__init__("Grid", self.grid, self.detail)
        self._lines: dict[str, dict[str, Cell]] = {}
        self._described: Cell | None = None
        self.update(snapshot)
        if first := next((c for c in snapshot.cells if c.plan.backend != snapshot.against), None):
            self.go_to(first)

    def update(self, snapshot: RunSnapshot) -> None:
        here = self.cell
        self.snapshot, self._text = snapshot, GridText(snapshot)
        # One workload on many backends reads better down the screen than across it.
        down = len(snapshot.backends) > max(_MOST_BACKENDS_ACROSS, len(snapshot.works))
        lines = self._lines = {}
        for label, work in snapshot.works.items():
            for backend, cell in work.items():
                row, column = (backend, label) if down else (label, backend)
                lines.setdefault(row, {})[column] = cell
        names = list(lines)
        widest = max(map(len, [*names, "workload"]))
        title = "backend" if down else "workload"

        def draw_name(row: int, width: int) -> Line:
            return line(shorten_all(tuple(names), width)[names[row]])

        first = Field("", title, draw_name, min(widest, 28), widest)
        titles = shorten_all(tuple(snapshot.works if down else snapshot.backends), _LONGEST_TITLE)
        others = [self._field(names, name, title) for name, title in titles.items()]
        self.grid.show(ListRows(names, [first, *others], str, str))
        statuses = Counter(cell.state.status.value for cell in snapshot.cells)
        self.grid.heading = ", ".join(f"{count} {status}" for status, count in statuses.items())
        if here and not self.grid.rows.query:
            self.go_to(here)

    @property
    def cell(self) -> Cell | None:
        row, field = self.grid.row, self.grid.field
        if row is None or field is None:
            return None
        return list(self._lines.values())[row].get(field.name)

    def go_to(self, wanted: Cell) -> None:
        for row, across in enumerate(self._lines.values()):
            for name, cell in across.items():
                if cell.plan.id == wanted.plan.id and self.grid.rows.select(row):
                    self.grid.column = [f.name for f in self.grid.rows.fields[1:]].index(name)

    def sync_panes(self) -> None:
        cell, snapshot = self.cell, self.snapshot
        if cell is None:
            self.detail.heading = ""
            self.detail.show_placeholder("No cell here. Press a to add a backend.")
            return
        self.detail.heading = cell.title
        content = partial(
            cell_text.description, cell, snapshot.figures[cell.plan.id], snapshot.against
        )
        self.detail.show(content, top=self.detail.top if cell is self._described else 0)
        self._described = cell

    def _field(self, rows: list[str], name: str, title: str) -> Field:
        snapshot, lines, text = self.snapshot, self._lines, self._text

        def draw(row: int, width: int) -> Line:
            cell = lines[rows[row]].get(name)
            return text.result(cell, width) if cell else []

        if name == snapshot.against:
            width = max(_BASELINE_COLUMN, len(title), text.baseline_width)
            return Field(name, title, draw, width, width, help=_BASELINE_HELP)
        width = max(_COLUMN, len(title))
        return Field(name, title, draw, width, text.full_width, help=_SPEEDUP_HELP)
