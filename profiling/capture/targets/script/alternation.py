"""Timing a live script: a few steps of eager, then a few of the backend, and so on."""

import random
import statistics
import time
from collections.abc import Callable, Sequence

import torch

from compiletui.profiling import speedup
from compiletui.profiling.capture.engine import memory
from compiletui.profiling.capture.engine.sampling import FEWEST_ROUNDS, Sampler, is_enough, rounded
from compiletui.profiling.capture.engine.steps import RanStep, Steps, StepTime
from compiletui.profiling.capture.targets.script.live_steps import LiveSteps
from compiletui.profiling.capture.targets.script.steps import pairing
from compiletui.profiling.records.measurements import InputTiming, Samples, Timing

_STEPS_TO_WAIT_FOR_A_PROFILER = 20
_FIRST_RUNS = 10
"""With these, a whole recording fits into 60 steps."""
_MOST_PAIRS = 100
_MOST_RUNS = 200
_SAMPLES_PER_RUN = 2
_SLOW_STEPS_S = 20.0
"""After this long, the fewest pairs will do."""
_WAITS = 0.1
"""The share of its time that a side must spend waiting for the loader to count as held up."""
_HANDOVER_US = 2000
"""Even a loader that keeps up takes about this long to hand a step's batches over."""
_DRAINING = 4
"""For how many times the loader's prefetched batches the faster side runs on its own."""


