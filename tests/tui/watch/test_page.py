"""The page of a watched job."""

import asyncio
import contextlib

import pytest

from compiletui.profiling.records.watch.folder import WatchFolder
from compiletui.profiling.records.watch.stretches import MemoryReading
from compiletui.profiling.sources.watched import WatchSource
from tests.staging import going
from tests.tui.driving import using
from tests.watch.staging import StagedRank, end, planned, profiled, site, slowed


@pytest.mark.usefixtures("quick_polls")
async def test_it_follows_a_job_to_a_findings_line_and_leaves_the_job_running():
    run = planned()
    rank = StagedRank(run).save()
    with going(run):
        async with using(run.folder.path) as user:
            await user.sees("no step has been timed yet", "Nothing stands out")
            slowed(rank).save({"gpu_busy": 0.71})
            await user.sees(
                "step 1,500 after",
                "15.0 ms a step, GPU 71%",
                "15.0 ms, +50% since step 800",
                "GPU memory",
                "enter source",
                "p profile now",
                "q leave it running",
            )
            assert "train.py:20  from step 800" in user.cursor
            await user.press("enter")
            await user.sees("as it ran")
            assert "line_20()" in user.cursor
            await user.press("escape i")
            await user.sees("The lines that grew")
            await user.press("escape 2")
            await user.sees("1.0 GiB")
            await user.press("q")
            assert user.app.return_code == 0
    assert not run.folder.cancel.exists()


@pytest.mark.usefixtures("quick_polls")
async def test_a_profile_is_asked_for_and_opens_and_two_compare():
    run = planned()
    folder = WatchFolder(run.folder)
    for number in range(2):
        StagedRank(run, number, 2).steps(100, 10_000).save()
    with contextlib.ExitStack() as running:
        running.enter_context(going(run))
        async with using(run.folder.path) as user:
            await user.sees("Step time of rank 0")
            await user.press("r")
            await user.sees("Step time of rank 1")
            for number in (1, 2):
                # The key has not been dealt with until the job has answered.
                pressing = asyncio.create_task(user.press("p"))
                await user.until(folder.request.path.exists)
                profiled(run, number, ranks=2)
                await pressing
                await user.sees("Grid")
                await user.press("escape")
            end(run)
            running.close()
            await user.sees("finished after 100 steps")
            await user.press("p")
            await user.sees("The job has ended")
            await user.press("3")
            await user.sees("profiles/2")
            await user.press("c down c")
            await user.sees("Profile 1 vs 2", "by kind of work")


@pytest.mark.parametrize("size", [(80, 24), (120, 36)])
async def test_the_charts_leave_room_for_a_findings_advice(size):
    def memory(step):
        held = 2**30 + max(step - 800, 0) * 2**20
        return MemoryReading(held, host=2**32, workers=2**30, gpu_limit=2**36, peak_allocated=2**35)

    run = planned()
    rank = StagedRank(run).steps(800, 100_000, memory=memory, main={site(10): 1.0})
    rank.steps(700, 150_000, memory=memory, main={site(10): 2 / 3, site(20): 1 / 3}).save()
    end(run)
    first, _ = WatchSource(run).health().findings
    async with using(run.folder.path, size=size) as user:
        await user.sees("1 of 2", "peak 32.0 GiB")
        assert first.advice in " ".join(user.text.split())
