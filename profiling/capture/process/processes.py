"""Forking and ending our own processes, and describing how one ended."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from compiletui.profiling import nofollow

WORKER_NAME = b"compiletui-cell"

_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15


def fork(job: Callable[[], None]) -> int:
    """Runs `job` in a child that leads a process group of its own."""
    flush_output()
    if pid := os.fork():
        # Both sides set the group, so that it exists whichever runs first.
        with contextlib.suppress(OSError):
            os.setpgid(pid, pid)
        return pid
    code = 1
    try:
        os.setpgid(0, 0)
        job()
        code = 0
    except BaseException:
        traceback.print_exc()
    finally:
        leave(code)


def leave(code: int) -> NoReturn:
    """Exits without the seconds that tearing down torch takes."""
    flush_output()
    os._exit(code)


def end_group(pid: int) -> None:
    """Ends a child of ours, with the compilers that it started."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)


def guard_group(pid: int, lifeline: int) -> "subprocess.Popen[bytes]":
    """Ends a child's whole group when the pipe `lifeline` closes, as it does however we die."""
    return subprocess.Popen(["sh", "-c", "read _; kill -9 0"], stdin=lifeline, process_group=pid)


def die_with_parent(number: int = signal.SIGKILL) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, number)


def name_worker() -> None:
    """Sets the name that `top` shows. Other workers use it to tell ours from other GPU users."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_NAME, WORKER_NAME)


def print_to(log: Path) -> None:
    """Sends all output there, that of native code and child processes too."""
    flush_output()
    with nofollow.open_log(log, empty=True) as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    sys.stdout = open(1, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115


def describe_end(wait_status: int) -> str:
    code = os.waitstatus_to_exitcode(wait_status)
    if code >= 0:
        return f"exited with code {code}"
    if -code == signal.SIGKILL:
        return "was killed (SIGKILL), which usually means that the machine ran out of memory"
    return f"crashed with {signal.Signals(-code).name} ({signal.strsignal(-code)})"


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
