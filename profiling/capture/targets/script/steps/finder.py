"""Deciding which event ends a step, from the optimizer steps and model calls of a script."""

import weakref
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from compiletui.profiling.capture.hooks.tensors import uncompiled
from compiletui.profiling.capture.targets.script.steps.upcoming import UpcomingTraining

Callee = Callable[..., Any]
"""Something that a script calls at its top level: a module, or a function that it compiled."""

_RECURRING = 3
_RECURRING_BESIDE_AN_OPTIMIZER = 300
"""After this many, `watch` follows an evaluation until the training begins. A measurement waits."""
_STEPS_TO_WAIT_FOR_OPTIMIZERS = 8
_ABANDONED_AFTER = 50
"""A trigger is replaced if the other optimizers step this often without it."""
_STEP_AT_DUE = 200
_MOST_PARTS = 500
"""An optimizer that steps this often after one backward pass gets its gradients in another way."""


class StepFinder:
    """Chooses the trigger, which is the event that separates one step from the next.

    In training it is the step of the optimizer that was last to step for the first time. So if a
    GAN steps D, D, G, D, D, G, the trigger is D at first, and G from then on. Until an optimizer
    steps, it is the first outermost call that recurs. `--step-at` overrides both.

    Steps of one optimizer with no new gradients between them are parts of one update, as when ZeRO
    steps each parameter group by itself. Nobody can tell which part is the last, so the step then
    ends when the model next runs.
    """

    def __init__(self, step_at: str | None, only_evaluates: bool = False) -> None:
        """`only_evaluates` says that an earlier launch has ended without stepping its optimizer."""
        self.step_at, self._only_evaluates = step_at, only_evaluates
        self.trigger: object = step_at
        self.steps = 0
        """How often the present trigger has fired."""
        self.stepped: list[torch.optim.Optimizer] = []
        self._created: weakref.WeakSet[torch.optim.Optimizer] = weakref.WeakSet()
        self._calls: Counter[Callee] = Counter()
        self._since_trigger = self._updates_in_step = 0
        self._parts: Counter[torch.optim.Optimizer] | None = None
        """How often each has stepped since there were new gradients, if there ever were."""
        self._updates_in_parts: set[torch.optim.Optimizer] = set()
        self._is_updating = False
        self._upcoming: UpcomingTraining | None = None

    @property
    def is_settled(self) -> bool:
        """Whether one whole step has been seen, and no better trigger is expected."""
        trains = isinstance(self.trigger, torch.optim.Optimizer)
        awaited = trains and any(each not in self.stepped for each in self._created)
        return self.steps >= (_STEPS_TO_WAIT_FOR_OPTIMIZERS if awaited else 2)

    @property
    def awaits_training(self) -> bool:
        """Whether calls recur while the training has yet to begin, as in a first evaluation."""
        training_follows = self._upcoming is not None and self._upcoming.is_awaited
        if self.step_at or self.stepped or not (self._created or training_follows):
            return False
        return self.trigger is not None or any(n >= _RECURRING for n in self._calls.values())

    @property
    def misses_step_at(self) -> bool:
        """Whether training is well under way, and the function that was named has never run."""
        return bool(self.step_at) and not self.steps and self._since_trigger > _STEP_AT_DUE

    def optimizer_created(self, optimizer: torch.optim.Optimizer) -> None:
        if not self._only_evaluates:
            self._created.add(optimizer)

    def optimizer_stepped(self, optimizer: torch.optim.Optimizer, outermost: bool = True) -> bool:
        """Whether this ends a step. An optimizer that another one wraps never does."""
        if not outermost:
            self._created.discard(optimizer)
            return False
        if self._is_a_further_part(optimizer):
            return False
        is_new = optimizer not in self.stepped
        if is_new:
            self.stepped.append(optimizer)
        self._since_trigger += 1
        abandoned = self._since_trigger > _ABANDONED_AFTER * len(self.stepped)
        if not self.step_at and (is_new or abandoned):
            self._choose(optimizer)
        if optimizer is self.trigger and optimizer in self._updates_in_parts:
            self._is_updating = True
            return False
        return self.fires(optimizer)

    def backward_begins(self) -> bool:
        """Whether a step ends first, which no model's call has shown."""
        self._parts = Counter()
        if self._upcoming:
            self._upcoming.backward_begins()
        return self._ends_an_update()

    def called(self, callee: Callee) -> bool:
        """Whether this outermost call begins a step."""
        if torch.is_grad_enabled():
            self._parts = Counter()
        if self._ends_an_update():
            return True
        if self.trigger is None and not (self._created and torch.is_grad_enabled()):
            self._calls[callee] += 1
            needed = _RECURRING_BESIDE_AN_OPTIMIZER if self._created else _RECURRING
            if self._calls[callee] >= needed:
                self._choose(callee)
                if not self._only_evaluates:
                    self._upcoming = UpcomingTraining(callee)
        return self.fires(callee)

    def fires(self, event: object) -> bool:
        if event is not self.trigger:
            return False
        self._updates_in_step = self._since_trigger
        self.steps, self._since_trigger = self.steps + 1, 0
        return True

    def describe(self, backward_passes: int) -> str:
        """Completes the sentence "a step is ...", given what the last one did."""
        if not isinstance(self.trigger, torch.optim.Optimizer):
            name = self.step_at or name_of(self.trigger)
            return f"one call of {name}, with all that the script does before the next"
        extent = "one iteration"
        if self._updates_in_step > len(self.stepped):
            extent = f"one round of {self._updates_in_step} updates"
        end = f"{type(self.trigger).__name__}.step()"
        if self.trigger in self._updates_in_parts:
            end = f"its last {end}"
        passes = "backward pass" if backward_passes == 1 else "backward passes"
        text = f"{extent} up to {end}, data loading included, with {backward_passes} {passes}"
        if len(self.stepped) > 1:
            names = " and ".join(dict.fromkeys(type(each).__name__ for each in self.stepped))
            text += f" and {len(self.stepped)} optimizers ({names})"
        return text

    def _is_a_further_part(self, optimizer: torch.optim.Optimizer) -> bool:
        if self._parts is None:
            return False
        self._parts[optimizer] += 1
        if self._parts[optimizer] > _MOST_PARTS:
            self._parts, self._is_updating = None, False
            self._updates_in_parts.clear()
            return False
        if self._parts[optimizer] > 1:
            self._updates_in_parts.add(optimizer)
        return self._parts[optimizer] > 1

    def _ends_an_update(self) -> bool:
        was_updating, self._is_updating = self._is_updating, False
        return was_updating and self.fires(self.trigger)

    def _choose(self, trigger: object) -> None:
        self.trigger, self.steps, self._is_updating = trigger, 0, False
        self._upcoming = None
        self._calls.clear()


def name_of(callee: object) -> str:
    if isinstance(callee, nn.Module):
        return type(uncompiled(callee)).__name__
    return getattr(callee, "__qualname__", "the compiled function")
