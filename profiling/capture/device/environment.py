"""The software and the devices that this process sees."""

import importlib.metadata
import platform
from collections.abc import Sequence
from typing import Any

import torch

from compiletui import machine
from compiletui.profiling.records.environment import Device, Environment


def gpus() -> list[Any]:
    """The properties of each GPU that torch sees."""
    if not torch.cuda.device_count():
        return []
    # That count was NVML's, of whole GPUs. Once CUDA is initialised, torch counts MIG slices.
    first = torch.cuda.get_device_properties(0)
    return [first, *map(torch.cuda.get_device_properties, range(1, torch.cuda.device_count()))]


def environment(found: Sequence[Any]) -> Environment:
    """This process's software and machine, with the `found` GPUs."""
    devices = [
        Device(
            f"cuda:{index}",
            gpu.name,
            gpu.total_memory,
            gpu.multi_processor_count,
            gpu.L2_cache_size,
            f"{gpu.major}.{gpu.minor}",
        )
        for index, gpu in enumerate(found)
    ]
    has_cudnn = bool(found) and torch.backends.cudnn.is_available()
    cpu = Device("cpu", machine.cpu_name(), machine.usable_memory(), machine.usable_cores())
    return Environment(
        python=platform.python_version(),
        torch=str(torch.__version__),
        platform=f"{platform.system()} {platform.machine()}",
        devices=(*devices, cpu),
        cuda=torch.version.cuda,
        cudnn=str(torch.backends.cudnn.version()) if has_cudnn else None,
        triton=next((d.version for d in importlib.metadata.distributions(name="triton")), None),
    )
