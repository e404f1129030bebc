"""The first screen of a recording."""

import contextlib

import pytest
from rich.color import Color

from compiletui.profiling.records.labels import Texts
from compiletui.profiling.records.state import Status
from tests import staged_job, staging
from tests.support import cell_of
from tests.tui.driving import using

HEADLINE = "train.py: 100.0 ms a step, and 80% goes to waiting for data."


async def test_a_recording_opens_on_its_job_and_leads_to_the_line(tmp_path, monkeypatch):
    staged_job.finished()
    (script := tmp_path / "train.py").write_text("edited since\n")
    monkeypatch.setenv("VISUAL", """sh -c 'echo "$@" > opened' editor""")
    async with using("last") as user:
        await user.sees(
            HEADLINE, "is no faster than eager (1.00x)", "80.0%  ███", "in all", "Expect"
        )
        assert "train.py:31" in user.cursor
        await user.press("enter")
        await user.sees("train.py, as it ran", "▸  31  batches = DataLoader(")
        monkeypatch.setattr(user.app, "suspend", contextlib.nullcontext)
        await user.press("E")
        assert (tmp_path / "opened").read_text() == f"+31 {script}\n"
        await user.press("escape shift+tab G enter")
        await user.sees("No line is known for this row")
        await user.press("c")
        await user.sees("inductor vs eager", "data-wait")
        (tmp_path / "opened").unlink()
        await user.press("tab E")
        assert (tmp_path / "opened").read_text() == f"+31 {script}\n"
        await user.press("escape 6")
        await user.sees("has no samples of Python")
        await user.press("1 t")
        await user.sees("budget")


async def test_a_file_that_the_run_did_not_save_is_shown_as_it_is_now(tmp_path):
    run = staged_job.finished()
    for cell in run.cells():
        cell.folder.texts.write(Texts())
    async with using("last") as user:
        await user.sees(HEADLINE)
        await user.press("enter")
        await user.sees("The run did not save")
        (tmp_path / "train.py").write_text(staged_job.SOURCE)
        await user.press("escape enter")
        await user.sees("as it is now", "▸  31  batches")


@pytest.mark.usefixtures("quick_polls")
async def test_the_job_takes_the_grids_place_only_when_the_recording_has_ended():
    run = staged_job.planned("inductor")
    staged_job.put(run, "eager")
    staging.put(run, "inductor", Status.RUNNING, phase="timing")
    with contextlib.ExitStack() as runner:
        runner.enter_context(staging.going(run))
        async with using("last") as user:
            await user.sees("1 running")
            await user.press("1")
            await user.sees("once the recording has ended")
            await user.press("2")
            # A runner writes its last state before it lets go of the run.
            staged_job.put(run, "inductor")
            await user.sees("2 ok")
            runner.close()
            await user.sees(HEADLINE, "Expect")


@pytest.mark.usefixtures("quick_polls")
async def test_a_recording_that_ends_behind_another_tab_leaves_the_user_there():
    run = staged_job.finished()
    run.folder.output.write_text("epoch 1\n")
    with contextlib.ExitStack() as runner:
        runner.enter_context(staging.going(run))
        async with using("last") as user:
            await user.sees("2 ok")
            await user.press("1")
            await user.sees("once the recording has ended")
            await user.press("5")
            runner.close()
            await user.until(lambda: not user.app.screen.watcher.snapshot.live)
            await user.sees("epoch 1")
            await user.press("1")
            await user.sees(HEADLINE, "is no faster than eager")


async def test_parts_that_cannot_be_shown_say_why():
    cell_of(staged_job.finished(), "eager").folder.trace.unlink()
    async with using("last") as user:
        await user.sees("100.0 ms a step", "Where the step goes is unknown", "missing.")


async def test_a_script_that_failed_opens_on_its_error_and_its_output():
    run = staged_job.planned("inductor")
    run.folder.output.write_text("Traceback (most recent call last):\n")
    for backend in ("eager", "inductor"):
        staging.put(run, backend, Status.FAILED, error="KeyError: 'lr'")
    async with using("last") as user:
        await user.sees("2 failed", "KeyError: 'lr'", "Traceback")
        await user.press("1")
        await user.sees("train.py has no step time", "unknown: KeyError: 'lr'")


async def test_room_that_no_pane_takes_has_the_themes_background():
    cell_of(staged_job.finished(), "eager").folder.trace.unlink()
    async with using("last") as user:
        await user.sees("Where the step goes is unknown")
        await user.pilot.pause()
        assert user.app.screen.get_style_at(40, 20).bgcolor == Color.parse("color(234)")
