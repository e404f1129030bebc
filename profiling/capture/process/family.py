"""A process and all its descendants, whatever process groups and sessions they have moved to."""

import contextlib
import ctypes
import os
import signal
import time
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36
_LONGEST_WAIT_S = 30


def adopt_orphans() -> None:
    """Makes a descendant whose parent exits our own child, so that `descendants` still finds it."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)


def is_alive(pid: int) -> bool:
    """Whether the process still runs. A zombie does not."""
    return _stat(pid)[0] not in "ZX"


def descendants() -> list[int]:
    """The descendants of this process that are alive, parents first."""
    children: dict[int, list[int]] = {}
    for entry in Path("/proc").glob("[0-9]*"):
        state, parent = _stat(int(entry.name))
        if state not in "ZX":
            children.setdefault(parent, []).append(int(entry.name))
    found = list(children.get(os.getpid(), ()))
    for pid in found:
        found += children.get(pid, ())
    return found


def kill_descendants(pause_s: float = 0.0) -> None:
    """Freezes them all before killing any, so that none can react to another's end.

    `pause_s` gives other machines the time to freeze theirs.
    """
    frozen: list[int] = []
    while new := [pid for pid in descendants() if pid not in frozen]:
        send(new, signal.SIGSTOP)
        frozen += new
    time.sleep(pause_s)
    send(frozen, signal.SIGKILL)
    # A process frees its GPU memory as it exits, which can take seconds.
    deadline = time.monotonic() + _LONGEST_WAIT_S
    while any(map(is_alive, frozen)) and time.monotonic() < deadline:
        time.sleep(0.01)


def send(pids: list[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def _stat(pid: int) -> tuple[str, int]:
    """The process's state letter and its parent."""
    try:
        state, parent = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[:2]
    except (OSError, ValueError):
        return "X", 0
    return state.decode(), int(parent)
