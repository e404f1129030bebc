"""Counting page faults, which a recording can take away from a script's steps on the CPU.

glibc gives a step's temporaries back to the system if they lie at the top of the heap, and the
next step faults them in again. Our copies and profiles leave free room lower down, which is never
given back, and they raise glibc's thresholds. We do not undo that, since the script's own first
evaluation often does the same. So the faults are counted before our work and after it.
"""

import mmap
import resource
import time
from pathlib import Path

FEWEST = 256
"""In a step. Fewer may come from code that runs for the first time."""
_TRIALS = 5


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
