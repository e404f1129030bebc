"""Taking turns on the machine.

Workers compile side by side, but each measures alone. A worker asks its sweep for a turn over a
socket, which also gives up the turn that it had, and waits for a byte in answer.
"""

import fcntl
import socket
from enum import Enum
from pathlib import Path


class Turn(Enum):
    SHARED = b"s"
    ALONE = b"a"


GRANTED = b"g"


def ask(connection: socket.socket, turn: Turn) -> None:
    connection.sendall(turn.value)
    if connection.recv(1) != GRANTED:
        raise SystemExit("the runner has gone")


class DeviceLock:
    """Extends turns to the other runs of this user on the same GPU."""

    def __init__(self, path: Path | None) -> None:
        self._file = path.open("ab") if path else None

    def descriptors(self) -> list[int]:
        return [self._file.fileno()] if self._file else []

    def take(self, turn: Turn) -> bool:
        mode = fcntl.LOCK_EX if turn is Turn.ALONE else fcntl.LOCK_SH
        try:
            if self._file:
                fcntl.flock(self._file, mode | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        return True

    def release(self) -> None:
        if self._file:
            fcntl.flock(self._file, fcntl.LOCK_UN)
