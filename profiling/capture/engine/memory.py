"""Measures one side's peak memory: its weights, its inputs, and all that one step allocates."""

import contextlib
import ctypes
import gc
import itertools
from collections.abc import Iterator

import torch

from compiletui.profiling.capture.model import storages
from compiletui.profiling.capture.model.step import Step
from compiletui.profiling.records.state import GpuMemory

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MAPPED_BYTES = 2**25
"""The highest mmap threshold that glibc allows. Larger blocks never come from growing the heap."""
_PADDING_BYTES = 2**28
_PIECE_BYTES = 2**16


def gpu_peak(step: Step, harness_bytes: int) -> int:
    """The peak over one pass of the inputs, less `harness_bytes`, which compiletui itself holds.

    Call it for eager before compiling, while the backend holds no memory.
    """
    device = step.subject.device
    step.synchronize()
    torch.cuda.reset_peak_memory_stats(device)
    step.run(len(step.subject.calls))
    step.synchronize()
    return peak_so_far(device) - harness_bytes


def peak_so_far(device: torch.device) -> int:
    return torch.cuda.max_memory_allocated(device) + pooled_bytes(device)


def gpu_use(device: torch.device) -> GpuMemory | None:
    """What the scheduler needs to know to decide how many cells fit on the GPU."""
    if device.type != "cuda":
        return None
    free, _ = torch.cuda.mem_get_info(device)
    available = free + torch.cuda.memory_reserved(device)
    return GpuMemory(torch.cuda.max_memory_reserved(device), available)


def has_run_out(device: torch.device) -> bool:
    """Whether any allocation on the GPU has failed, even one whose error was handled."""
    return device.type == "cuda" and bool(torch.cuda.memory_stats(device).get("num_ooms"))


def pooled_bytes(device: torch.device) -> int:
    """A replayed CUDA graph allocates nothing, but its pool is not free for anything else."""
    return sum(
        segment["total_size"] - segment["allocated_size"]
        for segment in torch.cuda.memory_snapshot()
        if segment["device"] == device.index and any(segment["segment_pool_id"])
    )


def release() -> None:
    """Gives back what nothing uses any more, so that the next side or stage has room."""
    gc.collect()
    torch.cuda.empty_cache()


def keep_freed_pages() -> None:
    """Stops glibc from giving freed memory back to the system.

    Otherwise a step's temporaries may be page-faulted in again on every step, or may not, as the
    heap happens to lie. That has made one eager step take 2.4 ms in one process and 6.3 in another.
    """
    with contextlib.suppress(AttributeError):
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_TRIM_THRESHOLD, -1)
        mallopt(_M_MMAP_THRESHOLD, _MAPPED_BYTES)


@contextlib.contextmanager
def padded_heap() -> Iterator[None]:
    """Leaves the heap with free pages that have been touched, so that growing costs nothing."""
    # In pieces, which come from the heap where one block would be mapped apart.
    pieces = [b"\1" * _PIECE_BYTES for _ in range(_PADDING_BYTES // _PIECE_BYTES)]
    # Some stay, so that no gap is large enough for a tensor that was mapped apart while timed.
    pieces = pieces[:: _MAPPED_BYTES // _PIECE_BYTES]
    yield


def cpu_peak(step: Step) -> int:
    """The peak over one pass of the inputs. It needs the profiler, so must come after timing."""
    subject = step.subject
    for tensor in subject.trained.values():
        tensor.grad = None
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        step.run(len(subject.calls))
    assert profile.kineto_results is not None
    events = [e for e in profile.kineto_results.events() if e.name() == "[memory]"]
    changes = (event.nbytes() for event in sorted(events, key=lambda event: event.start_ns()))
    held = [*subject.tensors.values(), *subject.cotangents.values(), *subject.moments]
    return storages.size_of(held) + int(max(itertools.accumulate(changes, initial=0)))
