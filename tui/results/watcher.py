"""Keeping up with a run folder, and asking a runner for more of it."""

import asyncio
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TypeVar

from compiletui.errors import UsageError
from compiletui.profiling.runs import recording, store, trust
from compiletui.profiling.runs.run import Cell, Run
from compiletui.profiling.runs.runner import Runner
from compiletui.profiling.sources.runs import RunSource
from compiletui.profiling.views import units
from compiletui.tui.common.requests import OpenSources
from compiletui.tui.common.session import Session
from compiletui.tui.results.snapshot import RunSnapshot
from compiletui.tui.toolkit.app import BaseApp, PageRequest
from compiletui.tui.toolkit.dialogs.menu import Menu, Option
from compiletui.tui.toolkit.dialogs.waiting import Progress, ProgressDialog
from compiletui.tui.toolkit.jobs import in_thread
from compiletui.workloads.parameters import Value

T = TypeVar("T")

_POLL_S = 0.5


class RunWatcher:
    """Keeps a run's snapshot up to date, and adds cells to the run.

    It polls only while the run is live, and analyses only when a cell's state has changed,
    because any work in this process disturbs the timing.
    """

    def __init__(self, session: Session, source: RunSource, snapshot: RunSnapshot) -> None:
        self._session = session
        self.source = source
        self.snapshot = snapshot
        self.against = snapshot.against
        self.listeners: list[Callable[[bool], None]] = []
        """Called after each look, with whether anything but the clock has changed."""

    def start(self, app: BaseApp, owner: object) -> None:
        """Starts polling. It stops when `owner`'s jobs are cancelled."""
        self._app, self._owner = app, owner
        if self.snapshot.live:
            self._session.watch(self.source.run, started_here=False)
            self.refresh()

    def refresh(self) -> None:
        self._app.spawn(self._owner, "poll", self._poll)

    async def _poll(self) -> None:
        while True:
            snapshot = await in_thread(partial(self.snapshot.updated, self.source, self.against))
            changed, self.snapshot = snapshot is not self.snapshot, snapshot
            for listener in list(self.listeners):
                listener(changed)
            if not snapshot.live:
                return
            self._app.redraw()
            await asyncio.sleep(_POLL_S)

    def choose_baseline(self, backends: Sequence[str]) -> None:
        def choose(backend: str) -> None:
            self.against = backend
            self._app.spawn(self._owner, "poll", self._poll, hold_keys=not self.snapshot.live)

        options = [Option(name, partial(choose, name)) for name in backends]
        self._app.show(Menu("Compare with", options, start=self.against))

    def add(
        self,
        beside: Sequence[Cell],
        backend: str,
        params: Mapping[str, Value] | None = None,
    ) -> None:
        """Measures the work of each cell in `beside` on one more backend."""
        run = self.source.run
        if not self.snapshot.plan.script:
            self._with_runner(lambda runner: runner.add(run, beside, backend, params), self._follow)
        elif params:
            raise UsageError(
                f"A script takes no parameters. Set {units.assignments(params)} in its code, and "
                "press r in the run's grid to record it again."
            )
        else:
            self._run_script(partial(recording.extend, run, [backend]), self._follow)

    def resume(self) -> None:
        if self.snapshot.plan.script:
            self._run_script(partial(recording.extend, self.source.run), self._follow)
        else:
            self._with_runner(lambda runner: runner.resume(self.source.run), self._follow)

    def repeat(self) -> None:
        def begun(run: Run) -> None:
            self._session.watch(run)
            self._app.request(OpenSources((str(run.folder.path),), in_place=True))

        if self.snapshot.plan.script:
            self._run_script(partial(recording.repeat, self.source.run), begun)
        else:
            self._with_runner(lambda runner: runner.repeat(self.source.run), begun)

    def of_rank(self, number: int) -> "RunWatcher":
        """Returns a watcher of one rank's measurements. It blocks, so call it on a thread."""
        source = self.source.rank(number)
        return RunWatcher(self._session, source, RunSnapshot.read(source, self.against))

    def _follow(self, result: object) -> None:
        self._session.watch(self.source.run)
        self.refresh()

    def _run_script(self, start: Callable[[], T], then: Callable[[T], None]) -> None:
        """Asks first, since it takes a while, and the layer holds back only files."""
        plan = self.snapshot.plan
        assert plan.script is not None
        starting = partial(ProgressDialog, "Starting the script", lambda _: start(), then)
        if not store.is_own(self.source.run):
            self._app.show(starting())  # It asks for consent, and shows the command too.
            return
        options = [
            Option("Run it", lambda: self._app.show(starting()), "its writes are thrown away"),
            Option("Cancel", lambda: None),
        ]
        preface = f"$ {shlex.join(plan.script.arguments)}\nin {plan.directory}"
        self._app.show(Menu("Run the script again?", options, preface))

    def _with_runner(self, request: Callable[[Runner], T], then: Callable[[T], None]) -> None:
        plan = self.snapshot.plan
        if not (plan.directory and Path(plan.directory).is_dir()):
            # The runner would say so too, but only after importing torch.
            how = f" To make it here: {plan.command}" if plan.command else ""
            raise UsageError(f"This run was made elsewhere, so nothing can be run from it.{how}")

        def work(progress: Progress) -> T:
            trust.require(self.source.run, uses_launcher=False)
            self._session.wait_for_torch(plan.python)
            progress(0)  # Raises if the user gave up meanwhile.
            return request(self._session.runner(plan.python))

        self._app.show(ProgressDialog("Starting: importing torch", work, then))


@dataclass(frozen=True)
class OpenCell(PageRequest):
    """Open the page of one cell of a run that is being watched."""

    watcher: RunWatcher
    cell: Cell
