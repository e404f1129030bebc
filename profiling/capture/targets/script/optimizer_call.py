"""A script's optimizer step, replayed by itself on a side that fuses or compiles it."""

import contextlib
from collections.abc import Iterator, Mapping

import torch
from torch import nn
from torch.optim import Optimizer

from compiletui.profiling.capture.check.checker import CheckResult, CheckSettings
from compiletui.profiling.capture.engine.calls import CannotReplayError, Replay, ReplayableCall
from compiletui.profiling.capture.engine.side import Side
from compiletui.profiling.capture.hooks.tensors import has_step_hooks
from compiletui.profiling.capture.model import traversal
from compiletui.profiling.capture.model.step import Step
from compiletui.profiling.capture.model.workload import BuiltWorkload
from compiletui.profiling.capture.scopes.variant import EAGER
from compiletui.profiling.capture.targets.script.rehearsal import rehearse
from compiletui.profiling.capture.targets.script.replay import marks_steps
from compiletui.profiling.records.measurements import Check, TensorKey, TensorRole
from compiletui.workloads.loader import Call
from compiletui.workloads.parameters import Mode


class OptimizerCall(ReplayableCall):
    """Both sides update the same weights and moments from the same gradients."""

    is_expendable = True

    def __init__(
        self, optimizer: Optimizer, device: torch.device, modules: Mapping[str, nn.Module]
    ) -> None:
        self._optimizer, self._device = optimizer, device
        self.name = self.title = type(optimizer).__name__
        self.key = optimizer
        names: dict[torch.Tensor, str] = {
            weight: f"{path}.{name}".lstrip(".")
            for path, module in modules.items()
            for name, weight in module.named_parameters(recurse=False)
        }
        self._weights = {
            names.get(weight, f"parameter {number}"): weight
            for number, weight in enumerate(traversal.optimized_by(optimizer))
            if weight.requires_grad
        }

    def tensors(self) -> list[TensorKey]:
        return [TensorKey(f"update of {name}", TensorRole.UPDATE, name) for name in self._weights]

    @contextlib.contextmanager
    def replaying(self) -> Iterator[Replay]:
        optimizer = self._optimizer
        if has_step_hooks(optimizer):
            raise CannotReplayError("it has hooks, whose effects could not be undone")

        def step() -> None:
            optimizer.step()

        subject = BuiltWorkload(step, [Call((), {})], self._device, Mode.FORWARD)
        eager = Step(subject, step)

        def step_on(side: Side) -> Step:
            return Step(subject, step, marks_steps(side, self._device), side.compiled.variant)

        try:
            if rehearse(eager):
                raise CannotReplayError("its state is shared among the ranks")
            yield Replay(eager, step_on, CheckSettings(), only_updates=(optimizer, self._weights))
        finally:
            EAGER.activate()

    def conclude(self, side: Side, replay: Replay, result: CheckResult) -> Check:
        return result.check
