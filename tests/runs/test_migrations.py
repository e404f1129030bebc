"""Facts that earlier releases saved only as text are fields once the run is read."""

import json
from pathlib import Path

import pytest

from compiletui import traces
from compiletui.profiling.records.layout import CellFolder
from compiletui.profiling.records.measurements import (
    Check,
    Outcome,
    TensorCheck,
    TensorOutcome,
    TensorRole,
)


@pytest.mark.parametrize(
    ("name", "role", "path", "called"),
    [
        ("output", "output", "", ""),
        ("output['a: b'][0]", "output", "", ""),
        ("output.logits of model call 2", "output", "", ""),
        ("gradient of output.weight", "gradient", "output.weight", ""),
        ("output_sum after the step", "state", "output_sum", ""),
        ("gradient of fc.bias after the step", "state-gradient", "fc.bias", ""),
        ("update of 0.weight", "update", "0.weight", ""),
        ("exp_avg_sq of 0.weight", "optimizer-state", "0.weight", ""),
        ("Generator: gradient of fc.weight", "gradient", "fc.weight", "Generator"),
        ("main.<locals>.step: output[0]", "output", "", "main.<locals>.step"),
        ("something else", "unknown", "", ""),
    ],
)
def test_a_row_that_was_saved_without_a_role_gets_it_from_its_name(
    tmp_path, name, role, path, called
):
    folder = CellFolder(tmp_path)
    saved = {"outcome": "failed", "rows": [{"name": name, "outcome": "failed", "error": 0.5}]}
    folder.check.path.write_text(json.dumps(saved))
    (row,) = folder.check.read().rows
    assert row == TensorCheck(name, TensorOutcome.FAILED, 0.5, role=role, path=path, called=called)


def test_a_saved_role_is_kept_whatever_the_name_says(tmp_path):
    row = TensorCheck("gradient of x", TensorOutcome.PASSED, role=TensorRole.STATE, path="y")
    check, folder = Check(Outcome.PASSED, rows=(row,)), CellFolder(tmp_path)
    folder.check.write(check)
    assert folder.check.read() == check


def test_every_row_of_the_recorded_runs_has_a_role():
    files = Path(traces.__file__).parent.rglob("check.json")
    roles = {row.role for file in files for row in CellFolder(file.parent).check.read().rows}
    assert {TensorRole.OUTPUT, TensorRole.GRADIENT} <= roles
    assert TensorRole.UNKNOWN not in roles
