"""The page of a run that compares two versions of a job."""

import contextlib
from dataclasses import replace

import pytest

from compiletui.profiling.records.state import CellState, Status
from tests.staging import going
from tests.tui.driving import using
from tests.versions import staging
from tests.versions.staging import FAILED, PASSED


async def test_a_difference_is_marked_and_its_line_opens_in_the_editor(tmp_path, monkeypatch):
    script = tmp_path / "train.py"
    script.write_text("")
    run = staging.finish(staging.planned(), replace(FAILED, file=str(script)))
    monkeypatch.delenv("VISUAL", raising=False)
    monkeypatch.delenv("EDITOR", raising=False)
    async with using(run.folder.path) as user:
        await user.sees(
            "DIFFERENT from step 12", "at train.py:3", "^ differs from step 12", "Next:"
        )
        assert user.cursor.split()[1] == "12"
        await user.press("E")
        await user.sees("Set $EDITOR")
        monkeypatch.setenv("EDITOR", """sh -c 'echo "$@" > opened' editor""")
        monkeypatch.setattr(user.app, "suspend", contextlib.nullcontext)
        await user.press("E")
        assert (tmp_path / "opened").read_text() == f"+3 {script}\n"
        await user.press("enter")
        await user.sees("were not both profiled")
        await user.press("i")
        await user.sees("HEAD (1a2b3c4): python train.py")
        await user.press("escape 2")
        await user.sees("printed by before")
        await user.press("3")
        await user.sees("printed by after")
        await user.press("e ctrl+u")
        await user.type("r.md")
        await user.press("enter")
        await user.sees("Exported")
    assert "DIFFERENT from step 12" in (tmp_path / "r.md").read_text()


@pytest.mark.usefixtures("quick_polls")
async def test_it_follows_a_comparison_that_is_going_on():
    run = staging.planned()
    after = run.cells()[1].folder
    after.path.mkdir(parents=True)
    after.state.write(CellState(Status.RUNNING, "checking"))
    with contextlib.ExitStack() as running:
        running.enter_context(going(run))
        async with using(run.folder.path) as user:
            await user.sees("Comparing the two versions", "after: checking")
            run.folder.training.write(PASSED)
            after.state.write(CellState(Status.RUNNING, "timing"))
            await user.sees("Trains the same over 30 steps. The speed-up is still", "* both")
            await user.press("x enter")
            assert run.folder.cancel.exists()
            staging.finish(run)
            running.close()
            await user.sees("1.31x faster: 85.0 ms to 65.0 ms", "Next: Keep the edit.")


async def test_enter_explains_the_gain_with_the_versions_as_its_sides():
    async with using(staging.profiled().folder.path) as user:
        await user.sees("1.31x faster")
        await user.press("enter")
        await user.sees("after vs before", "by kind of work")
        await user.press("8")
        await user.sees("before", "12 samples")
        assert "eager" not in user.text


async def test_a_version_that_failed_is_named():
    run = staging.finish(staging.planned(), None, failing="before")
    async with using(run.folder.path) as user:
        await user.sees(
            "Cannot judge: the before version stopped early: KeyError", "No step was compared"
        )


async def test_a_slower_versions_interval_holds_the_figure_above_it():
    async with using(staging.finish(staging.planned(), after_us=125_000).folder.path) as user:
        await user.sees("1.47x slower: 85.0 ms to 125.0 ms", "95% interval 1.43x to 1.52x slower")
