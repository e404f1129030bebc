import math
import random
import statistics

import pytest

from compiletui.profiling import speedup
from compiletui.profiling.records.measurements import Samples, SideLayout, Timing
from compiletui.profiling.speedup import Speedup, Verdict


@pytest.mark.parametrize(("count", "quantile"), [(6, 2.571), (10, 2.262), (100, 1.984)])
def test_the_interval_is_students(count, quantile):
    eager = [9, 11] * (count // 2)
    found = speedup.paired(eager, [5] * count)
    error = statistics.stdev(eager) / 10 / math.sqrt(count)
    assert found.value == 2
    assert found.high / 2 - 1 == pytest.approx(quantile * error, rel=0.003)


def test_one_huge_step_gives_a_finite_interval():
    for sides in (([10] * 6, [9] * 5 + [900]), ([11] * 5 + [900], [10] * 6)):
        found = speedup.paired(*sides)
        assert 0 < found.low < found.value < found.high
        assert found.low == pytest.approx(min(a / b for a, b in zip(*sides, strict=True)))


def test_the_speedup_is_that_of_throughput():
    """Every fifth step waits for as long on both sides. The median step is twice as fast."""
    assert speedup.paired([2, 2, 2, 2, 12] * 4, [1, 1, 1, 1, 12] * 4).value == 20 / 16


def test_the_usual_step_shows_a_loss_that_a_few_long_steps_hide_in_the_mean():
    eager, backend = [10.0] * 20, [11.0] * 20
    eager[3] = eager[11] = backend[7] = 100.0
    timing = Timing(Samples(tuple(eager), 1), Samples(tuple(backend), 1), is_mean=True)
    assert speedup.of(timing).verdict is Verdict.NOISE
    assert speedup.of_usual_steps(timing).value == pytest.approx(10 / 11)


def test_two_processes_cannot_show_a_difference_that_any_two_might_have():
    before, after = [102.5] * 12, [100.0] * 12
    assert speedup.paired(before, after).verdict is Verdict.FASTER
    assert speedup.paired(before, after, SideLayout.TAKING_TURNS).verdict is Verdict.NOISE


def test_mirrored_launches_that_disagree_give_no_verdict():
    steady, drifting = [100.0] * 12, [100.0] * 6 + [130.0] * 6
    assert speedup.paired(steady, [115.0] * 12, SideLayout.MIRRORED).verdict is Verdict.SLOWER
    assert speedup.paired(steady, drifting, SideLayout.MIRRORED).verdict is Verdict.NOISE


def test_the_interval_holds_the_true_ratio_about_95_times_in_100():
    chance = random.Random(0)
    held = 0
    for _ in range(1000):
        eager, backend = (
            [base * chance.lognormvariate(0, 0.3) for _ in range(25)] for base in (3, 2)
        )
        found = speedup.paired(eager, backend)
        held += found.low <= 1.5 <= found.high
    assert 940 <= held <= 975


def test_a_host_that_halves_its_speed_half_way_leaves_the_ratio():
    host = [1] * 10 + [2] * 11
    found = speedup.paired([30 * h for h in host], [10 * h for h in host])
    assert (found.low, found.value, found.high) == pytest.approx((3, 3, 3))


@pytest.mark.parametrize(
    ("found", "verdict"),
    [
        (Speedup(1.3, 0.99, 1.5), Verdict.NOISE),
        (Speedup(1.015, 1.01, 1.02), Verdict.NOISE),
        (Speedup(1.03, 1.02, 1.04), Verdict.FASTER),
        (Speedup(0.9, 0.85, 0.95), Verdict.SLOWER),
    ],
)
def test_verdicts(found, verdict):
    assert found.verdict is verdict


def test_unpaired_timings_may_differ_in_number():
    timing = Timing(
        Samples((9, 10, 11) * 3, 1), Samples((4, 5, 6) * 4, 1), paired=False, is_mean=True
    )
    found = speedup.of(timing)
    assert found.low < found.value == 2 < found.high


@pytest.mark.parametrize("run_length", [1, 5])
def test_the_interval_holds_where_each_run_of_steps_shares_the_hosts_speed(run_length):
    draws = random.Random(0)

    def side():
        speeds = [draws.choice((1.0, 1.3)) for _ in range(100 // run_length)]
        return [speed * draws.gauss(1, 0.03) for speed in speeds for _ in range(run_length)]

    gains = [speedup.paired(side(), side()) for _ in range(200)]
    assert 0.9 <= sum(gain.low <= 1 <= gain.high for gain in gains) / len(gains) <= 0.99
