"""When a step's updates are undone, in a job with several optimizers."""

import pytest

from compiletui.profiling.capture.targets.script.trajectory.rounds import UpdateRounds


@pytest.mark.parametrize(
    ("optimized", "updates", "ends"),
    [
        ("D", "D D D", "D D D"),
        ("DG", "D G D G", ". G . G"),
        ("DG", "D G DG DG", ". G DG DG"),
        ("DG", "D G D D D G", ". G . . . G"),
        ("DG", "D D D G D G", ". D D G . G"),
        ("DGU", "D G D G D G", ". . . G . G"),
    ],
)
def test_a_round_ends_with_the_last_optimizer(optimized, updates, ends):
    rounds = UpdateRounds()
    found = [each if rounds.ends_with(each, optimized) else "." for each in updates.split()]
    assert found == ends.split()
