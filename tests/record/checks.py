"""What the tests of `record` ask of a finished run."""

import re
import subprocess
from pathlib import Path

import pytest

from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.sources.runs import source_of
from tests.support import is_running

TORCHRUN = "torchrun --standalone --local-addr 127.0.0.1 --nproc-per-node 2"


def view(run, name, backend=None, **params):
    selection = Selection(
        backends=(backend,) if backend else (), params={k: (str(v),) for k, v in params.items()}
    )
    return source_of(run).view(name, selection)


def outcomes(run):
    return {cell.plan.backend: (cell.state.status, cell.state.error) for cell in run.cells()}


def verdict_row(run, backend):
    """The backend's row of the summary, once every cell is known to be `ok`."""
    assert set(outcomes(run).values()) == {("ok", None)}, run.folder.output.read_text()[-3000:]
    (row,) = view(run, "summary", backend).frame.to_dict("records")
    assert row["verdict"] in ("faster", "slower", "noise")
    return row


def warnings_of(run):
    return {each.code: each.message for cell in run.cells() for each in cell.state.warnings}


def losses(output):
    return [float(value) for value in re.findall(r"^loss (\S+)", output, re.MULTILINE)]


def assert_same_losses(run, command):
    """The recorded steps gave the losses that a plain run of `command` gives."""
    recorded = losses(run.folder.output.read_text())
    plain = [*command.split(), "--steps", str(len(recorded))]
    expected = losses(subprocess.run(plain, capture_output=True, text=True, check=True).stdout)
    assert len(recorded) > 40
    assert recorded == pytest.approx(expected, rel=1e-5, abs=1e-5)


def assert_stopped_cleanly():
    """The script wrote nothing on its way out, and neither it nor its children still run."""
    assert Path("checkpoint").read_text() == "good"
    assert not any(is_running(pid) for pid in Path("pids").read_text().split())
