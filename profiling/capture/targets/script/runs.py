"""Runs of a live script's steps, each on one side, shaped so that each is a fair sample.

A run covers whole periods of the loop, so that whatever recurs counts as often as it comes.

A DataLoader's workers prefetch while another side runs, or while we work. A side that outpaces them
could live on that store for a while, but not for long. So its run is timed only once a step has
had to wait again. Workers also deliver in bursts, one batch each, which makes a period too.
"""

import itertools
import math
import random
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from compiletui.profiling import speedup
from compiletui.profiling.capture.engine.steps import RanStep, Steps, StepTime, microseconds
from compiletui.profiling.capture.targets.script.live_steps import LiveSteps
from compiletui.profiling.capture.targets.script.stacks.sampler import time_queued_ns
from compiletui.profiling.capture.targets.script.steps import periods
from compiletui.profiling.records.measurements import RareStep

_FEWEST_STEPS, _MOST_STEPS = 2, 100
"""In a run, unless one period is longer."""
_WAITS = 0.1
"""The share of its time that a side must spend waiting for the loader to count as held up."""
_HANDOVER_US = 2000
"""Even a loader that keeps up takes about this long to hand a step's batches over."""
_DRAINING = 4
"""The most steps that it may take to use up the store, as a multiple of the batches in it."""


@dataclass(frozen=True)
class RunShape:
    """What has been learnt of the loop. Only runs of the latest shape are fair samples."""

    period: int = 1
    held_up: frozenset[bool] = frozenset()
    """The sides that wait for the loader's workers, by whether they are compiled."""


@dataclass(frozen=True)
class StepRun:
    """The timed steps of one run."""

    compiled: bool
    shape: RunShape
    steps: Sequence[StepTime]
    spoiled: frozenset[int]
    """The numbers of those that compiled or ran under the script's profiler, on any rank, and of
    those that may have waited for our work on another rank."""
    queued_us: float = 0.0
    """For how long the stepping thread was ready to run, but had no core."""


