"""How a worker sets Inductor up. Private names, checked on torch 2.11 to 2.14."""

import contextlib
import os

import torch
from torch._inductor import async_compile, config


def configure(device: torch.device, threads: int, profiled: bool) -> None:
    if "TORCHINDUCTOR_COMPILE_THREADS" not in os.environ:
        config.compile_threads = threads
    # The usual pool starts a new Python, whose import of torch outlasts most compiles and would
    # run on into the timing. A forked one is ready at once, and is started only for Triton.
    config.worker_start_method = "fork"
    os.environ["TORCH_WARM_POOL"] = "0"
    if device.type == "cpu" and profiled:
        # Without it, C++ kernels are missing from the trace. It costs about a microsecond a kernel.
        config.cpp.enable_kernel_profile = True


def stop_compile_workers() -> None:
    with contextlib.suppress(AttributeError):
        async_compile.shutdown_compile_workers()
