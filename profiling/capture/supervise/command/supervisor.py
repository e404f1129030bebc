"""The supervisor: it runs the command once for each backend, and records how each cell ended.

Each backend gets a run of its own, so that one that breaks the script costs only its own cell.
"""

import contextlib
import itertools
import os
import shutil
import socket
import sys
import time
from dataclasses import replace
from pathlib import Path

from compiletui.errors import CompiletuiError
from compiletui.profiling import nofollow
from compiletui.profiling.backends import AS_WRITTEN, EAGER, BackendSpec
from compiletui.profiling.capture.process.exits import exit_message
from compiletui.profiling.capture.supervise import caches, keeper
from compiletui.profiling.capture.supervise.command import causes, disks, launch
from compiletui.profiling.capture.supervise.command.cells import RecordedCells
from compiletui.profiling.capture.supervise.command.command import RunningCommand
from compiletui.profiling.capture.supervise.command.launch import Ending, LaunchResult
from compiletui.profiling.capture.supervise.command.output_spans import noting_span
from compiletui.profiling.masking import known
from compiletui.profiling.records import codec
from compiletui.profiling.records.launch import Invocation, LaunchFolder, Order, ProcessReport
from compiletui.profiling.records.layout import RunFolder
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.plan import CellPlan
from compiletui.profiling.records.state import Status
from compiletui.profiling.scratch import choosing

_STATUS = {Ending.TIMEOUT: Status.TIMEOUT, Ending.CANCELLED: Status.CANCELLED}
_NOT_IN_PLACE = (
    "it traces one fixed input with no guards, which is unsafe on a script's changing batches; "
    "give the model to `compiletui run` instead"
)
_EAGER_WARNINGS = {"own-profiler", "no-profile", "no-labels", "gpu-shared", "throttled"}
"""The warnings of a launch that concern its eager side too."""


def _may_be_the_backend(status: Status, result: LaunchResult) -> bool:
    """If it may, the other cells deserve a run of their own."""
    if result.full_disk:
        return False
    if status is Status.TIMEOUT:
        return bool(result.ranks) and all(rank.in_backend for rank in result.ranks)
    used = any(rank.used_backend for rank in result.ranks)
    return status is Status.UNAVAILABLE or (used and status is not Status.CANCELLED)


def _works_in_place(backend: str) -> bool:
    return backend in (EAGER, AS_WRITTEN) or BackendSpec.parse(backend).backend.dynamo is not None


def main(cache: Path, path: str) -> None:
    invocation = codec.decode(Invocation, sys.stdin.buffer.readline())
    known.remember(invocation.secrets)
    keeper.continue_under_a_keeper()
    supervisor = Supervisor(RunFolder(Path(path)), invocation, cache)
    if invocation.joins:
        supervisor.follow()
    else:
        supervisor.lead()


