"""A check's launches side by side, and comparisons that take turns to be timed."""

import contextlib
import time
from dataclasses import replace

import pytest

from compiletui.profiling.capture.engine.steps import run_to_end
from compiletui.profiling.capture.supervise.versions import timing_lock
from compiletui.profiling.capture.supervise.versions.launches import VersionError
from compiletui.profiling.capture.supervise.versions.room import LaunchRoom
from compiletui.profiling.capture.supervise.versions.trajectories import Trajectories
from compiletui.profiling.records.launch import TurnOrder, VersionsOrder
from compiletui.profiling.records.layout import RunFolder
from compiletui.profiling.records.versions.room import ROOM_FOR_ALL
from compiletui.profiling.records.versions.trajectory import Trajectory, TrajectoryOrder
from compiletui.profiling.runs.versions import comparing
from tests.support import until

ORDERS = [TrajectoryOrder(steps) for steps in (1, 2, 3)]


class Recorded(Trajectories):
    """A launch takes three looks. It fails if more than `fit` are alive."""

    def __init__(self, at_once, kept=None, fit=9):
        super().__init__(None, LaunchRoom(at_once, may_grow=False), kept)
        self.alive, self.most, self.started, self.fit = 0, 0, 0, fit

    def _record(self, name, order):
        self.alive, self.started = self.alive + 1, self.started + 1
        self.most = max(self.most, self.alive)
        try:
            yield from range(3)
            if self.alive > self.fit:
                raise VersionError.__new__(VersionError)
            return [Trajectory((), events=order.steps)]
        finally:
            self.alive -= 1

    def all_of(self, name):
        for order in ORDERS:
            self.expect(name, order)
        return [run_to_end(self.record(name, order))[0].events for order in ORDERS]


@pytest.mark.parametrize("at_once", [1, 2, 3])
def test_expected_launches_start_as_far_as_there_is_room(at_once):
    recorded = Recorded(at_once)
    assert recorded.all_of("before") == [1, 2, 3]
    assert (recorded.most, recorded.started) == (at_once, 3)


def test_a_launch_that_fails_beside_others_is_tried_alone():
    assert Recorded(3, fit=1).all_of("before") == [1, 2, 3]
    with pytest.raises(VersionError):
        Recorded(3, fit=0).all_of("before")


def test_only_the_first_versions_trajectories_serve_another_comparison(tmp_path):
    first, second = Recorded(1, tmp_path), Recorded(1, tmp_path)
    for recorded in (first, second):
        assert recorded.all_of("before") == recorded.all_of("after") == [1, 2, 3]
    assert (first.started, second.started) == (6, 3)
    assert Recorded(1, tmp_path).last_order() == ORDERS[-1]


def test_one_comparison_holds_the_timing_lock_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(timing_lock, "_STOPPING_S", 0)
    one, other = (
        timing_lock.TimingLock(tmp_path / "lock"),
        timing_lock.TimingLock(tmp_path / "lock"),
    )
    with contextlib.ExitStack() as others_turn:
        with contextlib.ExitStack() as ones_turn:
            run_to_end(one.take(ones_turn))
            assert (one.is_held_by_another, other.is_held_by_another) == (False, True)
            waiting = other.take(others_turn)
            assert next(waiting, "taken") is None
        assert next(waiting, "taken") == "taken"
        assert (one.is_held_by_another, other.is_held_by_another) == (True, False)
    assert not one.is_held_by_another


TRAINING = """
import time, torch
model = torch.nn.Linear(4, 4)
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
print("started", flush=True)
{more}
while True:
    optimizer.zero_grad()
    model(torch.randn(8, 4)).square().mean().backward()
    optimizer.step()
"""
HELD_WHILE_COMPILING = """
def backend(graph, inputs):
    lead_s = lambda: time.time() - torch._dynamo.utils.time.time_ns() / 1e9
    print("compiling", flush=True)
    while lead_s() < 0.5:
        time.sleep(0.01)
    print("the pause was left out", flush=True)
    return graph
model = torch.compile(model, backend=backend)
"""


@pytest.fixture
def start_trial(warm_python, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")

    def start_trial(more="", is_checked=True):
        (tmp_path / "train.py").write_text(TRAINING.format(more=more))
        command = str(warm_python.path), "train.py"
        after = (*command, "again")
        request = comparing.CompareRequest(before=command, after=after, steps=3)
        changes = comparing.changed_files(request)
        loop = TurnOrder(has_optimizer=True)
        versions = [replace(each, loop=loop) for each in comparing.job_versions(request, changes)]
        plan = comparing.make_plan(request, changes)
        plan = replace(plan, settings=replace(plan.settings, jobs=ROOM_FOR_ALL, timing_s=0.01))
        plan = replace(plan, versions=replace(plan.versions, is_checked=is_checked))
        order = VersionsOrder(shared=str(tmp_path), has_slow_steps=is_checked)
        return comparing.start_trial(RunFolder(tmp_path / "trial"), plan, versions, order)

    return start_trial


def test_a_compile_does_not_count_the_time_for_which_another_trial_is_timed(start_trial, tmp_path):
    run = start_trial(HELD_WHILE_COMPILING, is_checked=False)
    until(lambda: all("compiling" in cell.log() for cell in run.cells()))
    with contextlib.ExitStack() as others_turn:
        run_to_end(timing_lock.TimingLock(tmp_path / "timing.lock").take(others_turn))
        until(lambda: all(cell.state.phase == "waiting" for cell in run.cells()))
        time.sleep(0.6)
    until(lambda: not run.live)
    for cell in run.cells():
        assert (cell.state.status, "the pause was left out" in cell.log()) == ("ok", True)


def test_a_version_that_is_not_profiled_still_has_its_compile_time(start_trial):
    run = start_trial('model = torch.compile(model, backend="eager")', is_checked=False)
    until(lambda: not run.live)
    before = run.cells()[0]
    assert not before.folder.labels.path.exists()
    assert before.compilation.compile_s > 0


def test_with_room_for_all_the_timed_launches_get_ready_during_the_check(start_trial):
    run = start_trial()
    until(lambda: not run.live)
    after = run.cells()[1]
    assert (after.state.status, run.folder.training.read().outcome) == ("ok", "passed")
    assert after.log().count("started") == 2
    assert after.folder.timing.read().layout == "taking-turns"
