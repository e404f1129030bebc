"""What is noted of a live script's steps, with the script played by the test."""

import contextlib
import gc
import mmap
import time

import pytest
import torch
from torch.utils.data import DataLoader

from compiletui.profiling.capture.engine.own_work import OwnWork
from compiletui.profiling.capture.engine.ranks import RankGroup
from compiletui.profiling.capture.hooks.watching import traffic
from compiletui.profiling.capture.targets.script.kept_calls import CallKeeper
from compiletui.profiling.capture.targets.script.live_steps import LiveSteps
from compiletui.profiling.capture.targets.script.runs import StepRuns


def live_steps():
    cpu = torch.device("cpu")
    return LiveSteps(cpu, RankGroup(alone=True), CallKeeper(cpu, list), lambda: 0, lambda: 0)


def one_step(steps, script):
    running = steps.one()
    next(running)
    script()
    try:
        next(running)
    except StopIteration as end:
        return end.value.time()


def batches(steps, count):
    iterator = iter(DataLoader(range(count)))
    with contextlib.suppress(StopIteration):
        while True:
            with steps.loading(iterator):
                batch = next(iterator)
            yield batch


def test_epochs_are_seen_with_an_evaluation_between_them():
    steps = live_steps()

    def training():
        while True:
            yield from batches(steps, 6)
            list(batches(steps, 2))

    script = training()
    for _ in range(7):
        one_step(steps, lambda: next(script))
    assert (steps.steps_left(), steps.epoch_steps) == (None, 6)


def test_evaluations_within_one_epoch_are_no_epochs():
    steps = live_steps()
    training = batches(steps, 20)
    for _ in range(5):
        one_step(steps, lambda: next(training))
        one_step(steps, lambda: (list(batches(steps, 2)), next(training)))
    assert (steps.steps_left(), steps.epoch_steps) == (10, None)


def test_a_step_counts_what_it_fed_its_first_model():
    steps, first, second = live_steps(), torch.nn.Identity(), torch.nn.Identity()

    def script():
        for _ in range(20):
            steps.note_call(first, (torch.ones(4, 3), torch.ones(4)), {})
            steps.note_call(second, (torch.ones(5),), {})

    step = one_step(steps, script)
    assert (step.fed, step.size, step.call_count) == (20 * 12, 20 * 21, 40)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
def test_a_call_may_take_only_a_nested_tensor():
    steps, batch = live_steps(), torch.nested.nested_tensor([torch.ones(2), torch.ones(3)])
    steps.keeper.keeps_new_shapes = True
    step = one_step(steps, lambda: steps.note_call(torch.nn.Identity(), (batch,), {}))
    assert (step.call_count, step.shapes, len(steps.keeper.take())) == (1, "", 1)


def test_the_garbage_collector_runs_between_runs_whenever_the_steps_have_doubled(monkeypatch):
    steps, collected_after = live_steps(), []
    monkeypatch.setattr(gc, "collect", lambda: collected_after.append(count))
    for count in range(1, 2501):
        one_step(steps, lambda: None)
        if count % 100 == 0:
            steps.switch(compiled=False)
    assert collected_after == [1000, 2000]


def test_looking_at_a_call_is_no_part_of_the_step(monkeypatch):
    steps, now_ns = live_steps(), 0

    def spend(micros):
        nonlocal now_ns
        now_ns += 1000 * micros

    def script():
        steps.note_call(torch.nn.Identity(), (torch.ones(1),), {})
        spend(300)

    monkeypatch.setattr(time, "perf_counter_ns", lambda: now_ns)
    monkeypatch.setattr(steps.keeper, "call_begins", lambda *_: spend(50))
    assert one_step(steps, script).us == 300


def test_the_way_to_the_task_and_back_is_no_part_of_a_step(monkeypatch):
    steps, clock_us = live_steps(), iter([0, 40, 340, 400])
    monkeypatch.setattr(time, "perf_counter_ns", lambda: 1000 * next(clock_us))

    def script():
        steps.script_resumes()
        steps.script_pauses()

    assert one_step(steps, script).us == 300


@pytest.mark.parametrize(
    ("pages", "gives_back", "more_steps"), [(2000, True, 4), (2000, False, 4), (1, True, 0)]
)
def test_only_page_faults_that_every_step_will_have_are_counted(pages, gives_back, more_steps):
    steps, kept = live_steps(), []

    def script():
        memory = mmap.mmap(-1, pages * mmap.PAGESIZE, flags=mmap.MAP_PRIVATE)
        memory.madvise(mmap.MADV_NOHUGEPAGE)
        memory[:: mmap.PAGESIZE] = bytes(pages)
        if not gives_back:
            kept.append(memory)

    one_step(steps, script)
    assert len([script() for _ in steps.count_page_faults()]) == more_steps
    if more_steps and gives_back:
        assert steps.page_faults.at_first == pytest.approx(pages, rel=0.1)
    else:
        assert steps.page_faults is None


def test_a_rank_that_is_apart_leaves_out_steps_that_may_have_waited_for_our_work(monkeypatch):
    store, sent = torch.distributed.HashStore(), {"gloo 0": 0}
    monkeypatch.setattr(traffic, "counts", sent.copy)
    steps, other_rank = live_steps(), OwnWork(store)
    steps.ranks.size, steps.ranks.own_work = 2, OwnWork(store)
    runs = StepRuns(steps)

    def is_left_out(communicates=True):
        for _ in runs.take(compiled=False, seconds=0):
            sent["gloo 0"] += communicates
        return not runs.whole_periods(runs.runs[-1], 1)

    steps.ranks.own_work.note_pause(seconds=3)
    other_rank.note_pause(seconds=0.001)
    assert not is_left_out()
    # A check leaves the other rank behind, which shows only at the next collective.
    other_rank.note_pause(seconds=3)
    assert not any(is_left_out(communicates=False) for _ in range(3))
    assert [is_left_out() for _ in range(3)] == [True, True, False]
    other_rank.begin()
    assert all(is_left_out() for _ in range(4))
    other_rank.note_pause(seconds=0.001)
    assert [is_left_out() for _ in range(3)] == [True, True, False]
