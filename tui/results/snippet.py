"""The lines that a user would paste into their own code to get a cell's result."""

from compiletui.profiling.profiles.cell import CellProfile
from compiletui.profiling.runs.run import Cell, Run
from compiletui.profiling.views.cells import snippet
from compiletui.tui.toolkit.dialogs.reader import TextDialog
from compiletui.tui.toolkit.drawing.highlight import highlight
from compiletui.tui.toolkit.drawing.spans import wrap


def snippet_dialog(run: Run, cell: Cell, title: str = "") -> TextDialog:
    code = snippet.of_cell(CellProfile(cell, run))
    lines = highlight(code)
    return TextDialog(
        f"Use {title or cell.plan.backend} in your own code",
        lambda width: [row for each in lines for row in wrap(each, width, 4)],
        copies=code,
    )
