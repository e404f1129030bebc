"""How long a trial will take."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from compiletui.profiling.records.patches.search import PatchTrial
from compiletui.profiling.records.versions.request import USUAL_STEPS
from compiletui.profiling.tuning.patches.knowledge import EditKnowledge, Edits
from compiletui.profiling.tuning.patches.results import PatchResult

_CACHED = 0.4
"""The share of a compile that is left once its graphs are in the cache."""
_CHECK_LAUNCHES = 5
"""Both versions, and three controls. Later checks find all but the edited one's on disk."""


@dataclass(frozen=True)
class TrialCosts:
    """Estimates from the baseline's launch, corrected by how far off they have been so far."""

    start_s: float
    """From starting the script to its first timed step."""
    measuring_s: float
    step_s: float
    launches_at_once: int = 1
    """Within one trial."""

    def of(self, trial: PatchTrial, known: EditKnowledge) -> float:
        compiles_s = [_compile_s(edits, known) for edits in (trial.base, trial.edits)]
        if trial.is_checked:
            compiles_s[0] = _CACHED * compiles_s[1]  # The check compiles the edited one too.
        compiling_s = max(compiles_s) if self.launches_at_once > 1 else sum(compiles_s)
        return self._correction(known) * self._guess_s(trial, known.results) + compiling_s

    def _correction(self, known: EditKnowledge) -> float:
        ratios = []
        for result in known.results:
            trial, earlier = result.trial, known.results[: result.number]
            if result.speedup and trial.finished and not _compile_s(trial.edits, known):
                ratios.append((trial.finished - trial.started) / self._guess_s(trial, earlier))
        return statistics.median(ratios) if ratios else 1.0

    def _guess_s(self, trial: PatchTrial, earlier: Sequence[PatchResult]) -> float:
        seconds = math.ceil(2 / self.launches_at_once) * self.start_s + 2 * self.measuring_s
        if trial.is_checked:
            launches = 1 if any(result.check for result in earlier) else _CHECK_LAUNCHES
            rounds = math.ceil(launches / self.launches_at_once)
            seconds += rounds * (self.start_s + USUAL_STEPS * self.step_s)
        return seconds


def _compile_s(edits: Edits, known: EditKnowledge) -> float:
    """Given a number of steps, every trial compiles from an empty cache."""
    total_s = 0.0
    for name in (name for name in edits if known.offered[name].backend):
        measured = [r.compiles_s[1] for r in known.results if r.speedup and name in r.trial.edits]
        share = _CACHED if measured and not known.goal.steps else 1.0
        total_s += share * max(measured, default=known.offered[name].compile_s)
    return total_s
