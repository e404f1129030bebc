"""Giving a job each signal once, whether it was sent to us alone or to the job as well.

Ctrl-C, `kill -PGID` and a scheduler reach the job by themselves, and a second SIGTERM from us might
cut its last checkpoint short. `kill PID` reaches only us. Nothing in a signal says which it was, so
an idle process stands beside the job as a witness: what it did not get, the job did not either.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from typing import Any, Self

_PASSED_ON = (
    signal.SIGHUP,
    signal.SIGINT,
    signal.SIGQUIT,
    signal.SIGTERM,
    signal.SIGUSR1,
    signal.SIGUSR2,
    signal.SIGALRM,
    signal.SIGURG,
    signal.SIGXCPU,
)
_SENDING_S = 0.1
"""A scheduler signals a job's processes one after another."""
_WITNESS = """
import os, signal
while number := os.read(0, 1):
    os.write(1, b"y" if signal.sigtimedwait(number, 0) else b"n")
"""
"""It starts with the signals blocked, so they wait until it is asked about one."""


class SignalRelay:
    """While it is entered, signals do not end this process. Outside the main thread it is idle."""

    def __init__(self) -> None:
        self._received: deque[int] = deque()
        self._handlers: dict[int, Any] = {}
        self._witness: subprocess.Popen[bytes] | None = None

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            for number in _PASSED_ON:
                # What `nohup` has made us ignore, the job must ignore too.
                if signal.getsignal(number) not in (signal.SIG_IGN, None):
                    handler = signal.signal(number, lambda got, _: self._received.append(got))
                    self._handlers[number] = handler
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, handler)
        if self._witness:
            with contextlib.suppress(OSError), self._witness:
                self._witness.kill()

    def wait_for(self, job: "subprocess.Popen[bytes]") -> int:
        """The job's exit code, which is negative if a signal ended it."""
        self._start_witness()
        while True:
            with contextlib.suppress(subprocess.TimeoutExpired):
                return job.wait(_SENDING_S)
            while self._received:
                number = self._received.popleft()
                time.sleep(_SENDING_S)
                if not (self._witness_got(number) and _is_in_our_group(job.pid)):
                    job.send_signal(number)

    def _start_witness(self) -> None:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _PASSED_ON)
        with contextlib.suppress(OSError):
            self._witness = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _WITNESS],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def _witness_got(self, number: int) -> bool:
        witness = self._witness
        if not (witness and witness.stdin and witness.stdout):
            return False
        try:
            witness.stdin.write(bytes([number]))
            return witness.stdout.read(1) == b"y"
        except OSError:
            return False


def _is_in_our_group(pid: int) -> bool:
    """A program such as `timeout` makes a group of its own, which Ctrl-C then misses."""
    with contextlib.suppress(ProcessLookupError):
        return os.getpgid(pid) == os.getpgrp()
    return True
