"""The judge, on trajectories that are written by hand."""

import base64
import math
from array import array

import pytest

from compiletui.profiling.records.versions.trajectory import (
    BUCKETS,
    ObservedStep,
    StartingWeight,
    Trajectory,
)
from compiletui.profiling.training.verdict import judge

SIZE, RATE = 32, 0.01


def packed(buckets, norm=None):
    padded = [*buckets, *[0.0] * (BUCKETS - len(buckets))]
    values = [norm or math.hypot(*buckets), sum(buckets), 0.0, *padded]
    return base64.b64encode(array("d", values).tobytes()).decode()


def trajectory(update):
    """A vector of ones, which gets that update once."""
    weight = StartingWeight("norm.weight", (SIZE,), 2**-23, False, packed([1.0] * SIZE))
    movement = packed(update, norm=math.hypot(*(1 + each for each in update)))
    gradients = {weight.name: packed([1.0] * SIZE)}
    step = ObservedStep(loss=1.0, gradients=gradients, movements={weight.name: movement})
    return Trajectory((step,), (weight,))


@pytest.mark.parametrize(
    ("update", "outcome"),
    [
        ([RATE] + [-RATE] * (SIZE - 1), "passed"),
        ([RATE] * 8 + [-RATE] * (SIZE - 8), "failed"),
        ([-1.01 * RATE] * SIZE, "failed"),
    ],
)
def test_one_element_that_rounding_has_tipped_is_no_fault_in_an_update(update, outcome):
    before = trajectory([-RATE] * SIZE)
    assert judge([before], [trajectory(update)], [], (), 1).check.outcome == outcome
