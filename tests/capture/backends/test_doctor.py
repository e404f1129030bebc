import json
import os
import signal

import pytest
import torch
from typer.testing import CliRunner

from compiletui.cli.app import app
from compiletui.profiling.capture.doctor import toolchain, trials
from compiletui.profiling.records.checkup import Checkup, Health, TrialResult
from compiletui.profiling.runs.runner import Runner
from compiletui.profiling.scratch import choosing
from compiletui.profiling.views.checkup import as_text

CPU = torch.device("cpu")


@pytest.mark.parametrize(
    ("driver", "built_for", "health", "advice"),
    [
        ((13, 0), "12.8", Health.OK, None),
        ((12, 2), "12.8", Health.OK, None),
        ((12, 8), "13.0", Health.FAILED, "a torch built for CUDA 12"),
        ((12, 8), None, Health.FAILED, "pytorch.org"),
        (None, "13.0", Health.UNAVAILABLE, "CPU"),
    ],
)
def test_the_driver_against_torchs_cuda(driver, built_for, health, advice):
    result = toolchain.judge_driver(driver, built_for)
    assert result.health is health
    assert advice in result.advice if advice else result.advice is None


def test_missing_python_headers_are_named(monkeypatch, tmp_path):
    monkeypatch.setattr("sysconfig.get_path", lambda _: str(tmp_path))
    result = toolchain.cxx(CPU)
    assert result.health is Health.FAILED
    assert "Python.h" in result.detail
    assert "python3-dev" in result.advice


def test_a_trial_that_crashes_or_hangs_costs_only_its_own_row(monkeypatch):
    faulty = {
        "crashes": lambda _: os.kill(os.getpid(), signal.SIGTERM),
        "hangs": lambda _: signal.pause(),
    }
    monkeypatch.setattr(trials, "_TOOLCHAIN", faulty)
    monkeypatch.setattr(trials, "_TIMEOUT_S", 2)
    results = trials.examine("cpu", []).results
    assert {result.health for result in results.values()} == {Health.FAILED}
    assert "SIGTERM" in results["crashes"].detail
    assert "took over" in results["hangs"].detail


@pytest.mark.usefixtures("warm")
def test_the_command_on_a_machine_with_no_compiler(monkeypatch):
    examine = Runner.examine
    monkeypatch.setattr(Runner, "examine", lambda self, d, names: examine(self, d, names[:2]))
    monkeypatch.setenv("CXX", "no-such-compiler")
    done = CliRunner().invoke(app, ["doctor", "--device", "cpu", "--format", "json"])
    assert done.exit_code == 0
    rows = {row["name"]: row for row in json.loads(done.stdout)["rows"]}
    assert list(rows) == [
        "scratch",
        "torch",
        "driver",
        "gpu",
        "cupti",
        "triton",
        "c++",
        "ncu",
        "eager",
        "inductor",
    ]
    assert rows["eager"]["status"] == rows["scratch"]["status"] == "ok"
    for name in ("c++", "inductor"):
        assert rows[name]["status"] == "unavailable"
        assert "no-such-compiler was not found" in rows[name]["detail"]
        assert "install g++" in rows[name]["advice"]


def test_the_scratch_row_names_the_kind_that_a_command_gets(tmp_path):
    found = choosing.examine(tmp_path / "cache")
    assert found.health is Health.OK
    assert found.detail.startswith(f"{choosing.choose(['true'], tmp_path, tmp_path / 'cache')}, in")


def test_the_scratch_row_says_why_no_layer_works(tmp_path, monkeypatch):
    monkeypatch.setenv("COMPILETUI_SCRATCH", str(tmp_path / "missing"))
    found = choosing.examine(tmp_path / "cache")
    assert found.health is Health.UNAVAILABLE
    assert f"cannot make a scratch layer in {tmp_path / 'missing'}" in found.detail
    assert "--in-place" in found.advice


def test_a_narrow_terminal_loses_no_word():
    result = TrialResult(
        Health.FAILED, "the profiler saw no kernel " * 3, "stop any other profiler"
    )
    text = as_text(Checkup({"cupti": result}, "cpu"), width=60)
    assert max(map(len, text.splitlines())) <= 60
    assert text.split() == f"cupti failed {result.detail} -> {result.advice}".split()
