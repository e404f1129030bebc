"""The arithmetic that a step really uses."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import torch

_TF32_ROUNDING = 2**-10
# Above float32's own epsilon, since sums in another order differ by many roundings.
_FLOAT32_ROUNDING = 1e-5
_PRODUCT = re.compile(r"(mm|matmul|linear|convolution)\b|attention|rnn")


def tf32_matmul() -> bool:
    return _allows_tf32(torch.backends.cuda.matmul)


@contextlib.contextmanager
def tf32_matmul_set(allowed: bool) -> Iterator[None]:
    before = tf32_matmul()
    if allowed == before:
        yield
        return
    # This setter keeps the older and the newer flags in step.
    torch.backends.cuda.matmul.allow_tf32 = allowed
    try:
        yield
    finally:
        torch.backends.cuda.matmul.allow_tf32 = before


@contextlib.contextmanager
def matmul_sums_in_float32() -> Iterator[None]:
    """By default cuBLAS may add up a half-precision matmul's partial sums in half precision."""
    matmul = torch.backends.cuda.matmul
    flags = (f"allow_{kind}_reduced_precision_reduction" for kind in ("bf16", "fp16"))
    with contextlib.ExitStack() as undo:
        for flag in flags:
            if getattr(matmul, flag):
                setattr(matmul, flag, False)
                undo.callback(setattr, matmul, flag, True)
        yield


def tf32_convolution() -> bool:
    return _allows_tf32(torch.backends.cudnn.conv)  # type: ignore[attr-defined]


def turn_tf32_off() -> None:
    """Both the older and the newer flags are set, since PyTorch raises if they disagree."""
    cudnn: Any = torch.backends.cudnn
    torch.backends.cuda.matmul.allow_tf32 = cudnn.allow_tf32 = False
    cudnn.conv.fp32_precision = cudnn.rnn.fp32_precision = "ieee"


def rounding(device: torch.device, lowest: torch.dtype | None, operators: Iterable[str]) -> float:
    """The relative size of a rounding error in the coarsest arithmetic that `operators` may use."""
    if lowest:
        return torch.finfo(lowest).eps
    names = " ".join(operators)
    on_gpu = device.type == "cuda"
    convolves = on_gpu and tf32_convolution() and ("conv" in names or "rnn" in names)
    multiplies = on_gpu and tf32_matmul() and ("mm" in names or "attention" in names)
    return _TF32_ROUNDING if convolves or multiplies else _FLOAT32_ROUNDING


def half_type_of_products(operators: Mapping[str, set[torch.dtype]]) -> torch.dtype | None:
    """The coarsest half-precision type in which any of them multiplied matrices or convolved."""
    used: set[torch.dtype] = set()
    for name, dtypes in operators.items():
        if _PRODUCT.search(name):
            used |= dtypes
    return next((dtype for dtype in (torch.bfloat16, torch.float16) if dtype in used), None)


def _allows_tf32(backend: object) -> bool:
    # The older `allow_tf32` raises once a user has set the newer `fp32_precision`.
    return getattr(backend, "fp32_precision", None) == "tf32"


def tf32_for_one_switch(convolves: bool) -> bool:
    """Whether to allow TF32 in a runtime that has one switch for matmuls and convolutions."""
    return tf32_matmul() or (convolves and tf32_convolution())
