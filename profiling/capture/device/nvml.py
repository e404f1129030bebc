"""What the driver says about a GPU. It asks NVML by ctypes, as the runner may import no package
but torch."""

import contextlib
import ctypes
import os
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean

import torch

from compiletui import machine
from compiletui.profiling.capture.hooks import startup
from compiletui.profiling.capture.process import process_tree
from compiletui.profiling.capture.process.processes import WORKER_NAME
from compiletui.profiling.records.live import callers
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.speedup import NOISE_FLOOR

_MOST_PROCESSES = 256
_THROTTLES = {
    0x04: "its power limit",
    0x08: "a hardware slowdown",
    0x20: "its temperature",
    0x40: "its temperature",
    0x80: "its power supply",
}
_BY_HARDWARE = 0x08 | 0x40 | 0x80
"""These at least halve the clock, perhaps between two readings of it, so are always reported."""
_SM_CLOCK = 1
_DEVICE_FILES = "/dev/nvidia"
_LONGEST_WAIT_S = 1.0
_LONGEST_DRAIN_S = 5.0


class _NvmlProcess(ctypes.Structure):
    _fields_ = (
        ("pid", ctypes.c_uint),
        ("memory", ctypes.c_uint64),
        ("instances", ctypes.c_uint * 2),
    )


class Monitor:
    """Watches a device while a cell is timed. Silent on the CPU, or if the driver does not tell."""

    def __init__(self, device: torch.device, cache: str) -> None:
        self._cache, self._on_gpu = cache, device.type == "cuda"
        self._nvml: ctypes.CDLL | None = None
        self._handle = self._whole_gpu = ctypes.c_void_p()
        self._clocks: list[tuple[int, int]] = []
        """Each reading's clock in megahertz, and its throttle reasons."""
        self._pids: list[int] = []
        self._most_others = 0
        if not self._on_gpu:
            return
        self._nvml = _open(uuid_of(device), self._handle)
        # A MIG slice has its own processes, but the clock of the GPU that it is cut from.
        whole = ctypes.c_void_p()
        is_slice = self._ask("nvmlDeviceGetDeviceHandleFromMigDeviceHandle", ctypes.byref(whole))
        self._whole_gpu = whole if is_slice else self._handle

    def read_clock(self) -> None:
        """Takes about 30 microseconds. Call it often, since a power limit comes and goes."""
        clock = ctypes.c_uint()
        self._ask("nvmlDeviceGetClockInfo", _SM_CLOCK, ctypes.byref(clock))
        self._clocks.append((clock.value, self._throttle_reasons()))

    def wait_for_clock(self) -> None:
        """Lets a clock that timing has throttled recover, so that all cells are profiled alike."""
        deadline = time.monotonic() + _LONGEST_WAIT_S
        while self._throttle_reasons() and time.monotonic() < deadline:
            time.sleep(_LONGEST_WAIT_S / 50)

    def wait_until_idle(self) -> None:
        """Lets the kernels that paused workers had queued finish."""
        if not self._on_gpu:
            return
        began, busy_percent = time.monotonic(), (ctypes.c_uint * 2)()
        while time.monotonic() < began + _LONGEST_DRAIN_S:
            if not self._ask("nvmlDeviceGetUtilizationRates", busy_percent):
                # A MIG slice does not tell.
                time.sleep(_LONGEST_WAIT_S)
                return
            if not busy_percent[0]:
                return
            time.sleep(_LONGEST_WAIT_S / 50)

    def busy_share(self) -> float | None:
        """Of the driver's last sample period, the share in which a kernel was running."""
        percent = (ctypes.c_uint * 2)()
        return percent[0] / 100 if self._ask("nvmlDeviceGetUtilizationRates", percent) else None

    def disturbances(self) -> list[Notice]:
        """So far. Other processes are looked for only now and in earlier calls."""
        return [*self._throttling(), *self._other_processes()]

    def _throttle_reasons(self) -> int:
        reasons = ctypes.c_uint64()
        self._ask("nvmlDeviceGetCurrentClocksThrottleReasons", ctypes.byref(reasons))
        return reasons.value & sum(_THROTTLES)

    def _throttling(self) -> Iterator[Notice]:
        seen = [bit for bit in _THROTTLES if any(reasons & bit for _, reasons in self._clocks)]
        if not seen:
            return
        causes = " and ".join(dict.fromkeys(_THROTTLES[bit] for bit in seen))
        message = f"the GPU's clock was held back by {causes}"
        top = ctypes.c_uint()
        self._ask("nvmlDeviceGetMaxClockInfo", _SM_CLOCK, ctypes.byref(top))
        has_clocks = top.value and all(clock for clock, _ in self._clocks)
        is_by_hardware = any(bit & _BY_HARDWARE for bit in seen)
        if has_clocks and not is_by_hardware:
            lost = fmean(1 - clock / top.value if why else 0 for clock, why in self._clocks)
            if lost < NOISE_FLOOR:
                return
            mean = fmean(clock for clock, _ in self._clocks)
            message += f", to {mean:.0f} of {top.value} MHz on average"
        yield Notice("throttled", message, case=causes)

    def _other_processes(self) -> Iterator[Notice]:
        count, found = ctypes.c_uint(_MOST_PROCESSES), (_NvmlProcess * _MOST_PROCESSES)()
        if not self._ask("nvmlDeviceGetComputeRunningProcesses_v3", ctypes.byref(count), found):
            return
        pids = [process.pid for process in found[: count.value]]
        if pids != self._pids:
            self._pids = pids
            self._most_others = max(self._most_others, self._count_others(pids))
        others = self._most_others
        if others:
            who = "another process was" if others == 1 else f"{others} other processes were"
            yield Notice("gpu-shared", f"{who} on the GPU during timing", case="others")

    def _count_others(self, pids: list[int]) -> int:
        """A stopped process, such as a version that waits for its turn, launches nothing."""
        harmless = fellow_workers(self._cache) | process_tree.stopped_holders(_DEVICE_FILES)
        if os.getpid() in pids:
            return len(set(pids) - harmless)
        # In a container the driver gives the host's process ids, and only their number can be used.
        return len(pids) - len(harmless)

    def _ask(self, name: str, *arguments: object) -> bool:
        """Whether the driver has that function, and answered."""
        function = getattr(self._nvml, name, None)
        handle = self._whole_gpu if "Clock" in name else self._handle
        return function is not None and function(handle, *arguments) == 0


