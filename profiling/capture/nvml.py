"""What the driver says about a GPU while it is being timed. It asks NVML by ctypes, as the runner
may import no package but torch."""

import contextlib
import ctypes
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from compiletui.profiling.capture.processes import WORKER_NAME
from compiletui.profiling.records.notice import Notice

_MOST_PROCESSES = 256
_THROTTLES = {
    0x04: "its power limit",
    0x08: "a hardware slowdown",
    0x20: "its temperature",
    0x40: "its temperature",
    0x80: "its power supply",
}


class _Process(ctypes.Structure):
    _fields_ = (
        ("pid", ctypes.c_uint),
        ("memory", ctypes.c_uint64),
        ("instances", ctypes.c_uint * 2),
    )


def disturbances(device: torch.device, cache: str) -> list[Notice]:
    """Empty too where the driver does not tell."""
    with contextlib.suppress(OSError, AttributeError):
        return list(_ask(ctypes.CDLL("libnvidia-ml.so.1"), device, cache))
    return []


def _ask(nvml: Any, device: torch.device, cache: str) -> Iterator[Notice]:
    handle, uuid = ctypes.c_void_p(), f"GPU-{torch.cuda.get_device_properties(device).uuid}"
    if nvml.nvmlInit_v2() or nvml.nvmlDeviceGetHandleByUUID(uuid.encode(), ctypes.byref(handle)):
        return
    reasons = ctypes.c_uint64()
    nvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle, ctypes.byref(reasons))
    if causes := dict.fromkeys(text for bit, text in _THROTTLES.items() if reasons.value & bit):
        yield Notice("throttled", f"the GPU's clock was held back by {' and '.join(causes)}")
    count, found = ctypes.c_uint(_MOST_PROCESSES), (_Process * _MOST_PROCESSES)()
    if nvml.nvmlDeviceGetComputeRunningProcesses_v3(handle, ctypes.byref(count), found):
        return
    pids, ours = [process.pid for process in found[: count.value]], fellow_workers(cache)
    # In a container the driver gives the host's process ids, and only their number can be used.
    others = len(set(pids) - ours) if os.getpid() in pids else len(pids) - len(ours)
    if others > 0:
        who = "another process was" if others == 1 else f"{others} other processes were"
        yield Notice("gpu-shared", f"{who} on the GPU during timing")


def fellow_workers(cache: str) -> set[int]:
    """Those that share our cache folder take turns with us, so they are waiting."""
    found = {os.getpid()}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            is_worker = (process / "comm").read_bytes().strip() == WORKER_NAME
            if is_worker and os.fsencode(cache) in (process / "cmdline").read_bytes().split(b"\0"):
                found.add(int(process.name))
    return found
