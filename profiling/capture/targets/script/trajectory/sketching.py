"""Sketches that are small enough to keep for every tensor of every step.

They are computed on the tensor's device without waiting for it, so a CUDA graph can capture that.
"""

import base64
import itertools
from array import array
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from compiletui.profiling.capture.check import sketch
from compiletui.profiling.capture.model import traversal
from compiletui.profiling.records.versions.trajectory import BUCKETS, PackedSketch, SketchedTensor

_MOST_TENSORS = 16
"""Of one call's arguments or results. A key-value cache can hold hundreds."""
_MOST_DENSIFIED = 2**31
"""A sparse tensor with more elements, such as a graph's adjacency, is sketched by its values.
Any other is made dense first, so that it equals its dense twin in another version."""


@dataclass(frozen=True)
class DeviceSketch:
    """A `SketchedTensor` whose values are still on the device."""

    name: str
    shape: tuple[int, ...]
    is_float: bool
    values: Tensor


def of(tensor: Tensor, device: torch.device | None = None) -> Tensor:
    """The doubles of a `PackedSketch`."""
    with torch.no_grad():
        if tensor.layout is not torch.strided and tensor.numel() > _MOST_DENSIFIED:
            tensor = tensor.to_sparse().coalesce().values()
        return sketch.on_device(tensor, BUCKETS, device)


def of_leaves(value: Any, name: str, device: torch.device | None = None) -> list[DeviceSketch]:
    """Of the tensors in a call's arguments or in its result."""
    return [
        DeviceSketch(path, tuple(tensor.shape), tensor.is_floating_point(), of(tensor, device))
        for path, tensor in itertools.islice(tensors_in(value, name), _MOST_TENSORS)
    ]


def gpu_in_use() -> torch.device | None:
    """The current one, unless the script has put nothing on it."""
    is_used = torch.cuda.is_initialized() and torch.cuda.memory_allocated() > 0
    return torch.device("cuda", torch.cuda.current_device()) if is_used else None


def tensors_in(value: Any, name: str) -> Iterator[tuple[str, Tensor]]:
    for path, leaf in traversal.leaves(value, name, deepest=4):
        if isinstance(leaf, Tensor) and has_values(leaf):
            yield path, leaf


def has_values(tensor: Tensor) -> bool:
    if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta or tensor.is_nested:
        return False
    return tensor.numel() > 0


def fetched(sketches: Sequence[Tensor]) -> list[list[float]]:
    """Brings them to the host, with one wait for each device."""
    rows: dict[int, list[float]] = {}
    for device in {each.device for each in sketches}:
        own = [number for number, each in enumerate(sketches) if each.device == device]
        rows.update(zip(own, torch.stack([sketches[n] for n in own]).tolist(), strict=True))
    return [rows[number] for number in range(len(sketches))]


def packed(values: Sequence[float]) -> PackedSketch:
    return base64.b64encode(array("d", values).tobytes()).decode()


def saved(sketches: Sequence[DeviceSketch]) -> tuple[SketchedTensor, ...]:
    rows = fetched([each.values for each in sketches])
    return tuple(
        SketchedTensor(each.name, each.shape, each.is_float, packed(row))
        for each, row in zip(sketches, rows, strict=True)
    )
