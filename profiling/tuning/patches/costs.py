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
"""The share of a compile that is left once its graphs are in the cache."""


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
        compiles_s = [_compile_s(edits, known) for edits in (trial.base, trial.edits)]
        if trial.is_checked:
            compiles_s[0] = _CACHED * compiles_s[1]  # The check compiles the edited one too.
        guess_s = self._guess_s(trial, known.results)
        return self._correction(known) * guess_s + self._compiling_s(compiles_s)

    def _compiling_s(self, compiles_s: Sequence[float]) -> float:
        return max(compiles_s) if self.launches_at_once > 1 else sum(compiles_s)

    def _correction(self, known: EditKnowledge) -> float:
        """How many times as long as their guesses the trials have taken, apart from compiling."""
        ratios = []
        for result in known.results:
            trial, earlier = result.trial, known.results[: result.number]
            if result.speedup and trial.finished and not _hides_a_compile(result, known):
                rest_s = trial.finished - trial.started - self._compiling_s(result.compiles_s)
                ratios.append(max(rest_s, 0.0) / self._guess_s(trial, earlier))
        return statistics.median(ratios) if ratios else 1.0

    def _guess_s(self, trial: PatchTrial, earlier: Sequence[PatchResult]) -> float:
        room = self.launches_at_once
        starting_s, checking_s = math.ceil(2 / room) * self.start_s, 0.0
        if trial.is_checked:
            if room >= ROOM_FOR_ALL:
                starting_s, room = 0.0, room - 2
            # The first check runs both versions and then a control. Later ones find two on disk.
            is_first = not any(result.check for result in earlier)
            rounds = math.ceil(2 / room) + 1 if is_first else 1
            checking_s = rounds * (self.start_s + self.checked_steps_s)
        return starting_s + checking_s + 2 * self.measuring_s


def _hides_a_compile(result: PatchResult, known: EditKnowledge) -> bool:
    """Whether its check filled the cache. Only the timed launches' compiles are measured."""
    compiled = {name for each in known.results[: result.number] for name in each.trial.edits}
    new = (name for name in result.trial.edits if name not in compiled)
    return result.trial.is_checked and any(known.offered[name].backend for name in new)


def _compile_s(edits: Edits, known: EditKnowledge) -> float:
    """Given a number of steps, every trial compiles from an empty cache."""
    total_s = 0.0
    for name in (name for name in edits if known.offered[name].backend):
        measured = [r.compiles_s[1] for r in known.results if r.speedup and name in r.trial.edits]
        share = _CACHED if measured and not known.goal.steps else 1.0
        total_s += share * max(measured, default=known.offered[name].compile_s)
    return total_s
