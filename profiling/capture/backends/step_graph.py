"""Replays a workload's whole step as a CUDA graph: the option `graph=step`.

Each shape of the inputs gets a graph of the forward and backward passes, which reads copies of the
inputs. The optimizer's update is captured apart, and replayed straight after. That costs one more
launch, and lets the check run the very graphs that are timed: it must see the gradients before the
update, and give both optimizers the same ones.
"""

import contextlib
import copy
import functools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from compiletui.errors import CompiletuiError
from compiletui.profiling.capture import failures
from compiletui.profiling.capture.hooks.tensors import version
from compiletui.profiling.capture.model import state, traversal
from compiletui.profiling.capture.model.step import Step
from compiletui.profiling.capture.model.storages import StorageSnapshot
from compiletui.profiling.capture.model.workload import BuiltWorkload
from compiletui.profiling.capture.scopes.variant import StepCountersOnDevice, Variant
from compiletui.workloads.loader import Call

T = TypeVar("T")

_WARM_UP_PASSES = 2
"""Compiling, autotuning and libraries' set-up must all be over before a capture."""
_MOST_SHAPES = 16
"""Each graph keeps gradients of its own."""


class CaptureError(CompiletuiError):
    """The step cannot be captured, or a replay would not do all that the step does."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"the step cannot be one CUDA graph: {reason}")


@dataclass
class _Captured:
    """The graphs for one shape of the inputs, and the tensors that their replays write."""

    passes: torch.cuda.CUDAGraph
    output: Any
    gradients: list[Tensor | None]
    update: torch.cuda.CUDAGraph | None = None


@dataclass(frozen=True)
class _Feed:
    """How one of the workload's calls is replayed."""

    captured: _Captured
    copies: list[tuple[Tensor, Tensor]]
    """Each tensor that the graph reads, with the input that is to be copied into it."""


class GraphedStep(Step):
    """A step that captures itself when it first runs, and from then on only replays."""

    copies_inputs = True

    def __init__(
        self, subject: BuiltWorkload, function: Callable[..., Any], variant: Variant
    ) -> None:
        changes = [*variant.changes, _without_autocast_cache]
        if subject.optimizer:
            changes.append(functools.partial(_capturable, subject.optimizer))
            changes.append(StepCountersOnDevice(subject.optimizer))
        super().__init__(subject, function, variant=replace(variant, changes=changes))
        self._stream = torch.cuda.Stream()
        self._feeds: dict[int, _Feed] = {}
        """By the id of each call. Copies of this step share it."""
        self._is_rebuilt = False
        self._last: _Captured | None = None

    def uncaptured(self) -> Step:
        return Step(self.subject, self._function, variant=self.variant)

    @contextlib.contextmanager
    def rebuilt(self) -> Iterator[None]:
        timed, self._feeds, self._is_rebuilt = self._feeds, {}, True
        try:
            yield
        finally:
            self._feeds, self._is_rebuilt, self._last = timed, False, None

    def run(self, count: int, first: int = 0) -> None:
        with self.grad_mode():
            for index in range(first, first + count):
                self.once(index % len(self.subject.calls))

    def once(self, index: int) -> None:
        self.forward(self.subject.calls[index])
        self.update()

    def forward(self, call: Call) -> Any:
        """It replays the backward pass too. The next replay overwrites what it returns."""
        self.variant.activate()
        if id(call) not in self._feeds:
            self._capture([call] if self._is_rebuilt else self.subject.calls)
        feed = self._feeds[id(call)]
        for fixed, given in feed.copies:
            fixed.copy_(given)
        feed.captured.passes.replay()
        self._last = feed.captured
        return feed.captured.output

    def backward(self, output: Any) -> None:
        """Points each `grad` at what the last replay wrote, which only Python needs."""
        assert self._last is not None
        for tensor, gradient in zip(self._trained, self._last.gradients, strict=True):
            # The check knows a step's gradient by its being another object than the last one.
            tensor.grad = None if gradient is None else gradient.detach()

    def update(self) -> None:
        optimizer, captured = self.subject.optimizer, self._last
        if optimizer is None or captured is None:
            return
        if captured.update:
            captured.update.replay()
            return
        # A capture runs nothing, so the warm-up is this step's one update.
        self.backward(captured.output)
        with self._on_capture_stream():
            optimizer.step()
        captured.update, _ = self._record(optimizer.step, beside=captured)

    def _capture(self, calls: Sequence[Call]) -> None:
        """All shapes are warmed up first, since a new one can make Dynamo replace its code."""
        by_shape: dict[Hashable, list[Call]] = {}
        for call in calls:
            by_shape.setdefault(_signature(call, self.subject.device), []).append(call)
        if len(by_shape) > _MOST_SHAPES:
            raise CaptureError(f"its inputs have over {_MOST_SHAPES} shapes, each needing a graph")
        groups = list(by_shape.values())
        fixed_calls = [self._fixed_copy(group[0]) for group in groups]
        self._warm_up(fixed_calls, [group[0] for group in groups])
        captured = None
        for fixed, group in zip(fixed_calls, groups, strict=True):
            captured = self._capture_passes(fixed, beside=captured)
            for call in group:
                copies = list(zip(_copied_inputs(fixed), _copied_inputs(call), strict=True))
                self._feeds[id(call)] = _Feed(captured, copies)

    def _fixed_copy(self, call: Call) -> Call:
        fixed = _with_tensors(call, {id(tensor): tensor.clone() for tensor in _copied_inputs(call)})
        if id(call) in self.subject.losses:
            self.subject.losses[id(fixed)] = self.subject.losses[id(call)]
        return fixed

    def _warm_up(self, fixed_calls: list[Call], own_calls: list[Call]) -> None:
        """Leaves tensors and random numbers as they were.

        The workload's own inputs come last. A model that remembers its last input then changes a
        Python object during the capture, and is refused.
        """
        subject, step = self.subject, self.uncaptured()
        inputs = [tensor for call in fixed_calls for tensor in _copied_inputs(call)]
        versions = [version(tensor) for tensor in inputs]
        contents = StorageSnapshot(state.tensors_of(subject).values(), subject.device)
        try:
            with state.random_state_kept(subject.device), self._on_capture_stream():
                for call in [*fixed_calls, *own_calls] * _WARM_UP_PASSES:
                    step.backward(step.forward(call))
        finally:
            contents.restore()
        if versions != [version(tensor) for tensor in inputs]:
            raise CaptureError("it changes an input in place, and a graph has only a copy of that")

    def _capture_passes(self, call: Call, beside: _Captured | None) -> _Captured:
        step = self.uncaptured()

        def passes() -> Any:
            output = step.forward(call)
            step.backward(output)
            # An autograd graph that stayed alive would tie eager's gradients to this stream.
            return _with_tensors(output, {id(each): each.detach() for each in _tensors(output)})

        if self.subject.rewind:
            self.subject.rewind()
        with _refusing_python_effects(replace(self.subject, calls=[call])):
            graph, output = self._record(passes, beside)
        return _Captured(graph, output, [tensor.grad for tensor in self._trained])

    def _record(
        self, work: Callable[[], T], beside: _Captured | None
    ) -> tuple[torch.cuda.CUDAGraph, T]:
        """Graphs can share a memory pool, since no replay reads what an earlier step left there."""
        graph, own_error = torch.cuda.CUDAGraph(), None
        pool = beside.passes.pool() if beside else None
        try:
            with torch.cuda.graph(graph, pool=pool, stream=self._stream):
                try:
                    result = work()
                except Exception as error:
                    # Ending a broken capture raises another error, which does not name the cause.
                    own_error = error
                    raise
        except Exception as error:
            cause = own_error or error
            if failures.is_out_of_memory(cause):
                raise cause from None
            advice = "A capture can neither wait for the GPU nor copy from unpinned memory"
            raise CaptureError(f"{failures.cause(cause)}. {advice}") from error
        return graph, result

    @contextlib.contextmanager
    def _on_capture_stream(self) -> Iterator[None]:
        self.synchronize()
        try:
            with torch.cuda.stream(self._stream):
                yield
        finally:
            self.synchronize()


