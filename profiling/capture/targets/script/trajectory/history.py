"""Dividing what a script does into steps, in a way that two versions of it will agree on.

A step's number is how often the most often updated weight has been updated. A GAN that updates
D, G, D, G is in steps 1, 1, 2, 2. That needs no optimizer object, and no search for the step.
Until something is updated, the same is done with calls: a step is a call of the most called model.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from compiletui.profiling.records.versions.trajectory import ObservedCall, ObservedStep

_MOST_CALLS = 32
"""In one step, with gradients and without."""


class StepHistory:
    """The steps so far."""

    def __init__(self) -> None:
        self.pending = ObservedStep()
        """What has happened since the last update."""
        self.updates: list[ObservedStep] = []
        self.inference: list[ObservedStep] = []
        self._update_counts: Counter[str] = Counter()
        self._call_counts: Counter[int] = Counter()

    @property
    def number(self) -> int:
        """How many steps there have been."""
        return len(self.updates or self.inference)

    def has_room(self, has_grad: bool) -> bool:
        return sum(call.has_grad == has_grad for call in self.pending.calls) < _MOST_CALLS

    def add_call(self, call: ObservedCall, callee: int, most_steps: int) -> bool:
        """Returns whether the call is kept, and so is worth filling in."""
        is_kept = self.has_room(call.has_grad)
        if is_kept:
            self.pending.calls += (call,)
        if self.updates:
            return is_kept
        self._call_counts[callee] += 1
        if self._call_counts[callee] > len(self.inference):
            self.inference.append(ObservedStep())
        step = self.inference[-1]
        if len(self.inference) <= most_steps and len(step.calls) < _MOST_CALLS:
            step.calls += (call,)
            return True
        return is_kept

    def add_update(self, weights: Collection[str]) -> None:
        """Ends what is pending with an update of these weights."""
        self._update_counts.update(weights)
        ended, self.pending = self.pending, ObservedStep()
        if max(self._update_counts.values()) > len(self.updates):
            self.updates.append(ended)
        else:
            self.updates[-1] = _joined(self.updates[-1], ended)


def _joined(first: ObservedStep, second: ObservedStep) -> ObservedStep:
    losses = [step.loss for step in (first, second) if step.loss is not None]
    movements = None
    if second.movements is not None:
        movements = (first.movements or {}) | second.movements
    return replace(
        first,
        calls=first.calls + second.calls,
        batches=first.batches + second.batches,
        loss=sum(losses) if losses else None,
        overflows=first.overflows + second.overflows,
        gradients=first.gradients | second.gradients,
        groups=first.groups + second.groups,
        movements=movements,
    )
