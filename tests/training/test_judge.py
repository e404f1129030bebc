"""The judge, on trajectories that are written by hand."""

import base64
import math
from array import array

import pytest

from compiletui.profiling.capture.engine.steps import run_to_end
from compiletui.profiling.records.versions.trajectory import (
    BUCKETS,
    ObservedStep,
    StartingWeight,
    Trajectory,
    TrajectoryOrder,
)
from compiletui.profiling.training import attempts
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


def growing(first_error, growth=1.0, steps=8):
    """A job whose gradient is off by that much in step 1, and by `growth` times more in each."""
    weight = StartingWeight("weight", (SIZE,), 2**-23, False, packed([1.0] * SIZE))
    gradients = ([1 + first_error * growth**step] * SIZE for step in range(steps))
    observed = (ObservedStep(gradients={weight.name: packed(each)}) for each in gradients)
    return Trajectory(tuple(observed), (weight,))


@pytest.mark.parametrize(
    ("of_controls", "of_edit", "error_if_undone", "outcome", "runs_again"),
    [
        (2.0, 3.0, 1e-5, "passed", True),
        (2.0, 3.0, 1e-3, "failed", True),
        (2.0, 6.0, 1e-5, "failed", False),
        (1.0, 1.5, 1e-5, "failed", False),
    ],
)
def test_a_slight_difference_in_a_job_that_amplifies_rounding_is_settled_without_amplifying(
    of_controls, of_edit, error_if_undone, outcome, runs_again
):
    """It still fails if it comes early, or where the controls' errors stay as they were."""
    orders = []

    def record(name, order):
        orders.append(order)
        yield
        if order.resets_weights:
            return [growing(error_if_undone if name == "after" else order.nudge)]
        return [growing(1e-5, of_edit) if name == "after" else growing(order.nudge, of_controls)]

    check = run_to_end(attempts.check_training(record, 8, ()))
    assert check.outcome == outcome
    assert any(order.resets_weights for order in orders) == runs_again


@pytest.mark.parametrize(("has_slow_steps", "controls"), [(False, 3), (True, 1)])
def test_with_slow_steps_no_control_starts_before_it_is_needed(has_slow_steps, controls):
    expected = set()

    def record(name, order):
        yield
        return [growing(2e-5 if name == "after" else 200 * order.nudge)]

    def expect(name, order):
        expected.add((order.nudge, order.nudge_seed))

    hints = attempts.Hints(expect, has_slow_steps=has_slow_steps)
    assert run_to_end(attempts.check_training(record, 8, (), hints)).outcome == "passed"
    assert len(expected) == controls


def test_the_attempt_that_an_earlier_check_needed_is_started_beside_the_first():
    expected = []

    def record(name, order):
        yield
        return [growing(0.0)]

    last = TrajectoryOrder(8, resets_weights=True, in_float32=True)
    hints = attempts.Hints(
        lambda *each: expected.append(each), keeps_the_loop=True, last_order=last
    )
    assert run_to_end(attempts.check_training(record, 8, (), hints)).method is None
    assert expected[:2] == [("after", TrajectoryOrder(8)), ("after", last)]
