"""Starting a tuning, following it, and taking its answer."""

import fcntl

import pytest

from compiletui.profiling.records.state import Status
from compiletui.profiling.records.tuning import Goal, TuningStage
from compiletui.profiling.tuning import starting
from compiletui.profiling.tuning.request import TuneRequest
from tests import staging
from tests.tui.driving import using
from tests.tuning.staging import StagedTuning


def catch_starts(monkeypatch, run):
    """Returns the requests that would have started a tuner. Each opens `run` instead."""
    started = []
    monkeypatch.setattr(starting, "start", lambda request: started.append(request) or run)
    return started


async def test_the_best_candidate_leads_a_wrong_one_has_no_speed_up_and_its_code_is_a_key_away():
    tuning = StagedTuning().add("inductor", 1.25).add("aot_eager", 1 / 1.48)
    tuning.add("max-autotune", 5, status=Status.WRONG, error="output is off by 0.3")
    tuning.add("inductor+scope=blocks", 2.2, fused=True, again=2, why="AdamW is slow")
    async with using("last") as user:
        await user.sees("Best: ", "Finished", "Tried because AdamW is slow", "in the search 2.20x")
        assert " ".join(user.cursor.split()).endswith("passed 500.0 us 2.00x faster 10.0 s best")
        assert all(text in user.text for text in ("1.48x slower", "WRONG results", "baseline"))
        assert "5.00x" not in user.text
        await user.press("down u y")
        await user.sees("fused", "Sent ")
        assert "compiletui" not in user.app.clipboard
        await user.press("escape g enter 8")
        await user.sees("inductor+scope=blocks vs eager", "12 samples")
        await user.press("escape x")
        await user.sees("The tuning has ended")


@pytest.mark.usefixtures("quick_polls")
async def test_it_fills_in_live_and_can_be_stopped_and_resumed(monkeypatch):
    tuning = StagedTuning(TuningStage.SEARCHING).add("inductor", status=Status.RUNNING)
    started = catch_starts(monkeypatch, tuning.run)
    with tuning.run.folder.tuning_lock.open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        async with using("last") as user:
            await user.sees("Searching", "of 300 s", "compiling", "x stop and keep the best")
            staging.keep_recompiling(tuning.run.cells()[1])
            await user.sees("Compiling Net.forward (train.py:31), graph 0/2", "keeps recompiling")
            tuning.add("inductor+scope=blocks", 1.5)
            await user.sees("Best so far: ", "1.50x faster")
            await user.press("x enter")
            assert tuning.run.folder.stop_tuning.exists()
            fcntl.flock(lock, fcntl.LOCK_UN)
            await user.sees("Stopped early", "R go on", "1.50x faster")
            await user.press("R 6 0 enter")
            await user.until(lambda: started)
    assert started == [TuneRequest(resume=str(tuning.run.folder.path), budget_s=60)]


async def test_the_picker_tunes_what_is_picked_within_the_limits_typed(no_runner, monkeypatch):
    started = catch_starts(monkeypatch, StagedTuning().add("inductor", 1.25).run)
    async with using() as user:
        await user.press("t")
        for typed in ("budget", "soon"):
            await user.type(typed)
            await user.press("enter")
        await user.sees("--budget must be a number of seconds")
        await user.press("ctrl+u")
        for typed in ("90s", "allow", "bf16", "steps", "1,000"):
            await user.type(typed)
            await user.press("enter")
        await user.sees("compiletui tune pointwise --budget 90 --allow bfloat16 --steps 1000")
        await user.press("enter")
        await user.sees("Tuning mlp", "1.25x faster")
    assert started == [TuneRequest("pointwise", budget_s=90, goal=Goal(("bfloat16",), None, 1000))]


async def test_a_runs_cell_is_tuned_with_its_own_parameters(monkeypatch):
    started = catch_starts(monkeypatch, StagedTuning().run)
    run = staging.finished(sweep=({"batch": 16},))
    async with using(run.folder.path) as user:
        await user.press("t enter")
        await user.sees("Candidates")
    assert started == [TuneRequest("resnet18", params={"mode": ("inference",), "batch": ("16",)})]
