"""The first eager steps, which show what must be put back for every step to do the same work."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor, nn

from compiletui.nouns import counted
from compiletui.profiling.capture.model.objects import ObjectSnapshot, Saved
from compiletui.profiling.capture.model.state import State, objects_of, tensors_of
from compiletui.profiling.capture.model.step import Step
from compiletui.profiling.capture.model.storages import StorageSnapshot
from compiletui.profiling.capture.model.workload import BuiltWorkload
from compiletui.profiling.capture.scopes.variant import EAGER
from compiletui.profiling.records.notice import Notice

_MOST_POSITIONS = 64
"""An integer tensor up to this size that a step writes to is taken for a position or a counter."""


class StartingState:
    """Runs the first eager steps, and then keeps the state that all later steps start from.

    What only the first step changes was initialised lazily, and is kept: an optimizer's moments,
    or a table built on first use. What the second step changes too is put back before every step:
    a KV cache, a list that grows, a position. Other tensors' values cannot change the amount of
    work, so they are put back only by `restore`, between blocks of steps.
    """

    def __init__(self, eager: Step, first_pass: Callable[[], None]) -> None:
        """`first_pass` runs one eager step on each input."""
        self._subject = subject = eager.subject
        if any(nn.parameter.is_lazy(tensor) for tensor in subject.weights.values()):
            eager.run(1)
        given = State(subject)
        if not _fits(first_pass, given, subject.device):
            given.contents.leave_gpu()
            given.restore()
            first_pass()
        written = {name for name, t in given.tensors.items() if given.contents.has_changed(t)}
        made = {n: t for n, t in tensors_of(subject).items() if n not in given.tensors}
        made_values = {n: t.clone() for n, t in made.items() if _is_position(n, t)}
        self._recurring = _recurring_changes(eager, given.objects)
        given.contents.restore()
        positions = {
            name: (tensor.data, tensor.clone())
            for name, tensor in given.tensors.items()
            if name in written and _is_position(name, tensor)
        }
        for name, value in made_values.items():
            if not torch.equal(made[name], value):
                positions[name] = made[name].data, value
        self._names = [*(name for saved in self._recurring for name in _names(saved)), *positions]
        if self._recurring or positions:
            subject.rewind = functools.partial(_rewind, self._recurring, [*positions.values()])
            subject.rewind()
        # Tensors that the first step made are saved too, so the first copies make way.
        del given, made
        if eager.trains:
            for tensor in subject.trained.values():
                tensor.grad = None
        self.contents = StorageSnapshot(tensors_of(subject).values(), subject.device)
        if _fills_half_the_gpu(subject):
            self.contents.leave_gpu()

    def keep_only(self, mutated: set[str]) -> None:
        """Frees the copies of all tensors but those named, and those that the optimizer updates."""
        subject = self._subject
        kept = [tensor for name, tensor in tensors_of(subject).items() if name in mutated]
        if subject.optimizer:
            kept += subject.trained.values()
        self.contents.keep_only(kept)

    def restore(self) -> None:
        # A backend's variant may stand its own objects in for the workload's.
        EAGER.activate()
        for saved in self._recurring:
            saved.restore()
        self.contents.restore()

    def notices(self) -> list[Notice]:
        if not self._names:
            return []
        changed, *others = self._names
        if others:
            changed += f" and {counted(len(others), 'other value')}"
        message = (
            f"the step changes {changed}, which each step here gets back as it was; "
            "in a real job such changes can make the backend recompile"
        )
        return [Notice("state-restored", message)]


def _fits(first_pass: Callable[[], None], given: State, device: torch.device) -> bool:
    """False if the pass ran out of memory while copies of the tensors took some of it."""
    try:
        first_pass()
    except torch.OutOfMemoryError:
        if not given.contents.bytes_on(device):
            raise
        return False
    return True


def _recurring_changes(eager: Step, given: ObjectSnapshot) -> list[Saved]:
    """The objects that every step changes, each with the value that steps should start from."""
    first_changes = [_narrowed(saved, saved) for saved in given.changed()]
    if not first_changes:
        return []
    warm = objects_of(eager.subject)
    try:
        eager.run(len(eager.subject.calls))
    except Exception as error:
        # A cache has outgrown its mask, say. Only the state as it was given is known to work.
        print(f"A second step from the state that the first left failed: {error}")
        warm.restore()
        return first_changes
    now = objects_of(eager.subject).tensors
    grown = [n for n, t in warm.tensors.items() if n in now and now[n].shape != t.shape]
    if any(name not in given.tensors for name in grown):
        # The first step did not just initialise this cache, but began to fill it.
        warm.restore()
        return first_changes
    as_given = {saved.identity: saved for saved in given.saved}
    return [_narrowed(as_given.get(saved.identity, saved), saved) for saved in warm.changed()]


def _narrowed(saved: Saved, changed: Saved) -> Saved:
    return saved if saved.table is None else saved.limited_to(changed.changed_keys())


def _names(saved: Saved) -> list[str]:
    """What is worth a warning. A tensor that is replaced by one of the same shape is not."""
    if saved.table is None:
        return [saved.name]
    return [
        f"{saved.name}.{key}".lstrip(".")
        for key in saved.keys or ()
        if not _have_one_shape(saved.value.get(key), saved.table.get(key))
    ]


def _have_one_shape(one: object, other: object) -> bool:
    return isinstance(one, Tensor) and isinstance(other, Tensor) and one.shape == other.shape


def _is_position(name: str, tensor: Tensor) -> bool:
    is_integer = not (tensor.is_floating_point() or tensor.is_complex())
    # Batch norm's counter affects nothing, and putting it back would add a kernel for each layer.
    return is_integer and tensor.numel() <= _MOST_POSITIONS and "num_batches_tracked" not in name


def _rewind(objects: list[Saved], positions: list[tuple[Tensor, Tensor]]) -> None:
    for saved in objects:
        saved.restore()
    for tensor, value in positions:
        tensor.copy_(value)


def _fills_half_the_gpu(subject: BuiltWorkload) -> bool:
    if subject.device.type != "cuda":
        return False
    _, total = torch.cuda.mem_get_info(subject.device)
    return torch.cuda.max_memory_allocated(subject.device) > total / 2
