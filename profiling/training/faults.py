"""What differs first in a step that differs, and whether other random numbers may be the cause."""

from dataclasses import dataclass, field

from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.records.versions.training import Difference
from compiletui.profiling.records.versions.trajectory import Trajectory
from compiletui.profiling.training import wording
from compiletui.profiling.training.calls import CallPair
from compiletui.profiling.training.gaps import Quantity, StepGap
from compiletui.profiling.training.steps import GROSS, JudgedStep, StepByStep

_FORWARD = (Difference.INPUTS, Difference.OUTPUT, Difference.LOSS)
_EARLY_STEPS = 2
"""Later on, one tipped ReLU may have grown into a gross difference."""


@dataclass(frozen=True)
class TrainingFault:
    """The first thing that differs."""

    step: int
    difference: Difference
    reason: str
    place: SourceLocation = field(default_factory=SourceLocation)
    is_gross: bool = True
    """Whether it is so far beyond rounding that one control is enough."""
    may_be_draws: bool = False
    """Whether it may come from other random numbers alone."""
    loop_draws_differ: bool = False
    model_draws_differ: bool = False


def first_fault(comparison: StepByStep, step: JudgedStep) -> TrainingFault:
    gap = _first_gap(step)
    difference, reason, place = gap.quantity.difference, _described(step, gap), gap.place
    is_exact = gap.quantity is Quantity.HYPERPARAMETER
    is_gross = is_exact or (gap.error > GROSS and step.number <= _EARLY_STEPS)
    calls = [each.call for each in step.of(Quantity.INPUT, Quantity.OUTPUT) if each.call]
    if difference is Difference.OUTPUT:
        inner = next(iter(step.differing(Quantity.INNER_OUTPUT)), None)
        if inner:
            reason, place = wording.described(inner, step.allowed[inner]), inner.place
        certain = _other_mode(gap.call) or _repeated_draws(comparison)
        if certain:
            return TrainingFault(step.number, difference, certain, gap.place)
    is_random = any(map(_is_random, (comparison.before, comparison.after)))
    return TrainingFault(
        step.number,
        difference,
        reason,
        place,
        is_gross,
        may_be_draws=is_random and difference in _FORWARD,
        loop_draws_differ=any(map(_loop_drew_otherwise, calls[:1])),
        model_draws_differ=gap.call is not None and _drew_otherwise(gap.call),
    )


def _first_gap(step: JudgedStep) -> StepGap:
    """Inputs are never a fault in themselves, since they may only have been moved or repacked."""
    faults = step.faults
    first = faults[0]
    if first.quantity is Quantity.GRADIENT:
        # The backward pass comes to the last layer first.
        return [gap for gap in faults if gap.quantity is Quantity.GRADIENT][-1]
    if first.quantity is Quantity.OUTPUT:
        inputs = (gap for gap in step.differing(Quantity.INPUT) if gap.call is first.call)
        return next(inputs, first)
    if first.quantity is Quantity.LOSS:
        # A function that returns the loss hides the model's output, and may take the labels.
        trained = (g for g in step.differing(Quantity.INPUT) if g.call and g.call.before.has_grad)
        return next(iter([*trained, *step.differing(Quantity.BATCH)]), first)
    return first


def _described(step: JudgedStep, gap: StepGap) -> str:
    reason = wording.described(gap, step.allowed[gap])
    if gap.quantity not in (Quantity.GRADIENT, Quantity.MOVEMENT):
        return reason
    differing, count = len(step.differing(gap.quantity)), len(step.of(gap.quantity))
    noun = "gradients" if gap.quantity is Quantity.GRADIENT else "updates"
    return f"{reason} ({differing} of {count} {noun} differ)" if differing > 1 else reason


def _other_mode(call: CallPair | None) -> str | None:
    if call is None or {call.before.is_training, call.after.is_training} != {True, False}:
        return None
    now, then = ("training", "eval") if call.after.is_training else ("eval", "training")
    return f"{call.after.name} runs in {now} mode, and ran in {then} mode"


def _repeated_draws(comparison: StepByStep) -> str | None:
    if _repeats_draws(comparison.after) and not _repeats_draws(comparison.before):
        return "the model draws the same random numbers in every step, as if it were seeded anew"
    return None


def _repeats_draws(trajectory: Trajectory) -> bool:
    drawing = [
        next((c.state_after for c in step.calls if c.state_after != c.state_before), None)
        for step in trajectory.steps[1:]
    ]
    return len(drawing) > 1 and None not in drawing and len(set(drawing)) == 1


def _is_random(trajectory: Trajectory) -> bool:
    calls = [call for step in trajectory.steps for call in step.calls]
    loop_states = {call.loop_state for call in calls}
    draws = len(loop_states) > 1 or any(c.state_after != c.state_before for c in calls)
    # A loader draws its order once, and its workers' draws cannot be seen.
    has_loader = any(step.batches for step in trajectory.steps)
    return draws or has_loader or trajectory.has_own_graph


def _loop_drew_otherwise(call: CallPair) -> bool:
    states = {call.before.loop_state, call.after.loop_state}
    return len(states) > 1 and None not in states


def _drew_otherwise(call: CallPair) -> bool:
    draws = any(each.state_after != each.state_before for each in (call.before, call.after))
    return draws and call.before.state_after != call.after.state_after
