"""Runs one step from the saved state, and keeps a sketch of everything that it produces."""

import contextlib
import copy
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from compiletui.profiling.capture.check import perturb, sketch
from compiletui.profiling.capture.model import traversal
from compiletui.profiling.capture.model.state import State, gradient_name, random_state
from compiletui.profiling.capture.model.step import Step
from compiletui.profiling.capture.model.workload import SEED, seed
from compiletui.profiling.records.measurements import TensorKey, TensorRole

Setup = Callable[[Step, dict[TensorKey, Any]], contextlib.AbstractContextManager[object]]
"""Alters one run. It is given the side that is about to run, and may add to the run's values."""
_NUMBER_KINDS, _TEXT_KINDS = "biufc", "SU"
"""NumPy's letters for the kinds of its types."""


@dataclass
class Observation:
    """What one step produced."""

    values: dict[TensorKey, Any] = field(default_factory=dict)
    """A sketch or a plain value for each output, gradient and changed tensor."""
    strides: dict[TensorKey, tuple[int, ...]] = field(default_factory=dict)
    changed: dict[TensorKey, str] = field(default_factory=dict)
    """The earlier tensors that the step changed or replaced, with their names in the `State`."""
    generators: list[object] = field(default_factory=list)
    """The random generators' state at the start, after forward and after backward."""
    already_written: State | None = None
    """The state that it ran from, if that already held what the step writes."""

    def add_unchanged(self, other: "Observation") -> None:
        """One side may write the very bits that are there, and the other a rounding of them.

        So a tensor that only the other has changed is to be compared with its unchanged self.
        """
        for key, name in other.changed.items():
            if self.already_written and key not in self.values:
                self.values[key] = sketch.of(self.already_written.tensors[name])
                self.changed[key] = name

    @property
    def drew(self) -> bool:
        return self.generators[0] != self.generators[1] or self.drew_in_backward

    @property
    def drew_in_backward(self) -> bool:
        return self.generators[-2] != self.generators[-1]


@dataclass(frozen=True)
class Observer:
    """Runs either side on one input, always from the same state."""

    eager: Step
    backend: Step
    state: State
    any_rank: Callable[[bool], bool]
    """Whether something holds on any rank. Every choice of what to run next goes through it."""
    has_run_before: bool = False
    """As in `CheckSettings`."""
    index: int = 0
    updated: bool = False
    """Whether every parameter is first changed, as training would change it."""
    steady: frozenset[str] = frozenset()
    """Tensors that the step is known to leave alone, though the update changes them."""
    setups: tuple[Setup, ...] = ()

    def under(self, setup: Setup) -> "Observer":
        return replace(self, setups=(*self.setups, setup))

    def run(
        self,
        step: Step,
        with_seed: int = SEED,
        like: Observation | None = None,
        backward_seed: int | None = None,
    ) -> Observation:
        """One step without its optimizer. The state is left as it was found.

        With `like`, it keeps the changed tensors that that run has, and looks for no others.
        """
        # No rank may begin this run's collectives if another has failed since the last run's.
        self.any_rank(False)
        seen = Observation()
        if self.has_run_before and not self.updated:
            seen.already_written = self.state
        try:
            # Autocast keeps low-precision copies of weights, which may be about to change.
            torch.clear_autocast_cache()
            if self.updated:
                perturb.update(self.eager.subject, self.state)
            with contextlib.ExitStack() as stack:
                for setup in self.setups:
                    stack.enter_context(setup(step, seen.values))
                _run_step(step, self.index, seen, with_seed, backward_seed)
                self.eager.variant.activate()
                self._add_state(seen, like)
        finally:
            self.eager.variant.activate()
            self.state.restore()
            torch.clear_autocast_cache()
        return seen

    def _add_state(self, seen: Observation, like: Observation | None) -> None:
        tensors = self.state.current_tensors()
        shown = self._shown_names(tensors)
        tensors = {name: tensors[name] for name in shown}
        if self.eager.trains:
            seen.values |= self._new_gradients(tensors, shown)
        keys = _state_keys(shown)
        if like is None:
            watched = (name for name in tensors if name not in self.steady)
            changed = [name for name in watched if self.state.has_changed(name, tensors[name])]
            seen.changed = {keys[name]: name for name in changed if name in self.state.tensors}
        else:
            changed = [name for name in tensors if keys[name] in like.values]
        seen.values |= {keys[name]: sketch.of(tensors[name]) for name in changed}

    def _new_gradients(
        self, tensors: dict[str, Tensor], shown: dict[str, str]
    ) -> dict[TensorKey, sketch.Sketch]:
        found = {}
        for name, tensor in tensors.items():
            gradient = tensor.grad if tensor.is_leaf else None
            if gradient is not None and gradient is not self.state.gradient_of(tensor):
                key = TensorKey(gradient_name(shown[name]), TensorRole.GRADIENT, shown[name])
                found[key] = sketch.of(gradient)
        return found

    def _shown_names(self, tensors: dict[str, Tensor]) -> dict[str, str]:
        """A tensor that this call shares with other calls is listed only as this call's."""
        shown = {name: self.eager.subject.name_in_call(name, self.index) for name in tensors}
        own = {id(tensors[name]) for name in shown if shown[name] != name}
        repeats = {name for name in shown if shown[name] == name and id(tensors[name]) in own}
        return {name: shown[name] for name in shown if name not in repeats}


