"""Sampling, on a clock that the tests drive."""

import contextlib
import random
import shutil
import statistics
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from compiletui.profiling import speedup
from compiletui.profiling.analysis import wall_time
from compiletui.profiling.capture.engine.samples import is_enough
from compiletui.profiling.capture.model.step import Step
from compiletui.profiling.capture.model.workload import BuiltWorkload
from compiletui.profiling.capture.targets.workload import blocks, shapes
from compiletui.profiling.profiles.cell import CellProfile
from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.records.state import Status
from compiletui.profiling.sources.runs import RunSource
from compiletui.workloads.loader import Call
from compiletui.workloads.parameters import Mode
from tests import staging
from tests.support import cell_of, frame_of, recorded


class Clock:
    ns = 0

    def perf_counter_ns(self):
        return self.ns

    def monotonic(self):
        return self.ns / 1e9


@pytest.fixture
def clock(monkeypatch):
    monkeypatch.setattr(blocks, "time", clock := Clock())
    monkeypatch.setattr(blocks.gc, "freeze", lambda: None)
    return clock


def side(clock, step_us, inputs=1, wait_us=lambda block: 0, cold_us=()):
    """`step_us` gives a step's time from its input's number, and `wait_us` that of a block's end.

    `cold_us` is what the first lone steps after a block take on top.
    """
    begun, is_queued, cold = -1, False, iter(())

    def restore():
        nonlocal begun
        begun += 1

    def once(index):
        clock.ns += (step_us(index) + next(cold, 0)) * 1000

    def run(count):
        nonlocal is_queued, cold
        is_queued, cold = True, iter(cold_us)
        for index in range(count):
            clock.ns += step_us(index % inputs) * 1000

    def synchronize():
        nonlocal is_queued
        clock.ns += 1000 * wait_us(begun) * is_queued
        is_queued = False

    subject = SimpleNamespace(calls=[()] * inputs, device=SimpleNamespace(type="cpu"))
    step = SimpleNamespace(subject=subject, run=run, synchronize=synchronize, once=once)
    step.grad_mode, step.variant = contextlib.nullcontext, SimpleNamespace(activate=lambda: None)
    return blocks.TimedSide(step, restore, 3)


def sample(sides, compiles=lambda: 0):
    return blocks.sample(sides, 3, compiles, lambda: None)


@pytest.mark.parametrize("stalled", [(), (0,), (2,), (1, 2), (2, 3, 4), (0, 1, 2)])
@pytest.mark.parametrize(("step_us", "verdict"), [(20, "noise"), (23, "slower"), (5, "faster")])
def test_a_stall_while_sizing_blocks_tilts_no_verdict(clock, stalled, step_us, verdict):
    """Every block ends in a wait, as on a GPU that is shared in slices of time."""
    sides = (
        side(clock, lambda _: 20, wait_us=lambda _: 1000),
        side(clock, lambda _: step_us, wait_us=lambda n: 30_000 if n in stalled else 1000),
    )
    sample(sides)
    assert speedup.paired(*(each.blocks_us for each in sides)).verdict == verdict


@pytest.mark.parametrize("slow_from_s", [0.1, 0.2, 0.7, 0.8, 0.9])
def test_latency_is_taken_on_the_same_host_as_wall_time(clock, slow_from_s):
    def step_us(_):
        return 2000 if clock.monotonic() > slow_from_s else 1000

    sides = side(clock, step_us), side(clock, step_us)
    sample(sides)
    for each in sides:
        assert statistics.median(each.latencies_us) == statistics.median(each.blocks_us)


@pytest.mark.parametrize("inputs", [1, 3, 4, 100])
@pytest.mark.parametrize("step_us", [20, 3000, 2_000_000])
def test_latency_covers_every_input_as_often_and_costs_little(clock, inputs, step_us):
    sides = [side(clock, lambda index: step_us + 10 * index, inputs) for _ in range(2)]
    sample(sides)
    samples = sides[1].samples()
    passes = len(samples.latencies_us) // inputs
    assert passes > 0
    assert list(samples.latencies_us) == [step_us + 10 * n for n in range(inputs)] * passes
    assert len(samples.latencies_us) <= len(samples.blocks_us) * samples.steps_per_block / 3


