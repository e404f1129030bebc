"""Whose turn it is among a run's workers.

They build, compile and check side by side. One that is ready to be timed gets the machine at once:
the others are paused until it has been timed and profiled.
"""

import contextlib
import io
import shutil
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from compiletui.profiling.capture.process import locks
from compiletui.profiling.capture.process.child import ChildProcess
from compiletui.profiling.capture.process.locks import DeviceLock, LockMode
from compiletui.profiling.capture.process.pauses import Pauser
from compiletui.profiling.records import codec
from compiletui.profiling.records.plan import CellPlan
from compiletui.profiling.records.state import CellState


@dataclass(eq=False)
class WorkerProcess:
    """The supervisor's view of a running worker."""

    cell: CellPlan
    child: ChildProcess
    connection: socket.socket
    scratch: Path
    pauser: Pauser
    state: CellState
    """As the worker last reported it."""
    wants: LockMode | None = None
    holds: LockMode | None = None
    had_company: bool = False
    is_short_of_memory: bool = False
    exit_code: int | None = None
    hung_up: bool = False
    _unread: bytes = b""

    def receive(self) -> None:
        """Reads all that the worker has sent, without waiting."""
        while not self.hung_up:
            try:
                received = self.connection.recv(io.DEFAULT_BUFFER_SIZE, socket.MSG_DONTWAIT)
            except BlockingIOError:
                break
            except OSError:
                received = b""
            self._unread += received
            self.hung_up = not received
        *lines, self._unread = self._unread.split(b"\n")
        for line in lines:
            self._handle(line)

    def kill(self) -> None:
        self.child.kill()
        self.receive()
        self.connection.close()
        shutil.rmtree(self.scratch, ignore_errors=True)

    def grant(self, answer: bytes = locks.GRANTED) -> None:
        self.wants, self.holds = None, self.wants
        self._answer(answer)

    def _handle(self, line: bytes) -> None:
        if line.startswith(b"{"):
            self.state = codec.decode(CellState, line)
        elif line != locks.SHORT_OF_MEMORY:
            self.wants, self.holds = LockMode(line), None
        elif self.had_company:
            self.is_short_of_memory = True
        else:
            self._answer(locks.GRANTED)

    def _answer(self, answer: bytes) -> None:
        with contextlib.suppress(OSError):
            self.connection.sendall(answer)


class Turns:
    """Grants the workers' requests, within the lock that all runs on the device share."""

    def __init__(self, lock: DeviceLock, has_answer: bool) -> None:
        """`has_answer` says that some backend of this run has been timed already."""
        self._lock, self._has_answer = lock, has_answer

    def grant(self, workers: Sequence[WorkerProcess], are_cells_queued: bool) -> None:
        if is_quiet(workers):
            return
        busy = [worker for worker in workers if worker.wants is None]
        # Letting go of the lock could hand the device to another run while these still use it.
        lock = self._lock.change if any(worker.holds for worker in busy) else self._lock.take
        chosen = self._next_to_measure(workers, are_cells_queued)
        if chosen and lock(LockMode.EXCLUSIVE):
            for worker in busy:
                worker.pauser.pause()
            self._has_answer |= not chosen.cell.is_control
            # Its request may have been on its way when it was last paused.
            chosen.pauser.resume()
            chosen.grant(locks.GRANTED_BY_PAUSING if busy else locks.GRANTED)
            return
        if any(worker.holds and worker.pauser.is_paused for worker in busy):
            self._lock.share()
        for worker in workers:
            worker.pauser.resume()
        if chosen or _wanting(LockMode.EXCLUSIVE_TO_COMPILE, workers):
            return  # That one waits for the others to finish their phase, so none begins another.
        asking = _wanting(LockMode.SHARED, workers)
        if asking and lock(LockMode.SHARED):
            for worker in asking:
                worker.grant()

    def _next_to_measure(
        self, workers: Sequence[WorkerProcess], are_cells_queued: bool
    ) -> WorkerProcess | None:
        compiling = _wanting(LockMode.EXCLUSIVE_TO_COMPILE, workers)
        if compiling:
            all_are_waiting = all(worker.wants for worker in workers)
            return compiling[0] if all_are_waiting else None
        ready = _wanting(LockMode.EXCLUSIVE, workers)
        for worker in ready:
            if not worker.cell.is_control:
                return worker
        # Eager against itself gives no speed-up, so it lets the first backend through, unless it
        # keeps other cells from starting.
        is_backend_coming = any(not worker.cell.is_control for worker in workers)
        gives_way = is_backend_coming and not (self._has_answer or are_cells_queued)
        return ready[0] if ready and not gives_way else None


def _wanting(mode: LockMode, workers: Sequence[WorkerProcess]) -> list[WorkerProcess]:
    return [worker for worker in workers if worker.wants is mode]


def is_quiet(workers: Sequence[WorkerProcess]) -> bool:
    """Whether one of them has the machine to itself."""
    return any(worker.holds not in (None, LockMode.SHARED) for worker in workers)
