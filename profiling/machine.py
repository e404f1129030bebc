"""The cores and memory that this process may use, which a container or a job may limit."""

import os
import platform
from pathlib import Path

from compiletui.profiling.records.environment import Device


def usable_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quota, _, period = _read("/sys/fs/cgroup/cpu.max").partition(" ")
    allowed = -(-int(quota) // int(period)) if quota.isdigit() else None
    return min(filter(None, (cores, allowed)), default=1)


def describe() -> Device:
    lines = _read("/proc/cpuinfo").splitlines()
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    if (limit := _read("/sys/fs/cgroup/memory.max")).isdigit():
        memory = min(memory, int(limit))
    return Device("cpu", next(models, platform.machine()), memory, usable_cores())


def _read(path: str) -> str:
    try:
        return Path(path).read_text().strip()
    except OSError:
        return ""
