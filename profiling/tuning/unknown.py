"""Whether a tuning that eager leads has shown that nothing is faster, or has no answer."""

import math
from dataclasses import dataclass

from compiletui.nouns import counted
from compiletui.profiling.records.state import Status
from compiletui.profiling.records.tuning import TuningStage
from compiletui.profiling.tuning.search.facts import Result
from compiletui.profiling.tuning.search.schedule import budget_to_retry_s
from compiletui.profiling.tuning.standings import Standings

_ROUND_S = 10


@dataclass(frozen=True)
class UnknownAnswer:
    """Why it is not known whether anything beats eager."""

    reason: str
    budget_s: int | None = None
    """The budget with which to resume, if more time is what it lacks."""

    def next_step(self, run: str) -> str:
        if self.budget_s is None:
            return ""
        command = f"compiletui tune --resume {run} --budget {self.budget_s}"
        return f"It needs about {self.budget_s} s more: `{command}`"


def unknown_answer(standings: Standings) -> UnknownAnswer | None:
    """None if a candidate leads, or if the candidates were all measured and lost."""
    ranking, stage = standings.ranking, standings.stage
    if ranking.winner is None or ranking.winner is not ranking.baseline or standings.patch:
        return None
    if not stage.has_ended and standings.edits and standings.edits.leader:
        return UnknownAnswer("some edits are faster, but have not been checked yet")
    if not stage.has_ended:
        return UnknownAnswer("the tuning is still going, and nothing has beaten eager so far")
    if stage is TuningStage.FAILED:
        return UnknownAnswer("the tuning failed before anything had beaten eager")
    candidates = [result for result in ranking.results if result is not ranking.baseline]
    measured = sum(result.first.status.measured for result in candidates)
    late, edits = cut_short(standings), standings.edits
    if edits:
        measured += sum(result.speedup is not None for result in edits.results)
    has_gained = edits and edits.leader and any(r.gains(edits.goal) for r in edits.results)
    if has_gained and not standings.is_complete:
        reason = "some edits were faster, but the budget ended before they were verified"
        return UnknownAnswer(reason, _needed_budget_s(standings, late))
    if edits and stage is TuningStage.OUT_OF_TIME and edits.has_yet_to_compile:
        reason = "the budget ran out before compiling could be measured"
        return UnknownAnswer(reason, _needed_budget_s(standings, late))
    if edits and not standings.is_complete and any(r.is_inconclusive for r in edits.results):
        reason = "the machine was too noisy to tell whether some edits are faster"
        return UnknownAnswer(reason, math.ceil(standings.tuning.budget_s))
    if stage is TuningStage.COMPLETE and not late:
        return None if measured else UnknownAnswer("no candidate could be measured")
    if stage is TuningStage.STOPPED:
        cause = "the tuning was stopped"
    elif late:
        cause = f"{counted(len(late), 'candidate')} ran out of time"
    else:
        cause = "the budget ran out"
    progress = f"the {counted(measured, 'candidate')} measured did not beat eager"
    reason = f"{cause}, and {progress if measured else 'no candidate was measured'}"
    return UnknownAnswer(reason, _needed_budget_s(standings, late))


def cut_short(standings: Standings) -> list[Result]:
    """The candidates that might have won in more time.

    Given a number of steps, one whose compile outlasted the leader's whole job has lost.
    """
    ranking = standings.ranking
    job_s = ranking.total_s(ranking.winner) if ranking.winner else None
    return [
        result
        for result in ranking.results
        if result.first.status in (Status.TIMEOUT, Status.CANCELLED)
        if job_s is None or result.preparing_s < job_s
    ]


def _needed_budget_s(standings: Standings, late: list[Result]) -> int:
    """Enough to try the slowest candidate again, and twice a budget that proved too short."""
    budget_s = standings.tuning.budget_s
    if standings.stage is not TuningStage.STOPPED:
        budget_s *= 2
    needed_s = max([budget_s, *map(budget_to_retry_s, late)])
    return _ROUND_S * math.ceil(needed_s / _ROUND_S)
