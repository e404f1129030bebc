"""Whatever starts a command leaves the user's files as they were, unless it is told not to."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

import compiletui
from compiletui.profiling.records.scratch import LayerKind
from compiletui.profiling.runs import store
from compiletui.profiling.tuning import starting as tuning
from compiletui.profiling.tuning.request import TuneRequest
from tests.record.checks import TORCHRUN, outcomes, verdict_row
from tests.record.conftest import SCRIPTS
from tests.scratch.conditions import PROGRAMS, in_a_container, require
from tests.scratch.programs.operations import snapshot
from tests.support import BRIEF_COMPILETUI, until

TRAIN = ["python", "checkpoints.py", "100000"]


@pytest.fixture(scope="module")
def trained(tmp_path_factory, warm_python):
    folder = tmp_path_factory.mktemp("trained")
    shutil.copy(SCRIPTS / "checkpoints.py", folder)
    subprocess.run([warm_python.path, "checkpoints.py", "4"], cwd=folder, check=True)
    return folder


@pytest.fixture
def job(project, trained, monkeypatch):
    """The working folder holds a job that has trained for four steps. It returns its snapshot."""
    monkeypatch.chdir(shutil.copytree(trained, project / "job"))
    return snapshot(Path.cwd())


def in_container(*words):
    command = [*in_a_container(), *BRIEF_COMPILETUI, *words]
    return subprocess.run(command, capture_output=True, text=True)


def test_record_bisect_and_export_in_a_container(job, project, monkeypatch):
    monkeypatch.setenv("WRONG", "1")
    recorded = in_container("record", "-b", "dynamo-eager", "--format", "json", "--", *TRAIN)
    result = json.loads(recorded.stdout)
    assert [row["status"] for row in result["rows"]] == ["ok", "wrong"], recorded.stderr
    (line,) = (each["message"] for each in result["warnings"] if each["code"] == "writes-discarded")
    assert "last.pt" in line
    assert "deleted or renamed out/checkpoint-000002, out/checkpoint-000004" in line
    assert snapshot(Path.cwd()) == job
    for words in (["bisect", "last"], ["export", "last", "-o", project / "repro.py"]):
        ended = in_container(*words)
        assert ended.returncode == 0, ended.stderr
        assert "all of that was thrown away" in ended.stderr
        assert snapshot(Path.cwd()) == job


def test_each_launch_of_a_tuning_starts_from_the_users_state(job):
    request = TuneRequest(command=tuple(TRAIN), compiler="dynamo-eager", timing_s=0.05)
    run = tuning.start(request)

    def starts():
        logs = [run.folder.output, *run.folder.trials.glob("*/cells/*/log.txt")]
        return re.findall(r"start at \d+", "".join(log.read_text() for log in logs if log.exists()))

    until(lambda: len(starts()) >= 3)
    run.cancel()
    until(lambda: not run.live)
    assert set(starts()) == {"start at 4"}
    assert snapshot(Path.cwd()) == job
    codes = [each["code"] for each in compiletui.open(run.folder.path).view().attrs["warnings"]]
    assert "writes-discarded" in codes


def test_two_ranks_see_each_others_files_in_a_container(job):
    ended = in_container("record", "-b", "dynamo-eager", "--", *TORCHRUN.split(), *TRAIN[1:])
    assert ended.returncode == 0, ended.stderr
    assert verdict_row(store.find("last"), "dynamo-eager")["ranks"] == 2
    assert snapshot(Path.cwd()) == job


def test_a_static_program_that_writes_gets_an_overlay_or_is_named(job, tmp_path, record):
    require(LayerKind.USER_OVERLAY)
    static = tmp_path / "static"
    subprocess.run(["cc", "-static", "-o", static, PROGRAMS / "native.c"], check=True)
    script = f"{static} append last.pt x && tail -c 1 last.pt"
    run = record(f"sh -c '{script}'")
    assert run.output().split()[-1] == "x"
    assert run.plan.script.needs_overlay
    ended = in_container("record", "--", "sh", "-c", script)
    assert "The cause may be static, which is statically linked" in ended.stderr
    assert snapshot(Path.cwd()) == job


def test_in_place_lets_writes_through_and_a_background_save_finish(job):
    results = compiletui.record(TRAIN, backends="eager", in_place=True)
    assert "checkpoint-000004" not in {path.name for path in Path("out").iterdir()}
    assert "ended" in Path("slow.txt").read_text()
    assert "writes-discarded" not in [each["code"] for each in results.view().attrs["warnings"]]
    assert "--in-place" in store.find("last").plan.command


@pytest.mark.parametrize("name", ["record", "tune"])
def test_several_nodes_are_refused_before_anything_starts(project, command, name):
    code, _, err = command(name, "--", "torchrun", "--nnodes", "2", "loop.py")
    assert (code, store.saved()) == (2, [])
    assert "several nodes could not see each other's files; --in-place" in err


def test_several_nodes_behind_a_wrapper_are_refused_by_their_ranks(record_warm):
    run = record_warm("sh -c 'WORLD_SIZE=2 LOCAL_WORLD_SIZE=1 python loop.py --slow-ms 200'")
    ((status, error),) = set(outcomes(run).values())
    assert status == "failed"
    assert "several nodes could not see each other's files; --in-place" in error


def test_trackers_are_off_unless_the_command_runs_in_place(project, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "online")
    for in_place, mode in ((False, "disabled"), (True, "online")):
        compiletui.record(["sh", "-c", "echo $WANDB_MODE"], in_place=in_place)
        assert store.find("last").output().split() == [mode]


def test_the_working_folder_cannot_be_the_run(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    code, _, err = command("record", "--out", os.curdir, "--", "true")
    assert code == 2
    assert "--out must not be the working folder" in err
