"""Which candidate wins, and which must be timed again before that is known.

The winner must have passed its check, fit in the memory limit, and beat eager beyond noise. The
best of many noisy figures is too high, so the finalists are timed again in a fresh process, and
only that figure is reported.
"""

import math
import statistics
from collections.abc import Iterable, Sequence
from functools import cached_property

from compiletui.profiling.backends import AS_WRITTEN, BackendSpec
from compiletui.profiling.records.state import Status
from compiletui.profiling.records.tuning import Goal
from compiletui.profiling.speedup import Speedup, Verdict
from compiletui.profiling.tuning.search.facts import Result
from compiletui.profiling.tuning.search.recipe import Recipe

BASELINE = Recipe()
_EVEN = Speedup(1.0, 1.0, 1.0)
LUCK = 1.05
"""A figure from one process may be too high or too low by this ratio, whatever its interval."""
_MOST_FINALISTS = 3
_MOST_REPEATS = 2
_SPREADS_IN_A_TIE = 2.5
_WIDEST_TIE = 0.1


class Ranking:
    """Orders results by the goal.

    Say that three candidates give 1.50x, 1.49x and 1.20x. The first two are within noise of each
    other, so both are finalists and are timed again. If they still tie, the simpler one wins.
    """

    def __init__(self, results: Sequence[Result], goal: Goal) -> None:
        self.results, self.goal = results, goal
        self._by_candidate = {result.candidate: result for result in results}
        self.baseline = self.find(BASELINE)
        self.tie_width = _tie_width(results)
        times = [result.eager_us for result in results if result.eager_us]
        self._eager_s = statistics.median(times) / 1e6 if times else 0.0

    def find(self, candidate: Recipe | None) -> Result | None:
        return self._by_candidate.get(candidate) if candidate else None

    def merit(self, result: Result) -> Speedup | None:
        """Its speed-up or, given a number of steps, eager's total time over its own."""
        gain = result.speedup
        if gain is None or result is self.baseline:
            return gain and _EVEN
        if self.goal.steps is None:
            return gain
        eager_s, compile_s = self.goal.steps * self._eager_s, self.compile_s(result) or 0.0
        ends = gain.value, gain.low, gain.high
        return Speedup(*(eager_s / (compile_s + eager_s / end) for end in ends))

    def score(self, result: Result) -> float:
        merit = self.merit(result)
        return merit.value if merit else 0.0

    def compile_s(self, result: Result) -> float | None:
        """Given a number of steps, finalists compile again alone and from an empty cache."""
        repeats = result.repeats if self.goal.steps else ()
        times = [each.compile_s for each in repeats if each.compile_s is not None]
        return statistics.fmean(times) if times else result.first.compile_s

    def total_s(self, result: Result) -> float | None:
        """The time to compile and run the goal's steps."""
        merit = self.merit(result)
        return self.goal.steps * self._eager_s / merit.value if merit and self.goal.steps else None

    def fits(self, result: Result) -> bool:
        """A candidate whose memory is unknown cannot be said to fit."""
        limit = self.goal.max_memory_bytes
        return limit is None or (result.peak_bytes is not None and result.peak_bytes <= limit)

    @property
    def memory_is_unknown(self) -> bool:
        """Whether there is a memory limit, but eager's peak memory could not be measured."""
        eager, has_limit = self.baseline, self.goal.max_memory_bytes is not None
        return bool(has_limit and eager and eager.status is Status.OK and eager.peak_bytes is None)

    def beats_eager(self, result: Result) -> bool:
        merit = self.merit(result)
        return merit is not None and merit.verdict is Verdict.FASTER

    def ties(self, one: Result, other: Result) -> bool:
        ours, theirs = self.merit(one), self.merit(other)
        if ours is None or theirs is None:
            return False
        ratio = ours.over(theirs)
        return ratio.verdict is Verdict.NOISE or abs(math.log(ratio.value)) < self.tie_width

    def best_of(self, results: Iterable[Result]) -> Result | None:
        """The simplest of those that tie with the fastest. One that was timed again comes first."""
        timed = [result for result in results if result.speedup]
        if not timed:
            return None
        fastest = max(timed, key=self.score)
        return min(
            (result for result in timed if self.ties(fastest, result)),
            key=lambda each: (not each.repeats, each.candidate.complexity, -self.score(each)),
        )

    @cached_property
    def winner(self) -> Result | None:
        """None if eager has no result, or if nothing is known to fit in the memory."""
        if self.baseline is None or self.baseline.status is not Status.OK or self.memory_is_unknown:
            return None
        return self.best_of(self._contenders) or self._fallback

    @property
    def finalists(self) -> list[Result]:
        """Those that should be timed again now, the likeliest winner first."""
        # A high figure that is too uncertain to beat eager may become certain with more samples.
        hopeful = [r for r in self._eligible if not r.repeats and self.score(r) >= LUCK]
        contenders = sorted([*self._contenders, *hopeful], key=self.score, reverse=True)
        if not contenders:
            return []
        best = contenders[0]
        tied = [result for result in contenders if self.ties(best, result)]
        simplest = min(tied, key=lambda result: result.candidate.complexity)
        near = [r for r in contenders if LUCK * self.score(r) >= self.score(best)]
        # The user is told to change their own compile calls only if those lose side by side.
        own = [r for r in self._eligible if r.candidate.backend == BackendSpec(AS_WRITTEN)]
        chosen = {result.candidate: result for result in (simplest, best, *own, *near)}
        return [result for result in [*chosen.values()][:_MOST_FINALISTS] if _is_unsure(result)]

    @property
    def _fallback(self) -> Result | None:
        return self.baseline if self.baseline and self.fits(self.baseline) else None

    @property
    def _contenders(self) -> list[Result]:
        """Those that may win. If eager takes too much memory, they need not be faster than it."""
        return [r for r in self._eligible if self.beats_eager(r) or self._fallback is None]

    @property
    def _eligible(self) -> list[Result]:
        """Those that were checked and timed, and fit in the memory."""
        return [
            result
            for result in self.results
            if result is not self.baseline and result.speedup and result.unchecked is None
            if self.fits(result)
        ]


def _tie_width(results: Sequence[Result]) -> float:
    """How far apart two candidates may be by chance, going by how far repeats were from first runs.

    An interval shows only the noise within one process. On some machines processes differ more.
    """
    spreads = [
        abs(math.log(again.speedup.value / result.first.speedup.value))
        for result in results
        for again in result.repeats
        if again.speedup and result.first.speedup
    ]
    return min(_SPREADS_IN_A_TIE * statistics.median(spreads), _WIDEST_TIE) if spreads else 0.0


def _is_unsure(result: Result) -> bool:
    """Whether it has not been timed again, or that time disagreed with its first."""
    if not result.repeats:
        return True
    first, again = result.first.speedup, result.speedup
    disagree = bool(first and again and again.over(first).verdict is not Verdict.NOISE)
    return disagree and len(result.repeats) < _MOST_REPEATS
