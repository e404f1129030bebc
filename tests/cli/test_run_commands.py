"""The command line and the Python API, on real runs."""

import csv
import io
import json
import os
import shutil
import stat
import subprocess
import sys

import pytest

import compiletui
from compiletui.profiling.records.state import Status
from compiletui.profiling.runs import starting, store
from compiletui.profiling.trace.read import reader
from tests import staging
from tests.support import BRIEF_COMPILETUI, write_file

pytestmark = pytest.mark.xdist_group("inductor")

SUMMARY = """workload params backend device status error check speedup speedup_low speedup_high
verdict wall_us eager_wall_us latency_us busy_us kernels compile_s break_even_steps peak_bytes
eager_peak_bytes max_error graph_nodes graph_breaks recompiles"""


def shell(*words, **environment):
    command = [*BRIEF_COMPILETUI, *map(str, words)]
    return subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)


@pytest.fixture(scope="module")
def pointwise(tmp_path_factory):
    """The folder and the outcome of `compiletui run pointwise -b inductor --format json`."""
    folder = tmp_path_factory.mktemp("runs") / "pointwise"
    words = ["pointwise", "-b", "inductor", "--device", "cpu", "-p", "threads=1", "--out", folder]
    return folder, shell("run", *words, "--format", "json", MY_TOKEN="hunter2-secret")


def test_run_prints_the_summary_as_json_and_nothing_else(pointwise):
    _, done = pointwise
    assert done.returncode == 0, done.stderr
    document = json.loads(done.stdout)
    assert (document["schema"], document["view"]) == (1, "summary")
    eager, inductor = document["rows"]
    assert set(SUMMARY.split()) <= inductor.keys()
    assert inductor["params"] == {"n": 2**20, "mode": "inference", "threads": 1}
    assert (inductor["status"], inductor["check"], inductor["kernels"]) == ("ok", "passed", 1)
    assert (inductor["graph_breaks"], inductor["recompiles"]) == (0, 0)
    assert inductor["speedup_low"] <= inductor["speedup"] <= inductor["speedup_high"]
    assert inductor["peak_bytes"] < inductor["eager_peak_bytes"]
    assert eager["compile_s"] is None


def test_a_run_is_private_and_holds_no_secret(pointwise):
    folder, _ = pointwise
    assert stat.S_IMODE(folder.stat().st_mode) == 0o700
    assert not subprocess.run(
        ["zgrep", "-l", "hunter2", *folder.rglob("*.*")], capture_output=True
    ).stdout


