"""Sharing the machine between workers.

Workers compile side by side, but each needs the machine to itself while it measures. A worker asks
the supervisor for a lock over a socket, which also releases the lock that it held, and waits for
one byte in answer. Each line that it sends is such a request, or else its cell's state.
"""

import contextlib
import re
import socket
from enum import Enum
from pathlib import Path
from typing import BinaryIO

import torch

from compiletui import machine
from compiletui.profiling import locking
from compiletui.profiling.capture.hooks import startup
from compiletui.profiling.capture.process import processes


class LockMode(Enum):
    """Whether a worker may share the machine with others, or needs it to itself."""

    SHARED = b"s"
    EXCLUSIVE = b"a"
    """The others may be paused wherever they are."""
    EXCLUSIVE_TO_COMPILE = b"k"
    """The others first finish their phase. A paused compiler may hold a lock on a cached file."""


GRANTED = b"g"
GRANTED_BY_PAUSING = b"p"
"""The kernels that the paused workers had launched may still be running."""
SHORT_OF_MEMORY = b"m"
"""A worker that was alone is told to go on. Any other is ended, and its cell is run again alone."""


def tell(connection: socket.socket, line: bytes) -> None:
    with contextlib.suppress(ConnectionError):
        connection.sendall(line)


def ask(connection: socket.socket, request: bytes) -> bytes:
    """Waits for the supervisor's answer."""
    answer = b""
    tell(connection, request + b"\n")
    with contextlib.suppress(ConnectionError):
        answer = connection.recv(1)
    if not answer:
        # The runner has gone. That is no fault of the cell, which stays unfinished.
        processes.leave(1)
    return answer


def device_lock(cache: Path, device: str) -> Path | None:
    """One file for each physical GPU or MIG slice, however CUDA_VISIBLE_DEVICES numbers it."""
    if device == "cpu":
        return None
    index = torch.device(device).index
    name = re.sub(r"[^\w-]", "-", machine.mig_slice(index) or startup.physical_gpu_name(index))
    (cache / "locks").mkdir(exist_ok=True)
    return cache / "locks" / f"{socket.gethostname()}-{name}"


class DeviceLock:
    """File locks that extend the supervisor's lock to this user's other runs on the same GPU."""

    def __init__(self, path: Path | None) -> None:
        """With no path, as on the CPU, the lock is always granted."""
        self._files: list[BinaryIO] = []
        if path:
            self._files = [locking.open_lock(Path(f"{path}.{part}")) for part in ("next", "now")]

    def descriptors(self) -> list[int]:
        return [file.fileno() for file in self._files]

    def take(self, mode: LockMode) -> bool:
        """Releases the lock, and tries to take it again. Call it until it succeeds."""
        if not self._files:
            return True
        next_up, now = self._files
        locking.unlock(now)
        # A waiting run holds `next_up`, so that no other run gets the lock twice in a row.
        if not (locking.try_lock(next_up) and locking.try_lock(now, mode is LockMode.SHARED)):
            return False
        locking.unlock(next_up)
        return True

    def change(self, mode: LockMode) -> bool:
        """Changes a held lock's mode, unless another run is in the way. It never lets go."""
        if not self._files:
            return True
        next_up, now = self._files
        if not locking.try_lock(next_up):
            return False
        changed = locking.try_lock(now, mode is LockMode.SHARED)
        if not changed:
            # A failed change drops the lock, but nobody can take it while we hold `next_up`.
            self.share()
        locking.unlock(next_up)
        return changed

    def share(self) -> None:
        """Turns a held lock into a shared one, even while another run is waiting."""
        if self._files:
            locking.lock(self._files[1], shared=True)
