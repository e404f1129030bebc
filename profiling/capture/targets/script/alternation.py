"""A live script's sampling policy: a run of eager steps, then a run of the backend's, and so on."""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import torch

from compiletui.profiling import speedup
from compiletui.profiling.capture.engine import memory, samples
from compiletui.profiling.capture.engine.samples import (
    ENOUGH_ROUNDS,
    FEWEST_ROUNDS,
    FEWEST_SLOW_ROUNDS,
    rounded,
)
from compiletui.profiling.capture.engine.sampling import BetweenRounds, Sampler
from compiletui.profiling.capture.engine.steps import RanStep, Steps, StepTime
from compiletui.profiling.capture.targets.script.live_steps import LiveSteps
from compiletui.profiling.capture.targets.script.runs import StepRun, StepRuns
from compiletui.profiling.capture.targets.script.steps import pairing, periods
from compiletui.profiling.records.measurements import InputTiming, PageFaults, Samples, Timing

_STEPS_TO_WAIT_FOR_A_PROFILER = 20
_FIRST_STEPS = 30
"""With these, a whole recording fits into 60 steps."""
_SLOW_STEPS_S = 20.0
"""What may be spent on steps that only make an answer surer."""
_MOST_SAMPLES = 100
"""For each side. Beyond that, neighbouring steps are merged."""
_MOST_RUNS = 400

_Pairs = list[tuple[StepTime, StepTime]]


