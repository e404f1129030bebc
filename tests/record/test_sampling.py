"""A live script's sampling, on simulated loops with a clock of their own."""

import random
import time
from dataclasses import replace
from types import SimpleNamespace

import pytest
import torch

from compiletui.profiling import speedup
from compiletui.profiling.analysis import wall_time
from compiletui.profiling.capture.engine.ranks import RankGroup
from compiletui.profiling.capture.engine.steps import RanStep, StepTime, run_to_end
from compiletui.profiling.capture.hooks import live
from compiletui.profiling.capture.targets.script import alternation, page_faults, runs
from compiletui.profiling.capture.targets.script.kept_calls import CallKeeper
from compiletui.profiling.capture.targets.script.live_steps import LiveSteps
from compiletui.profiling.capture.targets.script.stacks import steps as stacks
from compiletui.profiling.capture.targets.script.steps import periods
from compiletui.profiling.records.measurements import LoaderSettings, PageFaults
from compiletui.profiling.records.state import CellState, Status


class Loop(LiveSteps):
    """`work` gives a step's milliseconds from its number and its side, and may add a size."""

    def __init__(self, work, workers=0, batch_ms=0, length=None, epoch=None):
        cpu = torch.device("cpu")
        super().__init__(cpu, RankGroup(alone=True), CallKeeper(cpu, list), lambda: 0, lambda: 0)
        self.work, self.length, self.epoch, self.number, self.ms = work, length, epoch, 0, 0.0
        self.workers, self.batch_ms, self.gap_ms = workers, batch_ms, 0.0
        if workers:
            self.loader, self.prefetched = LoaderSettings(workers), 2 * workers
            # The store is full, as it is after compiling.
            self.ready = [0.0] * self.prefetched

    epoch_steps = property(lambda self: self.epoch if self.has_epochs else None)

    def steps_left(self):
        return self.length and self.length - self.number

    def one(self):
        self.ms += self.gap_ms
        began = self.ms
        self.wait_for_batch()
        step = RanStep(self.number, self.compiled, round(began * 1e6), call_count=1)
        step.waits.append((step.began, round(self.ms * 1e6)))
        taken = self.work(self.number, self.compiled)
        ms, step.size, step.call_count = taken if isinstance(taken, tuple) else (taken, 1, 1)
        self.ms, self.number = self.ms + ms, self.number + 1
        step.ended = round(self.ms * 1e6)
        assert self.length is None or self.number <= self.length, "the script has ended"
        yield
        return step

    def wait_for_batch(self):
        if not self.workers:
            return
        if self.epoch and self.number and not self.number % self.epoch:
            self.has_epochs = True
            turns = (1 + n // self.workers for n in range(self.prefetched))
            self.ready = [self.ms + 300 + turn * self.batch_ms for turn in turns]
        self.ms = max(self.ms, self.ready.pop(0))
        self.ready.append(max(self.ms, self.ready[-self.workers]) + self.batch_ms)


@pytest.fixture
def timed(monkeypatch):
    def timed(loop, budget_s=3.0, only_eager=False):
        monkeypatch.setattr(alternation, "time", SimpleNamespace(monotonic=lambda: loop.ms / 1e3))
        sampler = alternation.Alternation(loop, lambda _: None, only_eager)
        run_to_end(sampler.take_first_samples(lambda: iter(())))
        run_to_end(sampler.refine(budget_s, None, lambda: iter(())))
        return sampler.timing()

    return timed


def means_ms(timing):
    return speedup.eager_wall_us(timing) / 1000, speedup.wall_us(timing) / 1000


def jitter(seed, spread=0.02):
    draw = random.Random(seed)
    return lambda: draw.lognormvariate(0, spread)


@pytest.mark.parametrize(("period", "extra_ms"), [(2, 10), (5, 40), (16, 300), (100, 500)])
def test_whatever_recurs_counts_as_often_as_it_comes(timed, period, extra_ms):
    noise = jitter(period)
    loop = Loop(lambda n, fast: noise() * ((5 if fast else 10) + extra_ms * (n % period == 1)))
    timing, share = timed(loop), extra_ms / period
    assert means_ms(timing) == pytest.approx((10 + share, 5 + share), rel=0.02)
    assert (timing.period % period, timing.has_whole_periods, timing.rare_steps) == (0, True, ())


@pytest.mark.parametrize("seed", range(5))
def test_a_busy_host_does_not_hide_a_period_that_the_calls_show(timed, seed):
    noise = jitter(seed, spread=0.6)

    def acting_or_learning(number, _):
        return (300 * noise(), 9, 258) if number % 16 == 1 else 10 * noise()

    timing = timed(Loop(acting_or_learning))
    assert (timing.period, timing.has_whole_periods) == (16, True)
    assert timing.further_calls_share == pytest.approx(290 / 450, abs=0.1)


@pytest.mark.parametrize(("share", "codes"), [(0.6, ["cpu-shared"]), (0.02, [])])
def test_a_steady_wait_for_a_core_is_warned_of(timed, monkeypatch, share, codes):
    loop = Loop(lambda *_: 10)
    monkeypatch.setattr(runs, "time_queued_ns", lambda: share * loop.ms * 1e6)
    timing = timed(loop)
    assert timing.queued_share == pytest.approx(share)
    profile = SimpleNamespace(timing=timing, state=CellState(Status.OK), plan=None, version=None)
    assert [each.code for each in wall_time.timing_warnings(profile)] == codes


@pytest.mark.parametrize(
    ("batch_ms", "steps", "is_held_up"), [(600, 60, False), (1400, 120, False), (1800, 120, True)]
)
def test_draining_ends_once_the_store_is_known_to_last_or_not(batch_ms, steps, is_held_up):
    loop = Loop(lambda *_: 80, workers=15, batch_ms=batch_ms)
    loop.ready_batches = lambda: sum(ms <= loop.ms for ms in loop.ready)
    taken = runs.StepRuns(loop)
    run_to_end(taken.drain(compiled=True))
    assert (loop.number, bool(taken.shape.held_up)) == (steps, is_held_up)


@pytest.mark.parametrize(("work_ms", "step_ms"), [(2, 10), (20, 20)])
def test_our_work_between_steps_changes_no_step_whoever_sets_the_pace(timed, work_ms, step_ms):
    loop = Loop(lambda *_: work_ms, workers=4, batch_ms=40)
    loop.gap_ms = 1.5
    assert means_ms(timed(loop)) == pytest.approx((step_ms, step_ms), rel=0.02)


def test_a_real_loaders_ready_batches_are_counted():
    iterator = iter(torch.utils.data.DataLoader(range(50), num_workers=2))
    next(iterator)
    while live.ready_batches(iterator) < 4:
        time.sleep(0.01)
    assert live.ready_batches(iterator) == 4
    assert live.ready_batches(iter(torch.utils.data.DataLoader(range(50)))) == 0


def test_a_turn_uses_up_only_what_the_workers_can_have_stored_since_the_last():
    loop = Loop(lambda *_: 80, workers=15, batch_ms=1600)
    taken = runs.StepRuns(loop)
    run_to_end(taken.drain(compiled=True))
    assert taken.shape.held_up
    loop.batch_ms, before = 1000, loop.number  # From here on, hardly a step waits.
    loop.ready = [loop.ms] * loop.prefetched
    run = run_to_end(taken.take(compiled=True, seconds=0, stored_s=0.5))
    assert 0 < loop.number - before - len(run.steps) <= 4 * 0.5 / 0.08


def test_a_period_that_was_found_elsewhere_makes_a_late_delay_count():
    loop = Loop(lambda n, _: 10 + 200 * (n % 100 == 50))
    taken = runs.StepRuns(loop)
    taken.adopt_period(100)
    last = [run_to_end(taken.take(compiled=True, seconds=0)) for _ in range(3)][-1]
    (piece,) = taken.whole_periods(last, taken.shape.period)
    assert sum(step.us for step in piece) / len(piece) == pytest.approx(12_000)


def test_a_batch_counts_its_shapes():
    sizes = [8, 8, 3, 8, 8, 3]
    steps = [StepTime(n, False, 10, shapes=f"[{size}]", fed=size) for n, size in enumerate(sizes)]
    assert periods.usual_batch(steps).shape_count == 2


def test_steps_that_were_not_seen_do_not_hide_a_period():
    unseen = {21, 41, 61}
    steps = [StepTime(n, False, 10 + 90 * (n % 10 == 1)) for n in range(85) if n not in unseen]
    assert periods.period_of(steps, periods.delays_us(steps)) == 10


def test_one_evaluation_is_listed_and_left_out(timed):
    noise = jitter(0)
    timing = timed(Loop(lambda n, fast: (2010, 9, 50) if n == 50 else noise() * (10 - 5 * fast)))
    assert means_ms(timing) == pytest.approx((10, 5), rel=0.02)
    ((delay_us, makes_other_calls),) = [
        (s.delay_us, s.makes_other_calls) for s in timing.rare_steps
    ]
    assert (delay_us, makes_other_calls) == (pytest.approx(2e6, rel=0.01), True)


@pytest.mark.parametrize("length", [140, None])
@pytest.mark.parametrize(
    ("eager_ms", "backend_ms", "expected"),
    [(1, 2, (100, 100)), (60, 20, (100, 100)), (150, 60, (150, 100)), (220, 110, (220, 110))],
)
def test_workers_that_deliver_in_bursts_set_the_pace(timed, length, eager_ms, backend_ms, expected):
    loop = Loop(lambda _, fast: backend_ms if fast else eager_ms, 4, 400, length)
    timing = timed(loop)
    if timing.has_whole_periods:
        assert means_ms(timing) == pytest.approx(expected, rel=0.02)
    # Only a loader that short runs never catch up with may need more steps than these.
    assert timing.has_whole_periods or (length and eager_ms > 100)


@pytest.mark.parametrize("eager_ms", [1, 60, 85])
def test_one_side_alone_uses_up_the_store_only_once(timed, eager_ms):
    timing = timed(Loop(lambda *_: eager_ms, 4, 400), budget_s=0.1, only_eager=True)
    assert timing.has_whole_periods
    assert means_ms(timing) == pytest.approx((100, 100), rel=0.02)
    assert eager_ms > 60 or timing.steps_seen < 45


@pytest.mark.parametrize(("step_ms", "steps", "held_up"), [(10, 16, {True}), (150, 32, set())])
def test_draining_ends_once_the_workers_have_fallen_behind(step_ms, steps, held_up):
    taken = runs.StepRuns(Loop(lambda *_: step_ms, 4, 400))
    run_to_end(taken.drain(compiled=True))
    assert (taken.step_count, taken.shape.held_up) == (steps, held_up)


def test_a_version_that_compiles_nothing_has_its_python_sampled_for_as_long_as_any():
    loop = Loop(lambda *_: 1)
    taken = runs.StepRuns(loop)
    for _ in range(30):
        run_to_end(taken.take(compiled=True, seconds=0.1))
    assert stacks._step_count(loop, taken, 0.3, compiled=False) == pytest.approx(300, abs=1)


def test_the_start_of_each_short_epoch_counts(timed):
    timing = timed(Loop(lambda _, fast: 5 if fast else 10, workers=2, batch_ms=1, epoch=20))
    assert means_ms(timing) == pytest.approx((25, 20), rel=0.02)


def test_the_step_time_is_held_against_the_loops_own_pace(timed):
    timing = timed(Loop(lambda n, fast: (5 if fast else 10) + 40 * (n % 5 == 1)))
    assert timing.pace_us == pytest.approx(18_000, rel=0.1)

    def codes(timing):
        return {notice.code for notice in wall_time._coverage_warnings(timing)}

    assert "off-pace" not in codes(timing)
    assert "off-pace" in codes(replace(timing, pace_us=50_000))


def test_a_script_too_short_for_whole_periods_says_so(timed):
    timing = timed(Loop(lambda n, _: 10 + 200 * (n % 10 == 1), length=70))
    assert (timing.period, timing.has_whole_periods) == (10, False)


@pytest.mark.parametrize(("length", "is_said"), [(50, True), (10**6, False), (None, False)])
def test_timing_that_the_first_epochs_end_cuts_short_says_so(timed, length, is_said):
    timing = timed(Loop(lambda *_: 100, length=length))
    codes = [notice.code for notice in wall_time._coverage_warnings(timing)]
    assert codes == ["first-epoch"] * is_said


def test_batches_of_varying_size_do_not_bias_the_speedup(timed):
    def speedup_with(seed):
        draw = random.Random(seed)

        def work(_, fast):
            # The backend happens to get the larger batches.
            size = draw.randint(60, 500) if fast else draw.randint(20, 400)
            return (100 + size) / (1.5 if fast else 1), size, 1

        return speedup.of(timed(Loop(work))).value

    assert [speedup_with(seed) for seed in range(10)] == pytest.approx([1.5] * 10, rel=0.03)


def test_heavy_tails_count_and_give_no_false_verdict(timed):
    def timing_with(seed):
        draw = random.Random(seed)
        loop = Loop(lambda *_: 10 * draw.lognormvariate(0, 0.05) + 90 * (draw.random() < 0.1))
        return timed(loop, budget_s=1.0)

    timings = [timing_with(seed) for seed in range(20)]
    assert sum(speedup.of(timing).verdict == "noise" for timing in timings) >= 19
    assert sum(speedup.wall_us(timing) for timing in timings) / 20 == pytest.approx(19e3, rel=0.1)


def test_page_faults_that_the_recording_took_away_are_given_with_their_time(timed):
    loop = Loop(lambda _, fast: 5 if fast else 10)
    loop.page_faults = PageFaults(at_first=900, while_timed=900, cost_us=2)
    timing = timed(loop)
    (notice,) = wall_time._coverage_warnings(timing)
    assert notice.code == "page-faults"
    assert "900 page faults a step at first and 0 while timed" in notice.message
    assert "1.8 ms (18%) longer" in notice.message
    assert not wall_time._coverage_warnings(replace(timing, page_faults=loop.page_faults))


@pytest.mark.parametrize(
    ("untrimmed", "trimmed", "trims"),
    [(1000, 44_000, True), (1000, 200_000, False), (39_900, 40_000, False)],
)
def test_the_heap_is_trimmed_only_if_that_brings_a_plain_runs_faults_back(
    monkeypatch, untrimmed, trimmed, trims
):
    calls = []
    monkeypatch.setattr(page_faults, "_MALLOC_TRIM", calls.append)
    trimmer = page_faults.HeapTrimmer(at_first=40_000, cost_us=1e6)
    for step in range(20):
        calls.clear()
        trimmer.before_step()
        is_evaluation = step == 12
        trimmer.after_eager_step(10**6 if is_evaluation else trimmed if calls else untrimmed)
    assert bool(calls) == trims