def test_a_short_steps_latency_is_not_that_of_cold_code(clock):
    sides = [side(clock, lambda _: 10, cold_us=(6, 3, 1)) for _ in range(2)]
    sample(sides)
    assert set(sides[1].samples().latencies_us) == {10}


def test_a_round_that_compiled_leaves_no_sample_of_either_kind(clock):
    def is_compiling():
        return 0.3 < clock.monotonic() < 0.4

    compiles = []

    def step_us(_):
        compiles.extend([1] * is_compiling())
        return 5000 if is_compiling() else 1000

    sides = side(clock, step_us), side(clock, step_us)
    assert sample(sides, lambda: len(compiles))
    assert {time for each in sides for time in each.blocks_us + each.latencies_us} == {1000}


@pytest.mark.parametrize(("step_us", "verdict"), [(1000, "noise"), (1050, "slower")])
def test_going_first_tilts_no_verdict(clock, step_us, verdict):
    """The first block after the clock is read takes 8% longer, whichever side it is."""
    is_first = False

    def read_clock():
        nonlocal is_first
        is_first = True

    def wait_us(_):
        nonlocal is_first, waits
        waits += is_first
        # A block waits twice: after its untimed step, and at its end.
        if is_first and waits % 2 == 0:
            is_first = False
            return 800
        return 0

    waits = 0
    sides = [side(clock, lambda _, us=us: us, wait_us=wait_us) for us in (1000, step_us)]
    blocks.sample(sides, 3, lambda: 0, read_clock)
    gain = speedup.paired(*(each.blocks_us for each in sides))
    assert (gain.verdict, len(sides[0].blocks_us)) == (verdict, 20)
    assert gain.half_width < 0.001


def verdict_and_rounds(seed, slowdown, noise):
    """Samples by the stop rule, in rounds of which 50 fit into the budget."""
    draw, eager, backend = random.Random(seed), [], []
    while not is_enough(eager, backend, len(eager) / 50):
        eager.append(draw.lognormvariate(0, noise))
        backend.append(slowdown * draw.lognormvariate(0, noise))
    return speedup.paired(eager, backend).verdict, len(eager)


def test_a_verdict_near_its_threshold_earns_more_samples():
    assert verdict_and_rounds(0, 1.2, noise=0.005) == ("slower", 20)
    assert verdict_and_rounds(0, 1.0, noise=0.005) == ("noise", 20)
    rounds = [verdict_and_rounds(seed, 1.02, noise=0.02)[1] for seed in range(9)]
    assert statistics.median(rounds) > 150


def test_noise_with_a_wide_interval_earns_more_samples():
    eager, backend = [80.0, 120.0] * 15, [120.0, 80.0] * 15
    assert [is_enough(eager, backend, spent) for spent in (9, 11)] == [False, True]


def test_slow_steps_stop_at_the_budget_only_once_their_interval_is_tight():
    eager, steady, erratic = [120.0] * 8, [100.0, 100.5] * 4, [100.0, 108.0] * 4
    assert [is_enough(eager, steady, spent) for spent in (0.9, 1.1)] == [False, True]
    assert [is_enough(eager, erratic, spent) for spent in (3.9, 4.1)] == [False, True]


def test_on_a_noisy_host_chance_seldom_gives_a_verdict_and_a_real_loss_does():
    assert sum(verdict_and_rounds(seed, 1.0, 0.15)[0] == "noise" for seed in range(100)) >= 98
    assert sum(verdict_and_rounds(seed, 1.05, 0.05)[0] == "slower" for seed in range(20)) >= 19


