"""How a target is timed. There are two policies, because the two kinds of step really differ.

A workload's step can be replayed in blocks of any length. A script's steps each take a new batch.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from compiletui.profiling.capture.engine.steps import RanStep, Steps
from compiletui.profiling.records.measurements import Timing

BetweenRounds = Callable[[], Steps[None]]


class Sampler(ABC):
    """Takes paired samples of eager and one side. It calls `after_round` between samples."""

    compile_s = 0.0
    """The time of the steps that were left out because they compiled."""

    def take_first_samples(self, after_round: BetweenRounds) -> Steps[None]:
        """Gets an answer in as few steps as possible, if the target may run out of them."""
        yield from ()

    @abstractmethod
    def refine(
        self, budget_s: float, reserve: int | None, after_round: BetweenRounds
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