def uuid_of(device: torch.device) -> str:
    """The name by which NVML finds a GPU, or a MIG slice."""
    index = torch.cuda.current_device() if device.index is None else device.index
    return machine.mig_slice(index) or f"GPU-{torch.cuda.get_device_properties(device).uuid}"


def free_bytes(device: str) -> int | None:
    """The GPU's free memory, if the driver tells. It leaves CUDA uninitialised."""
    index = torch.device(device).index
    handle, memory = ctypes.c_void_p(), (ctypes.c_uint64 * 3)()
    nvml = _open(machine.mig_slice(index) or startup.physical_gpu_name(index), handle)
    if nvml is None or nvml.nvmlDeviceGetMemoryInfo(handle, memory):
        return None
    _total, free, _used = memory
    return int(free)


def _open(uuid: str, handle: ctypes.c_void_p) -> ctypes.CDLL | None:
    """The library, with `handle` set to that GPU's. None without a driver that knows the GPU."""
    with contextlib.suppress(OSError, AttributeError):
        nvml, found = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.byref(handle)
        if not (nvml.nvmlInit_v2() or nvml.nvmlDeviceGetHandleByUUID(uuid.encode(), found)):
            return nvml
    return None


def fellow_workers(cache: str) -> set[int]:
    """The workers that share our cache folder. They share our lock too, so they are idle.

    So is a caller, such as a notebook, that is waiting for its run.
    """
    found = {os.getpid(), *callers.waiting_processes(Path(cache))}
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            is_worker = (process / "comm").read_bytes().strip() == WORKER_NAME
            if is_worker and os.fsencode(cache) in (process / "cmdline").read_bytes().split(b"\0"):
                found.add(int(process.name))
    return found
