"""Finding where the weights, gradients, optimizer state and inputs lie in memory."""

import contextlib
import functools
import gc
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, UntypedStorage, nn

from compiletui.profiling.capture.hooks.tensors import buffer_table, parameter_table
from compiletui.profiling.capture.model import instances, traversal
from compiletui.profiling.capture.recorder.module_paths import ModulePaths
from compiletui.profiling.records.allocations import KnownTensor, Use

OwnerReference = weakref.ref[nn.Module | torch.optim.Optimizer]


@dataclass(frozen=True)
class HeldMemory:
    """What the caller knows about the memory that is in use between steps."""

    weights: Sequence[Tensor] = ()
    """Those that no module holds would not be found otherwise."""
    inputs: Sequence[Tensor] = ()
    harness_bytes: int = 0
    """GPU memory that the measured code does not need, such as saved copies of its weights."""
    owners: Sequence[OwnerReference] | None = None
    """The modules and optimizers. Without them, every object of the process is searched."""


class KnownTensors:
    """Notes the address of each tensor whose use is known, without keeping any alive for longer.

    Modules and optimizers are found through the garbage collector. A script's modules are
    otherwise known only once they have run, when the last step's gradients may already be freed.
    """

    def __init__(
        self, device: torch.device, modules: ModulePaths, held: HeldMemory, mark: Callable[[], int]
    ) -> None:
        """`mark` marks the present moment in the profile, and returns that mark's number."""
        self._device, self._modules, self._held, self._mark = device, modules, held, mark
        self._found: list[tuple[int, KnownTensor]] = []
        """Each with the id of the parameter or module that it belongs to."""
        self._owners: list[object] = []
        """Kept alive, so that no other object takes one of those ids."""
        self._undo = contextlib.ExitStack()

    def start(self) -> None:
        """Notes what exists now, and from now on each gradient as it is computed and stored."""
        references = self._held.owners
        if references is None:
            references = _all_owners()
        owners = [reference() for reference in references]
        modules = [each for each in owners if isinstance(each, nn.Module)]
        optimizers = [each for each in owners if isinstance(each, torch.optim.Optimizer)]
        given = [*self._held.weights, *self._held.inputs]
        leaves = {id(tensor): tensor for tensor in given if tensor.is_leaf}
        for module in modules:
            leaves |= {id(parameter): parameter for parameter in _parameters(module)}
            for tensor in _buffers(module):
                self._note_existing(tensor, Use.WEIGHT, id(module))
        for optimizer in optimizers:
            self._note_state(optimizer)
        inputs = {id(tensor): tensor for tensor in self._held.inputs}
        for key, tensor in (leaves | inputs).items():
            self._note_existing(tensor, Use.INPUT if key in inputs else Use.WEIGHT, key)
        for tensor in leaves.values():
            if tensor.requires_grad and tensor.is_leaf and list(storages(tensor, self._device)):
                self._follow_gradients(tensor)
        self._owners = [*modules, *leaves.values()]

    def stop(self) -> None:
        self._undo.close()

    def tensors(self) -> tuple[KnownTensor, ...]:
        """A GPU's count holds every tensor. On the CPU, only those of the code that ran count."""
        paths: dict[int, str | None] = dict.fromkeys(
            map(id, [*self._held.weights, *self._held.inputs])
        )
        for path, module in reversed(self._modules.items()):
            owners = map(id, [module, *_parameters(module)])
            paths |= dict.fromkeys(owners, self._modules.final(path))
        found = (
            replace(tensor, module=paths.get(owner))
            for owner, tensor in self._found
            if owner in paths or self._device.type == "cuda"
        )
        return tuple(dict.fromkeys(found))

    def _note_state(self, optimizer: torch.optim.Optimizer) -> None:
        for parameter, state in getattr(optimizer, "state", {}).items():
            for _, value in traversal.leaves(state, ""):
                self._note_existing(value, Use.OPTIMIZER_STATE, id(parameter))

    def _follow_gradients(self, leaf: Tensor) -> None:
        self._note_existing(leaf.grad, Use.GRADIENT, id(leaf))
        computed = leaf.register_hook(functools.partial(self._note_gradient, id(leaf)))
        self._undo.callback(computed.remove)
        stored = leaf.register_post_accumulate_grad_hook(self._stored)
        self._undo.callback(stored.remove)

    def _note_existing(self, value: object, use: Use, owner: int) -> None:
        for storage in storages(value, self._device):
            # The CPU's allocator does not report freeing what it allocated before the profile.
            self._undo.callback(weakref.finalize(storage, self._freed, len(self._found)).detach)
            self._found.append((owner, KnownTensor(storage.data_ptr(), storage.nbytes(), use)))

    def _freed(self, index: int) -> None:
        owner, tensor = self._found[index]
        self._found[index] = owner, replace(tensor, freed_at=self._mark())

    def _note_gradient(self, owner: int, gradient: Tensor | None) -> None:
        for storage in storages(gradient, self._device):
            address, size = storage.data_ptr(), storage.nbytes()
            tensor = KnownTensor(address, size, Use.GRADIENT, seen_at=self._mark())
            self._found.append((owner, tensor))

    def _stored(self, parameter: Tensor) -> None:
        self._note_gradient(id(parameter), parameter.grad)


def storages(value: object, device: torch.device) -> Iterator[UntypedStorage]:
    """The memory of a tensor on that device, or of the tensors inside one such as a DTensor."""
    if not isinstance(value, Tensor) or nn.parameter.is_lazy(value):
        return
    if flatten := getattr(value, "__tensor_flatten__", None):
        for name in flatten()[0]:
            yield from storages(getattr(value, name), device)
        return
    # Sparse and other opaque tensors have no storage.
    with contextlib.suppress(RuntimeError):
        storage = value.untyped_storage()
        if storage.device == device and storage.nbytes() and storage.data_ptr():
            yield storage


def unfrozen_owners(modules: Iterable[nn.Module]) -> list[OwnerReference] | None:
    """The modules and optimizers that were made since the garbage collector was last frozen.

    None if one of `modules` is missing, since the code that made them must then have frozen it.
    """
    owners = _listed_owners()
    return owners if set(map(id, modules)) <= {id(owner()) for owner in owners} else None


def _all_owners() -> list[OwnerReference]:
    # Frozen objects are not listed, and many training scripts freeze theirs.
    was_frozen = gc.get_freeze_count() > 0
    if was_frozen:
        gc.collect()
        gc.unfreeze()
    owners = _listed_owners()
    if was_frozen:
        gc.freeze()
    return owners


def _listed_owners() -> list[OwnerReference]:
    return [weakref.ref(each) for each in instances.alive(nn.Module, torch.optim.Optimizer)]


def _parameters(module: nn.Module) -> list[Tensor]:
    return [value for value in parameter_table(module).values() if isinstance(value, Tensor)]


def _buffers(module: nn.Module) -> list[Tensor]:
    """With the tensors that it keeps as plain attributes."""
    values = [*buffer_table(module).values(), *vars(module).values()]
    return [value for value in values if issubclass(type(value), Tensor)]
