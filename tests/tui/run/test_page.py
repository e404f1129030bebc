"""Journeys through runs: live, finished and gone wrong."""

import re
import time

import pytest

from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.state import Status
from compiletui.profiling.trace.read.reader import read_trace
from tests import staging
from tests.tui.driving import using

TINY = """
import torch

def workload(n=64):
    print("building the tiny workload")
    return (lambda x: x.relu().cos()), torch.randn(n)
"""


@pytest.mark.usefixtures("warm")
async def test_from_the_picker_through_a_real_run_to_an_exported_trace(tmp_path):
    (tmp_path / "tiny.py").write_text(TINY)
    async with using() as user:
        await user.type("ftiny.py")
        await user.press("enter tab space")
        await user.type("/aot_eager")
        await user.press("enter space r")
        await user.sees("2 ok", "CPU time")
        assert "x" in user.cursor
        await user.press("enter 2 / c o s enter enter")
        await user.sees("aten::cos", "median", "CPU time")
        await user.press("e enter enter")
        await user.sees("Exported")
        await user.press("escape escape m")
        await user.sees("Peak memory", "total")
        await user.press("escape 9")
        await user.sees("building the tiny workload", "CPU time")
        await user.press("escape")
        # The run ends a moment after its last cell, and only then takes another backend.
        await user.sees("a add backend")
        await user.press("a")
        await user.type("dynamo-eager")
        await user.press("enter")
        await user.sees("3 ok", "dynamo-eager")
    assert "aten::cos" in set(read_trace(tmp_path / "tiny-aot_eager.json.gz").timed["name"])


async def test_the_grids_wall_times_line_up_whatever_the_verdict():
    walls = {"eager": 1000, "inductor": 1001, "reduce-overhead": 90, "aot_eager": 2000}
    run = staging.planned(list(walls))
    for backend, wall_us in walls.items():
        staging.put(run, backend, Status.OK, wall_us)
    async with using("last", size=(190, 24)) as user:
        await user.sees("4 ok", "noise", "11.11x faster")
        (row,) = (line for line in user.lines if "11.11x faster" in line)
        cells = re.findall(r"[\d.]+x \w+ \[.*?\] +[\d.]+ → +[\d.]+ us", row)
        assert [len(cell) for cell in cells] == [48] * 3


@pytest.mark.usefixtures("quick_polls")
async def test_the_grid_fills_in_and_a_finished_cell_opens_meanwhile():
    run = staging.planned(["eager", "inductor", "reduce-overhead"])
    staging.put(run, "eager", Status.OK, 1000, trace="eager")
    staging.put(run, "inductor", Status.RUNNING, phase="compiling", phase_started=time.time() - 900)
    with staging.going(run):
        async with using("last") as user:
            await user.sees("compiling 9", "queued", "x cancel")
            staging.keep_recompiling(run.cells()[1])
            await user.sees("Compiling Net.forward (train.py:31), graph 0/2", "keeps recompiling")
            staging.put(run, "inductor", Status.RUNNING, 500, phase="labelling")
            await user.sees("2.00x faster", "labelling", "check passed")
            staging.put(run, "inductor", Status.OK, 500, trace="inductor")
            await user.sees("2.00x faster", "GPU busy")
            await user.press("enter")
            await user.sees("inductor vs eager", "layout conversion")
            await user.press("]")
            await user.sees("reduce-overhead vs eager", "queued")
            staging.put(run, "reduce-overhead", Status.OK, 400, trace="reduce-overhead")
            await user.sees("2.50x faster", "layout conversion")


@pytest.mark.parametrize(("answer", "stopped"), [("s", True), ("enter", False)])
async def test_quitting_during_a_run_asks_what_to_do_with_it(answer, stopped):
    run = staging.planned(["eager", "inductor"])
    with staging.going(run):
        async with using("last") as user:
            await user.sees("2 queued")
            await user.press("q")
            await user.sees("A run is still going", "leave it running", "stop it")
            await user.press("escape ctrl+c")
            await user.sees("A run is still going")
            await user.press(answer)
            assert user.app.return_code == 0
    assert run.folder.cancel.exists() is stopped


@pytest.mark.usefixtures("quick_polls")
async def test_a_cancelled_run_offers_to_finish():
    run = staging.planned(["eager", "inductor"])
    staging.put(run, "eager", Status.OK, 1000)
    holding = staging.going(run)
    holding.__enter__()
    async with using("last") as user:
        await user.sees("1 queued")
        await user.press("x enter")
        assert run.folder.cancel.exists()
        holding.__exit__(None, None, None)
        await user.sees("1 cancelled", "R resume")


