"""How long a trial will take."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from compiletui.profiling.records.patches.search import PatchTrial
from compiletui.profiling.records.versions.room import ROOM_FOR_ALL
from compiletui.profiling.tuning.patches.knowledge import EditKnowledge, Edits
from compiletui.profiling.tuning.patches.results import PatchResult

_CACHED = 0.4
"""The share of a compile that is left once its graphs are in the cache, until that is measured."""


@dataclass(frozen=True)
class TrialCosts:
    """Estimates from the baseline's launch, corrected by how far off they have been so far."""

    start_s: float
    """From starting the script to its first timed step."""
    measuring_s: float
    checked_steps_s: float
    """The time of the steps that a check compares."""
    launches_at_once: int = 1
    compiles_itself: bool = False
    """Any edit may then cost a whole compile, which no estimate foresees."""
    has_slow_steps: bool = False
    """Whether the check had to be shortened to fit the budget, which then holds few trials."""

    def of(self, trial: PatchTrial, known: EditKnowledge) -> float:
        rest_s = self._correction(known) * self._guess_s(trial, known.results)
        timed = _timed_edits(known.results)
        edited_s = _compile_s(trial.edits, timed, known)
        if not trial.is_checked:
            return rest_s + self._compiling_s((_compile_s(trial.base, timed, known), edited_s))
        # A check compiles too. Only a timed launch has our additions to the cache's keys, so
        # neither finds the other's graphs.
        both_s = _compile_s(trial.edits, _checked_edits(known.results), known), edited_s
        return rest_s + (max(both_s) if self.launches_at_once >= ROOM_FOR_ALL else sum(both_s))

    def _compiling_s(self, compiles_s: Sequence[float]) -> float:
        return max(compiles_s) if self.launches_at_once > 1 else sum(compiles_s)

    def _correction(self, known: EditKnowledge) -> float:
        """How many times as long as their guesses the trials have taken, apart from compiling."""
        ratios = []
        for result in known.results:
            trial, earlier = result.trial, known.results[: result.number]
            if result.speedup and trial.finished and not _hides_a_compile(result, known):
                rest_s = trial.finished - trial.started - self._compiling_s(result.compiles_s)
                attempts = result.check.attempts if result.check else None
                ratios.append(max(rest_s, 0.0) / self._guess_s(trial, earlier, attempts))
        return statistics.median(ratios) if ratios else 1.0

    def _guess_s(
        self, trial: PatchTrial, earlier: Sequence[PatchResult], attempts: int | None = None
    ) -> float:
        room = self.launches_at_once
        starting_s, checking_s = math.ceil(2 / room) * self.start_s, 0.0
        if trial.is_checked:
            if room >= ROOM_FOR_ALL:
                starting_s, room = 0.0, room - 2
            rounds = _rounds_of_launches(earlier, attempts, room)
            checking_s = rounds * (self.start_s + self.checked_steps_s)
        return starting_s + checking_s + 2 * self.measuring_s


def _rounds_of_launches(earlier: Sequence[PatchResult], attempts: int | None, room: int) -> int:
    """How many launches a check runs one after another, if `room` of them can run at once.

    A new attempt runs both versions and then a control. An attempt that an earlier check has made
    runs only the edited version again. Without `attempts`, it makes as many as the earlier checks.
    """
    made = max((result.check.attempts for result in earlier if result.check), default=0)
    attempts = attempts or max(made, 1)
    repeated = min(attempts, made)
    return math.ceil(repeated / room) + (attempts - repeated) * (math.ceil(2 / room) + 1)


def _timed_edits(results: Sequence[PatchResult]) -> set[str]:
    return {name for result in results if result.speedup for name in result.trial.edits}


def _checked_edits(results: Sequence[PatchResult]) -> set[str]:
    return {name for result in results if result.check for name in result.trial.edits}


def _hides_a_compile(result: PatchResult, known: EditKnowledge) -> bool:
    """Whether its check had no cache to use. Only the timed launches' compiles are measured."""
    new = set(result.trial.edits) - _checked_edits(known.results[: result.number])
    return result.trial.is_checked and not known.compiling_edits.isdisjoint(new)


def _compile_s(edits: Edits, cached: set[str], known: EditKnowledge) -> float:
    """Given a number of steps, every trial compiles from an empty cache."""
    total_s = 0.0
    for name in known.compiling_edits.intersection(edits):
        measured = [r.compiles_s[1] for r in known.results if r.speedup and name in r.trial.edits]
        cold_s = max(measured, default=known.offered[name].compile_s)
        is_cached = name in cached and not known.goal.steps
        total_s += min([_CACHED * cold_s, *measured]) if is_cached else cold_s
    return total_s
