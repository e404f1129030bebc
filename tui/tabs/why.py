"""Whether a cell is faster, and where the difference comes from."""

from textual.app import ComposeResult

from compiletui.tui.drawing import cells
from compiletui.tui.drawing.race import race
from compiletui.tui.drawing.spans import Line, line
from compiletui.tui.subject import CellSubject, Scope
from compiletui.tui.tabs.compared import ComparedTab
from compiletui.tui.watch import Watch
from compiletui.tui.widgets.canvas import Banner


class WhyTab(ComparedTab):
    def __init__(self, scope: Scope, watched: Watch) -> None:
        super().__init__("Why", scope, "families")
        self.remove_class("detailed")
        self._watched = watched

    def compose(self) -> ComposeResult:
        yield Banner(self._headline)
        yield from self.panes

    def _headline(self, width: int) -> list[Line]:
        subject, board = self.scope.subject, self._watched.board
        assert isinstance(subject, CellSubject)
        most = 3 if self.app.size.height < 36 else 8
        lines = race(board, subject.cell, most, width - 2) + cells.trouble(subject.cell, width - 2)
        return [line(" ", *row) for row in lines]