class Alternation(Sampler):
    """Takes paired samples of both sides. Every rank runs the same steps on the same side."""

    def __init__(self, steps: LiveSteps, note_profiler: Callable[[bool], None]) -> None:
        """`note_profiler` is told after each run whether steps under a profiler are timed too."""
        self._steps, self._note_profiler = steps, note_profiler
        self.samples: list[StepTime] = []
        self._accepts_profiler = False
        self.pairs: tuple[list[float], list[float]] = ([], [])
        self._peaks: dict[bool, int] = {}
        self._steps_per_sample = 1
        self._settling = {False: 1, True: 1}
        """For each side, how many steps after a switch are not timed."""
        self._runs = 0
        # The seed is fixed, so that all ranks draw alike.
        self._random = random.Random(0)

    def take_first_samples(self, after_round: Callable[[], None]) -> Steps[None]:
        yield from self._wait_for_the_scripts_profiler()
        began = time.monotonic()

        def enough(pairs: int) -> bool:
            is_slow = time.monotonic() - began > _SLOW_STEPS_S
            return pairs >= FEWEST_ROUNDS and (self._runs >= _FIRST_RUNS or is_slow)

        yield from self._until(enough, after_round)

    def refine(
        self, budget_s: float, reserve: int | None, after_round: Callable[[], None]
    ) -> Steps[None]:
        yield from self._allow_for_loader(reserve)
        began = time.monotonic()

        def enough(pairs: int) -> bool:
            if pairs < FEWEST_ROUNDS:
                return False
            spent = (time.monotonic() - began) / budget_s
            is_last = pairs >= _MOST_PAIRS or not self._can_spare(4, reserve)
            return is_last or is_enough(*self.pairs, spent)

        yield from self._until(enough, after_round)

    def timing(self) -> Timing | None:
        if len(self.pairs[0]) < FEWEST_ROUNDS:
            return None
        eager, backend = (
            Samples(
                rounded(blocks),
                self._steps_per_sample,
                peak_bytes=self._peaks.get(side),
                data_waits_us=rounded(self._waits(side)) if self._steps.loader else (),
            )
            for side, blocks in zip((False, True), self.pairs, strict=True)
        )
        return Timing(eager, backend, loader=self._steps.loader, inputs=self._by_shapes())

    def are_typical(self, steps: Sequence[RanStep]) -> bool:
        times = [step.time() for step in steps]
        return not any(step.compiles for step in steps) and pairing.are_typical(times, self.samples)

    def _wait_for_the_scripts_profiler(self) -> Steps[None]:
        for _ in range(_STEPS_TO_WAIT_FOR_A_PROFILER):
            if not self._steps.ranks.any(self._steps.script_is_profiling):
                return
            yield from self._steps.one()
        self._accepts_profiler = True

    def _by_shapes(self) -> tuple[InputTiming, ...]:
        """If the inputs come in several shapes, the timing of each that has enough pairs."""
        groups: dict[str, list[StepTime]] = {}
        for step in sorted(self.samples, key=lambda step: step.size):
            groups.setdefault(step.shapes, []).append(step)
        found = []
        for shapes, group in groups.items() if len(groups) > 1 else ():
            pairs = pairing.paired_us(group)
            if shapes and len(pairs[0]) >= FEWEST_ROUNDS:
                eager, backend = (Samples(rounded(side), self._steps_per_sample) for side in pairs)
                found.append(InputTiming(shapes, len(group), eager, backend))
        return tuple(found)

    def _until(self, enough: Callable[[int], bool], after_round: Callable[[], None]) -> Steps[None]:
        decide = self._steps.ranks.decide
        while not decide(enough(len(self.pairs[0])) or self._runs >= _MOST_RUNS):
            yield from self._run(compiled=not self._steps.compiled)
            self.pairs = pairing.paired_us(self.samples)
            self._note_profiler(self._accepts_profiler)
            after_round()

    def _run(self, compiled: bool) -> Steps[None]:
        """Some steps on one side. The first refill the GPU's queue and the caches, untimed."""
        steps, length = self._steps, self._steps_per_sample
        self._runs += 1
        steps.switch(compiled)
        # One more now and then, so that the runs cannot fall into step with the script's logging.
        extra = self._runs > 1 and self._random.random() < 0.2
        untimed = yield from steps.several(self._settling[compiled] + extra)
        self._reset_peak()
        timed = yield from steps.several(_SAMPLES_PER_RUN * length)
        steps.synchronize()
        self.compile_s += sum(step.time().us for step in (*untimed, *timed) if step.compiles) / 1e6
        spoiled = steps.ranks.gather([self._is_spoiled(step) for step in timed])
        for start in range(0, len(timed), length):
            if not any(any(flags[start : start + length]) for flags in spoiled):
                self.samples.append(
                    pairing.merged([s.time() for s in timed[start : start + length]])
                )
        if not any(map(any, spoiled)):
            self._read_peak(compiled)

    def _is_spoiled(self, step: RanStep) -> bool:
        return step.compiles or (step.profiled_by_script and not self._accepts_profiler)

    def _allow_for_loader(self, reserve: int | None) -> Steps[None]:
        """Starts again with longer runs if a DataLoader's workers cannot keep up.

        Workers prefetch during the slower side's steps, and the faster side then lives on that
        store, which it could not do for long. They also deliver in bursts, one batch each, so that
        most single steps wait for nothing and a few wait for long.
        """
        steps = self._steps
        workers, prefetched = steps.ranks.decide(
            [steps.loader.workers if steps.loader else 0, steps.prefetched]
        )
        draining = _DRAINING * prefetched
        cost = 5 * draining + 20 * workers
        if not workers or not steps.ranks.decide(self._should_drain(draining, cost, reserve)):
            return
        faster = steps.ranks.decide(bool(self.pairs[0]) and speedup.paired(*self.pairs).value > 1)
        steps.switch(compiled=faster)
        ran = yield from steps.several(draining)
        if steps.ranks.any(_is_held_up([step.time() for step in ran[draining // 2 :]])):
            self._settling, self._steps_per_sample = (
                {faster: draining, not faster: workers},
                workers,
            )
            self.samples, self.pairs = [], ([], [])

    def _should_drain(self, count: int, cost: int, reserve: int | None) -> bool:
        """Slow steps are spared this, unless they have already been seen to wait."""
        takes_s = count * statistics.median([step.us for step in self.samples] or [0]) / 1e6
        is_worth_it = takes_s < _SLOW_STEPS_S or _is_held_up(self.samples)
        return is_worth_it and self._can_spare(cost, reserve)

    def _can_spare(self, count: int, reserve: int | None) -> bool:
        left = self._steps.steps_left()
        if left is not None:
            return left >= count + (reserve or 0)
        # The script may end at any step. Risk what follows only for a verdict that is in doubt.
        if reserve is None or len(self.pairs[0]) < FEWEST_ROUNDS:
            return True
        gain = speedup.paired(*self.pairs)
        return self._steps.has_epochs or gain.is_doubtful or gain.is_near_threshold

    def _waits(self, compiled: bool) -> list[float]:
        return [step.wait_us for step in pairing.ordinary(self.samples, compiled)]

    def _reset_peak(self) -> None:
        if self._steps.device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(self._steps.device)

    def _read_peak(self, compiled: bool) -> None:
        """Keeps each side's lowest, which no evaluation pass has raised, unless sizes vary."""
        if self._steps.device.type == "cuda":
            peak = torch.cuda.max_memory_allocated(self._steps.device)
            if compiled and self._steps.replays_graphs:
                peak += memory.pooled_bytes(self._steps.device)
            varies = len({step.size for step in pairing.ordinary(self.samples, compiled)}) > 1
            self._peaks[compiled] = (max if varies else min)(self._peaks.get(compiled, peak), peak)


def _is_held_up(times: Sequence[StepTime]) -> bool:
    waited_us = sum(step.wait_us for step in times)
    return waited_us > max(_WAITS * sum(step.us for step in times), _HANDOVER_US * len(times))
