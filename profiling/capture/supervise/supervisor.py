"""One run, from its plan to its last cell, whether it is of workloads or of a command."""

import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

from compiletui.errors import CompiletuiError
from compiletui.profiling.capture.supervise import caches, disks
from compiletui.profiling.capture.supervise.caches import CacheUse
from compiletui.profiling.capture.supervise.cells import RunCells
from compiletui.profiling.capture.supervise.deadlines import Deadlines, Interruption
from compiletui.profiling.records.layout import RunFolder
from compiletui.profiling.records.messages import Submission
from compiletui.profiling.records.plan import CellPlan
from compiletui.profiling.records.state import Status

POLL_S = 0.05


class Launcher(Protocol):
    """One way to get cells measured. It knows nothing of time limits or of cancelling."""

    def start(self) -> None:
        """Starts or continues whatever may run now."""

    def watch(self) -> None:
        """Waits up to `POLL_S` for news of its processes, and passes their progress on."""

    def collect(self) -> None:
        """Ends the cells whose processes have ended or have nothing more to give."""

    def running(self) -> list[CellPlan]:
        """The cells that have a process. Of those that share one, the one whose turn it is."""

    def interrupt(self, cell: CellPlan, interruption: Interruption) -> None:
        """Ends a running cell and its processes."""

    def close(self) -> None:
        """Kills whatever still runs."""


class Supervisor:
    """Runs every unfinished cell of a run, keeps their deadlines and records how each ended."""

    def __init__(self, folder: RunFolder, cache: Path, submission: Submission) -> None:
        self._folder, self._cache = folder, cache
        self._cells = RunCells(folder, timing_suffices=submission.limits is not None)
        self._deadlines = Deadlines(folder, self._cells.plan.settings.timeout_s, submission.limits)
        for cell in self._cells.unfinished():
            if cell.id in submission.skipped:
                self._cells.skip(cell, submission.skipped[cell.id])

    def run(self, make_launcher: Callable[[RunCells, CacheUse], Launcher]) -> None:
        cells = self._cells
        try:
            os.chdir(cells.plan.directory)
            with (
                caches.in_use(self._cache) as use,
                contextlib.closing(make_launcher(cells, use)) as launcher,
            ):
                self._measure(launcher)
        except CompiletuiError as error:
            cells.finish_the_rest(Status.FAILED, str(error))
        except OSError as error:
            cells.finish_the_rest(Status.FAILED, disks.describe_error(error, self._folder.path))

    def _measure(self, launcher: Launcher) -> None:
        stop = self._deadlines.stop()
        while not stop and (launcher.running() or self._cells.unfinished()):
            launcher.start()
            self._watch(launcher)
            # Whatever stops the run may have ended a process too, which is no fault of its cell.
            stop = self._deadlines.stop()
            if not stop:
                launcher.collect()
                self._end_overdue_cells(launcher)
        if stop:
            for cell in launcher.running():
                launcher.interrupt(cell, stop)
            self._cells.finish_the_rest(stop.status, f"{stop.cause} before it began")

    def _watch(self, launcher: Launcher) -> None:
        phases = {cell.id: self._cells.state(cell).phase for cell in launcher.running()}
        began = time.monotonic()
        launcher.watch()
        self._cells.count_time(phases, time.monotonic() - began)

    def _end_overdue_cells(self, launcher: Launcher) -> None:
        for cell in launcher.running():
            timeout = self._deadlines.timeout(cell, self._cells.spent(cell), self._cells.has_answer)
            if timeout:
                launcher.interrupt(cell, timeout)
