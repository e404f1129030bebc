"""Forking and ending our own processes, and describing how one ended."""

import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import time
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

from compiletui.profiling import nofollow
from compiletui.profiling.output.copier import OutputCopier

WORKER_NAME = b"compiletui-cell"

_PR_SET_PDEATHSIG = 1
_PR_SET_NAME = 15
_LAST_OUTPUT_S = 2.0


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
    with nofollow.open_log(log, empty=True) as file:
        print_to_descriptor(file.fileno())


def print_to_descriptor(descriptor: int) -> None:
    flush_output()
    os.dup2(descriptor, 1)
    os.dup2(descriptor, 2)
    sys.stdout = open(1, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115


def fork_log_copier(log: Path) -> tuple[int, int]:
    """Starts a process that saves a worker's output. Returns its id and the pipe to print to.

    It is outside the worker's group, so it saves the last words of one that crashes or is killed.
    """
    reading, writing = os.pipe()

    def copy() -> None:
        # It must keep no lock and no lifeline of ours open, and only the pipe's end may stop it.
        os.closerange(3, reading)
        os.closerange(reading + 1, os.sysconf("SC_OPEN_MAX"))
        OutputCopier(reading, log).finish(timeout_s=None)

    with contextlib.suppress(OSError):
        log.unlink(missing_ok=True)
    pid = fork(copy)
    os.close(reading)
    return pid, writing


def end_log_copier(pid: int) -> None:
    """Lets it save the rest. A process that escaped its worker's group may hold the pipe open."""
    deadline = time.monotonic() + _LAST_OUTPUT_S
    while not os.waitpid(pid, os.WNOHANG)[0]:
        if time.monotonic() > deadline:
            os.kill(pid, signal.SIGKILL)
        time.sleep(0.002)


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