class Alternation(Sampler):
    """Pairs eager's steps with the backend's, in one process."""

    def __init__(
        self, steps: LiveSteps, note_profiler: Callable[[bool], None], only_eager: bool = False
    ) -> None:
        """`note_profiler` is told after each run whether steps under a profiler are timed too.

        With `only_eager`, eager's steps stand for both sides, which takes half as many.
        """
        self._only_eager = only_eager
        self._fewest_rounds = FEWEST_SLOW_ROUNDS if only_eager else FEWEST_ROUNDS
        self._steps, self._note_profiler = steps, note_profiler
        self.runs = StepRuns(steps)
        self._pairs: _Pairs = []
        self._steps_per_sample = 1
        self._has_whole_periods = True
        """Whether the pairs come from runs of the shape that the loop has turned out to need."""
        self._ends_with_first_epoch = False
        self._peaks: dict[bool, int] = {}

    @property
    def sizes_vary(self) -> bool:
        return len({step.size for step in self.runs.seen}) > 2

    def take_first_samples(self, after_round: BetweenRounds) -> Steps[None]:
        yield from self._wait_for_the_scripts_profiler()
        began = time.monotonic()

        def is_enough() -> bool:
            is_slow = time.monotonic() - began > _SLOW_STEPS_S
            has_run_enough = self.runs.step_count >= _FIRST_STEPS or is_slow
            return len(self._pairs) >= self._fewest_rounds and has_run_enough

        yield from self._sample_until(is_enough, lambda: 0.0, after_round)

    def refine(
        self, budget_s: float, reserve: int | None, after_round: BetweenRounds
    ) -> Steps[None]:
        if self._steps.ranks.decide(self._should_drain(reserve)):
            yield from self.runs.drain(self._steps.ranks.decide(self._speedup().value > 1))
            self._pair()
        began = time.monotonic()

        def is_enough() -> bool:
            if not self._can_spare(self.runs.steps_for_a_run, reserve):
                self._ends_with_first_epoch = self._steps.steps_left() is not None
                return True
            spent = (time.monotonic() - began) / budget_s
            is_watching = samples.is_still_watching(spent, bool(self.runs.rare_steps))
            if is_watching or not self._has_whole_periods:
                return False
            eager_us, backend_us = self._times()
            if self._only_eager:
                return samples.is_enough_of_one_side(eager_us, spent)
            return samples.is_enough(eager_us, backend_us, spent)

        def run_seconds() -> float:
            # A script of unknown length may need its steps for what follows.
            is_safe = reserve is None or self._steps.has_epochs
            so_far_s = max(time.monotonic() - began, budget_s)
            return so_far_s / (2 * ENOUGH_ROUNDS) if is_safe else 0.0

        if self._pairs:
            yield from self._sample_until(is_enough, run_seconds, after_round)

    def timing(self) -> Timing | None:
        if len(self._pairs) < self._fewest_rounds:
            return None
        eager, backend = (self._samples(compiled) for compiled in (False, True))
        return Timing(
            eager,
            backend,
            loader=self._steps.loader,
            inputs=self._by_shapes(),
            is_mean=True,
            period=self.runs.shape.period,
            has_whole_periods=self._has_whole_periods,
            rare_steps=self.runs.rare_steps,
            steps_seen=len(self.runs.seen),
            pace_us=self.runs.pace_us(),
            batch=periods.usual_batch(self.runs.seen),
            further_calls_share=self.runs.further_calls_share,
            page_faults=self._page_faults(),
            ends_with_first_epoch=self._ends_with_first_epoch,
            queued_share=self.runs.queued_share(compiled=False),
        )

    def are_typical(self, steps: Sequence[RanStep]) -> bool:
        if any(step.compiles for step in steps):
            return False
        return periods.are_typical([step.time() for step in steps], self.runs.seen)

    def _wait_for_the_scripts_profiler(self) -> Steps[None]:
        for _ in range(_STEPS_TO_WAIT_FOR_A_PROFILER):
            if not self._steps.ranks.any(self._steps.script_is_profiling):
                return
            yield from self._steps.one()
        self.runs.accepts_profiler = True

    def _sample_until(
        self,
        is_enough: Callable[[], bool],
        run_seconds: Callable[[], float],
        after_round: BetweenRounds,
    ) -> Steps[None]:
        runs, follows_own_run = self.runs, False
        while not self._steps.ranks.decide(is_enough() or len(runs.runs) >= _MOST_RUNS):
            last_was_compiled = bool(runs.runs) and runs.runs[-1].compiled
            compiled = not (self._only_eager or last_was_compiled)
            run = yield from runs.take(compiled, run_seconds(), self._reset_peak, follows_own_run)
            follows_own_run = self._only_eager
            self._read_peak(run)
            self._pair()
            self.compile_s = runs.compile_s
            self._note_profiler(runs.accepts_profiler)
            yield from after_round()

    def _pair(self) -> None:
        """Until there are enough fair runs, all runs stand in for them, step by step."""
        runs, shape = self.runs.runs, self.runs.shape
        self._pair_runs([run for run in runs if run.shape == shape], shape.period)
        self._has_whole_periods = len(self._pairs) >= self._fewest_rounds
        if not self._has_whole_periods:
            self._pair_runs(runs, 1)

    def _pair_runs(self, runs: Sequence[StepRun], period: int) -> None:
        pieces: dict[bool, list[Sequence[StepTime]]] = {False: [], True: []}
        for run in runs:
            pieces[run.compiled] += self.runs.whole_periods(run, period)
        if self._only_eager:
            pieces[True] = pieces[False]
        count = min(_MOST_SAMPLES, *map(len, pieces.values()))
        eager, backend = (pairing.merged_into(count, pieces[side]) for side in (False, True))
        self._pairs = pairing.paired(eager, backend)
        self._steps_per_sample = period * (len(pieces[True]) // max(count, 1))

    def _times(self) -> tuple[list[float], list[float]]:
        return [eager.us for eager, _ in self._pairs], [backend.us for _, backend in self._pairs]

    def _speedup(self) -> speedup.Speedup:
        return speedup.paired(*self._times())

    def _samples(self, compiled: bool) -> Samples:
        own = [backend if compiled else eager for eager, backend in self._pairs]
        waits = [sample.wait_us for sample in own] if self._steps.loader else []
        return Samples(
            rounded([sample.us for sample in own]),
            self._steps_per_sample,
            peak_bytes=self._peaks.get(compiled and not self._only_eager),
            data_waits_us=rounded(waits),
        )

    def _page_faults(self) -> PageFaults | None:
        if self._steps.page_faults is None:
            return None
        counts = [step.page_faults for step in self.runs.recurring if not step.compiled]
        return replace(self._steps.page_faults, while_timed=statistics.fmean(counts))

    def _by_shapes(self) -> tuple[InputTiming, ...]:
        """If the inputs come in several shapes, the timing of each that has enough pairs."""
        if len(self.runs.shapes_seen) < 2:
            return ()
        steps: list[StepTime] = []
        for run in self.runs.runs:
            steps += [step for (step,) in self.runs.whole_periods(run, period=1)]
        usual = periods.usual_kind(steps)
        groups: dict[str, list[StepTime]] = defaultdict(list)
        for step in sorted(steps, key=lambda step: step.size):
            if step.shapes and not periods.is_unusual(step, usual):
                groups[step.shapes].append(step)
        if len(groups) < 2:
            return ()
        found = []
        for shapes, group in groups.items():
            sides = [[step.us for step in group if step.compiled == side] for side in (False, True)]
            count = min(_MOST_SAMPLES, *map(len, sides))
            if count >= FEWEST_ROUNDS:
                eager, backend = (Samples(rounded(times[:count]), 1) for times in sides)
                found.append(InputTiming(shapes, len(group), eager, backend))
        return tuple(found)

    def _should_drain(self, reserve: int | None) -> bool:
        """Short runs cannot show that the faster side outpaces the loader's workers."""
        runs, count = self.runs, self.runs.draining_steps
        if not (count and self._pairs) or runs.shape.held_up:
            return False
        takes_s = count * statistics.fmean(step.us for step in runs.seen) / 1e6
        return takes_s < _SLOW_STEPS_S and self._can_spare(count, reserve)

    def _can_spare(self, count: int, reserve: int | None) -> bool:
        left = self._steps.steps_left()
        if left is not None:
            return left >= count + (reserve or 0)
        if reserve is None or self._steps.has_epochs:
            return True
        # The script may end at any step. Risk what follows only for an answer that is in doubt.
        gain = self._speedup()
        is_in_doubt = gain.is_doubtful or gain.is_near_threshold
        return is_in_doubt or not self._has_whole_periods or bool(self.runs.rare_steps)

    def _reset_peak(self) -> None:
        if self._steps.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(self._steps.device)

    def _read_peak(self, run: StepRun) -> None:
        """Keeps a side's lowest peak, as evaluations raise some. If sizes vary, its highest."""
        device = self._steps.device
        if device.type != "cuda" or not run.spoiled.isdisjoint(step.number for step in run.steps):
            return
        peak = torch.cuda.max_memory_allocated(device)
        if run.compiled and self._steps.replays_graphs:
            peak += memory.pooled_bytes(device)
        usual = periods.usual_kind(self.runs.seen)
        sizes = {step.size for step in self.runs.seen if not periods.is_unusual(step, usual)}
        choose = max if len(sizes) > 1 else min
        self._peaks[run.compiled] = choose(self._peaks.get(run.compiled, peak), peak)
