"""An update's gradients and hyperparameters. Each is sketched first, and read later."""

from collections.abc import Mapping

from torch import Tensor
from torch.optim import Optimizer

from compiletui.profiling.capture.hooks.watching import training
from compiletui.profiling.capture.model import traversal
from compiletui.profiling.capture.targets.script.trajectory import settings, sketching
from compiletui.profiling.capture.targets.script.trajectory.places import running_line
from compiletui.profiling.capture.targets.script.trajectory.weights import WeightTracker
from compiletui.profiling.records.versions.trajectory import ObservedStep, OptimizerGroup


class SketchedGradients:
    """The gradients that some weights have now."""

    def __init__(self, weights: Mapping[str, Tensor]) -> None:
        self._sketches = {
            name: sketching.of(weight.grad)
            for name, weight in weights.items()
            if weight.grad is not None and sketching.has_values(weight.grad)
        }

    def read_into(self, step: ObservedStep, scale: float = 1.0) -> None:
        rows = sketching.fetched(list(self._sketches.values()))
        for name, (norm, total, non_finite, *buckets) in zip(self._sketches, rows, strict=True):
            unscaled = (bucket / scale for bucket in buckets)
            values = [norm / scale, total / scale, non_finite, *unscaled]
            step.gradients[name] = sketching.packed(values)


class SketchedUpdate:
    """What an optimizer has to work with now."""

    def __init__(self, optimizer: Optimizer, weights: WeightTracker) -> None:
        self.parameters = parameters_of(optimizer, weights)
        self._gradients, self._place = SketchedGradients(self.parameters), running_line()
        self._scale, self._found_inf = training.fused_scaling(optimizer)
        self._groups = [
            (tuple(map(weights.name_of, group["params"])), dict(settings.hyperparameters(group)))
            for group in optimizer.param_groups
        ]

    def read_into(self, step: ObservedStep) -> bool:
        """False if the optimizer leaves this update out, because its gradients have overflowed."""
        if self._found_inf is not None and float(self._found_inf):
            return False
        self._gradients.read_into(step, 1.0 if self._scale is None else float(self._scale))
        for names, values in self._groups:
            in_tensors = tuple(name for name in values if isinstance(values[name], Tensor))
            numbers = {name: float(value) for name, value in values.items()}
            step.groups += (OptimizerGroup(names, numbers, in_tensors),)
        step.update_place = self._place
        return True


def parameters_of(optimizer: Optimizer, weights: WeightTracker) -> dict[str, Tensor]:
    return {weights.name_of(each): each for each in traversal.optimized_by(optimizer)}
