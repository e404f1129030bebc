"""The speed-up on each shape of a workload's inputs."""

from compiletui.profiling.views import gains
from compiletui.tui.explorer.subject import Subject
from compiletui.tui.explorer.view_tab import NamedViewTab
from compiletui.tui.results import cell_text
from compiletui.tui.tables.rows import TableLayout, ViewRows
from compiletui.tui.toolkit.drawing.spans import Line


class InputsTab(NamedViewTab):
    """The `inputs` view, with each speed-up worded as in the run's grid."""

    def __init__(self, subject: Subject) -> None:
        super().__init__(subject, "inputs")
        self.table.when_empty = "No shape was timed apart from the others."

    def fetch(self) -> ViewRows:
        def speedup(rows: ViewRows, row: int, width: int) -> Line:
            return cell_text.speedup({name: rows.value(row, name) for name in gains.COLUMN_NAMES})

        layout = TableLayout(
            ("shapes", "speedup", "eager_wall_us", "wall_us", "inputs", "bar"),
            optional=("inputs", "bar"),
            name="shapes",
            bar="speedup",
            titles={"eager_wall_us": "eager"},
            painters={"speedup": speedup},
            merged=gains.COLUMN_NAMES,
        )
        return ViewRows(self.subject.view("inputs"), layout)
