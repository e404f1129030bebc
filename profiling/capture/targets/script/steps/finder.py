"""Deciding which event ends a step, from the optimizer steps and model calls of a script."""

import weakref
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from compiletui.nouns import counted
from compiletui.profiling.capture.hooks.tensors import uncompiled

Callee = Callable[..., Any]
"""Something that a script calls at its top level: a module, or a function that it compiled."""

_RECURRING = 3
_RECURRING_BESIDE_AN_OPTIMIZER = 300
"""A script that has an optimizer probably trains, and these calls are an evaluation before that."""
_STEPS_TO_WAIT_FOR_OPTIMIZERS = 8
_ABANDONED_AFTER = 50
"""A trigger is replaced if the other optimizers step this often without it."""
_STEP_AT_DUE = 200


class StepFinder:
    """Chooses the trigger, which is the event that separates one step from the next.

    In training it is the step of the optimizer that was last to step for the first time. So if a
    GAN steps D, D, G, D, D, G, the trigger is D at first, and G from then on. Until an optimizer
    steps, it is the first outermost call that recurs. `--step-at` overrides both.
    """

    def __init__(self, step_at: str | None) -> None:
        self.step_at = step_at
        self.trigger: object = step_at
        self.steps = 0
        """How often the present trigger has fired."""
        self.stepped: list[torch.optim.Optimizer] = []
        self._created: weakref.WeakSet[torch.optim.Optimizer] = weakref.WeakSet()
        self._calls: Counter[Callee] = Counter()
        self._since_trigger = 0

    @property
    def is_settled(self) -> bool:
        """Whether one whole step has been seen, and no better trigger is expected."""
        trains = isinstance(self.trigger, torch.optim.Optimizer)
        awaited = trains and any(each not in self.stepped for each in self._created)
        return self.steps >= (_STEPS_TO_WAIT_FOR_OPTIMIZERS if awaited else 2)

    @property
    def misses_step_at(self) -> bool:
        """Whether training is well under way, and the function that was named has never run."""
        return bool(self.step_at) and not self.steps and self._since_trigger > _STEP_AT_DUE

    def optimizer_created(self, optimizer: torch.optim.Optimizer) -> None:
        self._created.add(optimizer)

    def optimizer_stepped(self, optimizer: torch.optim.Optimizer, outermost: bool = True) -> bool:
        """Whether this ends a step. An optimizer that another one wraps never does."""
        if not outermost:
            self._created.discard(optimizer)
            return False
        is_new = optimizer not in self.stepped
        if is_new:
            self.stepped.append(optimizer)
        self._since_trigger += 1
        abandoned = self._since_trigger > _ABANDONED_AFTER * len(self.stepped)
        if not self.step_at and (is_new or abandoned):
            self._choose(optimizer)
        return self.fires(optimizer)

    def called(self, callee: Callee) -> bool:
        """Whether this outermost call begins a step."""
        if self.trigger is None and not (self._created and torch.is_grad_enabled()):
            self._calls[callee] += 1
            needed = _RECURRING_BESIDE_AN_OPTIMIZER if self._created else _RECURRING
            if self._calls[callee] >= needed:
                self._choose(callee)
        return self.fires(callee)

    def fires(self, event: object) -> bool:
        if event is not self.trigger:
            return False
        self.steps, self._since_trigger = self.steps + 1, 0
        return True

    def describe(self, backward_passes: int) -> str:
        """Completes the sentence "a step is ...", given what the last one did."""
        if not isinstance(self.trigger, torch.optim.Optimizer):
            name = self.step_at or name_of(self.trigger)
            return f"one call of {name}, with all that the script does before the next"
        names = " and ".join(dict.fromkeys(type(each).__name__ for each in self.stepped))
        passes = "backward pass" if backward_passes == 1 else "backward passes"
        optimizers = counted(len(self.stepped), "optimizer")
        return (
            f"one iteration up to {type(self.trigger).__name__}.step(), data loading included, "
            f"with {backward_passes} {passes}"
        ) + (f" and {optimizers} ({names})" if len(self.stepped) > 1 else "")

    def _choose(self, trigger: object) -> None:
        self.trigger, self.steps = trigger, 0
        self._calls.clear()


def name_of(callee: object) -> str:
    if isinstance(callee, nn.Module):
        return type(uncompiled(callee)).__name__
    return getattr(callee, "__qualname__", "the compiled function")
