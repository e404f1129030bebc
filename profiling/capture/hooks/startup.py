"""What the runner does with torch before it forks. Checked on torch 2.11 to 2.14."""

import contextlib
import importlib
import os
from collections.abc import Iterator

import torch

from compiletui import machine

# A first compile would otherwise import these in every worker.
_PRELOADED = (
    "torch._inductor.compile_fx",
    "torch._inductor.codegen.cpp",
    "torch._inductor.codegen.cuda_combined_scheduling",
    "torch._inductor.cudagraph_trees",
    "torch._dynamo.backends.debugging",
    "torch.profiler",
    "sympy.tensor.tensor",
    "triton.compiler.code_generator",
    "torchvision",
)

_READ_AT_IMPORT = ("TORCH", "PYTORCH", "CUDA", "CUBLAS", "CUDNN", "TRITON", "OMP_", "MKL_")


def preload_compiler() -> None:
    """Does once the imports and hashing that every worker's first compile would repeat."""
    for name in _PRELOADED:
        # A worker that needs one of these imports it again, and reports why that fails.
        with contextlib.suppress(Exception):
            importlib.import_module(name)
    with contextlib.suppress(Exception):
        # Each of these hashes a whole package, and caches the result.
        torch._inductor.codecache.torch_key()
        torch._inductor.runtime.triton_compat.triton_key()


def physical_gpu_name(index: int) -> str:
    """The driver's name for a GPU. It asks NVML, and so leaves CUDA uninitialised.

    Its number would not do: each Slurm job on a node sees its own GPU as number 0.
    """
    with contextlib.suppress(Exception):
        index = torch.cuda._get_nvml_device_index(index)
        return (torch.cuda._raw_device_uuid_nvml() or [])[index]
    return f"gpu{index}"


@contextlib.contextmanager
def counting_slices_without_cuda() -> Iterator[None]:
    """Keeps imports that count GPUs from initialising CUDA, which no forked child could then use.

    torch asks NVML for the count, but under MIG it gives up and asks the CUDA runtime.
    """
    original = getattr(torch.cuda, "_device_count_nvml", None)
    if original is None or not machine.mig_slices():
        yield
        return
    # A process sees at least one of the slices, and imports only ask whether there is any.
    vars(torch.cuda)["_device_count_nvml"] = lambda: 1
    try:
        yield
    finally:
        vars(torch.cuda)["_device_count_nvml"] = original


def settings_in_environment() -> dict[str, str]:
    """The variables that torch and its libraries read as they are imported."""
    return {name: value for name, value in os.environ.items() if name.startswith(_READ_AT_IMPORT)}
