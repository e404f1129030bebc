"""Real cells on small models that the check once got wrong, and what their views show."""

from pathlib import Path

import pytest

from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.runs.run import Run
from compiletui.profiling.sources.runs import RunSource
from tests.support import FIRST_RELEASE_RUN, cell_of

CASES = Path(__file__).with_name("cases")
QUICK = {"profile": False}
TRAIN = {"mode": "train"}


def codes(cell):
    return [warning.code for warning in cell.state.warnings]


def test_a_cache_and_an_optimizer_are_restored(sweep):
    pytest.importorskip("transformers")
    file = CASES / "keeps_state.py"
    run = sweep(f"{file}:decode", f"{file}:optimizer_step", **QUICK)
    for cell in run.cells():
        assert (cell.state.status, cell.check.outcome) == ("ok", "passed"), cell.log()
    decode = cell_of(run, "aot_eager", "decode")
    # A cache that grew from step to step would have caused a recompile.
    assert [event.kind for event in decode.compilation.events] == ["graph"]
    assert "state-restored" in codes(decode)


def test_a_loss_beside_logits_is_not_drowned_by_them(sweep):
    params = TRAIN | {"pair": "true", "autocast": "bfloat16"}
    run = sweep(CASES / "logits_and_loss.py", params=params, **QUICK)
    assert cell_of(run, "eager").state.status == "ok"
    state = cell_of(run, "aot_eager").state
    assert (state.status, state.error[:16]) == ("wrong", "gradient of head")
    view = RunSource(run).view("check", Selection(backends=("aot_eager",)))
    assert view.caption == (
        "The check failed: 2 of 4 tensors differ from eager's; "
        "the call's code starts at logits_and_loss.py:12"
    )
    assert view.frame[["name", "outcome", "error"]].to_numpy().tolist() == [
        ["gradient of head.weight", "failed", 1],
        ["gradient of head.bias", "failed", 1],
        ["output[0]", "passed", 0],
        ["output[1]", "passed", 0],
    ]
    assert RunSource(run).view("summary", Selection()).frame["checked_share"].tolist() == [1, 1]


def test_a_run_from_before_tensors_had_rows_says_so():
    source = RunSource(Run(FIRST_RELEASE_RUN))
    view = source.cell_view("check", cell_of(source.run, "reduce-overhead", "graph-break"))
    assert (len(view.frame), view.caption[:41]) == (0, "The check passed: this run has no record ")
    assert set(source.view("summary", Selection()).frame["checked_share"]) == {1}


def test_a_wrong_layer_behind_dropout_is_found_under_inductor(sweep):
    params = TRAIN | {"drop": 0.1, "error": "0.0,0.05"}
    run = sweep(CASES / "wrong_layer.py", backends=["inductor"], params=params, **QUICK)
    sound, wrong = (cell_of(run, "inductor", error=error) for error in (0.0, 0.05))
    assert (sound.state.status, sound.check.outcome, sound.check.tensors) == ("ok", "passed", 5)
    assert "fallback_random" in sound.check.checked_build
    assert "check-differs" in codes(sound)
    assert [event.kind for event in sound.compilation.events] == ["graph"]
    assert (wrong.state.status, wrong.state.error[:14]) == ("wrong", "output differs")


def test_a_mask_that_backward_draws_again_is_wrong(sweep):
    """This is a fault of torch 2.11 to 2.14."""
    run = sweep(CASES / "redrawn_mask.py", params=TRAIN, **QUICK)
    assert cell_of(run, "eager").check.outcome == "passed"
    assert cell_of(run, "aot_eager").state.status == "wrong"
