"""The gate never passes a pair of runs that it cannot judge."""

import json
import shutil
from dataclasses import replace

import pytest

from compiletui.profiling.records.state import Status
from compiletui.profiling.runs.run import Run
from tests.support import cell_of, recorded

FILES = ["trace.json.gz", "timing.json", "check.json", "compile.json", "state.json"]
SIDES = {"first": 0, "second": 1}


@pytest.fixture
def runs(tmp_path):
    original = recorded("pointwise").folder.path
    return [Run(shutil.copytree(original, tmp_path / name)) for name in SIDES]


@pytest.fixture
def gate(command, runs):
    def gate():
        paths = (run.folder.path for run in runs)
        code, out, err = command("diff", *paths, "--fail-slower", 5, "--format", "json")
        return code, {row["backend"]: row for row in json.loads(out)["rows"]}, err

    return gate


def cut(path, share):
    path.write_bytes(path.read_bytes()[: int(path.stat().st_size * share)])


def cancel(run, backend):
    cell = cell_of(run, backend)
    cell.folder.state.write(replace(cell.state, status=Status.CANCELLED))


DAMAGE = {
    "deleted": lambda path: path.unlink(),
    "emptied": lambda path: cut(path, 0),
    "cut in half": lambda path: cut(path, 0.5),
    "cut near its end": lambda path: cut(path, 0.95),
}


def test_a_copy_of_a_run_passes(gate):
    code, rows, _ = gate()
    assert (code, {(row["judged"], row["regressed"]) for row in rows.values()}) == (
        0,
        {(True, False)},
    )


@pytest.mark.parametrize("damage", DAMAGE)
@pytest.mark.parametrize("file", FILES)
@pytest.mark.parametrize("side", SIDES)
def test_a_damaged_file_exits_with_2_and_is_named(gate, runs, side, file, damage):
    path = cell_of(runs[SIDES[side]], "inductor").folder.path / file
    DAMAGE[damage](path)
    code, rows, err = gate()
    assert (code, rows["inductor"]["judged"], rows["inductor"]["regressed"]) == (2, False, None)
    assert f"on inductor cannot be judged: in the {side} run" in err
    assert str(path) in err
    assert rows["reduce-overhead"]["regressed"] is False


@pytest.mark.parametrize("side", SIDES)
def test_damage_to_eagers_trace_costs_only_eagers_row(gate, runs, side):
    cut(cell_of(runs[SIDES[side]], "eager").folder.trace, 0)
    code, rows, _ = gate()
    assert (code, [row["judged"] for row in rows.values()]) == (2, [False, True, True])


def test_a_cancelled_baseline_cannot_be_judged(gate, runs):
    cancel(runs[0], "inductor")
    code, _, err = gate()
    assert code == 2
    assert "on inductor cannot be judged: it was cancelled in the first run" in err


@pytest.mark.parametrize(("side", "expected"), [("first", 2), ("second", 1)])
def test_a_deleted_cell_counts_as_cancelled(gate, runs, side, expected):
    shutil.rmtree(cell_of(runs[SIDES[side]], "inductor").folder.path)
    assert gate()[0] == expected


def test_a_cell_that_is_now_cancelled_trips_the_gate_even_beside_an_unjudged_one(gate, runs):
    cancel(runs[1], "inductor")
    cancel(runs[0], "reduce-overhead")
    code, _, err = gate()
    assert code == 1
    assert "on inductor regressed: it is now cancelled" in err
    assert "on reduce-overhead cannot be judged" in err


def test_a_deleted_trace_is_not_blamed_on_no_profile(command, runs):
    trace = cell_of(runs[0], "inductor").folder.trace
    trace.unlink()
    code, _, err = command("report", runs[0].folder.path, "--view", "kernels", "-b", "inductor")
    assert (code, f"{trace} is missing" in err) == (2, True)


def test_a_cell_that_stopped_without_an_error_has_no_verdict_and_no_made_up_cause(command, runs):
    cancel(runs[1], "inductor")
    paths = (run.folder.path for run in runs)
    out = command("diff", *paths, "--view", "why", "-b", "inductor", "--format", "json")[1]
    assert json.loads(out)["headline"].startswith("No verdict: the second run is cancelled.")
