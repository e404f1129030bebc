"""What a device can do at best, measured once and cached. Data sheets assume sparsity and boost."""

import contextlib
import itertools
import re
import socket
import time
from collections.abc import Callable
from pathlib import Path

import torch

from compiletui.errors import InputError
from compiletui.profiling.capture.device import precision
from compiletui.profiling.records.layout import RecordFile
from compiletui.profiling.records.measurements import DevicePeaks

_REPEATS = 6
# Several times the last-level cache, and matmuls large enough to run at the steady rate.
_COPY_BYTES = {"cuda": 2**30, "cpu": 2**27}
_MATMUL_SIZES = {
    "cuda": {"float64": 2048, "float32": 4096, "tf32": 8192, "float16": 8192, "bfloat16": 8192},
    "cpu": {"float64": 768, "float32": 1024},
}


def of(device: torch.device, cache: Path) -> DevicePeaks:
    """Call it while holding the device's exclusive lock, after all other measurements."""
    if device.type == "cuda":
        gpu = torch.cuda.get_device_properties(device)
        identity = f"{gpu.uuid} {gpu.multi_processor_count}"
    else:
        identity = f"{socket.gethostname()} {torch.get_num_threads()} threads"
    name = re.sub(r"\W+", "-", f"{identity} {torch.__version__}")
    file = RecordFile(cache / "limits" / f"{name}.json", DevicePeaks)
    with contextlib.suppress(InputError):
        if known := file.read():
            return known
    sizes = _MATMUL_SIZES[device.type]
    rates = {name: _matmul_rate(name, side, device) for name, side in sizes.items()}
    limits = DevicePeaks(_bandwidth(device), rates)
    with contextlib.suppress(OSError):  # They are then measured again next time.
        file.path.parent.mkdir(exist_ok=True)
        file.write(limits)
    return limits


def _bandwidth(device: torch.device) -> float:
    """The better of a copy and a sum of two tensors, counting bytes read and written."""
    size = _COPY_BYTES[device.type]
    if device.type == "cuda":
        size = min(size, torch.cuda.mem_get_info(device)[0] // 4)
    a, b, out = (torch.rand(size // 4, dtype=torch.float32, device=device) for _ in range(3))
    copying = 2 * out.nbytes / _best_seconds(lambda: out.copy_(a), device)
    return max(copying, 3 * out.nbytes / _best_seconds(lambda: torch.add(a, b, out=out), device))


def _matmul_rate(arithmetic: str, side: int, device: torch.device) -> float:
    dtype = getattr(torch, arithmetic, torch.float32)
    a, b, out = (torch.randn(side, side, dtype=dtype, device=device) for _ in range(3))
    with precision.tf32_matmul_set(arithmetic == "tf32"):
        return 2 * side**3 / _best_seconds(lambda: torch.mm(a, b.T, out=out), device)


def _best_seconds(work: Callable[[], object], device: torch.device) -> float:
    if device.type == "cpu":
        times = []
        for _ in range(_REPEATS):
            work()
            times.append(time.perf_counter())
        return min(end - start for start, end in itertools.pairwise(times))
    events = [torch.cuda.Event(enable_timing=True) for _ in range(_REPEATS)]
    # The current device may be another one, on which nothing would run between the events.
    stream = torch.cuda.current_stream(device)
    for event in events:
        work()
        event.record(stream)
    stream.synchronize()
    return min(float(start.elapsed_time(end)) for start, end in itertools.pairwise(events)) / 1e3
