"""Everything that a step may change, saved so that each step can start from the same state."""

import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from compiletui.profiling.capture.model.objects import ObjectSnapshot
from compiletui.profiling.capture.model.storages import StorageSnapshot, is_plain
from compiletui.profiling.capture.model.workload import BuiltWorkload
from compiletui.workloads.parameters import Mode


class State:
    """A workload's tensors, their gradients and its Python objects, as they were at one moment."""

    def __init__(self, subject: BuiltWorkload, contents: StorageSnapshot | None = None) -> None:
        """`contents` are copies of the tensors that are at hand already and still current."""
        self._subject = subject
        self.objects = objects_of(subject)
        self.tensors = _named_tensors(subject, self.objects)
        built = [t for t in self.tensors.values() if not nn.parameter.is_lazy(t)]
        self.contents = contents or StorageSnapshot(built, subject.device)
        self.hook_objects = hook_objects_of(subject, self.objects)
        of_hooks = [t for t in self.hook_objects.tensors.values() if not nn.parameter.is_lazy(t)]
        of_hooks += [t.grad for t in of_hooks if t.is_leaf and t.grad is not None]
        self._hook_contents = StorageSnapshot(
            (t for t in of_hooks if t not in self.contents), subject.device
        )
        built += of_hooks
        self._views = {id(t): (t, t.data) for t in built if is_plain(t)}
        self._gradients = {id(t): (t, t.grad) for t in built if t.is_leaf}
        self._requires_grad = [(t, t.requires_grad) for t in built if t.is_leaf]

    def restore(self) -> None:
        self.objects.restore()
        self.hook_objects.restore()
        for tensor, requires_grad in self._requires_grad:
            if tensor.is_leaf and tensor.requires_grad != requires_grad:
                tensor.requires_grad_(requires_grad)
        for tensor, view in self._views.values():
            if not _same_view(tensor, view):
                tensor.data = view
        for tensor, gradient in self._gradients.values():
            if tensor.is_leaf and tensor.grad is not gradient:
                tensor.grad = gradient
        self.contents.restore()
        self._hook_contents.restore()

    def current_tensors(self) -> dict[str, Tensor]:
        """The tensors that can be reached now, by name. A step may have replaced or added some."""
        objects = objects_of(self._subject) if self.objects.changed() else self.objects
        return _named_tensors(self._subject, objects)

    def has_changed(self, name: str, tensor: Tensor) -> bool:
        """Whether one of `current_tensors` is new, or has been written to."""
        if tensor is not self.tensors.get(name):
            return True
        moved = id(tensor) in self._views and not _same_view(*self._views[id(tensor)])
        return moved or self.contents.has_changed(tensor)

    def gradient_of(self, tensor: Tensor) -> Tensor | None:
        return self._gradients.get(id(tensor), (None, None))[1]


def tensors_of(subject: BuiltWorkload) -> dict[str, Tensor]:
    """Every tensor that a step can reach, by name."""
    return _named_tensors(subject, objects_of(subject))


def objects_of(subject: BuiltWorkload) -> ObjectSnapshot:
    roots: dict[str, Any] = {"": subject.function}
    for name, call in subject.named_calls.items():
        for key, item in (*enumerate(call.args), *call.kwargs.items()):
            roots[f"{name}[{key!r}]"] = item
    return ObjectSnapshot(roots)


def hook_objects_of(subject: BuiltWorkload, objects: ObjectSnapshot) -> ObjectSnapshot:
    """A live script's hooks, and what can be reached only from them or from tensors' attributes."""
    if not subject.hook_tables:
        return ObjectSnapshot({})
    roots = [*subject.hook_tables, *map(vars, objects.tensors.values())]
    return ObjectSnapshot({f"hooks[{n}]": root for n, root in enumerate(roots)}, beyond=objects)


def gradient_name(name: str) -> str:
    return f"gradient of {name}"


def _named_tensors(subject: BuiltWorkload, objects: ObjectSnapshot) -> dict[str, Tensor]:
    tensors = subject.tensors
    known = {id(tensor) for tensor in tensors.values()}
    tensors = {n: t for n, t in objects.tensors.items() if id(t) not in known} | tensors
    if subject.mode is Mode.TRAIN:
        return tensors
    # Outside training, gradients are the workload's own: it may read them or add to them.
    gradients = {gradient_name(name): t.grad for name, t in tensors.items() if t.is_leaf}
    return tensors | {name: t for name, t in gradients.items() if t is not None}


def _same_view(one: Tensor, other: Tensor) -> bool:
    same_layout = (one.dtype, one.shape, one.stride()) == (other.dtype, other.shape, other.stride())
    return same_layout and one.data_ptr() == other.data_ptr()


def random_state(device: torch.device) -> tuple[bytes, ...]:
    """A value that changes whenever a global generator is drawn from."""
    states = [torch.get_rng_state()]
    if device.type == "cuda":
        states.append(torch.cuda.get_rng_state(device))
    numpy = sys.modules.get("numpy.random")
    others: list[object] = [random.getstate()]
    if numpy:
        _, keys, position, *_ = numpy.get_state()
        others += [keys[0], position]
    return (*(bytes(state.tolist()) for state in states), repr(others).encode())


@contextlib.contextmanager
def random_state_kept(device: torch.device) -> Iterator[None]:
    """Puts the global generators of torch, `random` and NumPy back afterwards."""
    numpy = sys.modules.get("numpy.random")
    with contextlib.ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        stack.callback(random.setstate, random.getstate())
        if numpy:
            stack.callback(numpy.set_state, numpy.get_state())
        yield


@contextlib.contextmanager
def restored(subject: BuiltWorkload) -> Iterator[State]:
    """Undoes all that steps inside it do to the workload and to the random generators."""
    state = State(subject)
    with random_state_kept(subject.device):
        try:
            yield state
        finally:
            state.restore()
