"""One run, from its plan to its last cell: a worker for each cell, and their locks.

`admission` says when a cell may start, and `turns` when its worker may run.
"""

import contextlib
import functools
import os
import select
import shutil
import signal
import socket
import tempfile
import time
from dataclasses import replace
from pathlib import Path

from compiletui.errors import InputError
from compiletui.machine import usable_cores
from compiletui.profiling.backends import AS_WRITTEN, EAGER, BackendSpec
from compiletui.profiling.capture.device import nvml
from compiletui.profiling.capture.device.footprints import Footprints
from compiletui.profiling.capture.process import exits
from compiletui.profiling.capture.process.assignment import Assignment
from compiletui.profiling.capture.process.child import ChildProcess
from compiletui.profiling.capture.process.locks import DeviceLock, device_lock
from compiletui.profiling.capture.process.pauses import Pauser
from compiletui.profiling.capture.supervise import caches, turns, worker
from compiletui.profiling.capture.supervise.admission import CellQueue
from compiletui.profiling.capture.supervise.turns import WorkerProcess
from compiletui.profiling.records.layout import RunFolder
from compiletui.profiling.records.plan import CellPlan, with_cells
from compiletui.profiling.records.state import CellState, Status

_POLL_S = 0.05
_MOST_COMPILE_THREADS = 32


