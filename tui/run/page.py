"""A run: its cells as they finish, and what can be done to it."""

from collections.abc import Sequence
from functools import partial

from compiletui.profiling import backends
from compiletui.profiling.runs.run import Cell
from compiletui.profiling.sources.runs import RunSource, source_of
from compiletui.profiling.tuning.request import TuneRequest
from compiletui.tui.common.backend_options import BackendOptions
from compiletui.tui.common.log import LogTab
from compiletui.tui.common.requests import StartTuning
from compiletui.tui.common.session import Session
from compiletui.tui.common.tuning_form import TuningForm
from compiletui.tui.explorer.export import ask_and_report_run
from compiletui.tui.explorer.subject import device_context
from compiletui.tui.results.snapshot import RunSnapshot
from compiletui.tui.results.snippet import snippet_dialog
from compiletui.tui.results.watcher import OpenCell, RunWatcher
from compiletui.tui.run.grid import GridTab
from compiletui.tui.run.job import JobTab, PythonTab
from compiletui.tui.run.recording import JobRanksTab, ScriptGridTab
from compiletui.tui.run.summary import MatrixTab, SummaryTab
from compiletui.tui.run.tuning import tuning_of
from compiletui.tui.toolkit.actions import action
from compiletui.tui.toolkit.dialogs.menu import Menu, Option
from compiletui.tui.toolkit.dialogs.prompt import Prompt
from compiletui.tui.toolkit.page import Page
from compiletui.tui.toolkit.tab import PageWarning, Tab

_STILL_GOING = "The run is still going. Wait for it to end, or press x to cancel it."


