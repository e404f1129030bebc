"""`format-1-second-release/` holds runs as that release saved them, and they may not change.

The figures here are those that it gave for them.
"""

from pathlib import Path

import pytest

import compiletui
from compiletui.profiling.runs.run import Run

RUNS = Path(__file__).with_name("format-1-second-release")
FIGURES = {
    "bisected": {
        "speedup": [0.980332, 0.409316, 1.000901],
        "wall_us": [229.566, 322.5595, 111.716, 537.214],
        "busy_us": [80.1136, 106.7492, 73.4914, 51.3778],
        "kernels": [75, 84, 40, 39],
    },
    "recording": {
        "speedup": [1.0, 0.332522],
        "wall_us": [579.8155, 2194.1],
        "busy_us": [5166.576, 376.9787],
        "kernels": [119, 128],
    },
    "tuning": {
        "speedup": [0.912645, 0.270209, 0.387668],
        "wall_us": [935.436, 9785.305, 737.0495],
        "busy_us": [419.7643, 463.4513, 193.5563],
        "kernels": [119, 82, 82],
    },
}
CELLS = {
    "bisected": {"workload": "net.py:sound", "backend": "aot_eager"},
    "recording": {"backend": "aot_eager"},
    "tuning": {"backend": "inductor+scope=blocks"},
}
ROWS = {
    "delta": (16, 20, 17),
    "folded": (11, 15, 12),
    "layers": (6, 7, 6),
    "lines": (3, 6, 5),
    "peak": (8, 7, 7),
    "compile": (1, 1, 3),
    "phases": (3, 3, 3),
    "check": (5, 5, 5),
    "kernels": (18, 33, 32),
    "operators": (28, 53, 44),
    "steps": (5, 3, 3),
    "snippet": (1, 1, 1),
}
"""How many rows each view has, for each of `CELLS`."""


@pytest.mark.parametrize("name", FIGURES)
def test_every_cell_keeps_its_figures(name):
    summary = compiletui.open(RUNS / name).view("summary")
    for column, values in FIGURES[name].items():
        assert summary[column].dropna().tolist() == pytest.approx(values, rel=1e-5), column


@pytest.mark.parametrize(("index", "name"), list(enumerate(CELLS)))
def test_the_views_keep_their_rows(index, name):
    run = compiletui.open(RUNS / name)
    found = {view: len(run.view(view, **CELLS[name])) for view in ROWS}
    assert found == {view: counts[index] for view, counts in ROWS.items()}


def test_a_bisection_keeps_its_place_and_its_cure():
    rows = compiletui.open(RUNS / "bisected").view("divergence")
    (culprit,) = rows[rows["first"]][["module", "line", "stage", "cure"]].to_numpy().tolist()
    assert culprit == ["1", 16, "Dynamo", "aot_eager+skip=1"]


def test_a_tuning_keeps_its_order_and_its_reasons():
    rows = compiletui.open(RUNS / "tuning").view("tuning")
    assert rows["candidate"].tolist() == ["eager", "whole model", "blocks", "blocks and loss"]
    assert rows["winner"].tolist() == [True, False, False, False]
    assert "requires_grad mismatch" in rows["reason"][2]
    assert "found no function or module that computes a loss" in rows["reason"][3]


def test_a_recording_keeps_what_its_script_printed():
    logs = [cell.log() for cell in Run(RUNS / "recording").cells()]
    assert logs == ["the first step is done\n"] * 2


@pytest.mark.parametrize(
    ("name", "ours"), [("recording", "record -b aot_eager"), ("tuning", "tune --budget 150")]
)
def test_a_report_has_the_command(command, tmp_path, name, ours):
    code, _, _ = command("export", RUNS / name, "-o", tmp_path / "report.html")
    assert code == 0
    assert f"compiletui {ours} -- python train.py" in (tmp_path / "report.html").read_text()
