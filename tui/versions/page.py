"""Two versions of a job, as they are compared and afterwards."""

import shlex
from functools import partial
from pathlib import Path

from compiletui.errors import UsageError
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.versions.training import TrainingCheck
from compiletui.profiling.runs.versions.result import VersionsResult
from compiletui.profiling.sources.runs import RunSource, VersionsSource
from compiletui.profiling.views.versions import wording
from compiletui.tui.common.log import LogTab
from compiletui.tui.common.session import Session
from compiletui.tui.explorer.export import ask_and_report_run
from compiletui.tui.explorer.page import ExplorerPage
from compiletui.tui.explorer.subject import Subject, device_context
from compiletui.tui.results import cell_text
from compiletui.tui.results.snapshot import RunSnapshot
from compiletui.tui.results.watcher import RunWatcher
from compiletui.tui.toolkit import outside_editor
from compiletui.tui.toolkit.actions import action
from compiletui.tui.toolkit.dialogs.menu import Menu, Option
from compiletui.tui.toolkit.dialogs.reader import TextDialog
from compiletui.tui.toolkit.dialogs.waiting import ProgressDialog
from compiletui.tui.toolkit.drawing.facts import Fact, listed
from compiletui.tui.toolkit.drawing.spans import Line
from compiletui.tui.toolkit.page import Page
from compiletui.tui.versions.tab import VersionsTab


class VersionsPage(Page):
    """The verdict and each version's log. Enter explains the change in time."""

    def __init__(self, session: Session, source: RunSource, snapshot: RunSnapshot) -> None:
        self.watcher = RunWatcher(session, source, snapshot)
        self.verdict = VersionsTab(source.run)
        self._logs = [
            LogTab(f"Log {cell.plan.version}", cell.log, partial(self._ending, side))
            for side, cell in enumerate(snapshot.cells)
        ]
        name = snapshot.cells[0].plan.workload
        super().__init__(f"Compare {name}", [self.verdict, *self._logs])
        self._show_device()

    def on_mount(self) -> None:
        self.watcher.listeners.append(self._update)
        self.watcher.start(self.app, self)

    def warnings(self) -> tuple[Notice, ...]:
        return self.verdict.notices

    def _show_device(self) -> None:
        device = self.watcher.snapshot.cells[0].plan.device
        self.context = device_context(self.watcher.source.run, device)

    def _update(self, changed: bool) -> None:
        if changed:
            self._show_device()
        for tab in self.tabs if changed else self._logs:
            tab.reload()

    def _ending(self, side: int, width: int) -> list[Line]:
        state = self.watcher.snapshot.cells[side].state
        return listed([("status", cell_text.status(state)), ("cause", state.error or "")], width)

    def _difference(self) -> TrainingCheck | None:
        """The verdict, if it names a line."""
        training = self.verdict.result.training if self.verdict.result else None
        return training if training and training.file and training.line else None

    @action("enter", "why", "Explain the change in time, by kind of work and by line", footer=9)
    def explain(self) -> None:
        snapshot = self.watcher.snapshot
        if not all(cell.profiled for cell in snapshot.cells):
            when = "have not been profiled yet" if snapshot.live else "were not both profiled"
            raise UsageError(f"The versions {when}, so the time cannot be explained.")
        subject = Subject.of_versions(snapshot.profiles)
        self.app.show(
            ProgressDialog(
                "Reading both profiles",
                lambda progress: subject.views(),
                lambda views: self.app.show(ExplorerPage("after vs before", subject, views)),
            )
        )

    @action(
        "E",
        "edit",
        "Open the line of the first difference in $EDITOR",
        footer=8,
        when=_difference,
        why_not="No line is known at which the versions differ.",
    )
    def edit(self) -> None:
        training = self._difference()
        if training and training.file and training.line:
            file = Path(self.watcher.snapshot.plan.directory, training.file)
            outside_editor.edit(self.app, file, training.line)

    @action(
        "i",
        "details",
        "Show what was compared, and how",
        footer=7,
        when=lambda page: page.verdict.result,
    )
    def show_details(self) -> None:
        if result := self.verdict.result:
            self.app.show(TextDialog("What was compared", partial(listed, _details(result))))

    @action(
        "x",
        "cancel",
        "Stop both versions",
        footer=8,
        when=lambda page: page.watcher.snapshot.live,
        why_not="The comparison has ended, so there is nothing to cancel.",
    )
    def cancel_run(self) -> None:
        stop = Option("Stop it", self.watcher.source.run.cancel, "a verdict that is known stays")
        self.app.show(Menu("Stop the comparison?", [stop, Option("Go on", lambda: None)]))

    @action("e", "report", "Write a report, as a page or as Markdown for a pull request", footer=6)
    def write_report(self) -> None:
        ask_and_report_run(self.app, VersionsSource(self.watcher.source.run))

    @action("c", "command", "Copy the command line that makes this comparison")
    def copy_command(self) -> None:
        self.app.copy(self.watcher.snapshot.plan.command)


def _details(result: VersionsResult) -> list[Fact]:
    versions, script, training = result.versions, result.plan.script, result.training
    assert script is not None
    return [
        ("before", f"{versions.before}: {shlex.join(versions.before_arguments)}"),
        ("after", f"{versions.after}: {shlex.join(script.arguments)}"),
        ("edited", ", ".join(versions.edited_files)),
        ("folder", result.plan.directory),
        ("a step is", script.step or ""),
        ("allowed", ", ".join(versions.allow)),
        (f"check {result.outcome}", wording.reason(result) or ""),
        ("method", (training.method or "") if training else ""),
        ("stopped", wording.why_it_stopped(result) or ""),
    ]
