"""Reading how much memory is in use, without waiting for the GPU."""

import os
import time
from pathlib import Path

import torch

from compiletui.profiling.records.watch.stretches import MemoryReading

_PAGE_BYTES = os.sysconf("SC_PAGE_SIZE")
_LIMIT_EVERY_S = 10.0
_COUNTING_SHARE = 0.002


class MemoryMeter:
    """For the stepping thread, between two steps."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._limit: int | None = None
        self._limit_due = 0.0

    def read(self) -> MemoryReading:
        if self._device.type != "cuda":
            return MemoryReading(host=resident_bytes())
        figures = torch.cuda.memory_stats_as_nested_dict(self._device)
        allocated = figures["allocated_bytes"]["all"]
        reserved = figures["reserved_bytes"]["all"]["current"]
        if time.monotonic() > self._limit_due:
            self._limit_due = time.monotonic() + _LIMIT_EVERY_S
            free, total = torch.cuda.mem_get_info(self._device)
            self._limit = min(reserved + free, allowed_bytes(self._device, total))
        current, peak = allocated["current"], allocated["peak"]
        return MemoryReading(current, reserved, peak, self._limit, resident_bytes())


class WorkerMemory:
    """What a forked process no longer shares with its parent.

    Counting that takes milliseconds, so between two counts it follows the resident size.
    """

    def __init__(self) -> None:
        self._shared = 0
        self._count_due = 0.0

    def read(self) -> int:
        resident = resident_bytes()
        if time.monotonic() > self._count_due:
            began_s = time.thread_time()
            self._shared = resident - _private_bytes()
            self._count_due = time.monotonic() + (time.thread_time() - began_s) / _COUNTING_SHARE
        return max(resident - self._shared, 0)


def allowed_bytes(device: torch.device, total: int) -> int:
    return int(torch.cuda.get_per_process_memory_fraction(device) * total)


def busiest_device() -> torch.device:
    """The GPU on which torch has reserved most, or else the CPU. It creates no CUDA context."""
    count = torch.cuda.device_count() if torch.cuda.is_initialized() else 0
    reserved = [torch.cuda.memory_reserved(index) for index in range(count)]
    if not any(reserved):
        return torch.device("cpu")
    return torch.device("cuda", reserved.index(max(reserved)))


def resident_bytes() -> int:
    _, resident, in_files, *_ = Path("/proc/self/statm").read_bytes().split()
    return (int(resident) - int(in_files)) * _PAGE_BYTES


def _private_bytes() -> int:
    try:
        lines = Path("/proc/self/smaps_rollup").read_text().splitlines()
    except OSError:
        return resident_bytes()
    return sum(int(line.split()[1]) for line in lines if line.startswith("Private_Dirty:")) * 1024
