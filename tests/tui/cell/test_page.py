"""From "is it faster" to "why".

The GPU runs are recorded again from time to time, so these journeys rely on no exact timing.
"""

import shutil
from dataclasses import replace
from types import SimpleNamespace

import pytest

from compiletui.profiling.records.measurements import (
    Check,
    InputTiming,
    Outcome,
    Samples,
    TensorCheck,
    TensorOutcome,
)
from compiletui.profiling.records.plan import with_cells
from compiletui.profiling.records.state import Status
from compiletui.tui.common.session import Session
from tests import staging
from tests.support import recorded
from tests.tui.driving import using


async def test_a_cell_without_a_profile_still_has_its_timings():
    staging.troubled()
    async with using("last") as user:
        await user.sees("2.00x slower")
        await user.press("/ c u d a enter enter")
        await user.sees("2.00x slower", "has no profile")
        await user.press("8")
        await user.sees("12 samples")


async def test_without_profiles_nothing_is_called_sound_or_idle(tmp_path):
    run = shutil.copytree(recorded("resnet18").folder.path, tmp_path / "run")
    for name in ("trace.json.gz", "labelled.json.gz"):
        for file in run.rglob(name):
            file.unlink()
    async with using(run, size=(100, 24)) as user:
        await user.sees("Grid")
        await user.press("enter")
        await user.sees("With no profile, most causes cannot be seen")
        assert not any("░" in line for line in user.lines if "faster" in line)


async def test_any_backend_can_be_the_baseline():
    staging.finished()
    async with using("last", size=(80, 30)) as user:
        await user.sees("2.00x faster", "2.50x faster")
        await user.press("right enter b i n d enter")
        await user.sees("reduce-overhead vs inductor", "1.25x faster", "262.4 us")
        await user.press("escape")
        await user.sees("2.00x slower", "1.25x faster")


async def test_a_short_terminal_shows_the_largest_cause_and_each_cause_opens():
    async with using(recorded("resnet18").folder.path) as user:
        await user.sees("faster")
        await user.press("right enter")
        await user.sees("by kind of work", "reduce-overhead vs eager")
        assert "GPU idle" in user.cursor
        await user.type("/input")
        await user.press("enter enter")
        await user.sees("CUDA graph input copies", "Fusions that hold", "0 → 1")


async def test_enter_drills_from_a_run_to_generated_code_and_escape_comes_back():
    async with using(recorded("resnet18").folder.path, size=(120, 40)) as user:
        await user.sees("faster", "GPU time")
        await user.press("enter")
        await user.sees("less CPU overhead saved", "layout conversion")
        await user.press("4")
        await user.sees("layer4", "109 → 60")
        await user.press("j j")
        assert "bn1" in user.cursor
        await user.press("enter")
        await user.sees("2 → 1", "became")
        await user.press("enter")
        await user.sees("(cuDNN)", "(Triton)", "median")
        await user.press("enter")
        await user.sees("A kernel of inductor", "self.bn1(x)")
        await user.press("enter")
        await user.sees("@triton.jit", "tl.load")
        await user.press("escape escape escape escape")
        await user.sees("BatchNorm2d")
        assert "bn1" in user.cursor


async def test_a_graph_break_is_shown_at_its_line_and_any_backend_can_be_the_baseline():
    async with using(recorded("cuda-graphs").folder.path) as user:
        await user.sees("4 ok")
        await user.press("enter 7")
        await user.sees("Data-dependent branching", "lessons.py:")
    async with using(recorded("resnet18").folder.path) as user:
        await user.sees("faster")
        await user.press("enter b")
        await user.type("reduce")
        await user.press("enter")
        await user.sees("inductor vs reduce-overhead", "slower")


@pytest.mark.parametrize(
    ("eager_us", "gained"),
    [(1000, "2.00x faster, wall 800.0 us → 400.0 us"), (2000, "4.00x faster, busy ")],
    ids=["a steady host", "a host that slowed"],
)
async def test_advice_is_run_as_a_new_cell_and_shows_what_it_gained(
    no_runner, monkeypatch, eager_us, gained
):
    def add(run, beside, backend, params):
        (cell,) = beside
        wanted = replace(cell.plan, backend=backend, params={**cell.plan.params, **(params or {})})
        run.folder.plan.write(replace(run.plan, cells=with_cells(run.plan.cells, [wanted])))
        staging.put(run, backend, Status.OK, 400, trace="reduce-overhead", eager_us=eager_us)

    run = staging.planned(["eager", "inductor"])
    staging.put(run, "eager", Status.OK, 1000, trace="eager")
    staging.put(run, "inductor", Status.OK, 800, trace="inductor")
    monkeypatch.setattr(Session, "runner", lambda *_: SimpleNamespace(ready=True, add=add))
    async with using("last") as user:
        await user.sees("2 ok")
        await user.press("enter")
        await user.sees("host-bound", "t tries inductor+graph=step", "t try it")
        await user.press("t")
        await user.sees(f"Tried inductor+graph=step: {gained}")
        await user.press("escape")
        await user.sees("3 ok", f"{eager_us / 400:.2f}x faster")


async def test_a_wrong_cell_opens_on_its_check_with_the_failed_tensor_first():
    run = staging.troubled()
    rows = (
        TensorCheck("output", TensorOutcome.PASSED, 1e-7, 2e-5),
        TensorCheck("gradient of fc.weight", TensorOutcome.FAILED, 0.3, 2e-5),
    )
    (wrong,) = (cell for cell in run.cells() if cell.state.status is Status.WRONG)
    wrong.folder.check.write(Check(Outcome.FAILED, tensors=2, rows=rows))
    async with using("last") as user:
        await user.press("enter")
        await user.sees("8 Check", "WRONG results: output 0 is off by 0.3", "1 of 2 tensors")
        assert user.cursor.split()[:5] == ["▸failed", "3.0e-01", "2.0e-05", "gradient", "of"]
        await user.press("[")
        await user.sees("8 Timing")


async def test_inputs_that_lose_are_not_hidden_by_one_that_wins():
    run = staging.finished()
    folder = run.cells()[1].folder

    def shape(text, eager_us, wall_us):
        return InputTiming(text, 1, *(Samples((us,) * 12, 10) for us in (eager_us, wall_us)))

    shapes = shape("[1, 64]", 100, 148), shape("[512, 64]", 1900, 852)
    folder.timing.write(replace(folder.timing.read(), inputs=shapes))
    async with using("last") as user:
        await user.press("enter")
        await user.sees("I by input 1.48x slower to 2.23x faster")
        await user.press("I")
        await user.sees("[512, 64]")
        assert " ".join(user.cursor.split()).startswith(
            "▸[1, 64] 1.48x slower [1.48, 1.48] 100.0 us 148.0 us"
        )


async def test_why_is_split_by_pass_and_by_family_and_a_pass_opens_its_fusions():
    async with using(recorded("gpt-train").folder.path) as user:
        await user.press("enter")
        await user.sees("by kind of work", "LayerNorm", "x faster: ", "at stake")
        await user.press("p")
        await user.sees("GPU time per step, by pass", "forward", "backward", "host after")
        await user.press("down enter")
        await user.sees("Fusions that hold", " backward: ")
        await user.press("escape p")
        await user.sees("by kernel family", "x faster: ", "at stake")
        await user.press("p")
        await user.sees("Wall time per step, by kind of work")
