"""`diff` on two runs whose times say nothing about each other."""

import json
from dataclasses import replace

import pytest

from compiletui.profiling.records.measurements import (
    Check,
    Outcome,
    StepBatch,
    TensorCheck,
    TensorOutcome,
    TensorRole,
)
from tests import staging
from tests.support import cell_of

WHOLE = StepBatch("[16, 32]", 512)
NAN_OUTPUT = TensorCheck("output", TensorOutcome.UNCHECKED, role=TensorRole.OUTPUT, is_nan=True)


def staged(name, batch=WHOLE, diverged=False):
    run = staging.finished(name)
    folder = cell_of(run, "inductor").folder
    folder.timing.write(replace(folder.timing.read(), batch=batch))
    if diverged:
        folder.check.write(Check(Outcome.SKIPPED, "it is NaN", rows=(NAN_OUTPUT,)))
    return run.folder.path


@pytest.mark.parametrize(
    ("first", "second", "code", "words"),
    [
        ({}, {"batch": StepBatch("[8, 32]", 256)}, 2, "went from [16, 32] to [8, 32]"),
        ({}, {"diverged": True}, 1, "diverged in the second run"),
        ({"diverged": True}, {}, 2, "diverged in the first run"),
        ({"diverged": True}, {"diverged": True}, 2, "diverged in both runs"),
    ],
)
def test_the_gate_does_not_pass_and_no_view_credits_a_change(command, first, second, code, words):
    pair = "diff", staged("before", **first), staged("after", **second), "-b", "inductor"
    exit_code, _, complaint = command(*pair, "--fail-slower", 50)
    assert exit_code == code
    assert words in complaint
    headline = command(*pair, "--view", "why")[1].splitlines()[0]
    assert headline.startswith("No verdict")
    assert words in headline
    warnings = json.loads(command(*pair, "--view", "delta", "--format", "json")[1])["warnings"]
    assert words in warnings[0]["message"]


@pytest.mark.parametrize("batch", [None, StepBatch("[16, 30]", 480, 20), StepBatch("[8, 32]", 512)])
def test_varying_batches_and_accumulated_ones_are_the_same_work(command, batch):
    assert command("diff", staged("before"), staged("after", batch), "--fail-slower", 5)[0] == 0
