"""A summary of a tensor, of fixed size, from which its distance to another can be estimated.

The check holds many runs' outputs and gradients at once, and whole copies would not fit beside a
large model. So each element gets a fixed random sign, and the elements are added up into 4,096
buckets (a count sketch). With two buckets and the signs `+ - - +`, `[a, b, c, d]` becomes
`[a - c, -b + d]`. This is linear, so the difference of two sketches is the sketch of the tensors'
difference, and it keeps a norm to about 1%. An error in one element is kept exactly. A tensor of
up to 4,096 elements is kept whole.
"""

import functools
import math
import random
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from compiletui.profiling.capture.model import storages

BUCKETS = 4096
_MASK_VALUE = 1e30
"""A value this large stands for infinity, as in an attention mask, and would swamp any norm."""
_SIGN_OFFSETS = 2**16
_MIXER = 0x2545F4914F6CDD1D


@dataclass(frozen=True)
class Sketch:
    """What the check keeps of one tensor."""

    shape: tuple[int, ...]
    dtype: torch.dtype
    buckets: Tensor
    """On the CPU. NaN and infinity count as zero here and in `norm`."""
    norm: float
    specials: Tensor | None = None
    """A sketch of where it holds NaN and each infinity, if it holds any."""
    is_finite: bool = True
    nans: int = 0
    """How many of its elements are NaN."""

    @property
    def numel(self) -> int:
        return math.prod(self.shape)

    @property
    def is_inexact(self) -> bool:
        return self.dtype.is_floating_point or self.dtype.is_complex

    def distance(self, other: "Sketch") -> float:
        """The norm of the difference between two floating-point tensors of one shape."""
        distance = float(torch.linalg.vector_norm(self.buckets - other.buckets))
        # The estimate's own error cancels when the difference is a multiple of the tensor.
        estimated_norm = float(torch.linalg.vector_norm(self.buckets))
        return distance * self.norm / estimated_norm if estimated_norm else distance

    def has_same_specials(self, other: "Sketch") -> bool:
        if self.specials is None or other.specials is None:
            return self.specials is other.specials
        return torch.equal(self.specials, other.specials)


def of(tensor: Tensor) -> Sketch:
    values = _dense(tensor)
    shape, dtype = tuple(values.shape), values.dtype
    if values.is_complex():
        values = torch.view_as_real(values.resolve_conj())
    if not values.is_floating_point():
        if values.numel() <= BUCKETS:
            return Sketch(shape, dtype, values.reshape(-1).to("cpu", torch.int64, copy=True), 1.0)
        return Sketch(shape, dtype, *_fold(values, _hashed))
    buckets, norm = _fold(values, _widened)
    if norm < _MASK_VALUE or (dtype is torch.float64 and math.isfinite(norm)):
        return Sketch(shape, dtype, buckets, norm)
    buckets, norm = _fold(values, lambda chunk: _widened(chunk).where(_kinds(chunk) == 0, 0))
    specials, _ = _fold(values, _kinds)
    is_finite = all(_widened(chunk).isfinite().all() for chunk in storages.chunks(values))
    nans = sum(int(_widened(chunk).isnan().sum()) for chunk in storages.chunks(values))
    return Sketch(
        shape, dtype, buckets, norm, specials if specials.any() else None, is_finite, nans
    )


def on_device(tensor: Tensor, count: int, device: torch.device | None = None) -> Tensor:
    """Its norm, its sum, how many of its elements are not finite, and then `count` buckets.

    Elements that are not finite count as zero. It is computed on `device`, or else on the tensor's
    own, for which nothing here waits.
    """
    values = _dense(tensor)
    if values.is_complex():
        values = torch.view_as_real(values.resolve_conj())
    result = torch.zeros(3 + count, dtype=torch.float64, device=device or values.device)
    starts = random.Random(0)
    for part in storages.chunks(values):
        chunk = part.to(result.device)
        flat = (_widened(chunk) if chunk.is_floating_point() else chunk.double()).reshape(-1)
        is_finite = flat.abs() < min(_MASK_VALUE, torch.finfo(flat.dtype).max)
        flat = flat.where(is_finite, 0)
        result[0] += torch.linalg.vector_norm(flat, dtype=torch.float64).square()
        result[1] += flat.sum(dtype=torch.float64)
        result[2] += len(flat) - is_finite.sum()
        result[3:] += _signed_sums(flat, starts.randrange(_SIGN_OFFSETS), count)
    result[0].sqrt_()
    return result


def _dense(tensor: Tensor) -> Tensor:
    tensor = tensor.detach()
    if tensor.is_nested:
        return tensor.to_padded_tensor(0)
    if tensor.is_quantized:
        return tensor.dequantize()
    if hasattr(tensor, "to_local"):
        return storages.local_part(tensor)
    return tensor if tensor.layout is torch.strided else tensor.to_dense()


def _fold(values: Tensor, prepare: Callable[[Tensor], Tensor]) -> tuple[Tensor, float]:
    """The buckets and the exact norm of a tensor, after `prepare` is applied to each chunk."""
    if values.numel() <= BUCKETS:
        whole = prepare(values).reshape(-1).to("cpu", torch.float64, copy=True)
        return whole, float(torch.linalg.vector_norm(whole))
    buckets = torch.zeros(BUCKETS, dtype=torch.float64, device=values.device)
    norms = []
    starts = random.Random(0)
    for chunk in storages.chunks(values):
        flat = prepare(chunk).reshape(-1)
        norms.append(torch.linalg.vector_norm(flat, dtype=torch.float64))
        buckets += _signed_sums(flat, starts.randrange(_SIGN_OFFSETS), BUCKETS)
    return buckets.cpu(), float(torch.linalg.vector_norm(torch.stack(norms)))


def _signed_sums(flat: Tensor, start: int, count: int) -> Tensor:
    """Each chunk reads the signs from another `start`, so that no two have the same."""
    size = len(flat)
    signs = _signs(1 << (size - 1).bit_length(), flat.device)[start : start + size]
    signed = torch.nn.functional.pad(flat * signs, (0, -size % count))
    return signed.view(-1, count).sum(0, dtype=torch.float64)


@functools.cache
def _signs(size: int, device: torch.device) -> Tensor:
    """They are drawn on the CPU, so that tensors on different devices get the same ones."""
    count, generator = size + _SIGN_OFFSETS, torch.Generator().manual_seed(size)
    bits = torch.randint(2, (count,), generator=generator, dtype=torch.int8, device="cpu")
    return (2 * bits - 1).to(device)


def release() -> None:
    """Frees the tables of signs, which would otherwise count towards a step's peak memory."""
    _signs.cache_clear()


def _widened(chunk: Tensor) -> Tensor:
    """Eight-bit floats have no arithmetic of their own."""
    return chunk.float() if chunk.dtype.itemsize == 1 else chunk


def _kinds(chunk: Tensor) -> Tensor:
    """0 for an ordinary number, 1 for infinity, 3 for minus infinity and 9 for NaN."""
    wide = chunk.double()
    return 1.0 * (wide >= _MASK_VALUE) + 3.0 * (wide <= -_MASK_VALUE) + 9.0 * wide.isnan()


def _hashed(chunk: Tensor) -> Tensor:
    """Small numbers, whose sums are exact, and which a change in any bit of an integer alters."""
    return ((chunk.long() * _MIXER) >> 36).double()
