"""What both sampling policies share: their interface, and the rule for when to stop.

A workload's step can be replayed in blocks of any length. A script's steps each take a new batch.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from compiletui.profiling import speedup
from compiletui.profiling.capture.engine.steps import RanStep, Steps
from compiletui.profiling.records.measurements import Timing

ENOUGH_ROUNDS = 20
FEWEST_ROUNDS = 6
"""The fewest that give a 95% interval."""
_TIGHT = speedup.NOISE_FLOOR / 2
"""An interval tighter than this would only hide how far the next process will differ."""
_SLOW_STEPS_BUDGETS = 4
_NEAR_THRESHOLD_BUDGETS = 3
_DOUBTFUL_BUDGETS = 10
"""How many times the budget may be spent on too few rounds, and on a verdict that may change."""


class Sampler(ABC):
    """Takes paired samples of eager and one side. It calls `after_round` between samples."""

    compile_s = 0.0
    """The time of the steps that were left out because they compiled."""

    def take_first_samples(self, after_round: Callable[[], None]) -> Steps[None]:
        """Gets an answer in as few steps as possible, if the target may run out of them."""
        yield from ()

    @abstractmethod
    def refine(
        self, budget_s: float, reserve: int | None, after_round: Callable[[], None]
    ) -> Steps[None]:
        """Samples on while the interval is wide. `reserve` steps must be left for what follows."""

    @abstractmethod
    def timing(self) -> Timing | None:
        """None until there are enough samples."""

    @abstractmethod
    def are_typical(self, steps: Sequence[RanStep]) -> bool:
        """Whether these profiled steps stand for the ones that were timed."""

    def after_profiling(self) -> None:  # noqa: B027 - most have nothing to add
        """Measures what would have disturbed the timing."""


def is_enough(eager_us: Sequence[float], backend_us: Sequence[float], spent: float) -> bool:
    """Whether to stop sampling. `spent` is the time used so far, as a multiple of the budget.

    A verdict that more samples could change gets more of them. A difference of 2% or more that
    chance could have given gets most, until it is beyond doubt or has shrunk to under 2%.
    """
    if len(eager_us) < FEWEST_ROUNDS:
        return False
    gain = speedup.paired(eager_us, backend_us)
    if gain.is_doubtful:
        return spent > _DOUBTFUL_BUDGETS
    is_short_of_rounds, is_tight = len(eager_us) < ENOUGH_ROUNDS, gain.half_width <= _TIGHT
    if gain.is_near_threshold:
        return spent > (2 * _SLOW_STEPS_BUDGETS if is_short_of_rounds else _NEAR_THRESHOLD_BUDGETS)
    if is_short_of_rounds:
        return spent > (1 if is_tight else _SLOW_STEPS_BUDGETS)
    return spent > 1 or is_tight


def rounded(times: Sequence[float]) -> tuple[float, ...]:
    return tuple(float(f"{value:.6g}") for value in times)
