"""A made-up secret, planted in each place, is in no file of a run or of an export."""

import gzip
import io
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

import compiletui
from compiletui.errors import UsageError
from compiletui.folders import home_folder
from compiletui.profiling.capture.tasks.bisect.reproducer.tensors import TensorTable
from compiletui.profiling.output.saved import CAP_BYTES
from compiletui.profiling.report import commands
from compiletui.profiling.runs import kept_commands, planning, recording, store
from compiletui.profiling.runs.run import Run
from tests import staging

CASES = Path(__file__).with_name("cases")
TOKEN = "MadeUp-in-the-environment"
ARGUMENTS = [
    "openai_key=MadeUp1",
    "--pw",
    "MadeUp2",
    "-p",
    "MadeUp3",
    "https://MadeUp4@a.invalid/x",
]


@pytest.fixture
def project(tmp_path, monkeypatch):
    folder = shutil.copytree(CASES, tmp_path / "project")
    monkeypatch.chdir(folder)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    return folder


def leaks(*places):
    """The files there that hold a secret, compressed or not."""
    files = [path for place in places for path in (place, *place.rglob("*")) if path.is_file()]
    assert files

    def content(path):
        return gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()

    return [path for path in files if b"MadeUp" in content(path)]


@pytest.mark.usefixtures("warm")
def test_a_recording_and_its_exports(project, command, monkeypatch, tmp_path):
    code, out, err = command(
        "record", "-b", "aot_eager", "--", sys.executable, "train.py", *ARGUMENTS
    )
    assert code == 1, err
    assert "MadeUp" not in out + err
    run = store.find("last")
    assert [cell.state.status for cell in run.cells()] == ["ok", "wrong"]
    assert "'--pw', '***'" in run.cells()[1].log()

    # The script needs this variable and its real arguments, neither of which the run holds.
    monkeypatch.delenv("HF_TOKEN")
    (exports := tmp_path / "exports").mkdir()
    for name in ("bug.py", "report.html", "report.md"):
        code, _, said = command("export", "last", "-o", exports / name)
        assert code == 0, said
    assert command("export", "last", "-b", "eager", "-o", exports / "trace.json.gz")[0] == 0
    assert leaks(home_folder(), exports) == []
    assert "upload" not in (exports / "bug.py").read_text()
    ended = subprocess.run(
        [sys.executable, "bug.py"], cwd=exports, capture_output=True, check=False
    )
    assert b"differs from eager's" in ended.stderr


@pytest.mark.usefixtures("warm")
def test_a_workloads_parameters_output_guards_and_errors(project):
    typed = "MadeUp-typed"
    results = compiletui.run(
        "workloads.py:leaky",
        "workloads.py:failing",
        backends="dynamo-eager",
        params={"api_key": typed},
        profile=False,
    )
    _, compiled, failed, _ = Run(results.path).cells()
    assert compiled.state.status == "ok", compiled.log()[-2000:]
    assert f"first *** ***\nlengths {len(typed)} {len(TOKEN)}\n" in compiled.log()
    assert "\nlast\n" in compiled.log()
    assert compiled.folder.log.stat().st_size <= CAP_BYTES
    assert "label == '***'" in [event.reason for event in compiled.compilation.events]
    assert failed.state.error.endswith(". *** (workloads.py:23)")
    assert leaks(home_folder()) == []


@pytest.mark.usefixtures("warm")
def test_settings_that_code_reads_without_naming_them_are_kept_but_texts_are_not(
    bisected, tmp_path
):
    result = bisected(
        f"{CASES}/workloads.py:looping", "dynamo-eager", tmp_path / "bug.py", mode="infer"
    )
    script = (tmp_path / "bug.py").read_text()
    assert "{'first': 1.3, 'second': 1.1}" in script
    assert "{'owner': '***', 'password': '***'}" in script
    assert "all the numbers" in result.reproducer.other_values


def test_real_tensors_come_without_the_rest_of_their_storage(tmp_path):
    data, table = torch.arange(1.0, 400_001).view(-1, 4), TensorTable()
    table.add(data[5:7, :2], "batch")
    table.real(tmp_path / "bug.pt")
    batch = torch.load(io.BytesIO((tmp_path / "bug.pt").read_bytes()))["batch"]
    assert torch.equal(batch, data[5:7, :2])
    assert torch.empty(0).set_(batch.untyped_storage()).count_nonzero() == 4


def recorded(out=None):
    words = (sys.executable, "train.py", *ARGUMENTS)
    return recording.create(recording.make_plan(recording.RecordRequest(words)), words, out), words


def test_the_whole_command_is_kept_only_for_its_owner_and_goes_with_the_run(project, monkeypatch):
    run, words = recorded(project / "run")
    assert recording.invocation_to_run_again(run).arguments == words
    (kept,) = (home_folder() / "commands").iterdir()
    assert kept.stat().st_mode & 0o077 == 0
    assert leaks(home_folder(), run.folder.path) == []
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("COMPILETUI_HOME", str(project / "other-home"))
        assert kept_commands.arguments_of(run) is None
    store.delete(run)
    assert not kept.exists()


def test_a_plan_that_was_changed_gets_no_secrets(project):
    run, _ = recorded()
    run.folder.plan.write(replace(run.plan, directory=str(project.parent)))
    with pytest.raises(UsageError, match="secrets were not saved"):
        recording.invocation_to_run_again(run)


def test_a_launchers_secret_is_kept_outside_the_run():
    launcher = "srun -p gpu env HF_TOKEN=MadeUp5"
    plan = planning.again(staging.planned(["eager"]).plan)
    plan = replace(plan, launcher=launcher, command=f"compiletui run x --launcher '{launcher}'")
    run = store.create(plan)
    assert leaks(home_folder()) == []
    assert kept_commands.launcher_of(run) == launcher
    assert commands.shown(run.plan) == "compiletui run x --launcher 'srun -p … … HF_TOKEN=…'"


def test_a_report_has_no_arguments_values_even_of_a_run_that_saved_them(project):
    plan = recorded()[0].plan
    words = ("torchrun", "--nproc-per-node=2", "t.py", "--name", "private", "a.b=c", "other.py")
    plan = replace(plan, script=replace(plan.script, arguments=words))
    expected = "compiletui record -- torchrun --nproc-per-node=… t.py --name … a.b=… …"
    assert commands.shown(plan) == expected
