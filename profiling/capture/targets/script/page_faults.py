"""Page faults, which a recording would otherwise take away from a script's steps on the CPU.

glibc gives a step's temporaries back to the system if they lie at the top of the heap, and the
next step faults them in again. Our copies and profiles leave free room lower down, which is never
given back. That can shorten a step by a third. So the faults are counted before our work, and free
memory is given back before each later step if that brings the count closer.
"""

import ctypes
import mmap
import resource
import statistics
import time
from collections import deque
from pathlib import Path

FEWEST = 256
"""In a step. Fewer may come from code that runs for the first time."""
_TRIALS = 5
_RECENT_STEPS = 5
_MALLOC_TRIM = getattr(ctypes.CDLL(None), "malloc_trim", lambda _: 0)


class HeapTrimmer:
    """Keeps eager's page faults near those that it had at first. Both sides get the same."""

    def __init__(self, at_first: float, cost_us: float) -> None:
        self._at_first, self._cost_us = at_first, cost_us
        # Trimming is taken to fit until it has been tried.
        self._recent = {trims: deque([at_first] * 2, _RECENT_STEPS) for trims in (False, True)}
        """The faults in eager's last steps, by whether those were trimmed."""
        self._trims, self._trimming_us = False, 0.0

    def before_step(self) -> None:
        self._trims = self._miss(trims=False) > max(self._miss(trims=True), FEWEST)
        began_ns = time.perf_counter_ns()
        if self._trims:
            _MALLOC_TRIM(0)
        self._trimming_us = (time.perf_counter_ns() - began_ns) / 1e3

    def after_eager_step(self, faults: int) -> None:
        """In a fragmented heap the trimming itself is slow, which counts as that many faults."""
        self._recent[self._trims].append(max(faults, self._trimming_us / self._cost_us))

    def _miss(self, trims: bool) -> float:
        return abs(statistics.median(self._recent[trims]) - self._at_first)


def so_far() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def resident_pages() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1])


def cost_us() -> float:
    """What it takes to fault one page in and to give it back. It leaves the heap alone."""
    times_ns = []
    for _ in range(_TRIALS):
        began_ns = time.perf_counter_ns()
        with mmap.mmap(-1, FEWEST * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE) as pages:
            pages[:: mmap.PAGESIZE] = bytes(FEWEST)
        times_ns.append(time.perf_counter_ns() - began_ns)
    return min(times_ns) / FEWEST / 1e3
