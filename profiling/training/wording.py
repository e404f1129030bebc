"""A gap in words."""

import math

from compiletui.profiling.training.gaps import Quantity, StepGap

_HYPERPARAMETERS = {"lr": "the learning rate", "weight_decay": "the weight decay"}
_MOSTLY = 0.9
"""If a change of norm makes up this share of a distance, the tensor was scaled."""


def subject(gap: StepGap) -> str:
    """Such as `the gradient of fc.weight`."""
    called = f" of {gap.call.after.name}" if gap.call else ""
    subjects = {
        Quantity.INPUT: f"{gap.name}{called}",
        Quantity.BATCH: f"the loader's {gap.name}",
        Quantity.INNER_OUTPUT: f"the output of {gap.name}",
        Quantity.OUTPUT: f"the {gap.name}{called}",
        Quantity.LOSS: gap.name,
        Quantity.GRADIENT: f"the gradient of {gap.name}",
        Quantity.HYPERPARAMETER: _HYPERPARAMETERS.get(gap.name, f"the optimizer's {gap.name}"),
        Quantity.MOVEMENT: f"the update of {gap.name}",
        Quantity.WEIGHT_NORM: f"the norm of {gap.name}",
    }
    return subjects[gap.quantity]


def described(gap: StepGap, allowed: float) -> str:
    """A clause that says how it differs."""
    name = subject(gap)
    if gap.quantity in (Quantity.LOSS, Quantity.HYPERPARAMETER, Quantity.WEIGHT_NORM):
        after, before = _told_apart(gap.after, gap.before)
        if gap.quantity is Quantity.HYPERPARAMETER and gap.place.module:
            name += f" for {gap.place.module}"
        return f"{name} is {after}, and was {before}"
    if math.isinf(gap.distance):
        return f"{name} has NaN or infinity in other places"
    if not gap.is_float:
        return f"{name} holds other values"
    if not (gap.before and gap.after):
        return f"{name} is zero, and was not" if gap.before else f"{name} was zero, and is not"
    if abs(gap.after - gap.before) > _MOSTLY * gap.distance and gap.error > 0.01:
        return f"{name} is {gap.after / gap.before:.3g} times as large as it was"
    error, explained = _percent(gap.error), _percent(allowed / gap.size)
    if error == explained:
        return f"{name} differs by {error}, a little more than rounding explains"
    return f"{name} differs by {error}, where rounding explains {explained}"


def _told_apart(first: float, second: float) -> tuple[str, str]:
    """With the fewest digits at which they differ."""
    for digits in range(3, 18):
        texts = f"{first:.{digits}g}", f"{second:.{digits}g}"
        if texts[0] != texts[1]:
            break
    return texts


def _percent(fraction: float) -> str:
    return f"{fraction:,.0%}" if fraction >= 0.1 else f"{float(f'{100 * fraction:.2g}'):g}%"
