"""Whether a rank's step has become slower for good, and from which step.

It has if three quarters of its later blocks, and its latest ones, are over a tenth slower than
three quarters of all the blocks before the onset, and than those just before it.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from compiletui.profiling.analysis.watch.onset import Onset, onsets
from compiletui.profiling.analysis.watch.pace import RECENT_BLOCKS, RankPace, StepBlock, usual_us

_LEAST_RATIO = 1.1
_LEAST_BLOCKS_BEFORE = 3


@dataclass(frozen=True)
class StepRise:
    """A lasting rise of one rank's step time."""

    pace: RankPace
    step: int
    is_gradual: bool
    before: tuple[StepBlock, ...]
    after: tuple[StepBlock, ...]
    """The later half of the blocks since, by when a climb has got somewhere."""

    @property
    def before_us(self) -> float:
        return usual_us(self.before)

    @property
    def now_us(self) -> float:
        return usual_us(self.after[-RECENT_BLOCKS:])

    @property
    def since(self) -> str:
        return f"since {'about ' if self.is_gradual else ''}step {self.step:,}"

    @property
    def growth(self) -> str:
        return f"{self.now_us / self.before_us - 1:.0%}"


def rise_of(pace: RankPace) -> StepRise | None:
    blocks = pace.blocks
    steps = np.array([block.whole.first_step for block in blocks])
    times_us = np.array([block.step_us for block in blocks])
    smooth_us = pd.Series(times_us).rolling(RECENT_BLOCKS, min_periods=1, center=True).median()
    for onset in onsets(steps, smooth_us.to_numpy(), _LEAST_BLOCKS_BEFORE, RECENT_BLOCKS):
        later = max((len(blocks) - onset.index) // 2, RECENT_BLOCKS)
        after_us = min(np.quantile(times_us[-later:], 0.25), usual_us(blocks[-RECENT_BLOCKS:]))
        just_before_us = usual_us(blocks[: onset.index][-_LEAST_BLOCKS_BEFORE:])
        before_us = max(np.quantile(times_us[: onset.index], 0.75), just_before_us)
        if after_us > _LEAST_RATIO * before_us:
            before = blocks[onset.start : onset.index]
            step = _first_slow_step(blocks, onset)
            return StepRise(pace, step, onset.is_gradual, before, blocks[-later:])
    return None


def _first_slow_step(blocks: tuple[StepBlock, ...], onset: Onset) -> int:
    """A jump is placed among single steps, where the blocks on both sides of it still have them."""
    if onset.is_gradual:
        return blocks[onset.index].whole.first_step
    low_us = usual_us(blocks[onset.start : onset.index])
    high_us = usual_us(blocks[onset.index : onset.index + RECENT_BLOCKS])
    steps, excesses = [], []
    for part in (*blocks[onset.index - 1].parts, *blocks[onset.index].parts):
        times_us = part.each_us or (part.median_us,)
        for step, us in enumerate(times_us, part.first_step):
            steps.append(step)
            excess = min(max(us, low_us), high_us) - (low_us + high_us) / 2
            excesses.append(excess * part.steps / len(times_us))
    # The steps before the jump pull the running sum down, and those after it pull it up.
    sums = np.cumsum([0.0, *excesses[:-1]])
    return steps[int(sums.argmin())]
