"""What is alive on a device now, by kind and module."""

from collections import Counter
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from compiletui.profiling.capture.hooks.tensors import (
    buffer_table,
    parameter_table,
    path_without_wrappers,
)
from compiletui.profiling.capture.hooks.watching import memory
from compiletui.profiling.capture.model import instances, traversal
from compiletui.profiling.capture.recorder.known_tensors import storages
from compiletui.profiling.records.watch.events import HeldBytes, HeldKind

_ROWS_KEPT = 200
_Row = tuple[HeldKind, str | None]
_Use = tuple[object, HeldKind, str | None]


def held_on(device: torch.device, allocated: int | None) -> tuple[HeldBytes, ...]:
    """`allocated` is the allocator's own count, if there is one."""
    sizes, counts = Counter[_Row](), Counter[_Row]()
    seen = set()
    for value, kind, module in _uses():
        for storage in storages(value, device):
            if storage.data_ptr() not in seen:
                seen.add(storage.data_ptr())
                sizes[kind, module] += storage.nbytes()
                counts[kind, module] += 1
    for (kind, module), _ in sizes.most_common()[_ROWS_KEPT:]:
        for totals in (sizes, counts):
            moved = totals.pop((kind, module))
            totals[kind, None] += moved
    sizes[HeldKind.UNKNOWN, None] = (allocated or 0) - sizes.total()
    rows = sizes.most_common()
    return tuple(HeldBytes(*key, size, counts[key]) for key, size in rows if size > 0)


def _uses() -> Iterator[_Use]:
    """A storage counts for the first use that is found for it."""
    objects = instances.alive(nn.Module, torch.optim.Optimizer, Tensor)
    # `isinstance` would ask each object for its `__class__`, which wakes lazy proxies.
    modules = [each for each in objects if issubclass(type(each), nn.Module)]
    optimizers = [each for each in objects if issubclass(type(each), torch.optim.Optimizer)]
    tensors = [memory.whole(each) for each in objects if issubclass(type(each), Tensor)]
    del objects
    owners: dict[int, str] = {}
    for path, module in _paths(modules):
        for weight in (*parameter_table(module).values(), *buffer_table(module).values()):
            owners.setdefault(id(weight), path)
            yield weight, HeldKind.WEIGHT, path
    for tensor in tensors:
        if tensor.is_leaf and tensor.requires_grad:
            yield tensor.grad, HeldKind.GRADIENT, owners.get(id(tensor))
    for optimizer in optimizers:
        for weight, state in list(vars(optimizer).get("state", {}).items()):
            for value in traversal.tensors_in(state):
                yield value, HeldKind.OPTIMIZER_STATE, owners.get(id(weight))
    yield from _activations(tensors, owners)
    for tensor in tensors:
        kind = HeldKind.WEIGHT if isinstance(tensor, nn.Parameter) else HeldKind.OTHER
        yield tensor, kind, None


def _paths(modules: Sequence[nn.Module]) -> Iterator[tuple[str, nn.Module]]:
    """The model with most weights has plain paths. Any other's begin with its class."""
    roots = traversal.outermost(module for module in modules if "_modules" in vars(module))
    roots.sort(key=lambda root: -sum(map(_elements, root.parameters())))
    for root in roots:
        prefix = "" if root is roots[0] else type(root).__name__
        for path, module in root.named_modules(prefix=prefix):
            yield path_without_wrappers(path), module


def _elements(weight: Tensor) -> int:
    return 0 if nn.parameter.is_lazy(weight) else weight.numel()


def _activations(tensors: Sequence[Tensor], owners: dict[int, str]) -> Iterator[_Use]:
    """A node belongs to the module of a weight that it reads, or else to that of its last input."""
    nodes = memory.nodes_behind(tensors)
    of_weights = {}
    for node in nodes:
        weight = memory.weight_of(node)
        if weight is not None:
            of_weights[node] = owners.get(id(weight))
    modules: dict[memory.Node, str | None] = {}
    for node in sorted((each for each in nodes if each not in of_weights), key=memory.age_of):
        inputs = [earlier for earlier, _ in node.next_functions]
        weights = [of_weights[each] for each in inputs if each in of_weights]
        computed = sorted((each for each in inputs if each in modules), key=memory.age_of)
        if weights:
            modules[node] = weights[0]
        else:
            modules[node] = modules[computed[-1]] if computed else None
        if weights and len(inputs) == 1:
            of_weights[node] = weights[0]  # It only transposes or casts a weight.
        for saved in memory.saved_by(node):
            yield saved, HeldKind.ACTIVATION, modules[node]
    for tensor in tensors:
        if tensor.grad_fn:
            yield tensor, HeldKind.ACTIVATION, modules.get(tensor.grad_fn)
