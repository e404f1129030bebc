"""Sampling one thread from another, ten times a second, for a job that may get no signal from us.

A signal would cut short the job's sleeps, polls and reads from FUSE. But a thread that wakes has to
wait for the GIL, which the job gives up at its next operator, or after the switch interval of 5 ms.
So 3 ms of plain Python would never be seen, and the operator after it would get the blame. The
sampler therefore wakes a little early, shortens that interval, and sleeps again until its moment.
"""

import functools
import gc
import math
import os
import random
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType

_PAUSE_S = (0.07, 0.13)
_SHORT_INTERVAL_S = 2e-4
_MARGIN_S = 0.002
_ROUNDING_S = 1e-7
"""Python keeps the interval in whole microseconds, and rounds down."""
_undo: list[Callable[[], None]] = []
"""What gives the script its own settings back. It may fork while ours are in force."""


def start_thread(work: Callable[[], None]) -> threading.Thread:
    """A thread that takes no signal, so that one which the job blocks goes on waiting for it."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, ())
    thread = threading.Thread(target=work, name="compiletui", daemon=True)
    try:
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        thread.start()
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    return thread


def moments(stopped: threading.Event) -> Iterator[float]:
    """Yields the microseconds since the last moment, until `stopped` is set."""
    chance, last = random.Random(), time.perf_counter()
    while True:
        moment = time.perf_counter() + chance.uniform(*_PAUSE_S)
        early_s = min(sys.getswitchinterval() + _MARGIN_S, _PAUSE_S[0] / 2)
        if stopped.wait(moment - early_s - time.perf_counter()):
            return
        _undo.append(functools.partial(_set_interval_back, sys.getswitchinterval()))
        sys.setswitchinterval(_SHORT_INTERVAL_S)
        time.sleep(max(moment - time.perf_counter(), 0.0))
        _restore()
        before, last = last, time.perf_counter()
        yield (last - before) * 1e6


def running_frames() -> dict[int, FrameType]:
    """Each thread's innermost frame. Python 3.11 can deadlock if it collects garbage in here."""
    if sys.version_info < (3, 12) and gc.isenabled():
        _undo.append(gc.enable)
        gc.disable()
    try:
        return sys._current_frames()
    finally:
        _restore()


def _set_interval_back(usual_s: float) -> None:
    """Unless the script has set one meanwhile."""
    if math.isclose(sys.getswitchinterval(), _SHORT_INTERVAL_S, rel_tol=0.01):
        sys.setswitchinterval(usual_s + _ROUNDING_S)


def _restore() -> None:
    while _undo:
        _undo[-1]()
        _undo.pop()


os.register_at_fork(after_in_child=_restore)
