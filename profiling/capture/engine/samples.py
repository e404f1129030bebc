"""Which samples count, and when there are enough. It needs only the standard library."""

import heapq
from collections.abc import Sequence

from compiletui.profiling import speedup
from compiletui.profiling.records.measurements import SideLayout

ENOUGH_ROUNDS = 20
FEWEST_ROUNDS = 6
"""The fewest that give a median a 95% interval."""
FEWEST_SLOW_ROUNDS = 3
"""The fewest that give a mean a useful interval, for when more would take too long."""
_TIGHT = speedup.NOISE_FLOOR / 2
"""An interval tighter than this would only hide how far the next process will differ."""
_SLOW_STEPS_BUDGETS = 4
_NEAR_THRESHOLD_BUDGETS = 3
_DOUBTFUL_BUDGETS = 10
"""Multiples of the budget: with too few rounds, near the threshold, and with a doubtful verdict."""
MUCH_LONGER = 3
_RECURS = 3
"""How often something must have been seen for its mean to count."""


def is_enough(
    eager_us: Sequence[float],
    backend_us: Sequence[float],
    spent: float,
    layout: SideLayout = SideLayout.ONE_PROCESS,
) -> bool:
    """Whether to stop sampling. `spent` is the time used so far, as a multiple of the budget.

    A verdict that more samples could change gets more of them. A difference of 2% or more that
    chance could have given gets most, until it is beyond doubt or has shrunk to under 2%.
    """
    if len(eager_us) < FEWEST_ROUNDS:
        return False
    gain = speedup.paired(eager_us, backend_us, layout)
    if gain.is_doubtful or gain.may_hide_a_difference:
        # Chance gives a verdict at one moment in twenty, but seldom keeps it up for long. And
        # processes spend much of the budget on changing turns.
        has_verdict = gain.verdict is not speedup.Verdict.NOISE
        gets_longer = has_verdict or layout is not SideLayout.ONE_PROCESS
        return spent > _DOUBTFUL_BUDGETS * (2 if gets_longer else 1)
    is_short_of_rounds = len(eager_us) < ENOUGH_ROUNDS
    is_tight = gain.half_width <= _TIGHT
    if gain.is_near_threshold:
        return spent > (2 * _SLOW_STEPS_BUDGETS if is_short_of_rounds else _NEAR_THRESHOLD_BUDGETS)
    if is_short_of_rounds:
        return spent > (1 if is_tight else _SLOW_STEPS_BUDGETS)
    return spent > 1 or is_tight


def is_enough_of_one_side(times_us: Sequence[float], spent: float) -> bool:
    """With no verdict at stake, slow steps need fewer rounds."""
    if len(times_us) >= FEWEST_SLOW_ROUNDS and spent > _SLOW_STEPS_BUDGETS:
        return True
    return is_enough(times_us, times_us, spent)


def is_still_watching(spent: float, has_rare_steps: bool) -> bool:
    """A loop is watched for the whole budget, and for longer if something may be about to recur."""
    return spent < (_SLOW_STEPS_BUDGETS if has_rare_steps else 1)


def longest_recurring(delays: Sequence[float]) -> float:
    """The longest delay that enough steps have reached."""
    return max(min(heapq.nlargest(_RECURS, delays), default=0.0), 0.0)


def too_rare(delays: Sequence[float]) -> set[int]:
    """The positions of the delays that are much longer than any that recurs."""
    limit = MUCH_LONGER * longest_recurring(delays)
    return {index for index, delay in enumerate(delays) if delay > limit}


def rounded(times: Sequence[float]) -> tuple[float, ...]:
    return tuple(float(f"{value:.6g}") for value in times)
