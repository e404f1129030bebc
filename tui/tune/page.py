"""A tuning as it goes on, and what can be done with its answer."""

import time
from functools import partial

from compiletui.errors import UsageError
from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.records.tuning import TuningStage
from compiletui.profiling.report.writing import export_report
from compiletui.profiling.sources.runs import RunSource
from compiletui.profiling.tuning.request import TuneRequest, parse_budget
from compiletui.profiling.tuning.unknown import cut_short, unknown_answer
from compiletui.tui.common.log import LogTab
from compiletui.tui.common.requests import StartTuning
from compiletui.tui.common.session import Session
from compiletui.tui.explorer.export import ask_and_report
from compiletui.tui.explorer.subject import device_context
from compiletui.tui.results.snapshot import RunSnapshot
from compiletui.tui.results.snippet import snippet_dialog
from compiletui.tui.results.watcher import OpenCell, RunWatcher
from compiletui.tui.toolkit.actions import action
from compiletui.tui.toolkit.dialogs.menu import Menu, Option
from compiletui.tui.toolkit.dialogs.prompt import Prompt
from compiletui.tui.toolkit.page import Page
from compiletui.tui.toolkit.tab import Tab
from compiletui.tui.tune.tab import TuningTab

_RELOAD_S = 2
"""Finalists are timed in runs of their own, whose progress only reading them again shows."""


class TuningPage(Page):
    """The candidates of a tuning and, for a script, its output."""

    lasting_warnings = ("tuning-failed",)

    def __init__(self, session: Session, source: RunSource, snapshot: RunSnapshot) -> None:
        self.watcher = RunWatcher(session, source, snapshot)
        self.candidates = TuningTab(source.run)
        tabs: list[Tab] = [self.candidates]
        if snapshot.plan.script:
            tabs.append(LogTab("Output", source.run.output))
        name = snapshot.cells[0].plan.workload if snapshot.cells else snapshot.plan.id
        super().__init__(f"Tuning {name}", tabs)
        self._reloaded = time.monotonic()
        self._show_device()

    def on_mount(self) -> None:
        self.watcher.listeners.append(self._update)
        self.watcher.start(self.app, self)

    def _show_device(self) -> None:
        if cells := self.watcher.snapshot.cells:
            self.context = device_context(self.watcher.source.run, cells[0].plan.device)

    def _update(self, changed: bool) -> None:
        is_due = time.monotonic() - self._reloaded > _RELOAD_S and not self.app.jobs.is_running(
            self.tab, "load"
        )
        if changed or is_due:
            self._reloaded = time.monotonic()
            self._show_device()
            for tab in self.tabs:
                tab.reload()

    def _can_go_on(self) -> bool:
        standings = self.candidates.standings
        if standings is None or self.watcher.snapshot.live:
            return False
        return standings.stage is not TuningStage.COMPLETE or bool(cut_short(standings))

    @action(
        "enter",
        "why",
        "Explain this candidate against eager",
        footer=9,
        when=lambda page: page.tab is page.candidates and page.candidates.cell,
    )
    def open_cell(self) -> None:
        wanted = self.candidates.cell
        # The table can be a moment ahead of the snapshot that a cell's page works from.
        if not (cell := wanted and self.watcher.snapshot.cell(wanted.plan.id)):
            raise UsageError("This candidate has only just been added. Try again in a moment.")
        self.app.request(OpenCell(self.watcher, cell))

    @action(
        "u",
        "code to paste",
        "Show the best candidate's lines to paste into your own code",
        footer=9,
        when=lambda page: page.candidates.standings and page.candidates.standings.winner,
        why_not="There is no best candidate yet.",
    )
    def show_code(self) -> None:
        if (standings := self.candidates.standings) and (winner := standings.winner):
            self.app.show(snippet_dialog(standings.run, winner.cell, winner.result.candidate.title))

    @action(
        "x",
        "stop and keep the best",
        "Stop searching, and keep the best so far",
        footer=8,
        when=lambda page: page.watcher.snapshot.live,
        why_not="The tuning has ended, so there is nothing to stop.",
    )
    def stop(self) -> None:
        def stop() -> None:
            self.watcher.source.run.cancel()
            self.app.say("Stopping. The best so far stays, and R goes on later.")

        options = [Option("Stop it", stop, "the best so far stays"), Option("Go on", lambda: None)]
        self.app.show(Menu("Stop the tuning?", options))

    @action(
        "R",
        "go on",
        "Go on searching, with a new budget",
        footer=7,
        when=_can_go_on,
        why_not="There is nothing to resume: the tuning is still going, or has tried everything.",
    )
    def resume(self) -> None:
        def start(text: str) -> None:
            request = TuneRequest(resume=str(self.watcher.source.path), budget_s=parse_budget(text))
            self.app.request(StartTuning(request, in_place=True))

        script = (
            " The script runs again for each candidate."
            if self.watcher.snapshot.plan.script
            else ""
        )
        standings = self.candidates.standings
        budget = f"{standings.tuning.budget_s:g}" if standings else ""
        unknown = unknown_answer(standings) if standings else None
        if unknown and unknown.budget_s:
            budget = str(unknown.budget_s)
        hint = f"How many more seconds it may take.{script}"
        self.app.show(Prompt("Go on tuning", hint, start, text=budget, check=parse_budget))

    @action("e", "report", "Write a report of the tuning, as a page or as Markdown", footer=3)
    def write_report(self) -> None:
        export = partial(export_report, RunSource(self.watcher.source.run), Selection())
        ask_and_report(self.app, self.watcher.snapshot.plan.id, export)

    @action("c", "command", "Copy the command line that makes this tuning")
    def copy_command(self) -> None:
        self.app.copy(self.watcher.snapshot.plan.command)
