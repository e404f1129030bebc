"""A rank's step time over its history, without evaluations, checkpoints and compiling.

The figure is a mean, since a loader's waits and a GPU's backlog land on a few of the steps. So it
is taken over blocks of at least twenty steps. A *pause* is left out of it: a step of over three
times the block's median that evaluates, or any such step if they are rare in this job. What a
pause waits for data still counts, unless it evaluates.
"""

import functools
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from compiletui.profiling.records.watch.stretches import Stretch, TimedStep, joined
from compiletui.profiling.records.watch.watched import WatchedRank

RECENT_BLOCKS = 5
_LEAST_STEPS = 20
"""Of a block. Long steps are rare if no more than one in this many is long."""
_LONG = 3


@dataclass(frozen=True)
class StepBlock:
    """Neighbouring stretches, and the same joined as `whole`."""

    parts: tuple[Stretch, ...]
    whole: Stretch
    step_us: float
    """The mean step, with each pause counted as a usual step."""
    pause_share: float
    """The share of its time that this leaves out."""


@dataclass(frozen=True)
class RankPace:
    """A rank with its blocks, oldest first."""

    rank: WatchedRank
    blocks: tuple[StepBlock, ...]

    @classmethod
    def of(cls, rank: WatchedRank) -> "RankPace":
        calm = [each for each in rank.history.stretches if not (each.disturbed or each.compile_us)]
        groups = _grouped(calm)
        wholes = [functools.reduce(joined, group) for group in groups]
        long_steps = sum(count for whole in wholes for _, count in _long_times(whole))
        are_rare = long_steps * _LEAST_STEPS <= sum(whole.steps for whole in wholes)
        blocks = []
        for group, whole in zip(groups, wholes, strict=True):
            step_us = _without_pauses(whole, are_rare)
            blocks.append(StepBlock(tuple(group), whole, step_us, 1 - step_us / whole.mean_us))
        return cls(rank, tuple(blocks))

    @property
    def now_us(self) -> float | None:
        """The step time of late. A job that does nothing but compile has only its last stretch."""
        if self.blocks:
            return usual_us(self.blocks[-RECENT_BLOCKS:])
        stretches = self.rank.history.stretches
        return stretches[-1].mean_us if stretches else None


def usual_us(blocks: Sequence[StepBlock]) -> float:
    return statistics.median(block.step_us for block in blocks)


def calmer_half(blocks: Sequence[StepBlock]) -> list[Stretch]:
    """The stack samples of the others have more to do with evaluations and checkpoints."""
    limit = statistics.median(block.pause_share for block in blocks)
    return [block.whole for block in blocks if block.pause_share <= limit]


def evaluates(step: TimedStep, around: Stretch) -> bool:
    """Whether it called the model over twice as often as the steps around it."""
    return step.calls > 2 * max(around.calls / around.steps, 1)


def _grouped(stretches: Sequence[Stretch]) -> list[list[Stretch]]:
    groups: list[list[Stretch]] = []
    steps = _LEAST_STEPS
    for stretch in stretches:
        if steps >= _LEAST_STEPS:
            groups.append([])
            steps = 0
        groups[-1].append(stretch)
        steps += stretch.steps
    if steps < _LEAST_STEPS and len(groups) > 1:
        groups[-2:] = [groups[-2] + groups[-1]]
    return groups


def _long_times(whole: Stretch) -> list[tuple[float, int]]:
    return [(us, count) for us, count in whole.times if us > _LONG * whole.median_us]


def _without_pauses(whole: Stretch, are_rare: bool) -> float:
    long_times = _long_times(whole)
    known = [step for step in whole.longest if step.us > _LONG * whole.median_us]
    has_evaluation = any(evaluates(step, whole) for step in known)
    if not (long_times and known and (are_rare or has_evaluation)):
        return whole.mean_us
    waited_us = sum(step.wait_us for step in known if not evaluates(step, whole))
    waiting_share = waited_us / sum(step.us for step in known)
    # The histogram is good to 1%, which of an evaluation may be more than all the other steps.
    # So add up what stays, and do not subtract what goes.
    total_us = sum(us * count for us, count in whole.times[: -len(long_times)])
    total_us += sum((whole.median_us + waiting_share * us) * count for us, count in long_times)
    return min(total_us / whole.steps, whole.mean_us)