class Sweep:
    """Runs every unfinished cell of a run's plan, and records how each one ended."""

    def __init__(self, folder: RunFolder, cache: Path, held: list[int]) -> None:
        """`held` are open files that workers must not keep, such as the run's lock."""
        plan = folder.plan.read()
        if plan is None:
            raise InputError(f"{folder.path} has no plan")
        self._folder, self._cache, self._plan = folder, cache, plan
        self._queue, has_answer = CellQueue(plan.settings.jobs), False
        for cell in plan.cells:
            state = self._state(cell)
            if not state.status.finished:
                self._queue.add(cell)
            elif state.status.measured:
                self._queue.learn(cell, state.gpu_memory)
                has_answer |= not cell.is_control
        self._footprints = Footprints(cache, plan.directory)
        self._expect_earlier_memory()
        self._workers: list[WorkerProcess] = []
        lock = DeviceLock(device_lock(cache, plan.cells[0].device))
        self._turns = turns.Turns(lock, has_answer)
        self._held = [*held, *lock.descriptors()]
        self._signalled = False

    def run(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, self._on_signal)
        os.chdir(self._plan.directory)
        with caches.in_use(self._cache) as use:
            while self._queue.cells or self._workers:
                if self._signalled or self._folder.cancel.exists():
                    break
                if not turns.is_quiet(self._workers):
                    if use.damaged:
                        use.repair()
                    self._start_cells()
                self._turns.grant(self._workers, bool(self._queue.companions))
                self._listen()
                use.damaged |= self._reap()
            use.damaged |= bool(self._workers)
            self._cancel()
        for work, reserved_bytes in self._queue.measured_bytes.items():
            self._footprints.write(work, reserved_bytes)

    def _expect_earlier_memory(self) -> None:
        device = self._plan.cells[0].device
        if device == "cpu":
            return
        works = {cell.key.on(EAGER) for cell in self._queue.cells} - {*self._queue.measured_bytes}
        earlier = {work: known for work in works if (known := self._footprints.read(work))}
        if earlier and (free_bytes := nvml.free_bytes(device)):
            self._queue.expect(earlier, free_bytes)

    def _on_signal(self, *_: object) -> None:
        self._signalled = True

    def _start_cells(self) -> None:
        running = [each.cell for each in self._workers]
        starting = self._queue.take(running)
        if not starting:
            return
        cells = [*running, *starting]
        coming = self._queue.companions if self._plan.settings.jobs > 1 else []
        building = sum(BackendSpec.parse(cell.backend).builds_kernels for cell in cells + coming)
        at_once = max(1, min(building, self._plan.settings.jobs))
        threads = min(_MOST_COMPILE_THREADS, -(-usable_cores() // at_once))
        compiles_alone = sum(cell.backend != EAGER for cell in cells + coming) <= 1
        for cell in starting:
            self._start(cell, threads, compiles_alone)
        for each in self._workers:
            each.had_company |= len(cells) > 1

    def _start(self, cell: CellPlan, threads: int, compiles_alone: bool) -> None:
        folder = self._folder.cell(cell.id)
        with contextlib.suppress(OSError):
            folder.log.unlink(missing_ok=True)
        ours, theirs = socket.socketpair()
        scratch = Path(tempfile.mkdtemp(prefix="cell-"))
        assignment = Assignment(
            run=str(self._folder.path),
            cell=cell,
            settings=self._plan.settings,
            cache=str(self._cache),
            scratch=str(scratch),
            connection=theirs.fileno(),
            compile_threads=threads,
            compiles_alone=compiles_alone,
        )
        with theirs:
            child = ChildProcess(
                functools.partial(self._become_worker, assignment, ours), folder.log
            )
        pauser = Pauser(child, scratch, folder.paused)
        self._workers.append(WorkerProcess(cell, child, ours, scratch, pauser))

    def _become_worker(self, assignment: Assignment, ours: socket.socket) -> None:
        for connection in (ours, *(other.connection for other in self._workers)):
            connection.close()
        for descriptor in self._held:
            os.close(descriptor)
        worker.main(assignment)

    def _listen(self) -> None:
        began = time.monotonic()
        listening = {w.connection.fileno(): w for w in self._workers if not w.hung_up}
        children = [each.child.fileno() for each in self._workers]
        ready, _, _ = select.select([*listening, *children], [], [], _POLL_S)
        for running in self._workers:
            if running.is_working:
                running.spent_s += time.monotonic() - began
        for connection in listening.keys() & set(ready):
            sender = listening[connection]
            sender.receive()
            self._queue.learn(sender.cell, self._state(sender.cell).gpu_memory)

    def _reap(self) -> bool:
        """Cleans up after the workers that have ended. True if one was cut short."""
        cut_short = False
        limit = self._plan.settings.timeout_s
        for running in list(self._workers):
            code = running.child.exit_code
            if self._signalled:
                break
            if code is not None:
                running.receive()
                ending = f"the worker {running.final_message or exits.describe_exit(code)}"
                killed = code == -signal.SIGKILL
                cut_short |= self._clean_up(running, Status.FAILED, ending, out_of_memory=killed)
            elif running.is_short_of_memory:
                cut_short |= self._clean_up(running, Status.FAILED, "", out_of_memory=True)
            elif running.spent_s > limit:
                cut_short |= self._clean_up(running, Status.TIMEOUT, f"no result after {limit:g} s")
            elif (time_is_up := self._folder.cell(running.cell.id).time_is_up).exists():
                cut_short |= self._clean_up(running, Status.TIMEOUT, time_is_up.read_text())
        return cut_short

    def _clean_up(
        self, ended: WorkerProcess, status: Status, error: str, out_of_memory: bool = False
    ) -> bool:
        """Gives the cell `status`, unless its worker has recorded a result. True if it had not."""
        ended.child.kill()
        ended.connection.close()
        ended.pauser.clear()
        shutil.rmtree(ended.scratch, ignore_errors=True)
        self._workers.remove(ended)
        state = self._state(ended.cell)
        cut_short = not state.status.finished
        if cut_short and out_of_memory and ended.had_company:
            # The others may be to blame, so the cell goes back to being queued, and never fails.
            shutil.rmtree(self._folder.cell(ended.cell.id).path, ignore_errors=True)
            self._queue.retry_alone(ended.cell)
        elif cut_short:
            error = f"{error}, while {state.phase or 'starting'}"
            state = replace(state, status=status, error=error, out_of_memory=out_of_memory)
            self._record(ended.cell, replace(state, phase="", finished=time.time()))
        self._add_as_written(ended.cell)
        return cut_short

    def _add_as_written(self, ended: CellPlan) -> None:
        """Adds `as-written` to the run, if this cell found that its code has compile calls."""
        with contextlib.suppress(InputError, OSError):
            compilation = self._folder.cell(ended.id).compilation.read()
            if compilation and compilation.own_compiles and self._plan.settings.as_written_joins:
                known = self._plan.cells
                cells = with_cells(known, [replace(ended, backend=AS_WRITTEN, named=False)])
                if added := cells[len(known) :]:
                    self._folder.plan.write(plan := replace(self._plan, cells=cells))
                    self._plan = plan
                    self._queue.add(added[0])

    def _cancel(self) -> None:
        for running in list(self._workers):
            self._clean_up(running, Status.CANCELLED, "cancelled")
        for cell in self._queue.cells:
            self._record(cell, CellState(Status.CANCELLED, error="cancelled before it began"))

    def _state(self, cell: CellPlan) -> CellState:
        try:
            return self._folder.cell(cell.id).state.read() or CellState()
        except InputError:
            return CellState()

    def _record(self, cell: CellPlan, state: CellState) -> None:
        folder = self._folder.cell(cell.id)
        # On a full disk the cell stays unfinished, which readers take as cancelled.
        with contextlib.suppress(OSError):
            folder.path.mkdir(parents=True, exist_ok=True)
            folder.state.write(state)
