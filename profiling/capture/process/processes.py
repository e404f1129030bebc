"""What a process does to itself: forking, leaving, noting signals and redirecting output."""

import contextlib
import ctypes
import os
import signal
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from compiletui.profiling import nofollow

WORKER_NAME = b"compiletui-cell"
STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)

_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15


class StopRequest:
    """Notes a stop signal, so that this process can end its children in good order."""

    def __init__(self) -> None:
        self.received = False
        for number in STOP_SIGNALS:
            signal.signal(number, lambda *_: setattr(self, "received", True))


def fork(function: Callable[[], None]) -> int:
    """Runs `function` in a process group of its own, unwatched. `ChildProcess` is built on it."""
    flush_output()
    if pid := os.fork():
        # Both sides set the group, so that it exists whichever runs first.
        with contextlib.suppress(OSError):
            os.setpgid(pid, pid)
        return pid
    code = 1
    try:
        os.setpgid(0, 0)
        function()
        code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        leave(code)


def leave(code: int) -> NoReturn:
    """Exits without the seconds that tearing down torch takes."""
    flush_output()
    os._exit(code)


def die_with_parent(number: int = signal.SIGKILL) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, number)


def name_worker() -> None:
    """Sets the name that `top` shows. Other workers use it to tell ours from other GPU users."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_NAME, WORKER_NAME)


def print_to(log: Path) -> None:
    """Sends all output there, that of native code and child processes too."""
    with nofollow.open_log(log, empty=True) as file:
        print_to_descriptor(file.fileno())


def print_to_descriptor(descriptor: int) -> None:
    flush_output()
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    sys.stdout = open(1, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
