"""The cores, memory and GPU slices that this process may use, as a container or a job limits them.

A cgroup's limit binds all the cgroups below it. Slurm, for one, puts a task in
`job_7/step_0/task_0` and its memory limit on `job_7`, so every ancestor is read.
"""

import math
import os
import platform
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

_PROC = Path("/proc")
_CGROUPS = Path("/sys/fs/cgroup")
_MEMORY_LIMITS = ("memory.max", "memory.high", "memory.limit_in_bytes")
_UNRECLAIMABLE = (("anon", "shmem"), ("total_rss", "total_shmem"))
"""The keys of `memory.stat` in cgroup v2 and v1. Cached files give way, so they do not count."""


def usable_cores() -> int:
    """The number of cores allowed by both the CPU affinity mask and the cgroups' quotas."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    allowed = [cores or 1]
    for group in _cgroups("cpu"):
        quota, period = _cpu_quota(group)
        if quota.isdigit() and period.isdigit():
            allowed.append(math.ceil(int(quota) / int(period)))
    return min(allowed)


def cpu_name() -> str:
    lines = _read(_PROC / "cpuinfo").splitlines()
    models = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(models, platform.machine())


def usable_memory() -> int:
    """The most bytes that this process and its job may hold."""
    return min([_physical_memory(), *(limit for _, limit in _memory_limits())])


def free_memory() -> int:
    """The bytes that this process could still take before it, or its job, runs out."""
    available_kib = _figures(_PROC / "meminfo").get("MemAvailable:")
    room = [_physical_memory() if available_kib is None else available_kib * 1024]
    for group, limit in _memory_limits():
        figures = _figures(group / "memory.stat")
        used = max(sum(figures.get(key, 0) for key in keys) for keys in _UNRECLAIMABLE)
        room.append(max(0, limit - used))
    return min(room)


def memory_kills() -> int:
    """How many processes of this one's cgroup Linux has killed for lack of memory."""
    for group in _cgroups("memory"):
        for name in ("memory.events", "memory.oom_control"):
            figures = _figures(group / name)
            if "oom_kill" in figures:
                return figures["oom_kill"]
    return 0


def mig_slices() -> list[str]:
    """The MIG slices that CUDA_VISIBLE_DEVICES names, in the order in which torch numbers them."""
    names = [name.strip() for name in os.environ.get("CUDA_VISIBLE_DEVICES", "").split(",")]
    return [name for name in names if name.startswith("MIG-")]


def mig_slice(index: int) -> str | None:
    """The UUID of `cuda:index`, if that is a MIG slice."""
    return dict(enumerate(mig_slices())).get(index)


def _cpu_quota(group: Path) -> tuple[str, str]:
    """The CPU time that the group may use in each period, and that period, in cgroup v2 or v1."""
    quota, _, period = _read(group / "cpu.max").partition(" ")
    if quota:
        return quota, period
    return _read(group / "cpu.cfs_quota_us"), _read(group / "cpu.cfs_period_us")


def _physical_memory() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def _memory_limits() -> Iterator[tuple[Path, int]]:
    for group in _cgroups("memory"):
        for name in _MEMORY_LIMITS:
            limit = _read(group / name)
            if limit.isdigit():
                yield group, int(limit)


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders of this process's cgroup and its ancestors.

    Some do not exist in a container, which has its own cgroup mounted as the root.
    """
    for line in _read(_PROC / "self" / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        # Version 2 has one hierarchy, which names no controllers. Version 1 has one for each.
        if not controllers or controller in controllers.split(","):
            root = _CGROUPS / controller if controllers else _CGROUPS
            own = PurePosixPath(path.lstrip("/"))
            yield from (root / group for group in (own, *own.parents))


def _figures(path: Path) -> dict[str, int]:
    """The figures of a file whose lines each start with a name and a number."""
    return {words[0]: int(words[1]) for words in map(str.split, _read(path).splitlines())}


def _read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""
