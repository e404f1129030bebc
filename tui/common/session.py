"""The runners that this launch has started, and the runs that it is watching."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from compiletui.profiling.records.environment import Probe
    from compiletui.profiling.runs.request import Request
    from compiletui.profiling.runs.run import Run
    from compiletui.profiling.runs.runner import Runner


class Session:
    """One runner for each Python interpreter. Its methods block, so call them on a thread."""

    def __init__(self) -> None:
        self._runners: dict[str | None, Runner] = {}
        self._starting = threading.Lock()
        self._watched: dict[str, Run] = {}
        self._started: list[Run] = []

    def runner(self, python: str | None = None) -> Runner:
        from compiletui.profiling.runs.runner import Runner  # Not before the first frame.

        with self._starting:
            if python in self._runners and self._runners[python].ended:
                self._discard(python)
            if python not in self._runners:
                self._runners[python] = Runner(python)
            return self._runners[python]

    def probe(self, python: str | None, files: Sequence[str]) -> Probe:
        try:
            return self.runner(python).probe(files)
        except Exception:
            # The runner may have died. The next attempt gets a new one.
            self._discard(python)
            raise

    def wait_for_torch(self, python: str | None) -> None:
        if not self.runner(python).ready:
            self.probe(python, ())

    def start(self, request: Request) -> Run:
        run = self.runner(request.python).start(request)
        self.watch(run)
        return run

    def watch(self, run: Run, started_here: bool = True) -> None:
        self._watched[str(run.folder.path)] = run
        if started_here:
            self._started.append(run)

    def cancel_started(self) -> None:
        """Cancels the runs that this launch started. One that it only opened goes on."""
        for run in self._started:
            if run.live:
                run.cancel()

    def live_runs(self) -> list[Run]:
        return [run for run in list(self._watched.values()) if run.live]

    def close(self) -> None:
        for python in list(self._runners):
            self._discard(python)

    def _discard(self, python: str | None) -> None:
        if runner := self._runners.pop(python, None):
            runner.close()