class Supervisor:
    """Runs a recorded command on one node. On a job's further nodes it follows the first."""

    def __init__(self, folder: RunFolder, invocation: Invocation, cache: Path) -> None:
        self._folder, self._invocation, self._cache = folder, invocation, cache
        self._cells = RecordedCells(folder)
        self._stop = keeper.StopRequest()

    def lead(self) -> None:
        shutil.rmtree(self._folder.launches, ignore_errors=True)
        try:
            self._measure_all()
        except CompiletuiError as error:
            self._finish_the_rest(Status.FAILED, str(error))
        except OSError as error:
            self._finish_the_rest(Status.FAILED, disks.describe_error(error, self._folder.path))
        shutil.rmtree(self._folder.launches, ignore_errors=True)

    def _measure_all(self) -> None:
        numbers = itertools.count()
        if self._cells.script.needs_overlay:
            self._take_an_overlay()
        os.chdir(self._cells.plan.directory)
        with caches.in_use(self._cache) as use:
            while cells := self._cells.unfinished():
                if self._cancelled():
                    self._finish_the_rest(Status.CANCELLED, "cancelled before it began")
                    break
                if not _works_in_place(cells[0].backend):
                    self._cells.finish(cells[0], Status.UNAVAILABLE, _NOT_IN_PLACE)
                    continue
                result = self._measure(cells[0], LaunchFolder.of(self._folder, next(numbers)))
                if any(rank.phase in ("checking", "compiling") for rank in result.ranks):
                    use.repair()

    def follow(self) -> None:
        """Runs this node's command whenever the first node runs its own."""
        for number in itertools.count():
            folder = LaunchFolder.of(self._folder, number)
            while not folder.order.path.exists():
                if self._stop.received or not self._folder.is_locked():
                    return
                time.sleep(launch.POLL_S)
            if not folder.ended.exists():
                self._run_beside_the_first_node(folder)

    def _run_beside_the_first_node(self, folder: LaunchFolder) -> None:
        host, reported = socket.gethostname(), False
        nofollow.touch(folder.other_nodes)
        with self._start(folder) as command:
            while folder.path.exists() and not folder.ended.exists() and self._folder.is_locked():
                if self._stop.received:
                    nofollow.touch(self._folder.cancel)
                if command.exit_code and not reported:
                    cause = exit_message(command.exit_code, command.output_tail)
                    error, reported = f"on another node, {cause}", True
                    report = ProcessReport(host, 0, ranks=2, error=error, error_time=time.time())
                    with contextlib.suppress(OSError):
                        folder.report(host, os.getpid()).write(report)
                time.sleep(launch.POLL_S)

    def _measure(self, cell: CellPlan, folder: LaunchFolder) -> LaunchResult:
        cells, settings = self._cells, self._cells.plan.settings
        with_eager = not cells.state(cells.eager).status.finished
        running = [cell, cells.eager] if with_eager and cell != cells.eager else [cell]
        for each in running:
            # An earlier launch may have left part of the eager cell.
            shutil.rmtree(cells.folder(each).path, ignore_errors=True)
            cells.enter(each, "starting")
        chooses = cells.script.chooses_backend and cell == cells.plan.cells[1]
        folder.path.mkdir(parents=True)
        folder.order.write(
            Order(
                cell.id,
                backend=None if chooses else cell.backend,
                eager_cell=cells.eager.id if with_eager else None,
                cache=str(self._cache),
                cold=settings.cold,
                step_at=cells.script.step_at,
                timing_s=settings.timing_s,
                changed_params=cell.changed_params,
                on_layer=self._invocation.layer is not None,
            )
        )

        def on_progress(result: LaunchResult) -> None:
            for first in result.ranks[:1]:
                if first.found and first.rank == 0:
                    cells.complete_plan(first.found, first.ranks, cell.id)
                    for each in running:
                        cells.enter(each, first.phase)

        folders = [cells.folder(each) for each in running]
        with disks.reserve(folder.path), noting_span(self._folder.output, folders):
            with self._start(folder) as command:
                result = launch.watch(
                    command, folder, settings.timeout_s, self._cancelled, on_progress
                )
                with contextlib.suppress(OSError):  # The disk may be full.
                    nofollow.touch(folder.ended)
            result.output_tail, result.discarded = command.output_tail, command.discarded
        on_progress(result)
        if result.discarded.static_programs and causes.failure(result) and self._take_an_overlay():
            return result  # The cell is unfinished, so the command runs again.
        cells.note_discarded(result.discarded)
        self._conclude(next(c for c in cells.plan.cells if c.id == cell.id), result, folder)
        return result

    def _take_an_overlay(self) -> bool:
        """Moves the next launches to a layer that holds statically linked programs, if any does."""
        layer = choosing.overlay_instead(self._invocation.layer, self._cache)
        if layer is self._invocation.layer:
            return False
        self._invocation = replace(self._invocation, layer=layer)
        self._cells.save_script(replace(self._cells.script, needs_overlay=True))
        return True

    def _start(self, folder: LaunchFolder) -> RunningCommand:
        output, cold = self._folder.output, self._cells.plan.settings.cold
        return RunningCommand(self._invocation, folder, {}, output, self._cache, cold)

    def _conclude(self, cell: CellPlan, result: LaunchResult, folder: LaunchFolder) -> None:
        """Gives a status to this launch's cell, and to every other whose fate it has shown."""
        cells, ranks = self._cells, result.ranks
        warnings = list(dict.fromkeys(notice for rank in ranks for notice in rank.warnings))
        status, error = self._outcome(result, folder)
        ended_early = result.ending is Ending.EXITED and not causes.failure(result)
        if error and ended_early and cells.folder(cell).timing.path.exists():
            if not cells.folder(cell).labels.path.exists():
                warnings.append(Notice("no-profile", f"the profile is incomplete: {error}"))
            status, error = Status.OK, None
        eager_done = status is Status.OK or (ranks and all(rank.eager_done for rank in ranks))
        if eager_done and not cells.state(cells.eager).status.finished:
            shared = [notice for notice in warnings if notice.code in _EAGER_WARNINGS]
            cells.finish(cells.eager, Status.OK, warnings=shared)
        out_of_memory = any(report.out_of_memory for report in result.reports)
        cells.finish(cell, status, error, warnings, out_of_memory)
        if error and cell.backend == EAGER:
            cells.clear_backends_of(error)
        if error and (ended_early or not _may_be_the_backend(status, result)):
            self._finish_the_rest(status, error)

    def _outcome(self, result: LaunchResult, folder: LaunchFolder) -> tuple[Status, str | None]:
        ranks = result.ranks
        if ranks and sum(rank.status is Status.OK for rank in ranks) == ranks[0].ranks:
            return Status.OK, None
        if failure := causes.failure(result):
            unavailable = any(rank.status is Status.UNAVAILABLE for rank in ranks)
            return Status.UNAVAILABLE if unavailable else Status.FAILED, failure
        why = causes.interruption(result, folder, self._cells.plan.settings.timeout_s)
        return _STATUS.get(result.ending, Status.FAILED), why

    def _finish_the_rest(self, status: Status, error: str) -> None:
        for cell in self._cells.unfinished():
            self._cells.finish(cell, status, error)

    def _cancelled(self) -> bool:
        return self._stop.received or self._folder.cancel.exists()
