"""The order in which `measure` takes sides through the stages, on a target that runs nothing."""

import contextlib
from types import SimpleNamespace

import pytest
import torch

from compiletui.profiling.backends import BackendSpec
from compiletui.profiling.candidate import Candidate
from compiletui.profiling.capture.engine import checking, compiling, profiling
from compiletui.profiling.capture.engine.ranks import RankGroup
from compiletui.profiling.capture.engine.sampling import Sampler
from compiletui.profiling.capture.engine.side import Side
from compiletui.profiling.capture.engine.steps import RanStep, run_to_end
from compiletui.profiling.capture.tasks.measure import measure
from compiletui.profiling.records.layout import CellFolder
from compiletui.profiling.records.measurements import Check, Outcome, Samples, Timing
from compiletui.profiling.records.plan import Settings


class FakeSampler(Sampler):
    def refine(self, budget_s, reserve, after_round):
        yield from after_round()

    def timing(self):
        return Timing(Samples((2.0,) * 6, 1), Samples((1.0,) * 6, 1), is_mean=True)

    def are_typical(self, steps):
        return True


class FakeScript:
    """It keeps a diary. `wrong_from` gives the check, counted from 1, that a side first fails."""

    is_live, steps_in_a_pass, steps_so_far, modules = True, 1, 0, {}
    ranks, settings = RankGroup(alone=True), Settings()
    monitor = SimpleNamespace(read_clock=lambda: None, disturbances=list)
    recorder = SimpleNamespace(
        compile_log=SimpleNamespace(
            ignoring=contextlib.nullcontext, events=list, breaks=SimpleNamespace(searched_s=0.0)
        ),
        save_progress_in=lambda folder: None,
    )

    def __init__(self, folder, device, wrong_from):
        def side(name, backend):
            (folder / name).mkdir()
            return Side(Candidate(BackendSpec(backend)), name, CellFolder(folder / name))

        self.device, self.wrong_from, self.diary = torch.device(device), dict(wrong_from), []
        self.eager, self.sides = side("eager", "eager"), [side(name, "aot_eager") for name in "AB"]
        self.enter = self.switch = lambda _: None
        self.synchronize, self.take_late_calls = lambda: None, list
        self.optional = lambda _: contextlib.nullcontext()
        self.keeping_calls = lambda: contextlib.nullcontext([])
        self.before_replaying = self.resample_python = lambda *_: iter(())
        self.retire = lambda side: self.diary.append(f"retire {side.cell}")
        self.finish = lambda side: self.diary.append(f"finish {side.cell}")

    def prepare(self, sides):
        yield
        return sides

    def begin_turn(self, side):
        self.diary.append(f"turn {side.cell}")
        yield

    def step(self, index=0):
        yield
        return RanStep(index, True, 0)

    def sampler(self, side):
        self.diary.append(f"time {side.cell}")
        return FakeSampler()

    def compare(self, side, calls):
        self.wrong_from[side.cell] = self.wrong_from.get(side.cell, 99) - 1
        return Check(Outcome.PASSED if self.wrong_from[side.cell] else Outcome.FAILED), []

    def profile(self, _, match):
        self.diary.append("profile " + "+".join(side.cell for side in match.filled))
        yield


@pytest.fixture
def diary(tmp_path, monkeypatch):
    def diary(device, **wrong_from):
        target = FakeScript(tmp_path, device, wrong_from)
        monkeypatch.setattr(checking, "compare", target.compare)
        monkeypatch.setattr(compiling, "save", lambda *_: None)
        monkeypatch.setattr(profiling, "profile_and_label", target.profile)
        run_to_end(measure(target))
        return ", ".join(target.diary)

    return diary


def test_on_the_cpu_each_side_is_done_before_the_next(diary):
    assert diary("cpu") == (
        "turn A, time A, profile eager+A, finish eager, finish A, "
        "turn B, time B, profile B, finish B"
    )


def test_on_a_gpu_all_are_timed_before_any_is_profiled(diary):
    assert diary("cuda") == (
        "turn A, time A, turn B, time B, profile B, finish B, "
        "turn A, profile eager+A, finish eager, finish A"
    )


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_side_that_is_found_wrong_after_timing_leaves_eager_to_the_next(diary, device):
    assert diary(device, A=2) == (
        "turn A, time A, retire A, finish A, "
        "turn B, time B, profile eager+B, finish eager, finish B"
    )


def test_on_a_gpu_a_side_gets_its_graphs_back_after_a_wrong_one(diary):
    assert diary("cuda", B=1) == (
        "turn A, time A, turn B, retire B, finish B, "
        "turn A, profile eager+A, finish eager, finish A"
    )


def test_eager_is_timed_alone_if_no_side_is_right(diary):
    assert diary("cpu", A=1, B=1).endswith("turn eager, time eager, profile eager, finish eager")
