"""What differs first in a step that differs, and whether other random numbers may be the cause."""

from dataclasses import dataclass, field

from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.records.versions.training import Difference
from compiletui.profiling.records.versions.trajectory import Trajectory
from compiletui.profiling.training import wording
from compiletui.profiling.training.calls import CallPair
from compiletui.profiling.training.gaps import Quantity, StepGap
from compiletui.profiling.training.steps import GROSS, JudgedStep, StepByStep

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
    may_be_chance: bool = False
    """Whether it may be a rounding error that the job has amplified."""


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
    return TrainingFault(
        step.number,
        difference,
        reason,
        place,
        is_gross,
        may_be_draws=_may_be_draws(comparison, step, gap),
        loop_draws_differ=any(map(_loop_drew_otherwise, calls[:1])),
        model_draws_differ=_model_drew_otherwise(step, gap),
        may_be_chance=step.may_be_chance,
    )


def _first_gap(step: JudgedStep) -> StepGap:
    """Inputs are never a fault in themselves, since they may only have been moved or repacked."""
    faults = step.faults
    first = faults[0]
    if first.quantity is Quantity.GRADIENT:
        # The backward pass comes to the last layer first. Clipping spreads a little to all of them.
        gradients = [gap for gap in faults if gap.quantity is Quantity.GRADIENT]
        largest = min(max(gap.error for gap in gradients), 1.0)
        return [gap for gap in gradients if gap.error >= largest / 2][-1]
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


def _may_be_draws(comparison: StepByStep, step: JudgedStep, gap: StepGap) -> bool:
    """Only draws before the backward pass count, since a recomputation must repeat them."""
    sides = comparison.before, comparison.after
    if gap.quantity.difference is Difference.INPUTS:
        return any(map(_may_draw_its_inputs, sides))
    if gap.quantity is Quantity.GRADIENT:
        # A layer that starts at zero, as in LoRA, keeps other draws out of the output.
        has_other_inputs = bool(step.differing(Quantity.INPUT, Quantity.BATCH))
        has_drawn_them = has_other_inputs and any(map(_may_draw_its_inputs, sides))
        return has_drawn_them or _model_drew_otherwise(step, gap)
    if gap.quantity not in (Quantity.OUTPUT, Quantity.LOSS):
        return False
    if any(side.has_own_graph for side in sides):
        return True
    if gap.quantity is Quantity.OUTPUT or not step.of(Quantity.OUTPUT):
        calls = (call for side in sides for call in side.steps[step.number - 1].calls)
        return any(call.state_after != call.state_before for call in calls)
    # The outputs agree, so the loss itself would have drawn, which the next call shows.
    before, after = (_loop_states(side, step.number, step.number + 1) for side in sides)
    return before.isdisjoint(after)


def _may_draw_its_inputs(trajectory: Trajectory) -> bool:
    """A loader draws its order once, and its workers' draws cannot be seen."""
    return len(_loop_states(trajectory)) > 1 or bool(trajectory.steps[0].batches)


def _model_drew_otherwise(step: JudgedStep, gap: StepGap) -> bool:
    """A gradient can come from any of the step's calls."""
    gaps = step.of(Quantity.OUTPUT) if gap.quantity is Quantity.GRADIENT else [gap]
    return any(each.call and _drew_otherwise(each.call) for each in gaps)


def _loop_states(
    trajectory: Trajectory, start: int = 0, stop: int | None = None
) -> set[int | None]:
    return {call.loop_state for step in trajectory.steps[start:stop] for call in step.calls}


def _loop_drew_otherwise(call: CallPair) -> bool:
    states = {call.before.loop_state, call.after.loop_state}
    return len(states) > 1 and None not in states


def _drew_otherwise(call: CallPair) -> bool:
    draws = any(each.state_after != each.state_before for each in (call.before, call.after))
    return draws and call.before.state_after != call.after.state_after
