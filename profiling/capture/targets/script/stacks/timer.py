"""A timer that interrupts one thread, and leaves `signal.alarm` and SIGALRM to the script."""

import contextlib
import ctypes
import signal
import threading
import time
from collections.abc import Callable, Iterator
from types import FrameType

_SIGNAL = signal.SIGRTMIN + 9
_TO_ONE_THREAD = 4
"""Linux's SIGEV_THREAD_ID."""


class _SignalEvent(ctypes.Structure):
    _fields_ = (
        ("value", ctypes.c_void_p),
        ("number", ctypes.c_int),
        ("notify", ctypes.c_int),
        ("thread", ctypes.c_int),
        ("padding", ctypes.c_int * 11),
    )


@contextlib.contextmanager
def ticking(handler: Callable[[int, FrameType | None], None], interval_ns: int) -> Iterator[None]:
    """Only the main thread can enter it. System calls that a tick interrupts are restarted."""
    library, timer = ctypes.CDLL("librt.so.1", use_errno=True), ctypes.c_void_p()
    event = _SignalEvent(None, _SIGNAL, _TO_ONE_THREAD, threading.get_native_id())
    signal.signal(_SIGNAL, handler)
    signal.siginterrupt(_SIGNAL, False)
    if library.timer_create(time.CLOCK_MONOTONIC, ctypes.byref(event), ctypes.byref(timer)):
        raise OSError(ctypes.get_errno(), "no timer could be made for sampling")
    try:
        library.timer_settime(timer, 0, (ctypes.c_long * 4)(0, interval_ns, 0, interval_ns), None)
        yield
    finally:
        # The handler stays, since a last tick may still be on its way.
        library.timer_delete(timer)
