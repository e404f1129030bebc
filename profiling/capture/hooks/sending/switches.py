"""torch's process-wide settings, as a caller has them. Checked on torch 2.11 to 2.14."""

from collections.abc import Callable
from typing import Any

import torch

_Setting = tuple[Callable[[], Any], Callable[[Any], object]]


def read_settings() -> dict[str, bool | str]:
    """The process-wide settings that choose kernels or their precision."""
    found = {}
    for name, (read, _) in _settings().items():
        try:
            found[name] = read()
        except (AttributeError, RuntimeError):
            continue  # An older way to ask raises once the newer way has been used to set it.
    return found


def write_settings(values: dict[str, bool | str]) -> None:
    """Sets only those that differ, since torch refuses a mix of its two ways to choose TF32."""
    for name, (_, write) in _settings().items():
        if name in values and read_settings().get(name) != values[name]:
            write(values[name])


def _settings() -> dict[str, _Setting]:
    cuda = torch.backends.cuda
    cudnn: Any = torch.backends.cudnn
    return {
        "matmul": (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
        "cudnn.allow_tf32": _attribute(lambda: cudnn, "allow_tf32"),
        "fp32_precision": _attribute(lambda: torch.backends, "fp32_precision"),
        "matmul.fp32_precision": _attribute(lambda: cuda.matmul, "fp32_precision"),
        "conv.fp32_precision": _attribute(lambda: cudnn.conv, "fp32_precision"),
        "cudnn.enabled": _attribute(lambda: cudnn, "enabled"),
        "cudnn.benchmark": _attribute(lambda: cudnn, "benchmark"),
        "cudnn.deterministic": _attribute(lambda: cudnn, "deterministic"),
        "flash_sdp": (cuda.flash_sdp_enabled, cuda.enable_flash_sdp),
        "mem_efficient_sdp": (cuda.mem_efficient_sdp_enabled, cuda.enable_mem_efficient_sdp),
        "cudnn_sdp": (cuda.cudnn_sdp_enabled, cuda.enable_cudnn_sdp),
        "deterministic": (_determinism, torch.set_deterministic_debug_mode),
        "dtype": (
            lambda: str(torch.get_default_dtype()).removeprefix("torch."),
            lambda name: torch.set_default_dtype(getattr(torch, name)),
        ),
    }


def _attribute(owner: Callable[[], object], name: str) -> _Setting:
    return lambda: getattr(owner(), name), lambda value: setattr(owner(), name, value)


def _determinism() -> str:
    return ("default", "warn", "error")[torch.get_deterministic_debug_mode()]
