"""Recording a user's own script, from the picker to its ranks."""

import shutil
import sys
from dataclasses import replace

import pytest

from compiletui.profiling.records.plan import RecordedScript
from compiletui.profiling.records.state import Status
from compiletui.profiling.runs import recording
from compiletui.tui.toolkit import outside_editor
from tests import staging
from tests.tui.driving import using

SCRIPT = """
import torch

model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.ReLU(), torch.nn.Linear(8, 1))
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
print("training has begun", flush=True)
while True:
    model(torch.randn(4, 8)).mean().backward()
    optimizer.step()
    optimizer.zero_grad()
"""


def with_script(run, **found):
    script = RecordedScript(("python", "train.py", "--lr", "0.1"), **found)
    run.folder.plan.write(replace(run.plan, script=script))


@pytest.mark.usefixtures("warm")
async def test_a_script_is_typed_into_the_picker_recorded_and_remembered(
    tmp_path, no_runner, monkeypatch
):
    (tmp_path / "train.py").write_text(SCRIPT)
    async with using() as user:
        await user.type(f"c{sys.executable} tra")
        await user.press("tab enter tab")
        await user.type("/dynamo-eager")
        await user.press("enter space")
        await user.sees("1 run of the script", "compiletui record -b dynamo-eager --")
        await user.press("r")
        # The page turns to the job by itself, once the runner has gone.
        await user.sees("Compiled with dynamo-eager", "Do this", "CPU time")
        text = " ".join(user.text.split())
        assert "% goes to" in text or "waited for a free core" in text, user.text
        await user.press("2")
        await user.sees("2 ok", "A step is")
        await user.press("5 g")
        await user.sees("training has begun")
        await user.press("1 c 5")
        await user.sees("source", "optimizer.step()")
        opened = []
        monkeypatch.setattr(outside_editor, "edit", lambda app, *place: opened.append(place))
        await user.type("/optimizer.step")
        await user.press("enter E")
        assert opened == [(tmp_path / "train.py", 9)]
    async with using(size=(160, 24)) as user:
        await user.sees("your scripts", "record -b dynamo-eager --", "train.py", "step-at")


@pytest.mark.usefixtures("quick_polls")
async def test_the_page_follows_the_stage_and_the_output_and_asks_before_running_again(monkeypatch):
    run = staging.planned(["eager", "inductor"], workloads=("train.py",))
    with_script(run)
    staging.put(run, "inductor", Status.RUNNING, phase="starting")
    with staging.going(run):
        async with using("last") as user:
            await user.sees("$ python train.py --lr 0.1", "starting › compiling")  # noqa: RUF001
            staging.keep_recompiling(run.cells()[1])
            await user.sees("Compiling Net.forward (train.py:31), graph 0/2", "keeps recompiling")
            run.folder.output.write_text("\x1b[32mloading\x1b[0m\n 10%|#\r 90%|#########\r")
            await user.sees("loading", "90%|#########")
            assert "10%" not in user.text
            with_script(run, step="one call of optimizer.step")
            staging.put(run, "inductor", Status.RUNNING, phase="timing")
            await user.sees("A step is one call of optimizer.step", "▸timing")
    again = []
    monkeypatch.setattr(recording, "extend", again.append)
    async with using("last") as user:
        await user.press("R")
        await user.sees("Run the script again?", "$ python train.py --lr 0.1")
        assert not again
        await user.press("enter")
        await user.until(lambda: again)


async def test_each_rank_of_a_job_opens_as_a_cell():
    run = staging.planned(["eager", "inductor"], workloads=("train.py",))
    with_script(run, step="one iteration", ranks=2)
    staging.put(run, "eager", Status.OK, 1000, trace="eager")
    staging.put(run, "inductor", Status.OK, 500, trace="inductor")
    for cell in run.cells():
        files = [path for path in cell.folder.path.iterdir() if path.is_file()]
        cell.folder.rank(1).path.mkdir(parents=True)
        for path in files:
            shutil.copy(path, cell.folder.rank(1).path)
    async with using("last") as user:
        await user.press("2")
        await user.sees("on 2 ranks", "7 Ranks")
        await user.press("7")
        await user.sees("Time per step on each rank")
        await user.press("G enter")
        await user.sees("train.py, rank 1: inductor vs eager", "2.00x faster")