@contextlib.contextmanager
def _refusing_python_effects(subject: BuiltWorkload) -> Iterator[None]:
    """A replay runs no Python, so whatever Python does in the capture would happen only once."""
    host = torch.device("cpu")
    objects, generators = state.objects_of(subject), state.random_state(host)
    yield
    for saved in objects.changed():
        keys = saved.changed_keys()[:1] if saved.table is not None else []
        name = ".".join([saved.name, *keys]).lstrip(".")
        raise CaptureError(f"it changes {name} in Python, which a replay would not do")
    if state.random_state(host) != generators:
        raise CaptureError("it draws random numbers on the CPU, and every replay would reuse them")


def _signature(call: Call, device: torch.device) -> Hashable:
    """It is the same for calls that one graph can serve."""
    parts: list[Hashable] = []
    first_paths: dict[int, str] = {}
    for path, leaf in traversal.leaves(call, "input"):
        if _is_copied(leaf):
            if leaf.device != device:
                raise CaptureError(f"{path} is not on {device}, so a graph would keep its value")
            same_as = first_paths.setdefault(id(leaf), path)
            parts.append((path, same_as, leaf.shape, leaf.stride(), leaf.dtype))
        elif isinstance(leaf, int | float | str | None):
            parts.append((path, repr(leaf)))
        else:
            parts.append((path, id(leaf)))
    return tuple(parts)


def _is_copied(leaf: Any) -> bool:
    """An input that gets a gradient stays where it is, as a weight does."""
    return isinstance(leaf, Tensor) and not leaf.requires_grad


def _tensors(value: Any) -> list[Tensor]:
    return [leaf for _, leaf in traversal.leaves(value, "") if isinstance(leaf, Tensor)]


def _copied_inputs(call: Call) -> list[Tensor]:
    return [tensor for tensor in _tensors(call) if _is_copied(tensor)]


def _with_tensors(value: T, new: Mapping[int, Tensor]) -> T:
    """A copy of its containers, with tensors replaced by id."""
    leaves = (leaf for _, leaf in traversal.leaves(value, ""))
    kept = {id(leaf): leaf for leaf in leaves if isinstance(leaf, Tensor | nn.Module)}
    return copy.deepcopy(value, {**kept, **new})


@contextlib.contextmanager
def _without_autocast_cache() -> Iterator[None]:
    """A graph that read a cached cast of a weight would miss the weight's updates."""
    before = torch.is_autocast_cache_enabled()
    torch.set_autocast_cache_enabled(False)
    try:
        yield
    finally:
        torch.set_autocast_cache_enabled(before)


@contextlib.contextmanager
def _capturable(optimizer: torch.optim.Optimizer) -> Iterator[None]:
    """Makes the optimizer step as one built with `capturable=True` does. SGD needs no such flag."""
    groups = [group for group in optimizer.param_groups if group.get("capturable") is False]
    for group in groups:
        group["capturable"] = True
    try:
        yield
    finally:
        for group in groups:
            group["capturable"] = False
