"""A watched job, while it runs and afterwards. Nothing on this page can stop the job."""

import asyncio
from dataclasses import replace

from compiletui.profiling.analysis.watch.findings import JobHealth
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.watch.watched import WatchedProfile
from compiletui.profiling.runs.watching.asking import ask_for_profile
from compiletui.profiling.sources.watched import WatchSource
from compiletui.profiling.views.watch.profiles import profiles
from compiletui.profiling.views.watch.progress import progress
from compiletui.profiling.views.watch.state import state_word
from compiletui.tui.common.requests import OpenSources
from compiletui.tui.explorer.export import ask_and_report_run
from compiletui.tui.tables.rows import TableLayout
from compiletui.tui.tables.tab import PlainViewTab
from compiletui.tui.toolkit.actions import action
from compiletui.tui.toolkit.dialogs.waiting import Progress, ProgressDialog
from compiletui.tui.toolkit.drawing.style import Style
from compiletui.tui.toolkit.jobs import in_thread
from compiletui.tui.toolkit.page import Page
from compiletui.tui.watch.job import WatchTab
from compiletui.tui.watch.profiles import ProfilesTab

_POLL_S = 1.0


class WatchPage(Page):
    """The job, its history as a table, and its profiles."""

    def __init__(self, source: WatchSource, health: JobHealth) -> None:
        self._source, self._health = source, health
        self._job = WatchTab(source.run, health)
        newest_first = TableLayout(sorted_by="step")
        self._progress = PlainViewTab("Progress", lambda: progress(self._health), newest_first)
        self._profiles = ProfilesTab(lambda: profiles(self._health))
        super().__init__(f"Watch {health.name}", [self._job, self._progress, self._profiles])
        self._show(health)

    def on_mount(self) -> None:
        self.app.spawn(self, "poll", self._poll)

    def warnings(self) -> tuple[Notice, ...]:
        return self._health.warnings

    def _is_live(self) -> bool:
        return self._health.job.is_running

    async def _poll(self) -> None:
        """A job that is out of sight may only be silent for a while, so it is still looked for."""
        while self._is_live() or self._health.job.exit_code is None:
            await asyncio.sleep(_POLL_S)
            if self.is_current:
                health = await in_thread(self._source.health)
                self._show(replace(health, rank=self._health.rank))
                self.app.redraw()

    def _show(self, health: JobHealth) -> None:
        if health.job.profiles != self._health.job.profiles:
            self._profiles.reload()
        self._health = health
        self._job.show(health)
        self._progress.reload()
        state = state_word(health.job)
        self.context = [[(state, Style.GOOD if self._is_live() else Style.FAINT)]]

    @action(
        "p",
        "profile now",
        "Profile the job's next steps, and open the profile",
        footer=9,
        when=_is_live,
        why_not="The job has ended, so it has no steps left to profile.",
    )
    def profile_now(self) -> None:
        def ask(report: Progress) -> WatchedProfile:
            def is_cancelled() -> bool:
                report(0.0)  # It raises once the user has given up.
                return False

            return ask_for_profile(self._source.run, is_cancelled)

        def show(taken: WatchedProfile) -> None:
            self.app.request(OpenSources((str(taken.path),)))

        self.app.show(ProgressDialog("Profiling the next steps", ask, show))

    @action(
        "r",
        "rank",
        "Show the next rank's history",
        footer=4,
        when=lambda page: page._health.paces[1:],
        why_not="This job has only one rank.",
    )
    def next_rank(self) -> None:
        paces = self._health.paces
        shown = next(index for index, pace in enumerate(paces) if pace is self._health.shown_pace)
        following = paces[(shown + 1) % len(paces)]
        self._show(replace(self._health, rank=following.rank.status.rank))

    @action("e", "report", "Write a report, as a page or as Markdown", footer=4)
    def write_report(self) -> None:
        ask_and_report_run(self.app, self._source)

    @action("q", "leave it running", "Quit. The job goes on", footer=8, when=_is_live)
    def leave(self) -> None:
        self.app.leave()
