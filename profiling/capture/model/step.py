"""The step that is checked, timed and profiled, for one side."""

import contextlib
import copy
import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from compiletui.errors import UsageError
from compiletui.profiling.capture.model import loss, traversal
from compiletui.profiling.capture.model.workload import BuiltWorkload
from compiletui.profiling.capture.scopes.variant import EAGER, Variant
from compiletui.workloads.loader import Call
from compiletui.workloads.parameters import Mode


class Step:
    """One side's step: forward through `function` and, in training, backward and the optimizer."""

    copies_inputs = False
    """Whether it runs on copies of the inputs, and so might miss new ones."""

    def __init__(
        self,
        subject: BuiltWorkload,
        function: Callable[..., Any],
        cuda_graphs: bool = False,
        variant: Variant = EAGER,
    ) -> None:
        self.subject = subject
        self.variant = variant
        self._function = function
        self._cuda_graphs = cuda_graphs
        self.trains = subject.mode is Mode.TRAIN
        self._trained = list(subject.trained.values()) if self.trains else []
        self._call: Call | None = None

    def on(self, calls: list[Call]) -> "Step":
        """The same step on only some of the workload's inputs."""
        step = copy.copy(self)
        step.subject = replace(self.subject, calls=calls)
        return step

    def under(self, variant: Variant) -> "Step":
        """The same step with another variant active."""
        step = copy.copy(self)
        step.variant = variant
        return step

    def uncaptured(self) -> "Step":
        """The same step, with Python launching each kernel."""
        return self

    def rebuilt(self) -> contextlib.AbstractContextManager[None]:
        """Inside it, a captured step is captured anew, and so follows changes to the code."""
        return contextlib.nullcontext()

    def run(self, count: int, first: int = 0) -> None:
        """`count` whole steps back to back, cycling through the inputs from number `first`."""
        calls = itertools.islice(itertools.cycle(self.subject.calls), first, first + count)
        with self.grad_mode():
            if not self.trains:
                for call in calls:
                    self.forward(call)
                return
            for call in calls:
                self.backward(self.forward(call))
                self.update()

    def once(self, index: int) -> None:
        """One whole step on input `index`, inside `grad_mode`."""
        self.backward(self.forward(self.subject.calls[index]))
        self.update()

    def grad_mode(self) -> contextlib.AbstractContextManager[Any]:
        return torch.set_grad_enabled(self.subject.mode is not Mode.INFERENCE)

    def forward(self, call: Call) -> Any:
        self.variant.activate()
        self._call = call
        if self.subject.rewind:
            self.subject.rewind()
        for tensor in self._trained:
            tensor.grad = None
        if self._cuda_graphs:
            # Without it, a forward pass whose backward never comes keeps graphs from replaying.
            torch.compiler.cudagraph_mark_step_begin()
        if self.subject.autocast is None:
            return self._function(*call.args, **call.kwargs)
        with torch.autocast(self.subject.device.type, self.subject.autocast):
            return self._function(*call.args, **call.kwargs)

    def backward(self, output: Any) -> None:
        """Starts from the loss in the last forward's output, or else from random gradients."""
        if not self.trains:
            return
        if isinstance(output, Tensor) and output.dim() == 0 and output.requires_grad:
            output.backward()
            return
        found = self.subject.losses.get(id(self._call))
        if found is None:
            found = self.subject.losses[id(self._call)] = loss.find(output)
        if found.path:
            for path, leaf in traversal.leaves(output, "output"):
                if path == found.path and isinstance(leaf, Tensor) and leaf.requires_grad:
                    leaf.backward()
                    return
        heads = loss.differentiable(output)
        if not heads:
            raise UsageError("no output requires a gradient, so there is no backward pass to run")
        cotangents = [self.subject.cotangent(path, head) for path, head in heads.items()]
        torch.autograd.backward(list(heads.values()), cotangents)

    def update(self) -> None:
        if self.subject.optimizer:
            self.subject.optimizer.step()

    def synchronize(self) -> None:
        if self.subject.device.type == "cuda":
            torch.cuda.synchronize(self.subject.device)
