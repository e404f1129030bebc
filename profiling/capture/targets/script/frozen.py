"""Noticing that a script has changed weights of which its backend keeps a copy."""

import functools
from collections.abc import Callable, Iterable

from torch import nn

from compiletui.profiling.capture.engine.side import Side
from compiletui.profiling.capture.hooks.tensors import parameter_table
from compiletui.profiling.capture.model import storages
from compiletui.profiling.capture.scopes.variant import EAGER
from compiletui.profiling.capture.targets.script.live_steps import LiveSteps
from compiletui.profiling.capture.targets.script.steps.finder import name_of
from compiletui.profiling.records.measurements import Check, Outcome


class FrozenWeights:
    """The parameters of some models, as they were when a backend had just frozen them."""

    def __init__(self, models: Iterable[nn.Module]) -> None:
        self._owners = [
            (module, path or name_of(model), _stamps(module))
            for model in models
            for path, module in model.named_modules()
            if parameter_table(module)
        ]

    def changed(self) -> str | None:
        """The name of one that has since been written to or replaced. It reads no values.

        So it misses a write through `.data`, and None does not prove that nothing has changed.
        """
        for module, path, before in self._owners:
            for name, stamp in _stamps(module).items():
                if stamp != before.get(name):
                    return f"{path}.{name}"
        return None


class FrozenWatch:
    """Looks at a side's frozen weights before each step, and stops the side if one has changed."""

    def __init__(self, steps: LiveSteps, steps_so_far: Callable[[], int]) -> None:
        self._steps, self._steps_so_far = steps, steps_so_far
        self._models: list[nn.Module] = []

    def clear(self) -> None:
        """For the next side's turn."""
        self._models = []

    def add(self, side: Side, models: list[nn.Module]) -> None:
        """The check has found that the side keeps a copy of these models' weights."""
        if not side.folder:
            return
        self._models = list(dict.fromkeys([*self._models, *models]))
        weights = FrozenWeights(self._models)
        self._steps.before_step = functools.partial(self._stop_if_changed, side, weights)

    def _stop_if_changed(self, side: Side, weights: FrozenWeights) -> None:
        """The script must not run on with the old weights, not even for one step.

        Eager stands in from then on, to keep the ranks together, and nothing more is saved.
        """
        name = weights.changed()
        if name is None:
            return
        steps = self._steps
        steps.backend, steps.before_step = EAGER, None
        steps.switch(steps.compiled)
        reason = f"the script changed {name}, but the backend keeps the weights that it compiled"
        side.save_check(Check(Outcome.FAILED, reason, frozen=True, last_step=self._steps_so_far()))
        side.folder = None


def _stamps(module: nn.Module) -> dict[str, tuple[int, int]]:
    return {
        name: storages.stamp(weight)
        for name, weight in parameter_table(module).items()
        if weight is not None and storages.is_plain(weight)
    }
