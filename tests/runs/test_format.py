"""`format-1/` is a run as the first release saved it. Neither it nor these figures may change."""

import pytest

import compiletui
from tests.support import FIRST_RELEASE_RUN

CELL = {"workload": "graph-break", "backend": "reduce-overhead"}
VIEWS = """
    summary matrix families why host delta layers lines headroom compile phases findings snippet
    kernels operators steps idle communication totals
""".split()  # noqa: SIM905


def test_every_cell_keeps_its_figures():
    summary = compiletui.open(FIRST_RELEASE_RUN).view("summary")
    assert summary[["status", "check"]].to_numpy().tolist() == [["ok", "passed"]] * 4
    expected = {
        "speedup": [1.002445, 1.677676, 0.989912, 0.138824],
        "wall_us": [487.1485, 308.8235, 10.6793, 72.5587],
        "latency_us": [650.08, 296.48, 15.952, 111.168],
        "busy_us": [81.543, 66.5528, 2.08, 1.3376],
        "kernels": [22, 18, 1, 1],
        "peak_bytes": [41443840, 74998784, 1050624, 1051648],
    }
    for column, values in expected.items():
        assert summary[column].tolist() == pytest.approx(values, rel=1e-5), column


def test_its_labels_sources_and_compile_facts_are_whole():
    run = compiletui.open(FIRST_RELEASE_RUN)
    assert run.view("delta", **CELL)["matched"].all()
    lines = run.view("lines", **CELL).set_index("text")
    kernels = lines.loc["too_large = x.abs().max() > 1", ["before_kernels", "after_kernels"]]
    assert kernels.tolist() == [4, 2]
    facts = run.view("compile", **CELL)
    assert facts["line"][facts["kind"] == "break"].tolist() == [38]
    assert "skip" in set(run.view("compile", workload="ops/inplace")["kind"])
    assert run.view("headroom", **CELL)["of_limit"].notna().sum() >= 9


@pytest.mark.parametrize("view", VIEWS)
def test_every_view_opens(view):
    assert len(compiletui.open(FIRST_RELEASE_RUN).view(view, **CELL)) > 0