async def test_a_wrong_cell_is_never_a_win():
    staging.troubled()
    async with using("last", size=(140, 40)) as user:
        await user.sees("WRONG results", "output 0 is off by 0.3")
        for keys, arrived in (
            ("2", "speed-up"),
            ("3", "Speed-ups"),
            ("1 enter", "The check failed"),
            ("1", "layout conv"),
        ):
            await user.press(keys)
            await user.sees(arrived)
            assert "10.00x" not in user.text
            assert "faster" not in user.text
        await user.sees("WRONG results")
        await user.press("2")
        await user.sees("warning: Its results differ from eager's")


async def test_a_failure_shows_its_cause_with_the_rest_one_key_away():
    staging.troubled()
    async with using("last") as user:
        await user.sees("timed out", "unavailable", "cancelled", "2.00x slower")
        await user.press("down")
        await user.sees("failed: KeyError: 'conv'")
        await user.press("enter")
        await user.sees("Traceback (most recent call last):", "deep inside [/x]")
        await user.press("escape down")
        await user.sees("unavailable: pip install apache-tvm")


async def test_the_matrix_is_saved_and_opens_its_cells(tmp_path):
    staging.finished(workloads=("resnet18", "gpt"))
    async with using("last") as user:
        await user.sees("6 ok")
        await user.press("3 S enter")
        await user.sees("Saved 2 rows", "2.00x", "2.50x")
        await user.press("down right enter")
        await user.sees("gpt: reduce-overhead vs eager")
    assert (tmp_path / "matrix.csv").read_text().splitlines()[2] == "gpt,eager,2.0,2.5"


async def test_a_cells_warning_is_spelled_out_once_and_stays_one_key_away():
    run = staging.finished()
    unpaired = (Notice("unpaired", "The sides were timed in turn."),)
    staging.put(run, "inductor", Status.OK, 500, trace="inductor", warnings=unpaired)
    async with using("last") as user:
        await user.sees("! The sides were timed in turn.")
        assert user.text.count("timed in turn") == 1
        await user.press("enter 2")
        await user.sees("conv fprop", "warnings: unpaired")
        await user.press("!")
        await user.sees("The sides were timed in turn.")


async def test_the_lines_to_paste_are_one_key_away():
    staging.finished()
    async with using("last") as user:
        await user.sees("3 ok")
        await user.press("right u y")
        await user.sees('mode="reduce-overhead"', "Sent ")
        assert "torch.compile(" in user.app.clipboard


async def test_a_speed_up_is_the_ratio_of_the_times_beside_it_when_the_host_drifts():
    run = staging.planned(["eager", "inductor", "aot_eager"])
    staging.put(run, "eager", Status.OK, 20_000, eager_us=20_000)
    staging.put(run, "inductor", Status.OK, 8_000, eager_us=24_000)
    staging.put(run, "aot_eager", Status.OK, 31_080, eager_us=21_000)
    async with using("last", size=(110, 24)) as user:
        await user.sees("3 ok")
        row = " ".join(user.cursor.split())
        assert "21.0 to 24.0 ms ▸3.00x faster 24.0 → 8.0 ms 1.48x slower 21.0 → 31.1 ms" in row
        await user.press("2")
        await user.sees("3.00x faster  24.0 ms   8.0 ms")


async def test_the_rows_of_a_sweep_can_be_told_apart_at_80_columns():
    sweep = [
        {"sequence_length": length, "hidden_size": size, "attention_heads": heads}
        for length in (1024, 2048)
        for size in (512, 768)
        for heads in (8, 12)
    ]
    workloads = ("research/language/models.py:decoder",)
    run = staging.planned(["eager", "inductor"], workloads=workloads, sweep=sweep)
    staging.put(run, "eager", Status.OK, 1000)
    staging.put(run, "inductor", Status.OK, 500)
    async with using("last") as user:
        for tab in "12":
            await user.press(tab)
            await user.sees("2.00x faster")
            rows = [line for line in user.lines[:-10] if "2.00x faster" in line]
            values = [re.findall(r"=(\d+)", row) for row in rows]
            assert len(values) >= 5
            assert values == [list(map(str, params.values())) for params in sweep][: len(values)]


async def test_a_key_that_does_nothing_says_why():
    staging.finished()
    async with using("last") as user:
        for key, reason in (
            ("x", "The run has ended, so there is nothing to cancel."),
            ("7", "This page has 3 tabs."),
            ("Z", "Z does nothing here. Press ? for the keys that do."),
            ("escape", "This is the first page."),
        ):
            await user.press(key)
            await user.sees(reason)