def _state_keys(shown: dict[str, str]) -> dict[str, TensorKey]:
    """Outside training, the state also holds the gradients of its other tensors."""
    owners = {gradient_name(name): shown[name] for name in shown}
    keys = {}
    for name in shown:
        role = TensorRole.STATE_GRADIENT if name in owners else TensorRole.STATE
        keys[name] = TensorKey(f"{shown[name]} after the step", role, owners.get(name, shown[name]))
    return keys


def _run_step(
    step: Step, index: int, seen: Observation, with_seed: int, backward_seed: int | None
) -> None:
    device = step.subject.device
    seed(with_seed, device)
    seen.generators.append(random_state(device))
    with step.grad_mode():
        output = step.forward(step.subject.calls[index])
        seen.generators.append(random_state(device))
        # This comes before backward, whose CUDA graph may overwrite the outputs.
        for name, leaf in traversal.leaves(output, "output"):
            key = TensorKey(name, TensorRole.OUTPUT)
            seen.values[key] = _keep(leaf)
            if isinstance(leaf, Tensor) and leaf.layout is torch.strided and not leaf.is_nested:
                sizes = zip(leaf.stride(), leaf.shape, strict=True)
                seen.strides[key] = tuple(stride for stride, size in sizes if size > 1)
        if backward_seed is not None:
            seed(backward_seed, device)
        step.backward(output)
    seen.generators.append(random_state(device))


def _keep(leaf: Any) -> Any:
    """A sketch of whatever holds numbers, a plain value as it is, or else the name of its type."""
    if isinstance(leaf, int | str | bytes | None):
        return leaf
    if isinstance(leaf, Tensor):
        return sketch.of(leaf)
    if isinstance(leaf, float | complex):
        # A Python float has usually come from a float32 tensor's item().
        return sketch.of(torch.tensor(leaf))
    return _keep_array(leaf) if hasattr(leaf, "__array__") else type(leaf).__name__


def _keep_array(array: Any) -> Any:
    kind = getattr(getattr(array, "dtype", None), "kind", "f")
    if kind in _TEXT_KINDS:
        return array.tolist()
    if kind not in _NUMBER_KINDS:
        return type(array).__name__
    # torch refuses negative strides, as of `scores.argsort()[::-1]`. A copy has none.
    return sketch.of(torch.as_tensor(copy.copy(array)))
