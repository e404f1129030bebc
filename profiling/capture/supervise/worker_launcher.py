"""The launcher for workloads: it forks a worker for each cell.

`admission` says when a cell may start, and `turns` when its worker may run.
"""

import contextlib
import functools
import math
import os
import select
import shutil
import signal
import socket
import tempfile
from dataclasses import replace
from pathlib import Path

from compiletui.errors import InputError
from compiletui.machine import usable_cores
from compiletui.profiling.backends import EAGER, BackendSpec
from compiletui.profiling.capture.device import nvml
from compiletui.profiling.capture.device.footprints import Footprints
from compiletui.profiling.capture.process import exits
from compiletui.profiling.capture.process.assignment import Assignment
from compiletui.profiling.capture.process.child import ChildProcess
from compiletui.profiling.capture.process.locks import DeviceLock, device_lock
from compiletui.profiling.capture.process.pauses import Pauser
from compiletui.profiling.capture.supervise import turns, worker
from compiletui.profiling.capture.supervise.admission import CellQueue
from compiletui.profiling.capture.supervise.caches import CacheUse
from compiletui.profiling.capture.supervise.cells import WAITING, RunCells
from compiletui.profiling.capture.supervise.deadlines import Interruption
from compiletui.profiling.capture.supervise.supervisor import POLL_S
from compiletui.profiling.capture.supervise.turns import WorkerProcess
from compiletui.profiling.records.plan import CellPlan
from compiletui.profiling.records.state import Status

_MOST_COMPILE_THREADS = 32


