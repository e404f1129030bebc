"""Times eager and the backend in short blocks of steps, by turns.

A host can slow down twofold within minutes. Neighbouring blocks see the same host, so their ratio
holds when neither time does. A few lone steps follow each block, so latency sees that host too.

The side that goes first can be a few percent faster or slower for that alone. With one random order
to a sample, the ratios would fall into two clusters, which widens the interval. So
each sample is a round of two turns, one in each order, in which that effect cancels.
"""

import gc
import math
import random
import statistics
import time
from collections.abc import Callable, Sequence

import torch

from compiletui.profiling.capture.engine.samples import (
    ENOUGH_ROUNDS,
    FEWEST_ROUNDS,
    is_enough,
    rounded,
    too_rare,
)
from compiletui.profiling.capture.model.step import Step
from compiletui.profiling.records.measurements import Samples

_SAMPLE_S = 0.02
"""How long one side's blocks in one round should take together."""
_MOST_LONE_STEPS = 2.5
"""The most lone steps in a round, on average, which makes 50 in enough rounds."""
_LONE_SHARE = 1 / (FEWEST_ROUNDS - 1)
"""Lone steps as a share of a round's steps. Even the fewest rounds then cover all the inputs."""
_WARMING_SHARE = 1 / 8
_MOST_WARMING_STEPS = 4
_LONG_STEP_S = 0.05
_CACHES_MATTER_S = 0.01
_TOO_SHORT = 1.5
"""A block is sized again once it turns out to need this many times as many steps."""
_ALIKE = 2
"""Sides whose steps differ by less than this factor get blocks of the same length."""


class TimedSide:
    """One side's step, and the samples taken of it so far."""

    def __init__(self, step: Step, restore: Callable[[], None], budget_s: float) -> None:
        self._step, self._restore = step, restore
        self._inputs = len(step.subject.calls)
        self._is_on_gpu = step.subject.device.type == "cuda"
        self._count = self._inputs
        self._step_s = math.inf
        self._target_s = min(_SAMPLE_S, budget_s / ENOUGH_ROUNDS / 2.5) / 2
        self.blocks_us: list[float] = []
        self.latencies_us: list[float] = []
        self.turns = 2
        """The number of its blocks in a round."""
        self._round_us: list[float] = []
        self._round_latencies_us: list[float] = []
        self.block()

    @property
    def needs_longer_blocks(self) -> bool:
        """Whether its blocks have turned out much shorter than they should be."""
        return self._fitting_count() > _TOO_SHORT * self._count

    def size_beside(self, other: "TimedSide") -> None:
        """Starts sampling anew. Like sides get equal blocks, so a fixed cost favours neither."""
        faster, slower = sorted((self, other), key=lambda side: side._step_s)
        are_alike = slower._step_s < _ALIKE * faster._step_s
        self._count = (faster if are_alike else self)._fitting_count()
        # Going first makes no difference to a long step, and a second turn would double the cost.
        self.turns = 2 if slower._is_short else 1
        self.blocks_us.clear()
        self.latencies_us.clear()

    def take_turn(self) -> None:
        self._round_us.append(self.block())
        self._round_latencies_us += self._lone_steps()

    def end_round(self, keep: bool) -> None:
        if keep:
            self.blocks_us.append(sum(self._round_us) / len(self._round_us))
            self.latencies_us += self._round_latencies_us
        self._round_us, self._round_latencies_us = [], []

    def block(self) -> float:
        """Runs one block of steps back to back, and returns the microseconds per step."""
        self._restore()
        self._step.variant.activate()
        if self._step_s < _CACHES_MATTER_S or (self._is_short and self._is_on_gpu):
            # One untimed step refills the caches that the other side has just used.
            self._step.run(1)
        self._step.synchronize()
        began = time.perf_counter_ns()
        self._step.run(self._count)
        self._step.synchronize()
        micros = (time.perf_counter_ns() - began) / 1e3 / self._count
        # The least is kept, since one stall would make this side's blocks far too short.
        self._step_s = min(self._step_s, micros / 1e6)
        return micros

    def samples(self) -> Samples:
        # Only whole passes are kept, so that no input weighs more than another.
        kept = len(self.latencies_us) // self._inputs * self._inputs
        steps = self._count * self.turns
        return Samples(rounded(self.blocks_us), steps, rounded(self.latencies_us[:kept]))

    def _fitting_count(self) -> int:
        # A GPU overlaps one step's end with the next one's launches, which takes a few steps.
        overlapping = 4 if self._is_on_gpu and self._is_short else 1
        steps = max(self._target_s / self._step_s, overlapping)
        return math.ceil(steps / self._inputs) * self._inputs

    @property
    def _is_short(self) -> bool:
        return self._step_s < _LONG_STEP_S

    def _lone_steps(self) -> list[float]:
        """The microseconds of this turn's single steps on an idle device, on the next inputs."""
        steps = self._count * self.turns
        per_round = min(steps * _LONE_SHARE, _MOST_LONE_STEPS)
        per_round = max(per_round, self._inputs * _LONE_SHARE)
        rounds = len(self.blocks_us) + len(self._round_us) / self.turns
        taken = len(self.latencies_us) + len(self._round_latencies_us)
        # After a block this path is cold for a few steps, which shows when a step is microseconds.
        warming = min(int(self._count * _WARMING_SHARE), _MOST_WARMING_STEPS)
        indices = range(taken - warming, round(per_round * rounds))
        return [self._alone(index % self._inputs) for index in indices][warming:]

    def _alone(self, index: int) -> float:
        step = self._step
        step.synchronize()
        with step.grad_mode():
            if not self._is_on_gpu:
                began = time.perf_counter_ns()
                step.once(index)
                return (time.perf_counter_ns() - began) / 1e3
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            # An event is created by its first use, which must not fall inside the measurement.
            end.record()
            start.record()
            step.once(index)
            end.record()
            end.synchronize()
            return float(start.elapsed_time(end)) * 1e3


