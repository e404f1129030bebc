"""Adding up the time between samples by the line at which each was taken.

Python runs a signal's handler only between two bytecodes. A native call therefore delays the next
sample, which then stands for all that time and still finds the line that made the call. That works
whether or not the call holds the GIL.
"""

import contextlib
import functools
import gc
import multiprocessing.process
import re
import sys
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import astuple, dataclass
from enum import Enum, auto
from pathlib import Path
from types import CodeType, FrameType

from compiletui.profiling.capture import sources
from compiletui.profiling.capture.hooks.frames import never_compiled
from compiletui.profiling.capture.targets.script.stacks import timer
from compiletui.profiling.records.host.samples import (
    HostActivity,
    HostSamples,
    SampledLine,
    SampledPlace,
)

_INTERVAL_NS = 5_900_000
"""No round number, so that the ticks do not fall into step with a script's own sleeps."""
_COMPREHENSION = re.compile(r"(\.<locals>)?\.<(genexpr|listcomp|setcomp|dictcomp)>")
"""Its lines count as those of the function around it."""
CodeLine = tuple[CodeType, int] | None
SampleKey = tuple[CodeLine, CodeLine, HostActivity]


class _Origin(Enum):
    OWN = auto()
    LIBRARY = auto()
    TORCH = auto()
    LOADER = auto()
    SYNC = auto()
    PROCESS_START = auto()
    OTHER = auto()


@dataclass(slots=True)
class _Times:
    """Nanoseconds at one line, in the order of `SampledLine`'s times."""

    total: int = 0
    idle: int = 0
    native: int = 0
    native_idle: int = 0


class StackSampler:
    """Samples the main thread."""

    def __init__(self, is_gpu_idle: Callable[[], bool] = lambda: False) -> None:
        self._is_gpu_idle = is_gpu_idle
        self._times: dict[SampleKey, _Times] = defaultdict(_Times)
        self._samples = self._cpu_ns = self._queued_ns = 0
        self._last_ns: int | None = None
        self._collection_ns = 0
        self._before_collection: int | None = None
        """The time from the last sample to the collection, which the next sample is to get."""
        self._thread = threading.get_ident()

    @contextlib.contextmanager
    def sampling(self) -> Iterator[None]:
        # These may interrupt compiled code.
        on_tick, on_collection = never_compiled(self._tick), never_compiled(self._collection)
        queued_ns = time_queued_ns()
        gc.callbacks.append(on_collection)
        self._last_ns, cpu_ns = time.perf_counter_ns(), time.thread_time_ns()
        try:
            with timer.ticking(on_tick, _INTERVAL_NS):
                yield
        finally:
            self._last_ns = None
            self._cpu_ns += time.thread_time_ns() - cpu_ns
            self._queued_ns += time_queued_ns() - queued_ns
            gc.callbacks.remove(on_collection)

    def result(self, steps: float) -> HostSamples:
        files = {place[0].co_filename for key in self._times for place in key[:2] if place}
        texts = {file: _saved_lines(file) for file in files}

        def described(place: CodeLine) -> SampledPlace | None:
            if place is None:
                return None
            code, line = place
            text = "".join(texts[code.co_filename][line - 1 : line]).strip()
            name = sources.public_name(code.co_filename)
            return SampledPlace(name, line, function_name(code), text)

        lines = []
        for (own, library, activity), times in self._times.items():
            times_us = (ns / 1e3 for ns in astuple(times))
            lines.append(SampledLine(described(own), described(library), activity, *times_us))
        cpu_us, queued_us = self._cpu_ns / 1e3, self._queued_ns / 1e3
        return HostSamples(tuple(lines), self._samples, steps, cpu_us, queued_us)

    def _tick(self, _: int, frame: FrameType | None) -> None:
        self._samples += self._add(frame)

    def _collection(self, phase: str, _: object) -> None:
        """No tick counts during a collection. Its time goes to the line that set it off."""
        if threading.get_ident() != self._thread:
            return
        now = time.perf_counter_ns()
        if phase == "start":
            self._before_collection = self._last_ns and now - self._last_ns
            self._collection_ns, self._last_ns = now, None
        elif self._before_collection is not None:
            self._last_ns = self._collection_ns
            self._add(sys._getframe(), HostActivity.GARBAGE)
            self._last_ns = time.perf_counter_ns() - self._before_collection

    def _add(self, frame: FrameType | None, activity: HostActivity | None = None) -> bool:
        """Gives it all the time since the last sample. Our own time goes to nothing."""
        last_ns, self._last_ns = self._last_ns, None
        if last_ns is None:
            return False
        elapsed = time.perf_counter_ns() - last_ns
        own, library, found = key_of(frame)
        times, is_idle = self._times[own, library, activity or found], self._is_gpu_idle()
        times.total += elapsed
        if elapsed <= 2 * _INTERVAL_NS:
            times.idle += elapsed * is_idle
        else:
            times.native += elapsed
            times.native_idle += elapsed * is_idle
        self._last_ns = time.perf_counter_ns()
        return True


def function_name(code: CodeType) -> str:
    return _COMPREHENSION.sub("", code.co_qualname)


def time_queued_ns() -> int:
    """All the time for which this thread has waited for a core."""
    try:
        return int(Path("/proc/thread-self/schedstat").read_text().split()[1])
    except (OSError, IndexError, ValueError):
        return 0


def key_of(frame: FrameType | None) -> SampleKey:
    own = library = None
    activity = HostActivity.PYTHON
    if frame and frame.f_lasti <= 2:
        frame = frame.f_back  # A function that has only just begun has taken no time yet.
    while frame:
        origin = _origin(frame.f_code.co_filename, frame.f_code.co_name)
        if origin is _Origin.PROCESS_START:
            break  # A forked worker's stack goes on with its parent's frames, which do not run.
        if origin is _Origin.LOADER:
            activity = HostActivity.LOADER
        elif own is None:
            if origin is _Origin.OWN:
                own = frame.f_code, frame.f_lineno or 0
            elif origin is _Origin.LIBRARY:
                library = library or (frame.f_code, frame.f_lineno or 0)
            elif origin is not _Origin.OTHER and not library and activity is HostActivity.PYTHON:
                activity = HostActivity.SYNC if origin is _Origin.SYNC else HostActivity.TORCH
        frame = frame.f_back
    return own, library, activity


@functools.cache
def _origin(file: str, function: str) -> _Origin:
    if file == multiprocessing.process.__file__ and function == "run":
        return _Origin.PROCESS_START
    if sources.is_model_code(file):
        return _Origin.LIBRARY if sources.is_installed(file) else _Origin.OWN
    if "/torch/utils/data/" in file:
        return _Origin.LOADER
    if "/torch/cuda/" in file and function == "synchronize":
        return _Origin.SYNC
    return _Origin.TORCH if "/torch/" in file else _Origin.OTHER


@functools.cache
def _saved_lines(file: str) -> list[str]:
    return sources.saved_text(file, sources.read_text(file)).split("\n")
