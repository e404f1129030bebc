"""Every weight in a process, and how far each has moved. No copy of them is needed for that."""

import gc
import weakref
import zlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from compiletui.profiling.capture.check import perturb
from compiletui.profiling.capture.hooks import tensors
from compiletui.profiling.capture.model import instances, storages, traversal
from compiletui.profiling.capture.targets.script.trajectory import sketching
from compiletui.profiling.records.versions.trajectory import (
    PackedSketch,
    StartingWeight,
    TrajectoryOrder,
)

_HEADER = 3
"""The values of a sketch that come before its buckets."""
_SCALE_AFTER_UNDOING = 0.875


@dataclass
class _TrackedWeight:
    name: str
    reference: "weakref.ref[Tensor]"
    is_buffer: bool
    start: StartingWeight | None = None
    stamp: tuple[int, int] = (0, 0)
    """Its version and address when `start` was taken."""
    origin: list[float] | None = None
    """The sketch from which its movement counts, which in a control is after the nudge."""
    latest: list[float] | None = None
    copy: Tensor | None = None
    """Its first values, if each update is undone."""
    is_scaled: bool = False


class WeightTracker:
    """It keeps none of them alive."""

    def __init__(self, order: TrajectoryOrder) -> None:
        self._order = order
        self._weights: dict[int, _TrackedWeight] = {}
        self._names: set[str] = set()
        self._paths: weakref.WeakKeyDictionary[nn.Module, str] = weakref.WeakKeyDictionary()

    def starts(self) -> tuple[StartingWeight, ...]:
        return tuple(each.start for each in self._weights.values() if each.start)

    def modules(self) -> Iterator[nn.Module]:
        return iter(self._paths)

    def path_of(self, module: nn.Module) -> str | None:
        return self._paths.get(module)

    def name_of(self, tensor: Tensor) -> str:
        """A tensor that no module holds is named by its shape."""
        return self._add(tensor, f"the tensor {list(tensor.shape)}", is_buffer=False).name

    def trainable(self) -> Iterator[tuple[str, Tensor]]:
        return ((each.name, tensor) for each, tensor in self._alive() if tensor.requires_grad)

    def add_all_modules(self) -> None:
        """Also those that are never called, such as a moving average of the model."""
        gc.collect()
        modules = instances.alive(nn.Module)
        built = [each for each in modules if tensors.module_tables(each)]
        for root in sorted(traversal.outermost(built), key=_largest_first):
            self.add_module(root)

    def add_module(self, root: nn.Module) -> None:
        if root in self._paths:
            return
        plain = tensors.uncompiled(root)
        if isinstance(plain, DistributedDataParallel | nn.DataParallel):
            plain = tensors.uncompiled(plain.module)
        prefix = type(plain).__name__ if self._weights else ""
        for path, module in plain.named_modules(prefix=prefix):
            # Wrappers for compiling, sharding and checkpointing hold a module under a private name.
            path = ".".join(part for part in path.split(".") if not part.startswith("_"))
            self._paths.setdefault(module, path)
            for name, parameter in module.named_parameters(path, recurse=False):
                self._add(parameter, name, is_buffer=False)
            for name, buffer in module.named_buffers(path, recurse=False):
                self._add(buffer, name, is_buffer=True)
        self._paths.setdefault(root, prefix)

    def take_start(self, may_have_changed: bool) -> None:
        """Notes the values of new weights. A control's are nudged then.

        Until training begins, a script may still initialize or load its weights, or move them.
        """
        due = []
        for weight, tensor in self._alive():
            can_change = may_have_changed and not weight.is_buffer
            if weight.start is None or (can_change and weight.stamp != storages.stamp(tensor)):
                due.append((weight, tensor))
        for weight, tensor in due:
            self._redraw(weight, tensor)
        for (weight, tensor), values in zip(due, _sketches(due), strict=True):
            epsilon = torch.finfo(tensor.dtype).eps if tensor.is_floating_point() else 0.0
            sketch = sketching.packed(values)
            weight.start = StartingWeight(
                weight.name, tuple(tensor.shape), epsilon, weight.is_buffer, sketch
            )
            weight.stamp, weight.origin, weight.latest = storages.stamp(tensor), values, values
        self._prepare([(weight, tensor) for weight, tensor in due if not weight.is_buffer])

    def start_again(self) -> None:
        for weight in self._weights.values():
            weight.start = None

    def movements(self) -> dict[str, PackedSketch]:
        """Of the weights that have moved since it last looked."""
        started = [(weight, tensor) for weight, tensor in self._alive() if weight.start]
        moved = {}
        for (weight, _), values in zip(started, _sketches(started), strict=True):
            if values == weight.latest or weight.origin is None:
                continue
            buckets = zip(values[_HEADER:], weight.origin[_HEADER:], strict=True)
            change = [now - then for now, then in buckets]
            moved[weight.name] = sketching.packed([*values[:_HEADER], *change])
            weight.latest = values
        return moved

    def undo_updates(self) -> None:
        """If the order asks for that. They must have been looked at.

        Every other time the weights are scaled too, which shows a version that uses stale ones.
        """
        moved = []
        for weight, tensor in self._alive():
            if weight.copy is not None and weight.start and weight.latest is not weight.origin:
                weight.is_scaled = not weight.is_scaled
                scale = _SCALE_AFTER_UNDOING if weight.is_scaled else 1
                storages.local_part(tensor).copy_(weight.copy).mul_(scale)
                moved.append((weight, tensor))
        self._note_origins(moved)

    def nudge_gradients(self, parameters: Mapping[str, Tensor]) -> None:
        """Adam blows up an element that is zero but for rounding, so a control must round too."""
        if not self._order.nudge:
            return
        for name, parameter in parameters.items():
            if parameter.grad is not None and parameter.grad.layout is torch.strided:
                gradient = storages.local_part(parameter.grad)
                perturb.add_noise(gradient, self._order.nudge, self._seed(name))

    def _note_origins(self, weights: list[tuple[_TrackedWeight, Tensor]]) -> None:
        for (weight, _), values in zip(weights, _sketches(weights), strict=True):
            weight.origin = weight.latest = values

    def _prepare(self, parameters: list[tuple[_TrackedWeight, Tensor]]) -> None:
        order = self._order
        if order.nudge:
            for weight, tensor in parameters:
                with torch.inference_mode(tensor.is_inference()):
                    perturb.nudge(storages.local_part(tensor), order.nudge, self._seed(weight.name))
            self._note_origins(parameters)
        if order.resets_weights:
            for weight, tensor in parameters:
                if tensor.requires_grad:
                    weight.copy = storages.local_part(tensor).to("cpu", copy=True)

    def _redraw(self, weight: _TrackedWeight, tensor: Tensor) -> None:
        redraw = self._order.redraws.get(weight.name)
        if redraw is None:
            return
        local, generator = storages.local_part(tensor), torch.Generator().manual_seed(redraw.seed)
        values = torch.randn(local.shape, generator=generator, dtype=torch.float32, device="cpu")
        with torch.inference_mode(tensor.is_inference()):
            local.copy_(values * redraw.std + redraw.mean)

    def _seed(self, name: str) -> int:
        """It is the same on every rank, so that replicas stay equal."""
        return zlib.crc32(name.encode(), self._order.nudge_seed)

    def _add(self, tensor: Tensor, name: str, is_buffer: bool) -> _TrackedWeight:
        known = self._weights.get(id(tensor))
        if known and known.reference() is tensor:
            return known
        unique, twins = name, 1
        while unique in self._names:
            twins += 1
            unique = f"{name} #{twins}"
        self._names.add(unique)
        self._weights[id(tensor)] = _TrackedWeight(unique, weakref.ref(tensor), is_buffer)
        return self._weights[id(tensor)]

    def _alive(self) -> Iterator[tuple[_TrackedWeight, Tensor]]:
        for weight in list(self._weights.values()):
            tensor = weight.reference()
            if tensor is not None and sketching.has_values(tensor):
                yield weight, tensor


def _sketches(weights: list[tuple[_TrackedWeight, Tensor]]) -> list[list[float]]:
    return sketching.fetched([sketching.of(tensor) for _, tensor in weights])


def _largest_first(root: nn.Module) -> tuple[int, bool, float]:
    """Twins are told apart by what they hold, since the collector lists them in no fixed order."""
    parameters = list(filter(sketching.has_values, root.parameters()))
    if not parameters:
        return 0, False, 0.0
    size, first = sum(each.numel() for each in parameters), parameters[0]
    return -size, not first.requires_grad, float(sketching.of(first)[0])
