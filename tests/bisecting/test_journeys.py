"""From a wrong cell to its line, its cure and its reproducer, with real workers and jobs."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import compiletui
from compiletui.profiling.records.jobs.bisection import WrittenReproducer
from compiletui.profiling.records.state import Status
from compiletui.profiling.runs import bisecting
from tests import staging
from tests.tui.driving import using

CASES = Path(__file__).with_name("cases")
CHECKED = Path(__file__).parents[1] / "capture" / "check" / "cases"


def culprit(frame):
    (row,) = frame[frame["first"]].to_dict("records")
    return row


def run_alone(script):
    variables = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    cache = Path(os.environ["COMPILETUI_CACHE"])
    variables |= {"TORCHINDUCTOR_CACHE_DIR": str(cache / "inductor"), "TMPDIR": str(cache / "tmp")}
    return subprocess.run(
        [sys.executable, script], cwd=script.parent, env=variables, capture_output=True, text=True
    )


def assert_fails_on_its_comparison(script):
    assert "compiletui" not in script.read_text()
    last_line = run_alone(script).stderr.splitlines()[-1]
    assert re.match(r"AssertionError: .* differs from eager's", last_line)


@pytest.mark.usefixtures("warm")
async def test_one_key_bisects_a_wrong_layer_and_the_result_stays_in_the_run(sweep, command):
    run = sweep(CHECKED / "wrong_layer.py", params={"mode": "train", "drop": 0.1}, profile=False)
    async with using(run.folder.path) as user:
        await user.press("enter")
        await user.sees("WRONG", "B bisect")
        await user.press("B")
        await user.sees("First bad place: module 2 (Off), wrong_layer.py:", "Stage: Dynamo")
        await user.sees("Cure: aot_eager+skip=2")
        assert "failed" in user.cursor
        assert "module 2 (Off)" in user.cursor
        await user.press("e")
        await user.sees("reproducer")
    code, out, _ = command("report", run.folder.path, "--view", "divergence", "--format", "json")
    *cleared, first = json.loads(out)["rows"]
    assert code == 0
    assert [(row["first"], row["error"]) for row in cleared] == [(False, 0)]
    assert (first["first"], first["module"], first["phase"]) == (True, "2", "forward")
    assert "is_compiling" in first["source"]


@pytest.mark.usefixtures("warm")
def test_a_redrawn_mask_is_traced_to_its_dropout_and_reproduced(sweep, command, tmp_path):
    run = sweep(CHECKED / "redrawn_mask.py", params={"mode": "train"}, profile=False)
    if run.cells()[1].state.status is Status.OK:
        pytest.skip("this torch does not have the fault")
    code, _, said = command("export", run.folder.path, "-o", tmp_path / "bug.py")
    assert code == 0
    assert "carries none of your weights or data" in said
    assert_fails_on_its_comparison(tmp_path / "bug.py")
    row = culprit(compiletui.open(run.folder.path).view("divergence"))
    assert "dropout" in row["source"]
    assert (row["phase"], row["stage"]) == (
        "backward",
        "AOTAutograd",
    )
    assert row["cure"] == "aot_eager+functorch.activation_memory_budget=1.0"


@pytest.mark.usefixtures("warm")
def test_a_flipped_update_is_inductors_and_needs_the_line_before_it(sweep, command):
    run = sweep(CHECKED / "flipped_update.py", backends=("inductor",), profile=False)
    if run.cells()[1].state.status is Status.OK:
        pytest.skip("this torch does not have the fault")
    code, out, _ = command("bisect", run.folder.path, "--format", "json")
    answer = json.loads(out)
    needed, first = answer["rows"]
    assert code == 0
    assert first["first"]
    assert "add_" in first["source"]
    assert first["stage"].startswith("Inductor")
    assert first["cure"].startswith("inductor+")
    assert needed["outcome"] == "needed"
    assert needed["line"] == first["line"] - 1
    assert "cannot be narrowed to one line" in answer["warnings"][0]["message"]


@pytest.mark.usefixtures("warm")
def test_a_recorded_script_is_bisected_on_its_own_call(tmp_path, monkeypatch):
    shutil.copy(CASES / "train.py", tmp_path)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    recorded = compiletui.record([sys.executable, "train.py"], backends="dynamo-eager")
    row = culprit(compiletui.bisect(recorded).view())
    assert (row["module"], row["line"], row["cure"]) == ("2", 9, "dynamo-eager+skip=2")


@pytest.mark.parametrize("carries", ["carries_data", "carries_values"])
def test_a_reproducer_with_the_users_data_is_written_only_if_asked(
    command, tmp_path, monkeypatch, carries
):
    staging.troubled()
    written = WrittenReproducer("it failed", "the step", **{"carries_data": False, carries: True})
    monkeypatch.setattr(bisecting, "reproducer", lambda *_: (written, b"script", b"tensors"))
    arguments = "export", "last", "-b", "inductor", "-o", tmp_path / "bug.py"
    code, _, said = command(*arguments)
    assert (code, "--real-data" in said, list(tmp_path.glob("bug.*"))) == (2, True, [])
    assert command(*arguments, "--real-data")[0] == 0
    assert (tmp_path / "bug.pt").read_bytes() == b"tensors"


def test_a_sound_cell_has_nothing_to_bisect(command, tmp_path):
    staging.finished()
    code, _, said = command("bisect", "last", "-b", "inductor")
    assert code == 0
    assert "nothing to bisect" in said
    frame = compiletui.bisect("last").view()
    assert frame.empty
    assert frame.attrs["warnings"][0]["code"] == "nothing-to-bisect"
    code, _, said = command("export", "last", "-o", tmp_path / "bug.py")
    assert code == 2
    assert "nothing to reproduce" in said
    assert not (tmp_path / "bug.py").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["bisect", "last"], "2 cells match; choose with -b inductor|aot_eager"),
        (["bisect", "last", "-b", "max-autotune"], "still compiling after 1800 s"),
        (["report", "last", "--view", "divergence", "-b", "inductor"], "has not been bisected"),
        (["bisect", staging.EAGER], "is a trace, and this needs a run"),
    ],
)
def test_what_cannot_be_bisected_says_why(command, arguments, message):
    staging.troubled()
    code, _, said = command(*arguments)
    assert code == 2
    assert message in said


@pytest.mark.gpu
def test_a_dropped_clone_before_a_users_triton_kernel(sweep, command, tmp_path):
    run = sweep(CASES / "own_kernel.py", backends=("inductor",), device="cuda:0", profile=False)
    if run.cells()[1].state.status is Status.OK:
        pytest.skip("this torch does not have the fault")
    row = culprit(compiletui.bisect(run.folder.path).view())
    assert re.search(r"mirror_kernel\[|clone", row["source"])
    assert row["cure"]
    assert command("export", run.folder.path, "-o", tmp_path / "bug.py")[0] == 0
    assert_fails_on_its_comparison(tmp_path / "bug.py")