class RunPage(Page):
    """A run's cells as a grid, a table and a heat map. A recording also has its job."""

    def __init__(self, session: Session, source: RunSource, snapshot: RunSnapshot) -> None:
        self.watcher = RunWatcher(session, source, snapshot)
        script = snapshot.plan.script
        self.grid = ScriptGridTab(snapshot) if script else GridTab(snapshot)
        self._job, self._python = JobTab(self.watcher), PythonTab(self.watcher)
        self._tables: list[Tab] = [SummaryTab(self.watcher), MatrixTab(self.watcher)]
        self._outputs: list[Tab] = (
            [LogTab("Output", source.run.output), self.grid] if script else []
        )
        self._ranks = JobRanksTab(self.watcher)
        tabs = [self.grid, *self._tables, *self._outputs[:1]]
        if script:
            tabs = [self._job, *tabs, self._python]
        super().__init__(snapshot.plan.suite or snapshot.plan.id, tabs)
        self.tab = self._front = self._front_tab()
        self._follow_plan()

    def all_tabs(self) -> Sequence[Tab]:
        return list(dict.fromkeys([*self.tabs, self._ranks]))

    def _front_tab(self) -> Tab:
        """A recording's job, unless it is still going or only its output can say what happened."""
        snapshot = self.watcher.snapshot
        has_result = any(cell.state.status.measured for cell in snapshot.cells)
        shows_job = snapshot.plan.script and has_result and not snapshot.live
        return self._job if shows_job else self.grid

    def _follow_job(self) -> None:
        """A user who has gone to another tab or page is left there."""
        for tab in (self._job, self._python):
            tab.invalidate()
        front = self._front_tab()
        if self.tab is self._front and self.app.screen is self:
            self.show_tab(front)
        self._front = front

    def _follow_plan(self) -> None:
        """A recording learns its device and its number of ranks only from the running script."""
        snapshot = self.watcher.snapshot
        if snapshot.cells:
            self.context = device_context(self.watcher.source.run, snapshot.cells[0].plan.device)
        script = snapshot.plan.script
        if script and script.ranks > 1 and self._ranks not in self.tabs:
            self.tabs.append(self._ranks)

    def on_mount(self) -> None:
        self.watcher.listeners.append(self._update)
        self.watcher.start(self.app, self)

    def _update(self, changed: bool) -> None:
        self.grid.update(self.watcher.snapshot)
        for tab in self._outputs:
            tab.reload()
        if not changed:
            return
        self._follow_plan()
        if self.watcher.snapshot.plan.script:
            self._follow_job()
        for tab in (*self._tables, self._ranks):
            tab.reload()

    def warnings(self) -> tuple[PageWarning, ...]:
        own = self.tab.warnings if self.tab is self._python else ()
        return (*own, *self.watcher.snapshot.warnings)

    def shows_itself(self, warning: PageWarning) -> bool:
        if self.cell is None or self._is_on_the_job():
            return False
        return any(warning.code == own.code for own in self.cell.state.warnings)

    @property
    def cell(self) -> Cell | None:
        tab = self.tab
        return tab.cell if isinstance(tab, JobTab | GridTab | SummaryTab | MatrixTab) else None

    def _live(self) -> bool:
        return self.watcher.snapshot.live

    def _idle(self) -> bool:
        return not self._live()

    def _unfinished(self) -> bool:
        return self._idle() and not all(
            c.state.status.measured for c in self.watcher.snapshot.cells
        )

    def _is_on_the_job(self) -> bool:
        return self.tab in (self._job, self._python)

    def _is_on_a_cell(self) -> bool:
        return self.cell is not None and not self._is_on_the_job()

    def _cell_to_tune(self) -> Cell | None:
        """All cells of a recording are of the same script."""
        snapshot = self.watcher.snapshot
        return snapshot.cells[0] if snapshot.plan.script else self.cell

    @action("enter", "open", "Explore this cell", footer=9, when=_is_on_a_cell)
    def open_cell(self) -> None:
        if cell := self.cell:
            self.app.request(OpenCell(self.watcher, cell))

    @action(
        "b",
        "baseline",
        "Choose the backend that the others are compared with",
        footer=5,
        when=lambda page: not page._is_on_the_job(),
        why_not="This tab is about the script as you run it. Tab 2 compares the backends.",
    )
    def choose_baseline(self) -> None:
        self.watcher.choose_baseline(self.watcher.snapshot.backends)

    @action(
        "x",
        "cancel",
        "Stop the run; finished cells stay",
        footer=7,
        when=_live,
        why_not="The run has ended, so there is nothing to cancel.",
    )
    def cancel_run(self) -> None:
        def stop() -> None:
            self.watcher.source.run.cancel()
            self.app.say("Stopping. Finished cells stay, and R runs the rest later.")

        options = [Option("Stop it", stop, "finished cells stay"), Option("Go on", lambda: None)]
        self.app.show(Menu("Stop the run?", options))

    @action(
        "a",
        "add backend",
        "Run the same work on one more backend",
        footer=5,
        when=_idle,
        why_not=_STILL_GOING,
    )
    def add_backend(self) -> None:
        snapshot, add = self.watcher.snapshot, self._add_everywhere
        hint = "A name with options, such as inductor+scope=blocks, or FILE.py:FUNCTION."
        ask = Prompt("Add a backend", hint, add, check=backends.BackendSpec.parse)
        options = [
            Option(name, partial(add, name), backend.description)
            for name, backend in backends.CATALOGUE.items()
            if name not in snapshot.backends
        ]
        options.append(Option("other…", lambda: self.app.show(ask), "with options, or your own"))
        self.app.show(Menu("Add a backend", options))

    def _add_everywhere(self, backend: str) -> None:
        works = self.watcher.snapshot.works.values()
        self.watcher.add([next(iter(work.values())) for work in works], backend)

    @action(
        "+",
        "options",
        "Run this cell's work again with other options, such as what to compile",
        footer=4,
        when=lambda page: page._idle() and page.cell,
        why_not="Move to a cell, once the run has ended: + runs it again with other options.",
    )
    def add_with_options(self) -> None:
        if cell := self.cell:
            BackendOptions(self.app, cell.plan.backend, partial(self.watcher.add, [cell])).show()

    @action(
        "R",
        "resume",
        "Run the cells that have no result",
        footer=6,
        when=_unfinished,
        why_not="There is nothing to resume: the run is still going, or every cell has a result.",
    )
    def resume(self) -> None:
        self.watcher.resume()

    @action(
        "u",
        "use it",
        "Show the lines to paste into your own code",
        footer=3,
        when=lambda page: page.cell,
    )
    def show_snippet(self) -> None:
        if self.cell:
            self.app.show(snippet_dialog(self.watcher.source.run, self.cell))

    @action(
        "r",
        "run again",
        "Run all of it again, as a new run",
        footer=4,
        when=_idle,
        why_not=_STILL_GOING,
    )
    def run_again(self) -> None:
        self.watcher.repeat()

    @action(
        "t",
        "tune",
        "Search for the fastest correct way to run this cell's work",
        footer=7,
        when=lambda page: page._idle() and page._cell_to_tune(),
        why_not="Move to a cell, once the run has ended: t tunes its work.",
    )
    def tune(self) -> None:
        def start(request: TuneRequest) -> None:
            self.app.request(StartTuning(request, taken_from=self.watcher.source.run))

        if cell := self._cell_to_tune():
            TuningForm(self.app, tuning_of(self.watcher.source.run, cell.plan), start).show()

    @action("e", "report", "Write a report of the whole run, as a page or as Markdown", footer=2)
    def write_report(self) -> None:
        ask_and_report_run(self.app, source_of(self.watcher.source.run))

    @action("y", "copy", "Copy the command line that makes this run")
    def copy_command(self) -> None:
        self.app.copy(self.watcher.snapshot.plan.command)
