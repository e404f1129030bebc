"""A tuning as it goes on, and what can be done with its answer."""

import time
from functools import partial

from compiletui.errors import UsageError
from compiletui.profiling.records.tuning import TuningStage
from compiletui.profiling.sources.runs import RunSource
from compiletui.profiling.tuning.request import TuneRequest, parse_budget
from compiletui.profiling.tuning.standings import Standings
from compiletui.profiling.tuning.unknown import cut_short, unknown_answer
from compiletui.profiling.views.runs.handover import is_won_by_a_backend
from compiletui.tui.common import diffs
from compiletui.tui.common.log import LogTab
from compiletui.tui.common.requests import OpenSources, StartTuning
from compiletui.tui.common.session import Session
from compiletui.tui.explorer.export import ask_and_report_run
from compiletui.tui.explorer.subject import device_context
from compiletui.tui.results.snapshot import RunSnapshot
from compiletui.tui.results.snippet import snippet_dialog
from compiletui.tui.results.watcher import OpenCell, RunWatcher
from compiletui.tui.toolkit.actions import action
from compiletui.tui.toolkit.dialogs.menu import Menu, Option
from compiletui.tui.toolkit.dialogs.prompt import Prompt
from compiletui.tui.toolkit.dialogs.reader import TextDialog
from compiletui.tui.toolkit.page import Page
from compiletui.tui.toolkit.tab import PageWarning, Tab
from compiletui.tui.tune.patch import PatchTab
from compiletui.tui.tune.tab import TuningTab

_RELOAD_S = 2
"""Finalists and edits are timed in runs of their own, whose progress only reading again shows."""


class TuningPage(Page):
    """The candidates of a tuning and, for a script, its patch and its output."""

    lasting_warnings = ("tuning-failed",)

    def __init__(self, session: Session, source: RunSource, snapshot: RunSnapshot) -> None:
        self.watcher = RunWatcher(session, source, snapshot)
        self.candidates = TuningTab(source.run)
        self.patch = PatchTab(self.watcher)
        tabs: list[Tab] = [self.candidates]
        if snapshot.plan.script and (snapshot.live or self._has_searched_edits()):
            tabs.insert(0, self.patch)
        if snapshot.plan.script:
            tabs.append(LogTab("Output", source.run.output))
        name = snapshot.cells[0].plan.workload if snapshot.cells else snapshot.plan.id
        super().__init__(f"Tuning {name}", tabs)
        self.tab = self._front = self._front_tab()
        self._reloaded = time.monotonic()
        self._show_device()

    def _has_searched_edits(self) -> bool:
        return self.watcher.source.run.folder.patches.path.exists()

    def _front_tab(self) -> Tab:
        has_patch_tab = self.patch in self.tabs and self._has_searched_edits()
        return self.patch if has_patch_tab and not self.watcher.snapshot.live else self.candidates

    @property
    def standings(self) -> Standings | None:
        """A tab is read only while it shows, so the current one has the newest."""
        of_patch = self.patch.handover.standings if self.patch.handover else None
        return of_patch if self.tab is self.patch else self.candidates.standings or of_patch

    def shows_itself(self, warning: PageWarning) -> bool:
        return self.tab is self.patch and warning.code in ("unverified-patch", "unwritten-edit")

    def on_mount(self) -> None:
        self.watcher.listeners.append(self._update)
        self.watcher.start(self.app, self)

    def _show_device(self) -> None:
        if cells := self.watcher.snapshot.cells:
            self.context = device_context(self.watcher.source.run, cells[0].plan.device)

    def _update(self, changed: bool) -> None:
        is_stale = time.monotonic() - self._reloaded > _RELOAD_S
        is_loading = self.app.jobs.is_running(self.tab, "load")
        if changed or (is_stale and not is_loading):
            self._reloaded = time.monotonic()
            self._show_device()
            for tab in self.tabs:
                tab.reload()
        # A user who has gone to another tab or page is left there.
        front = self._front_tab()
        if self.tab is self._front and self.app.screen is self:
            self.show_tab(front)
        self._front = front

    def _can_go_on(self) -> bool:
        standings = self.standings
        if standings is None or self.watcher.snapshot.live:
            return False
        return standings.stage is not TuningStage.COMPLETE or bool(cut_short(standings))

    def _has_code(self) -> bool:
        """Where edits were searched, the script as it stands is nothing to paste."""
        standings = self.standings
        if standings and standings.edits:
            return is_won_by_a_backend(standings)
        return bool(standings and standings.winner)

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
        "enter",
        "comparison",
        "Open this trial's comparison",
        footer=9,
        when=lambda page: page.tab is page.candidates and page.candidates.trial,
    )
    def open_trial(self) -> None:
        result = self.candidates.trial
        assert result is not None
        if result.trial.error:
            raise UsageError(f"This trial never ran: {result.trial.error}")
        folder = self.watcher.source.run.folder.trial(result.number)
        self.app.request(OpenSources((str(folder.path),)))

    @action(
        "a",
        "candidates",
        "List all that was tried",
        footer=8,
        when=lambda page: page.tab is page.patch,
    )
    def show_candidates(self) -> None:
        self.show_tab(self.candidates)

    @action(
        "u",
        "whole patch",
        "Show all the edits together",
        footer=4,
        when=lambda page: page.standings and page.standings.patch,
    )
    def show_patch(self) -> None:
        if self.standings and (result := self.standings.patch):
            diff = result.trial.diff
            copies = None if result.trial.is_masked else diff
            self.app.show(TextDialog("The whole patch", partial(diffs.drawn, diff), copies))

    @action(
        "u",
        "code to paste",
        "Show the best candidate's lines to paste into your own code",
        footer=9,
        when=_has_code,
        why_not="No candidate has code to paste.",
    )
    def show_code(self) -> None:
        if (standings := self.standings) and (winner := standings.winner):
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

        standings = self.standings
        budget = f"{standings.tuning.budget_s:g}" if standings else ""
        unknown = unknown_answer(standings) if standings else None
        if unknown and unknown.budget_s:
            budget = str(unknown.budget_s)
        hint = "How many more seconds it may take."
        if self.watcher.snapshot.plan.script:
            hint += " The script runs again for each candidate."
        self.app.show(Prompt("Go on tuning", hint, start, text=budget, check=parse_budget))

    @action("e r", "report", "Write a report of the tuning, as a page or as Markdown", footer=3)
    def write_report(self) -> None:
        ask_and_report_run(self.app, RunSource(self.watcher.source.run))

    @action("c", "command", "Copy the command line that makes this tuning")
    def copy_command(self) -> None:
        self.app.copy(self.watcher.snapshot.plan.command)