class StepRuns:
    """Takes runs and keeps their times. Every rank runs the same steps on the same side."""

    def __init__(self, steps: LiveSteps) -> None:
        self._steps = steps
        self.runs: list[StepRun] = []
        self.shape = RunShape()
        self.compile_s = 0.0
        """The time of the steps that were left out because they compiled."""
        self.accepts_profiler = False
        self.step_count = 0
        self.seen: list[StepTime] = []
        """Every step that was not spoiled, timed or not."""
        self.shapes_seen: set[str] = set()
        self.rare_steps: tuple[RareStep, ...] = ()
        self.further_calls_share = 0.0
        self.sampled_steps: dict[bool, int] = {}
        """Over how many steps each side's Python was sampled, by whether it is compiled."""
        self.loop_period = 1
        self._most_untimed = 2
        self._rare: dict[int, float] = {}
        # The seed is fixed, so that all ranks draw alike.
        self._random = random.Random(0)

    @property
    def draining_steps(self) -> int:
        return _DRAINING * self._steps.prefetched

    @property
    def steps_for_a_run(self) -> int:
        """What the shortest run may take, going by the untimed steps of those so far."""
        return self._most_untimed + self.shape.period

    @property
    def recurring(self) -> list[StepTime]:
        """The steps that were seen, but for the rare ones."""
        return [step for step in self.seen if step.number not in self._rare]

    def take(
        self,
        compiled: bool,
        seconds: float,
        before_timed: Callable[[], None] = lambda: None,
        follows_own_run: bool = False,
        stored_s: float = math.inf,
    ) -> Steps[StepRun]:
        """One run, whose timed part lasts about `seconds`, or else as little as it can.

        `follows_own_run` says that nothing else has run since this side's last run.
        `stored_s` is the longest that the loader's workers can have worked since then.
        """
        steps = self._steps
        count = steps.ranks.decide(self._length(compiled, seconds))
        steps.switch(compiled)
        untimed = yield from self._settle(compiled, follows_own_run, stored_s)
        self._most_untimed = max(self._most_untimed, len(untimed))
        before_timed()
        queued_ns = time_queued_ns()
        timed = yield from steps.several(count)
        queued_us = (time_queued_ns() - queued_ns) / 1e3
        steps.synchronize()
        spoiled = self._note([*untimed, *timed])
        is_held_up = compiled in self.shape.held_up
        times = _without_gaps(timed) if is_held_up else [step.time() for step in timed]
        run = StepRun(compiled, self.shape, times, spoiled, queued_us)
        self.runs.append(run)
        self.shapes_seen.update(step.shapes for step in run.steps)
        self._learn()
        return run

    def drain(self, compiled: bool) -> Steps[None]:
        """Runs one side for long enough to show whether the loader's workers can keep up."""
        steps = self._steps
        ran: list[RanStep] = []
        stored = steps.ranks.decide(steps.prefetched)
        steps.switch(compiled)
        while len(ran) < _DRAINING * stored and compiled not in self.shape.held_up:
            ran += yield from steps.several(2 * stored)
            steps.synchronize()
            later = [step.time() for step in ran[len(ran) // 2 :]]
            if steps.ranks.any(_is_held_up(later)):
                self._set_shape({*self.shape.held_up, compiled})
            elif not steps.ranks.any(2 * steps.ready_batches() < stored):
                break  # At this rate, the store would outlast the remaining steps.
        self._note(ran)

    def adopt_period(self, period: int) -> None:
        """Takes on one that was found elsewhere, if that is longer."""
        self.loop_period = max(self.loop_period, self._steps.ranks.decide(period))
        self._set_shape(set(self.shape.held_up))

    def step_s(self, compiled: bool) -> float:
        """That side's mean step so far, or 0 until one has been seen."""
        times = [step.us for step in self.seen if step.compiled == compiled]
        return statistics.fmean(times) / 1e6 if times else 0.0

    def steps_in(self, compiled: bool, seconds: float) -> int:
        step_s = self.step_s(compiled)
        return math.ceil(seconds / step_s) if step_s else 0

    def whole_periods(self, run: StepRun, period: int) -> list[Sequence[StepTime]]:
        """The run in pieces of that length, without those that have a spoiled or a rare step."""
        left_out = run.spoiled | self._rare.keys()
        starts = range(0, len(run.steps) - period + 1, period)
        pieces = (run.steps[start : start + period] for start in starts)
        return [piece for piece in pieces if left_out.isdisjoint(step.number for step in piece)]

    def pace_us(self) -> float | None:
        """Eager's mean step as the loop ran, timed or not, but for what is listed as rare."""
        times = [step.us for step in self.recurring if not step.compiled]
        return statistics.fmean(times) if times else None

    def queued_share(self, compiled: bool) -> float:
        """The share of that side's timed steps that was spent waiting for a core."""
        runs = [run for run in self.runs if run.compiled == compiled and run.shape == self.shape]
        total_us = sum(step.us for run in runs for step in run.steps)
        return min(sum(run.queued_us for run in runs) / (total_us or 1.0), 1.0)

    def _length(self, compiled: bool, seconds: float) -> int:
        period = self.shape.period
        count = min(max(self.steps_in(compiled, seconds), _FEWEST_STEPS), _MOST_STEPS)
        return period * math.ceil(count / period)

    def _settle(
        self, compiled: bool, follows_own_run: bool, stored_s: float
    ) -> Steps[list[RanStep]]:
        """The untimed steps that refill the caches and the GPU's queue, and use up the store."""
        steps = self._steps
        if follows_own_run and self._has_waited_before(compiled):
            return (yield from steps.several(1))
        if compiled not in self.shape.held_up:
            # One more now and then, so that runs cannot fall into step with an unknown period.
            extra = 1 if self.runs and self._random.random() < 0.2 else 0
            # The other side has left the loader behind, and it takes a burst to catch up.
            count = self.shape.period if self.shape.held_up else 1 + extra
            return (yield from steps.several(count))
        # On a busy host, even a batch that is ready takes a while to be handed over. So a wait is
        # real only above half the mean wait, with each wait weighted by its own length.
        waits_us = [step.wait_us for step in self.recurring if step.compiled == compiled]
        real_wait_us = sum(wait**2 for wait in waits_us) / (sum(waits_us) or 1.0) / 2
        most_steps, ran = self.draining_steps, []
        if math.isfinite(stored_s):
            most_steps = min(most_steps, self.steps_in(compiled, _DRAINING * stored_s))
        for _ in range(steps.ranks.decide(most_steps)):
            ran.append((yield from steps.one()))
            if steps.ranks.any(ran[-1].time().wait_us > real_wait_us):
                break
        return ran

    def _has_waited_before(self, compiled: bool) -> bool:
        """Whether the last run had already used up the store."""
        return bool(self.runs) and compiled in self.runs[-1].shape.held_up

    def _note(self, ran: Sequence[RanStep]) -> frozenset[int]:
        """Returns the numbers of the spoiled ones."""
        own = [
            step.number
            for step in ran
            if step.compiles or (step.profiled_by_script and not self.accepts_profiler)
        ]
        communicating = [step.number for step in ran if step.communicates]
        if communicating and self._steps.ranks.may_have_waited_for_us():
            own += communicating
        spoiled = frozenset().union(*self._steps.ranks.gather(own))
        self.step_count += len(ran)
        self.compile_s += sum(step.time().us for step in ran if step.compiles) / 1e6
        self.seen += [step.time() for step in ran if step.number not in spoiled]
        return spoiled

    def _learn(self) -> None:
        """Every rank takes rank 0's period. A side is held up if any rank finds it so."""
        ranks, loader = self._steps.ranks, self._steps.loader
        delays = periods.delays_us(self.seen)
        self._rare = periods.rare_steps(self.seen, delays)
        self.rare_steps = self._notable_rare_steps()
        self.further_calls_share = periods.further_calls_share(self.seen, delays)
        # It only ever grows, so that the samples of one shape have time to add up.
        self.loop_period = max(self.loop_period, ranks.decide(self._find_period(delays)))
        recurring, held_up = self.recurring, set(self.shape.held_up)
        has_workers = bool(loader and loader.workers)
        for side in (False, True):
            own = [step for step in recurring if step.compiled == side]
            if ranks.any(has_workers and _is_held_up(own)):
                held_up.add(side)
        self._set_shape(held_up)

    def _notable_rare_steps(self) -> tuple[RareStep, ...]:
        """Those that are long enough to matter to a job that has them regularly."""
        usual = periods.usual_kind(self.seen)
        least_us = speedup.NOISE_FLOOR * sum(step.us for step in self.seen)
        found = []
        for step in self.seen:
            delay_us = self._rare.get(step.number, 0.0)
            is_unusual = periods.is_unusual(step, usual)
            if delay_us > least_us and (is_unusual or delay_us > periods.NOTABLE_US):
                found.append(RareStep(round(delay_us), is_unusual, step.wait_us > delay_us / 2))
        return tuple(found)

    def _find_period(self, delays: Sequence[float]) -> int:
        """Workers' bursts are not looked for: they drift, and their period is known."""
        period, loader = periods.period_of(self.seen, delays), self._steps.loader
        if period == self._steps.epoch_steps or not (loader and loader.workers):
            return period
        busy = [replace(step, us=max(step.us - step.wait_us, 1.0)) for step in self.seen]
        return periods.period_of(busy, periods.delays_us(busy))

    def _set_shape(self, held_up: set[bool]) -> None:
        steps, period = self._steps, self.loop_period
        # An epoch, or any long period, has the bursts in it as they come.
        is_short = period != steps.epoch_steps and period < self.draining_steps
        if held_up and steps.loader and is_short:
            period = math.lcm(period, max(steps.loader.workers, 1))
        self.shape = RunShape(steps.ranks.decide(period), frozenset(held_up))


def _without_gaps(ran: Sequence[RanStep]) -> list[StepTime]:
    """The workers go on during our own work between two steps, and that shortens the next wait.

    So where they set the pace, each step lasts from the end of the one before it.
    """
    times = [ran[0].time()]
    for earlier, step in itertools.pairwise(ran):
        own, gap_us = step.time(), microseconds(earlier.ended, step.began)
        times.append(replace(own, us=own.us + gap_us, wait_us=own.wait_us + gap_us))
    return times


def _is_held_up(times: Sequence[StepTime]) -> bool:
    waited_us = sum(step.wait_us for step in times)
    return waited_us > max(_WAITS * sum(step.us for step in times), _HANDOVER_US * len(times))
