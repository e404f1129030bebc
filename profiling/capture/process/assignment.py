"""What the supervisor gives a worker, and how the worker reports back."""

import contextlib
import socket
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass, replace

from compiletui.profiling.capture import failures
from compiletui.profiling.capture.process import locks
from compiletui.profiling.capture.process.locks import LockMode
from compiletui.profiling.masking import free_text
from compiletui.profiling.records import codec
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.plan import CellPlan, Settings
from compiletui.profiling.records.state import CellState, GpuMemory, Status

_CONSEQUENCES = {
    "no-provenance": "kernels cannot be followed to their source",
    "no-profile": "profiling failed",
    "no-compile-facts": "the compiler's facts could not be read",
    "no-limits": "the device's limits could not be measured",
    "no-samples": "its Python could not be sampled",
    "no-labels": "kernels could not be labelled with their source",
}
"""For each part of a measurement that may fail, its warning's code and what is then missing."""


@dataclass(frozen=True)
class Assignment:
    """One cell to measure, with everything that its worker needs to know."""

    run: str
    cell: CellPlan
    settings: Settings
    cache: str
    scratch: str
    """A folder that the supervisor removes when the worker has ended."""
    connection: int
    compile_threads: int
    compiles_alone: bool
    objects: str | None = None
    """As in `Plan`."""


@contextlib.contextmanager
def optional(code: str, warn: Callable[[Notice], None]) -> Iterator[None]:
    """Turns a failure inside it into a warning, so that the measurement goes on."""
    try:
        yield
    except Exception as error:
        traceback.print_exc()
        warn(Notice(code, f"{_CONSEQUENCES[code]}: {failures.cause(error)}"))


class Progress:
    """Tells the supervisor the cell's state, and takes the lock that each phase needs."""

    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._mode: LockMode | None = None
        self.state = CellState(Status.RUNNING, started=time.time())

    def enter(self, phase: str, mode: LockMode) -> bool:
        """True if other workers have just been paused for this phase."""
        answer = locks.GRANTED
        # Between two shared phases, the supervisor gets a chance to act on the memory in the state.
        if mode is not self._mode or mode is LockMode.SHARED:
            self._report(replace(self.state, phase="waiting", phase_started=time.time()))
            answer = locks.ask(self._connection, mode.value)
            self._mode = mode
        self._report(replace(self.state, phase=phase, phase_started=time.time()))
        return answer == locks.GRANTED_BY_PAUSING

    def before_compiling(self) -> None:
        """A compile in the middle of timing could wait for ever on a paused worker."""
        if self._mode is LockMode.EXCLUSIVE:
            self.enter(self.state.phase, LockMode.EXCLUSIVE_TO_COMPILE)

    def note_memory(self, memory: GpuMemory | None) -> None:
        """Keeps the largest figures so far."""
        known = self.state.gpu_memory
        if memory and known:
            memory = GpuMemory(*map(max, astuple(known), astuple(memory)))
        self.state = replace(self.state, gpu_memory=memory)

    def ran_short_of_memory(self) -> None:
        """Returns only if no other cell can be the cause."""
        locks.ask(self._connection, locks.SHORT_OF_MEMORY)

    def warn(self, notice: Notice) -> None:
        if notice not in self.state.warnings:
            self.state = replace(self.state, warnings=(*self.state.warnings, notice))

    @contextlib.contextmanager
    def optional(self, code: str) -> Iterator[None]:
        with optional(code, self.warn):
            try:
                yield
            except Exception as error:
                if failures.is_out_of_memory(error):
                    self.ran_short_of_memory()
                raise

    def finish(self, status: Status, error: str | None, out_of_memory: bool = False) -> None:
        state = replace(self.state, status=status, error=error, out_of_memory=out_of_memory)
        self._report(replace(state, phase="", phase_started=None, finished=time.time()))

    def _report(self, state: CellState) -> None:
        if state.phase and state.phase != "waiting":
            print(f"[{time.time() - (state.started or 0):6.1f} s] {state.phase}")
        self.state = state
        locks.tell(self._connection, codec.encode(free_text.masked(state)))
