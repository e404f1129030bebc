"""Pausing a worker while another is timed, and the worker's clock, which leaves those pauses out.

The supervisor stops the worker's whole process tree, compilers included. Before it lets the tree
go on, it writes the total length of the pauses to a file in the worker's scratch folder. A version
of a script is paused in the same way.
"""

import contextlib
import os
import time
from pathlib import Path

from compiletui.profiling import nofollow
from compiletui.profiling.capture.process.child import ChildProcess

_FILE = "paused_ns"
_BYTES = 8
_descriptor: int | None = None


class Pauser:
    """The supervisor's side: it stops and continues one worker."""

    def __init__(self, child: ChildProcess, scratch: Path) -> None:
        self._child, self._file = child, scratch / _FILE
        self._since_ns: int | None = None
        self._total_ns = 0

    @property
    def is_paused(self) -> bool:
        return self._since_ns is not None

    def pause(self) -> None:
        if self._since_ns is not None:
            return
        self._child.pause()
        self._since_ns = time.monotonic_ns()

    def resume(self) -> None:
        if self._since_ns is None:
            return
        self._total_ns += time.monotonic_ns() - self._since_ns
        with contextlib.suppress(OSError), nofollow.open_log(self._file, empty=True) as file:
            file.write(self._total_ns.to_bytes(_BYTES))
        self._child.resume()
        self._since_ns = None


def follow(scratch: Path) -> None:
    """The worker's side: from now on, the clocks below stand still while it is paused."""
    global _descriptor
    _descriptor = os.open(scratch / _FILE, os.O_RDONLY | os.O_CREAT, 0o600)


def working_s() -> float:
    """Like `time.perf_counter`."""
    return working_ns() / 1e9


def working_ns() -> int:
    """Nanoseconds since the epoch, less the pauses. Only a difference of two means anything."""
    while True:
        paused, now = _paused_ns(), time.monotonic_ns()
        # A pause may have fallen between those two readings.
        if paused == _paused_ns():
            return _EPOCH_NS + now - paused


def _paused_ns() -> int:
    return 0 if _descriptor is None else int.from_bytes(os.pread(_descriptor, _BYTES, 0))


_EPOCH_NS = time.time_ns() - time.monotonic_ns()
