"""A script's tuning: following its trials, and taking its patch."""

import contextlib
import fcntl
import subprocess

import pytest

from compiletui.profiling.records.tuning import Goal, TuningStage
from compiletui.profiling.tuning.request import TuneRequest
from tests import staged_job
from tests.tui.driving import using
from tests.tui.tune.test_page import catch_starts
from tests.tuning import staged_edits
from tests.tuning.staged_edits import FUSED, WORKERS, StagedEdits
from tests.versions.staging import FAILED, PASSED, SKIPPED

HEADLINE = "2.50x faster: 100.0 ms to 40.0 ms, with 2 edits. Trains the same over 30"


async def test_it_opens_on_the_patch_which_exports_copies_and_leads_to_its_lines(
    tmp_path, monkeypatch
):
    staged_edits.won()
    (script := tmp_path / "train.py").write_text(staged_edits.SOURCE)
    monkeypatch.setenv("VISUAL", """sh -c 'echo "$@" > opened' editor""")
    async with using("last") as user:
        await user.sees(HEADLINE, "It is a test of <workers:4>.", "unwritten-edit")
        assert "+ batches = DataLoader(images, num_workers=4)" in user.text
        assert user.cursor.split() == ["▸train.py:31", "more", "workers", "2.00x", "faster"]
        await user.press("enter")
        await user.sees("▸  31  batches = DataLoader(")
        monkeypatch.setattr(user.app, "suspend", contextlib.nullcontext)
        await user.press("escape down E y")
        await user.sees("+ optimizer = SGD(weights, fused=True)", "Vectorize augment", "Sent ")
        assert (tmp_path / "opened").read_text() == f"+41 {script}\n"
        assert user.app.clipboard == staged_edits.diff_of(WORKERS, FUSED)
        await user.press("e enter")
        await user.sees("To apply it", "git apply")
        assert script.read_text() == staged_edits.SOURCE
        await user.press("enter a G")
        assert " ".join(user.cursor.split()) == "▸+ a fused optimizer 50.0 ms 40.0 ms 1.25x faster"
        await user.press("enter")
        await user.sees("Compare train.py", "1.25x faster: 50.0 ms to 40.0 ms", "not checked")
    subprocess.run(["git", "apply", "faster.patch"], check=True)
    assert "num_workers=4" in script.read_text()


async def test_a_masked_patch_is_not_copied():
    staged_edits.won(is_masked=True)
    async with using("last") as user:
        await user.sees(HEADLINE)
        await user.press("y")
        await user.sees("secrets masked", "Press e")
        assert not user.app.clipboard


async def test_an_edit_is_left_out_with_its_alternatives_and_taken_back(monkeypatch):
    staged = staged_edits.won()
    started, path = catch_starts(monkeypatch, staged.run), str(staged.run.folder.path)
    async with using("last") as user:
        await user.sees(HEADLINE)
        await user.press("space")
        await user.sees("Run the script again?", "Leave out more workers?")
        assert not started
        staged.change(left_out=(WORKERS, "workers:2"), stage=TuningStage.OUT_OF_TIME)
        staged.add((FUSED,), (100, 80), check=PASSED)
        await user.press("enter")
        await user.sees("1.25x faster: 100.0 ms to 80.0 ms, with 1 edit.", "left out")
        await user.press("R enter")
        await user.until(lambda: len(started) == 2)
        await user.sees("left out")
        await user.press("G space")
        await user.sees("Take back more workers?")
        await user.press("enter")
        await user.until(lambda: len(started) == 3)
    assert started == [
        TuneRequest(resume=path, without=("workers",)),
        TuneRequest(resume=path, budget_s=300),
        TuneRequest(resume=path, without=()),
    ]


@pytest.mark.usefixtures("quick_polls")
async def test_the_trials_fill_in_live_and_give_way_to_the_patch():
    staged = StagedEdits(TuningStage.SEARCHING)
    with staged.run.folder.tuning_lock.open("ab") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        async with using("last") as user:
            await user.sees("Searching", "baseline")
            staged.add((WORKERS,), (100, 50))
            await user.sees("2.00x faster", "have not been checked yet")
            staged.add((WORKERS, FUSED), (100, 40), check=PASSED)
            await user.sees("Best so far: a patch", "patch: more workers")
            staged.change(stage=TuningStage.COMPLETE)
            fcntl.flock(lock, fcntl.LOCK_UN)
            await user.sees(HEADLINE, "e export", "space leave out")


async def test_a_patch_that_is_not_verified_says_so():
    StagedEdits().add((WORKERS,), (100, 50), check=SKIPPED)
    async with using("last") as user:
        await user.sees("Edits, NOT verified", "does not repeat itself", "Do not take it as safe")


async def test_with_no_patch_it_says_why_and_what_is_left_to_do():
    StagedEdits().add((WORKERS,), (100, 50), check=FAILED)
    async with using("last") as user:
        await user.sees("There is no patch: what was faster did not pass", "by hand", "1.30x")
        await user.press("a")
        await user.sees("WRONG")
        assert "2.00x" not in user.text


async def test_a_backend_that_beats_the_patch_comes_first():
    StagedEdits(compiled_ms=25).add((WORKERS,), (100, 50), check=PASSED)
    async with using("last") as user:
        await user.sees("2.00x faster: 100.0 ms to 50.0 ms")
        assert "4.00x eager" in user.lines[2]
        await user.press("u")
        await user.sees("in your own code")


async def test_a_script_may_be_allowed_a_lower_precision(monkeypatch):
    started = catch_starts(monkeypatch, staged_job.finished())
    async with using("last") as user:
        await user.sees("goes to")
        await user.press("t")
        await user.sees("lower precisions")
        for typed in ("allow", "bf16,float16"):
            await user.type(typed)
            await user.press("enter")
        await user.press("enter")
        await user.until(lambda: started)
    assert started[0].goal == Goal(("bfloat16", "float16"))
