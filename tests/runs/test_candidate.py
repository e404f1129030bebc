"""The record in which findings, cures and a tuning give their advice."""

from dataclasses import replace
from pathlib import Path

import pytest

from compiletui.profiling.backends import BackendSpec
from compiletui.profiling.candidate import Candidate, FileEdit
from compiletui.profiling.records import codec
from compiletui.profiling.records.plan import CellPlan

EAGER_CELL = CellPlan("000", "mlp", {"batch": 8, "optimizer": "adamw"}, "eager", "cpu")
EDITED = Candidate(edits=(FileEdit(Path("train.py"), b"TOKEN = 'hunter2'"),))


def test_the_order_of_options_does_not_matter_but_an_edit_does():
    one = Candidate(BackendSpec.parse("inductor+dynamic=true+scope=blocks"))
    other = Candidate(BackendSpec.parse("inductor+scope=blocks+dynamic=true"))
    assert len({one, other, replace(one, edits=EDITED.edits)}) == 2


def test_its_cell_is_timed_against_the_users_own_parameters():
    candidate = Candidate(BackendSpec("inductor"), {"optimizer": "adamw-fused", "matmul": "high"})
    cell = candidate.as_cell(EAGER_CELL)
    assert cell.params == {"batch": 8, "optimizer": "adamw-fused", "matmul": "high"}
    assert cell.baseline == {"optimizer": "adamw", "matmul": "highest"}
    assert Candidate.of_cell(cell) == candidate


def test_edited_source_is_neither_printed_nor_saved(tmp_path):
    assert "hunter2" not in repr(EDITED)
    with pytest.raises(ValueError, match="cannot hold edits"):
        EDITED.as_cell(EAGER_CELL)
    with pytest.raises(TypeError):
        codec.save(tmp_path / "candidate.json", EDITED)
    assert not list(tmp_path.iterdir())
