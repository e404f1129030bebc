"""One cell of a run, explored against its baseline."""

from collections.abc import Sequence

from compiletui.profiling.backends import EAGER
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.state import Status
from compiletui.profiling.runs.run import Cell
from compiletui.tui.actions import action
from compiletui.tui.drawing import cells
from compiletui.tui.drawing.spans import Line
from compiletui.tui.screens.explorer import Explorer
from compiletui.tui.screens.snippet import snippet_dialog
from compiletui.tui.subject import CellScope, CellSubject
from compiletui.tui.tabs.compiling import CompileTab
from compiletui.tui.tabs.fusion import FusionTab
from compiletui.tui.tabs.log import LogTab
from compiletui.tui.tabs.places import LayersTab, SourceTab
from compiletui.tui.tabs.tab import Tab
from compiletui.tui.tabs.timing import TimingTab
from compiletui.tui.tabs.why import WhyTab
from compiletui.tui.watch import Watch


class CellPage(Explorer):
    scope: CellScope

    def __init__(self, watched: Watch, cell: Cell) -> None:
        self.watched = watched
        self.cell = cell
        self._shown = self._situation()
        super().__init__(self._crumb(), CellScope(self._subject()))
        self.tab = self._natural_tab()

    def make_tabs(self) -> Sequence[Tab]:
        self.why = WhyTab(self.scope, self.watched)
        self.output = LogTab(lambda: self.cell.log(), self._ending)
        scope = self.scope
        places = FusionTab(scope), LayersTab(scope), SourceTab(scope)
        how = CompileTab(scope), TimingTab(scope, self.watched), self.output
        return [self.why, self.kernels, *places, self.timeline, *how]

    def on_mount(self) -> None:
        self.watched.listeners.append(self._update)

    def on_unmount(self) -> None:
        if self._update in self.watched.listeners:
            self.watched.listeners.remove(self._update)

    def warnings(self) -> tuple[Notice, ...]:
        state = self.cell.state
        wrong = Notice("wrong", f"Its results differ from eager's: {state.error}")
        own = (wrong,) * (state.status is Status.WRONG) + state.warnings
        return tuple(dict.fromkeys(own + self.tab.warnings))

    def _against(self) -> str:
        board = self.watched.board
        return board.against if board.against in board.siblings(self.cell) else EAGER

    def _subject(self) -> CellSubject:
        return CellSubject(self.watched.source, self.cell, self._against())

    def _crumb(self) -> str:
        backend, against = self.cell.plan.backend, self._against()
        versus = f" vs {against}" if against != backend else ""
        return f"{self.watched.board.label(self.cell)}: {backend}{versus}"

    def _natural_tab(self) -> Tab:
        if not self.cell.state.status.measured:
            return self.output
        alone = self.cell.profiled and not self.scope.subject.compared
        return self.kernels if alone else self.why

    def _situation(self) -> tuple[object, ...]:
        baseline = self.watched.board.siblings(self.cell).get(self._against())
        return (
            self.cell.plan.id,
            self.cell.state.status,
            self._against(),
            baseline and baseline.state.status,
        )

    def _ending(self, width: int) -> list[Line]:
        finished = self.cell.state.status.finished
        return cells.trouble(self.cell, width) if finished else [cells.status(self.cell.state)]

    def _update(self, changed: bool) -> None:
        self._go_to(self.watched.board.cell(self.cell.plan.id) or self.cell)
        if not self.cell.state.status.finished:
            self.output.outdate()

    def _go_to(self, cell: Cell) -> None:
        was_measured, self.cell = self.cell.state.status.measured, cell
        if self._shown != (now := self._situation()):
            self._shown, self.crumb = now, self._crumb()
            self.change_subject(self._subject())
            if was_measured != cell.state.status.measured:
                self.show_tab(self._natural_tab())

    def _turn(self, step: int) -> None:
        siblings = self.watched.board.siblings(self.cell)
        names = list(siblings)
        self._go_to(siblings[names[(names.index(self.cell.plan.backend) + step) % len(names)]])

    @action("b", "baseline", "Choose the backend to compare with", footer=5)
    def choose_baseline(self) -> None:
        self.watched.choose_baseline(list(self.watched.board.siblings(self.cell)))

    @action("u", "use it", "Show the lines to paste into your own code", footer=3)
    def show_snippet(self) -> None:
        self.shell.show(snippet_dialog(self.cell))

    @action("]", "next backend", "The same work on the next backend", footer=4)
    def next_backend(self) -> None:
        self._turn(1)

    @action("[", "previous backend", "The same work on the previous backend")
    def previous_backend(self) -> None:
        self._turn(-1)