def test_each_shape_of_the_inputs_gets_its_own_verdict(clock):
    """The backend costs 100 us more for a call, and half as much for an element."""

    def step(fixed_us, element_us):
        def function(x):
            clock.ns += 1000 * (fixed_us + element_us * x.numel())

        return Step(built, function)

    calls = [Call((torch.ones(rows, 4),), {}) for rows in (500, 1, 500)]
    built = BuiltWorkload(print, calls, torch.device("cpu"), Mode.INFERENCE)
    inputs = shapes.time_each(step(100, 2), step(200, 1), lambda: None, 3, lambda: 0)
    run = staging.planned(["inductor"], "shapes")
    staging.put(run, "inductor", Status.OK, staging.EAGER_US // 2)
    cell = cell_of(run, "inductor")
    cell.folder.timing.write(replace(cell.folder.timing.read(), inputs=inputs))
    rows = frame_of(run, "inputs", "inductor")[["shapes", "inputs", "wall_us", "verdict"]]
    assert rows.to_numpy().tolist() == [
        ["[1, 4]", 1, 204, "slower"],
        ["[500, 4]", 2, 2200, "faster"],
    ]
    (warning,) = RunSource(run).view("summary", Selection(backends=("inductor",))).warnings
    assert "slower on 1 of 2 input shapes, with a speed-up of 0.53x on [1, 4]" in warning.message


def test_eager_that_differs_from_itself_is_reported():
    def codes(micros):
        run = staging.planned(["eager"], f"control-{micros}")
        staging.put(run, "eager", Status.OK, micros)
        return [
            notice.code for notice in wall_time.timing_warnings(CellProfile(cell_of(run, "eager")))
        ]

    assert (codes(staging.EAGER_US), codes(staging.EAGER_US // 2)) == ([], ["control-failed"])


@pytest.mark.parametrize(
    ("name", "eager", "backend", "advice"),
    [
        ("inductor", 1.7, 1.65, "+70% during timing, so trust only the ratio"),
        ("inductor", 1.5, 1.04, "+4%, so trust the backend's time more than the speed-up"),
        ("inductor", 0.6, 0.99, "-1%, so trust the backend's time more than the speed-up"),
        ("inductor", 1.38, 2.2, "+120%, so the speed-up did not hold still"),
        ("inductor", 1.0, 2.2, "+120%, so the speed-up did not hold still"),
        ("eager", 0.6, 0.99, "-40% during timing, so trust only the ratio"),
    ],
)
def test_drift_spoils_the_speed_up_unless_both_sides_drifted(name, eager, backend, advice):
    def drifted(side, factor):
        return replace(side, blocks_us=(100.0,) * 6 + (100 * factor,) * 6)

    run = staging.planned([name], "drift")
    staging.put(run, name, Status.OK, 400)
    file = cell_of(run, name).folder.timing
    timing = file.read()
    timing = replace(timing, eager=drifted(timing.eager, eager))
    file.write(replace(timing, backend=drifted(timing.backend, backend)))
    warnings = wall_time.timing_warnings(CellProfile(cell_of(run, name)))
    assert {notice.code: notice.message for notice in warnings}["drift"].endswith(advice)


@pytest.mark.parametrize(("factor", "shifted"), [(0.5, True), (1.1, False), (2, True)])
def test_a_host_that_changed_speed_between_cells_is_reported(factor, shifted):
    run = staging.finished()
    slowed = {"eager_us": staging.EAGER_US * factor, "trace": "reduce-overhead"}
    staging.put(run, "reduce-overhead", Status.OK, 400, **slowed)

    def is_warned(view, against):
        chosen = Selection(backends=("reduce-overhead",), against=against)
        warnings = RunSource(run).view(view, chosen).warnings
        return "drift-between-cells" in [warning.code for warning in warnings]

    assert is_warned("summary", "eager") == is_warned("why", "inductor") == shifted
    assert not is_warned("why", "eager")


def test_kernels_that_outlast_the_wall_time_are_reported():
    (kernel_us,) = frame_of(recorded("pointwise"), "kernels", "inductor")["step_us"]

    def codes(share):
        run = staging.planned(["inductor"], f"profile-{share}")
        staging.put(run, "inductor", Status.OK, kernel_us * share)
        cell = cell_of(run, "inductor")
        shutil.copy(cell_of(recorded("pointwise"), "inductor").folder.trace, cell.folder.trace)
        return [notice.code for notice in wall_time.notices(CellProfile(cell))]

    assert (codes(1), codes(0.5)) == ([], ["slow-profile"])
