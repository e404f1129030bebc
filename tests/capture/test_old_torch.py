"""A torch that is too old is named as the cause, whatever it lacks that our code imports."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from compiletui.profiling.capture import inject
from compiletui.profiling.runs import detached

REFUSAL = "compiletui needs torch 2.11 or later; this is 2.4.1+cu121\n"


@pytest.fixture
def environment(tmp_path):
    (tmp_path / "torch.py").write_text("__version__ = '2.4.1+cu121'")
    site = Path(inject.__file__).with_name("site")
    return os.environ | {"PYTHONPATH": f"{site}{os.pathsep}{tmp_path}"}


def test_the_runner_refuses_it(environment):
    command = detached.boot_command(None, "launched")
    ended = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (ended.returncode, ended.stderr) == (1, REFUSAL)


@pytest.mark.parametrize(
    ("variable", "file"),
    [("PYTHON_COMPILETUI_LAUNCH", "problem"), ("PYTHON_COMPILETUI_WATCH", "watch/problem.txt")],
)
def test_a_script_runs_on_and_the_supervisor_is_told(environment, tmp_path, variable, file):
    folder = tmp_path / "run"
    (folder / "watch").mkdir(parents=True)
    environment[variable] = str(folder)
    subprocess.run([sys.executable, "-c", "import torch"], env=environment, check=True)
    assert (folder / file).read_text() == REFUSAL
