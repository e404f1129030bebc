"""Changes weights and inputs in place, for one run. Restoring the state undoes each change."""

import contextlib
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn

from compiletui.profiling.capture.model import storages
from compiletui.profiling.capture.model.state import State
from compiletui.profiling.capture.model.workload import SEED, BuiltWorkload
from compiletui.workloads.parameters import Mode

_FLOAT32_ROUNDING = 1e-5


def update(subject: BuiltWorkload, state: State) -> None:
    """Moves each parameter by 10%, which exposes a backend that has baked in its first value."""
    for chunk, noise in _with_noise(updated_weights(subject).values(), state, SEED):
        chunk += noise.sign() * (0.1 * chunk.abs() + 0.001)


@contextlib.contextmanager
def with_new_inputs(subject: BuiltWorkload, state: State, *_: object) -> Iterator[None]:
    """Scales the floating-point inputs, which keeps masks, ranges and symmetries valid."""
    for chunk, _noise in _with_noise(subject.inputs.values(), state, SEED):
        chunk *= 0.9
    yield


def updated_weights(subject: BuiltWorkload) -> dict[str, Tensor]:
    """Those that are trained. In inference, also parameters that need no gradient to be loaded."""
    infers = subject.mode is Mode.INFERENCE
    return {
        name: weight
        for name, weight in subject.weights.items()
        if (weight.requires_grad and weight.is_leaf)
        or (infers and isinstance(weight, nn.Parameter))
    }


def by_rounding(subject: BuiltWorkload, state: State, rounding: float, trial: int) -> None:
    """Moves weights and inputs by about one rounding error, so that later roundings fall anew.

    Matrices feed matmuls and convolutions, so they move by `rounding`, that of the coarsest
    arithmetic in use. Vectors move by their own type's. Constant vectors are left alone: one
    rounding error in a rotary embedding's frequencies turns a late position by whole radians.
    """
    inputs = {id(tensor) for tensor in subject.inputs.values()}
    matrices, vectors = [], []
    for tensor in state.tensors.values():
        if tensor.dim() >= 2:
            matrices.append(tensor)
        elif isinstance(tensor, nn.Parameter) or tensor.requires_grad or id(tensor) in inputs:
            vectors.append(tensor)
    for tensors, least in ((matrices, rounding), (vectors, min(rounding, _FLOAT32_ROUNDING))):
        for chunk, noise in _with_noise(tensors, state, trial):
            _move(chunk, noise, least)


def nudge(weight: Tensor, rounding: float, seed: int) -> None:
    """As `by_rounding`, for one weight and for good. A negative `rounding` goes the other way."""
    least = abs(rounding) if weight.dim() >= 2 else min(abs(rounding), _FLOAT32_ROUNDING)
    for chunk, noise in _chunks_with_noise(weight, seed):
        _move(chunk, noise if rounding > 0 else -noise, least)


def add_noise(tensor: Tensor, rounding: float, seed: int) -> None:
    """Gives each element but the zeros the error of a sum whose terms are of the typical size."""
    for chunk, noise in _chunks_with_noise(tensor, seed):
        typical = torch.linalg.vector_norm(chunk, dtype=noise.dtype) / chunk.numel() ** 0.5
        chunk += (noise * (chunk != 0) * typical * (rounding / 2)).to(chunk.dtype)


def _chunks_with_noise(tensor: Tensor, seed: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Each chunk of a dense floating-point tensor, with random numbers from -1 to 1."""
    has_arithmetic = tensor.is_floating_point() and tensor.dtype.itemsize > 1
    if not has_arithmetic or tensor.layout is not torch.strided or not tensor.numel():
        return
    generator = torch.Generator(tensor.device).manual_seed(seed)
    for chunk in storages.chunks(tensor):
        noise = torch.empty_like(chunk, dtype=torch.promote_types(chunk.dtype, torch.float32))
        yield chunk, noise.uniform_(-1, 1, generator=generator)


def _move(chunk: Tensor, noise: Tensor, least: float) -> None:
    spacing = torch.finfo(chunk.dtype).eps
    if least > spacing:
        moved = chunk + chunk * noise * (least / 2)
    else:
        # Nothing can move by less than the type's spacing, so one element in four moves by that.
        is_chosen = noise.abs() > 0.75
        moved = chunk + chunk * (noise.sign() * is_chosen * spacing * 0.75)
    # Whole numbers are masks, counts and indices, which rounding does not touch.
    has_fractions = (chunk != chunk.round()).any()
    chunk.copy_(moved.where(has_fractions & chunk.isfinite(), chunk))


def _with_noise(
    tensors: Iterable[Tensor], state: State, seed: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """Each chunk of the tensors' floating-point storages, with random numbers from -1 to 1."""
    parts = (storages.local_part(t) for t in tensors if t.is_floating_point() or t.is_complex())
    # Only what can be restored may be changed.
    flats = {storages.key(t): storages.whole(t) for t in parts if t in state.contents}
    for number, flat in enumerate(flats.values()):
        real = torch.view_as_real(flat) if flat.is_complex() else flat
        yield from _chunks_with_noise(real, seed * len(flats) + number)


@contextlib.contextmanager
def widened(subject: BuiltWorkload, state: State, dtype: torch.dtype) -> Iterator[None]:
    """Turns autocast off, and points each narrower floating-point tensor at a copy in `dtype`."""
    floats = (t for t in state.tensors.values() if t.is_floating_point() and storages.is_plain(t))
    tensors = [tensor for tensor in floats if tensor.itemsize < dtype.itemsize]
    copies = storages.converted(tensors, None, dtype, copy=True)
    for tensor in tensors:
        tensor.data = copies[id(tensor)]
    autocast, subject.autocast = subject.autocast, None
    try:
        yield
    finally:
        subject.autocast = autocast