def test_every_view_of_a_copied_run_opens_without_torch(pointwise, tmp_path):
    copy = shutil.copytree(pointwise[0], tmp_path / "copy")
    script = f"""
import sys, compiletui
from compiletui.profiling.sources.opening import open_source
results = compiletui.open({str(copy)!r})
refused = []
for name in open_source({str(copy)!r}).views:
    try:
        results.view(name, backend="inductor")
    except compiletui.CompiletuiError as error:
        refused.append((name, "`record` and `compare` take them" in str(error)))
assert refused == [("python", True)], refused
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_cpu_time_is_called_cpu_time(pointwise, command):
    for view in ("summary", "kernels", "families", "delta", "layers", "lines", "headroom"):
        _, out, _ = command("report", pointwise[0], "--view", view, "-b", "inductor")
        assert "CPU time" in out
        assert "GPU" not in out


def test_the_python_api_gives_the_same_table(pointwise, command):
    frame = compiletui.open(pointwise[0]).view("kernels", backend="inductor", params={"n": 2**20})
    choice = "--view", "kernels", "-b", "inductor"
    _, out, _ = command("report", pointwise[0], *choice, "--format", "csv")
    (row,) = csv.DictReader(io.StringIO(out))
    assert "cpp_fused" in row["name"]
    assert frame["step_us"].tolist() == [pytest.approx(float(row["step_us"]))]


def test_an_export_carries_each_kernels_line(pointwise, command, tmp_path):
    assert command("export", pointwise[0], "-b", "inductor", "-o", tmp_path / "t.json")[0] == 0
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    kernel = next(event for event in events if "cpp_fused" in event["name"])
    assert "builders/pointwise.py:" in kernel["args"]["source line"]
    assert "relu" in kernel["args"]["fusion group"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--view", "kernels"], "2 cells match; choose with -b eager|inductor"),
        (["--view", "kernles"], "did you mean 'kernels'"),
        (["-b", "inducter"], "did you mean 'inductor'"),
        (["-p", "n=3"], "unknown n '3'"),
        (["--against", "tvm"], "'tvm'"),
    ],
)
def test_a_bad_choice_of_cell_or_view(pointwise, command, words, message):
    code, out, error = command("report", pointwise[0], *words)
    assert (code, out, error.count("\n")) == (2, "", 1)
    assert message in error


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "missing.py"], "no such file: missing.py"),
        (["run", "pointwize"], "did you mean 'pointwise'"),
        (["run", "pointwise", "--python", "/no/python"], "/no/python is not a program"),
        (["run", "pointwise", "--out", "/"], "already exists"),
        (["run", "pointwise", "--launcher", "no-such-launcher"], "cannot start no-such-launcher"),
        (["run", "--resume", "nothing"], "no such run"),
        (["report", "last"], "there are no runs yet"),
        (["report", "nowhere"], "no such file, folder or run"),
    ],
)
def test_bad_usage_gives_one_line(command, words, message):
    code, out, error = command(*words)
    assert (code, out, error.count("\n")) == (2, "", 1)
    assert message in error


def test_a_python_without_torch_gives_one_line(command, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "bare"], check=True)
    code, _, error = command("run", "pointwise", "--python", tmp_path / "bare")
    assert (code, error.count("\n")) == (2, 1)
    assert "torch is not installed there" in error


def test_no_cpp_compiler_under_a_launcher_costs_only_inductors_cell(warm_python):
    words = ["pointwise", "-b", "inductor", "-p", "n=8", "--device", "cpu", "--no-profile"]
    words += ["--python", warm_python.path]
    done = shell("run", *words, "--launcher", "env CXX=/no/g++", "--format", "json")
    eager, inductor = json.loads(done.stdout)["rows"]
    assert (done.returncode, eager["status"], inductor["status"]) == (1, "ok", "unavailable")
    assert "needs a C++ compiler" in inductor["error"]
    assert "Traceback" not in done.stderr


@pytest.mark.usefixtures("warm")
def test_the_python_api_runs_and_the_history_finds_the_run(tmp_path, command):
    file = write_file(
        tmp_path / "m.py", "def workload(shape=(1,)): return nn.Tanh(), torch.randn(shape)"
    )
    params = {"shape": (2, 3), "threads": 1}
    results = compiletui.run(
        file, backends="eager", params=params, train=True, device="cpu", profile=False
    )
    (row,) = results.view().to_dict("records")
    assert (row["status"], row["params"]) == ("ok", params | {"mode": "train"})
    (listed,) = json.loads(command("list", "runs", "--format", "json")[1])["rows"]
    assert store.find(listed["name"][:-2]).folder.path == results.path == compiletui.open().path
    with pytest.raises(compiletui.CompiletuiError, match="--no-profile"):
        results.view("kernels")


def test_a_newer_format_and_a_damaged_file_are_named(pointwise, command, tmp_path):
    copy = shutil.copytree(pointwise[0], tmp_path / "copy")
    next(copy.glob("cells/*inductor/timing.json")).write_text('{"eager": 3')
    document = json.loads(command("report", copy, "--format", "json")[1])
    assert [row["wall_us"] is None for row in document["rows"]] == [False, True]
    assert any("timing.json is damaged" in warning["message"] for warning in document["warnings"])
    (copy / "plan.json").write_text('{"format": 99}')
    code, _, error = command("report", copy)
    assert (code, "upgrade compiletui" in error) == (2, True)


def test_traces_are_read_for_the_summary_only_once_nothing_is_left_to_time(command, monkeypatch):
    run, read, counts = staging.planned(["eager", "inductor"]), [], []
    staging.put(run, "inductor", Status.RUNNING, 500, trace="inductor", phase="labelling")

    def follow(run, report):
        with staging.going(run):
            for phase in ("waiting", "timing", "profiling", "labelling", "labelling"):
                staging.put(run, "eager", Status.RUNNING, 1000, trace="eager", phase=phase)
                report(run.cells())
                counts.append(len(read))

    monkeypatch.setattr(starting, "start", lambda *_: run)
    monkeypatch.setattr(starting, "follow", follow)
    monkeypatch.setattr(reader, "cache_ahead", read.append)
    command("run", "resnet18")
    assert counts == [0, 0, 0, 2, 2]
