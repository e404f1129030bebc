"""The supervisor: it runs the command until every cell has ended.

One launch measures all the backends. Another follows only if that one was cut short.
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
from compiletui.profiling.capture.process import processes
from compiletui.profiling.capture.process.exits import exit_message
from compiletui.profiling.capture.supervise import caches
from compiletui.profiling.capture.supervise.command import causes, conclusion, disks, launch
from compiletui.profiling.capture.supervise.command.cells import RecordedCells
from compiletui.profiling.capture.supervise.command.command import RunningCommand
from compiletui.profiling.capture.supervise.command.launch import LaunchResult
from compiletui.profiling.capture.supervise.command.output_spans import noting_span
from compiletui.profiling.masking import known
from compiletui.profiling.records import codec
from compiletui.profiling.records.launch import (
    Invocation,
    LaunchFolder,
    Order,
    OrderedSide,
    ProcessReport,
)
from compiletui.profiling.records.layout import RunFolder
from compiletui.profiling.records.plan import CellPlan
from compiletui.profiling.records.state import Status
from compiletui.profiling.scratch import choosing

_NOT_FOR_A_SCRIPT = (
    "it traces one fixed input with no guards, which is unsafe on a script's changing batches; "
    "give the model to `compiletui run` instead"
)


def _works_on_a_script(backend: str) -> bool:
    return backend in (EAGER, AS_WRITTEN) or BackendSpec.parse(backend).backend.dynamo is not None


def main(cache: Path, path: str) -> None:
    invocation = codec.decode(Invocation, sys.stdin.buffer.readline())
    known.remember(invocation.secrets)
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
        self._stop = processes.StopRequest()
        self._alone: set[str] = set()
        """The cells that are to have a launch of their own."""

    def lead(self) -> None:
        shutil.rmtree(self._folder.launches, ignore_errors=True)
        try:
            self._measure_all()
        except CompiletuiError as error:
            self._cells.finish_the_rest(Status.FAILED, str(error))
        except OSError as error:
            self._cells.finish_the_rest(
                Status.FAILED, disks.describe_error(error, self._folder.path)
            )
        shutil.rmtree(self._folder.launches, ignore_errors=True)

    def _measure_all(self) -> None:
        numbers = itertools.count()
        if self._cells.script.needs_overlay:
            self._take_an_overlay()
        os.chdir(self._cells.plan.directory)
        with caches.in_use(self._cache) as use:
            for cell in self._cells.unfinished():
                if not _works_on_a_script(cell.backend):
                    self._cells.finish(cell, Status.UNAVAILABLE, _NOT_FOR_A_SCRIPT)
            while self._cells.unfinished():
                if self._cancelled():
                    self._cells.finish_the_rest(Status.CANCELLED, "cancelled before it began")
                    break
                folder = LaunchFolder.of(self._folder, next(numbers))
                result = self._measure(self._sides_to_launch(), folder)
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
                    command.kill()
                    cause = exit_message(command.exit_code, command.output_tail)
                    error, reported = f"on another node, {cause}", True
                    report = ProcessReport(host, 0, ranks=2, error=error, error_time=time.time())
                    with contextlib.suppress(OSError):
                        folder.report(host, os.getpid()).write(report)
                time.sleep(launch.POLL_S)

    def _sides_to_launch(self) -> list[CellPlan]:
        """The next unfinished cell, and all that can take turns with it in one process."""
        first, *others = self._cells.unfinished()
        settings = self._cells.plan.settings

        def can_share(cell: CellPlan) -> bool:
            if cell.backend == EAGER or cell.id in self._alone:
                return False
            # Freezing is a setting of the whole process.
            return not BackendSpec.parse(cell.backend).is_frozen

        if not settings.sides_share_a_launch or settings.cold or not can_share(first):
            return [first]
        return [first, *filter(can_share, others)]

    def _measure(self, sides: list[CellPlan], folder: LaunchFolder) -> LaunchResult:
        cells, settings = self._cells, self._cells.plan.settings
        eager = [] if cells.state(cells.eager).status.finished else [cells.eager]
        launched = [*sides, *(cell for cell in eager if cell not in sides)]
        for cell in launched:
            cells.clear(cell)
        for cell in (sides[0], *eager):
            cells.enter(cell, "starting")
        folder.path.mkdir(parents=True)
        folder.order.write(self._order(sides, with_eager=bool(eager)))

        def on_progress(result: LaunchResult) -> None:
            self._note_progress(result, launched)

        folders = [cells.folder(cell) for cell in launched]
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
            return result  # The cells are unfinished, so the command runs again.
        cells.note_discarded(result.discarded)
        running = cells.with_id(result.cell or sides[0].id)
        if conclusion.conclude(cells, running, result, folder):
            self._alone.add(running.id)
        for cell in cells.unfinished():
            if cell.id in (side.id for side in sides):
                cells.clear(cell)
        return result

    def _order(self, sides: list[CellPlan], with_eager: bool) -> Order:
        cells, settings = self._cells, self._cells.plan.settings

        def ordered(cell: CellPlan) -> OrderedSide:
            chooses = cells.script.chooses_backend and cell == cells.plan.cells[1]
            return OrderedSide(cell.id, None if chooses else cell.backend, cell.changed_params)

        return Order(
            tuple(map(ordered, sides)),
            eager_cell=cells.eager.id if with_eager else None,
            cache=str(self._cache),
            cold=settings.cold,
            step_at=cells.script.step_at,
            timing_s=settings.timing_s,
            on_layer=self._invocation.layer is not None,
        )

    def _note_progress(self, result: LaunchResult, launched: list[CellPlan]) -> None:
        cells, first = self._cells, next(iter(result.ranks), None)
        if first is None or first.found is None or first.rank != 0:
            return
        cells.complete_plan(first.found, first.ranks, launched[0].id)
        conclusion.note_finished(cells, result)
        for cell in launched:
            state = cells.state(cell)
            if state.status.finished:
                continue
            if cell.id in (first.cell, cells.eager.id):
                cells.enter(cell, first.phase)
            elif state.status is Status.RUNNING:
                cells.enter(cell, "waiting")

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

    def _cancelled(self) -> bool:
        return self._stop.received or self._folder.cancel.exists()
