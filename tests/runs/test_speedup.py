import random

import pytest

from compiletui.profiling import speedup
from compiletui.profiling.records.measurements import Samples, Timing
from compiletui.profiling.speedup import Speedup, Verdict


@pytest.mark.parametrize(
    ("count", "low", "high"), [(6, 1, 6), (10, 2, 9), (20, 6, 15), (100, 40, 61)]
)
def test_the_interval_is_the_sign_tests(count, low, high):
    found = speedup.paired(range(1, count + 1), [1] * count)
    assert (found.low, found.value, found.high) == (low, (count + 1) / 2, high)


def test_the_interval_holds_the_true_ratio_at_least_95_times_in_100():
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
    assert speedup.paired([30 * h for h in host], [10 * h for h in host]) == Speedup(3, 3, 3)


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
    timing = Timing(Samples((9, 10, 11) * 3, 1), Samples((4, 5, 6) * 4, 1), paired=False)
    found = speedup.of(timing)
    assert found.low < found.value == 2 < found.high