class WorkerLauncher:
    """A `Launcher` whose workers compile side by side, and are timed one at a time."""

    def __init__(self, held: list[int], cells: RunCells, use: CacheUse) -> None:
        """`held` are open files that workers must not keep, such as the run's lock."""
        self._cells, self._use = cells, use
        self._settings = cells.plan.settings
        self._queue = CellQueue(self._settings.jobs)
        has_answer = False
        for cell in cells.plan.cells:
            state = cells.state(cell)
            if not state.status.finished:
                self._queue.add(cell)
            elif state.status.measured:
                self._queue.learn(cell, state.gpu_memory)
                has_answer |= not cell.is_control
        self._footprints = Footprints(use.cache, cells.plan.directory)
        self._expect_earlier_memory()
        self._workers: list[WorkerProcess] = []
        lock = DeviceLock(device_lock(use.cache, cells.plan.cells[0].device))
        self._turns = turns.Turns(lock, has_answer)
        self._held = [*held, *lock.descriptors()]

    def start(self) -> None:
        if not turns.is_quiet(self._workers):
            self._use.repair_if_damaged()
            self._start_cells()
        self._turns.grant(self._workers, bool(self._queue.companions))
        for each in self._workers:
            self._pass_on_state(each)

    def watch(self) -> None:
        files = [each.child.fileno() for each in self._workers]
        files += [each.connection.fileno() for each in self._workers if not each.hung_up]
        select.select(files, [], [], POLL_S)
        for each in self._workers:
            # An exit is looked for first, so that the worker's last words are among those read.
            each.exit_code = each.child.exit_code
            each.receive()
            self._queue.learn(each.cell, each.state.gpu_memory)

    def collect(self) -> None:
        for each in list(self._workers):
            if each.exit_code is not None:
                ending = f"the worker {exits.describe_exit(each.exit_code)}"
                was_killed = each.exit_code == -signal.SIGKILL
                self._end(each, Status.FAILED, ending, out_of_memory=was_killed)
            elif each.is_short_of_memory:
                self._end(each, Status.FAILED, "", out_of_memory=True)

    def running(self) -> list[CellPlan]:
        return [each.cell for each in self._workers]

    def interrupt(self, cell: CellPlan, interruption: Interruption) -> None:
        (found,) = (each for each in self._workers if each.cell == cell)
        # Its death frees Inductor's lock on what it is building, for which another may be waiting.
        found.child.pause()
        self._use.remove_unfinished(doomed=found.child.pids())
        self._end(found, interruption.status, interruption.cause)

    def close(self) -> None:
        for each in self._workers:
            each.kill()
            self._use.damaged = True
        for workload, reserved_bytes in self._queue.measured_bytes.items():
            self._footprints.write(workload, reserved_bytes)

    def _expect_earlier_memory(self) -> None:
        device = self._cells.plan.cells[0].device
        if device == "cpu":
            return
        queued = {cell.key.on(EAGER) for cell in self._queue.cells}
        earlier = {}
        for workload in queued - self._queue.measured_bytes.keys():
            reserved_bytes = self._footprints.read(workload)
            if reserved_bytes:
                earlier[workload] = reserved_bytes
        if not earlier:
            return
        free_bytes = nvml.free_bytes(device)
        if free_bytes:
            self._queue.expect(earlier, free_bytes)

    def _start_cells(self) -> None:
        starting = self._queue.take(self.running())
        if not starting:
            return
        cells = [*self.running(), *starting]
        coming = self._queue.companions if self._settings.jobs > 1 else []
        building = sum(BackendSpec.parse(cell.backend).builds_kernels for cell in cells + coming)
        at_once = max(1, min(building, self._settings.jobs))
        threads = min(_MOST_COMPILE_THREADS, math.ceil(usable_cores() / at_once))
        compiles_alone = sum(cell.backend != EAGER for cell in cells + coming) <= 1
        for cell in starting:
            self._start_worker(cell, threads, compiles_alone)
        for each in self._workers:
            each.had_company |= len(cells) > 1

    def _start_worker(self, cell: CellPlan, threads: int, compiles_alone: bool) -> None:
        self._cells.requeue(cell)
        self._cells.enter(cell, "starting")
        ours, theirs = socket.socketpair()
        scratch = Path(tempfile.mkdtemp(prefix="cell-"))
        assignment = Assignment(
            run=str(self._cells.run.path),
            cell=cell,
            settings=self._settings,
            cache=str(self._use.cache),
            scratch=str(scratch),
            connection=theirs.fileno(),
            compile_threads=threads,
            compiles_alone=compiles_alone,
            objects=self._cells.plan.objects,
        )
        with theirs:
            function = functools.partial(self._become_worker, assignment, ours)
            remove_scratch = functools.partial(shutil.rmtree, scratch, ignore_errors=True)
            child = ChildProcess(function, self._cells.folder(cell).log, remove_scratch)
        pauser, state = Pauser(child, scratch), self._cells.state(cell)
        self._workers.append(WorkerProcess(cell, child, ours, scratch, pauser, state))

    def _become_worker(self, assignment: Assignment, ours: socket.socket) -> None:
        for connection in (ours, *(other.connection for other in self._workers)):
            connection.close()
        for descriptor in self._held:
            os.close(descriptor)
        worker.main(assignment)

    def _pass_on_state(self, running: WorkerProcess) -> None:
        state = running.state
        if running.pauser.is_paused and state.status is Status.RUNNING:
            state = replace(state, phase=WAITING)
        self._cells.update(running.cell, state)

    def _end(
        self, ended: WorkerProcess, status: Status, cause: str, out_of_memory: bool = False
    ) -> None:
        """Gives the cell `status`, unless its worker has reported a result."""
        ended.kill()
        self._workers.remove(ended)
        cell, state = ended.cell, ended.state
        self._cells.update(cell, state)
        if not state.status.finished:
            self._use.damaged = True
            if out_of_memory and ended.had_company:
                # The others may be to blame, so the cell is queued again, and never fails.
                self._cells.requeue(cell)
                self._queue.retry_alone(cell)
            else:
                error = f"{cause}, while {state.phase}"
                self._cells.finish(cell, status, error, out_of_memory=out_of_memory)
        self._add_as_written(cell)

    def _add_as_written(self, ended: CellPlan) -> None:
        with contextlib.suppress(InputError, OSError):
            compilation = self._cells.folder(ended).compilation.read()
            if compilation and compilation.own_compiles:
                added = self._cells.add_as_written(ended)
                if added:
                    self._queue.add(added)