def sample(
    sides: Sequence[TimedSide],
    budget_s: float,
    compiles: Callable[[], int],
    after_turn: Callable[[], None],
) -> bool:
    """Fills in the sides' samples. True if something compiled meanwhile; that round is dropped."""
    gc.collect()
    gc.freeze()
    order = random.Random().sample(sides, len(sides))
    began, dropped = time.monotonic(), 0
    _size(sides)
    after_turn()  # So that the first round begins as all others do.
    while not _has_enough(sides, (time.monotonic() - began) / budget_s):
        is_early = len(sides[0].blocks_us) < ENOUGH_ROUNDS
        if is_early and any(side.needs_longer_blocks for side in sides):
            _size(sides)
        before = compiles()
        for _ in range(sides[0].turns):
            for side in order:
                side.take_turn()
            after_turn()
            order.reverse()
        if sides[0].turns > 1:
            # The rounds must not fall into step with anything periodic, such as a scheduler.
            random.Random().shuffle(order)
        drop = compiles() != before and dropped < ENOUGH_ROUNDS
        dropped += drop
        for side in sides:
            side.end_round(keep=not drop)
    stalled = _stalled_rounds(sides)
    for side in sides:
        side.blocks_us = _without(side.blocks_us, stalled)
    return dropped > 0


def _size(sides: Sequence[TimedSide]) -> None:
    for side, other in zip(sides, reversed(sides), strict=True):
        side.size_beside(other)


def _stalled_rounds(sides: Sequence[TimedSide]) -> set[int]:
    """Those with a delay that came only once or twice, and so is the host's and not the step's."""
    delays = []
    for side in sides:
        usual_us = statistics.median(side.blocks_us or [0.0])
        delays += [micros - usual_us for micros in side.blocks_us]
    return {index % len(sides[0].blocks_us) for index in too_rare(delays)}


def _without(times: list[float], left_out: set[int]) -> list[float]:
    return [micros for index, micros in enumerate(times) if index not in left_out]


def _has_enough(sides: Sequence[TimedSide], spent: float) -> bool:
    stalled = _stalled_rounds(sides)
    times = _without(sides[-1].blocks_us, stalled)
    # A side that is timed alone has no baseline, so only precision stops the sampling.
    eager = _without(sides[0].blocks_us, stalled) if len(sides) > 1 else [1e12] * len(times)
    return is_enough(eager, times, spent)
