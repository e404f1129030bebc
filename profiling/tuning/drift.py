"""Finds where eager's drift between processes makes speed-ups and step times disagree."""

from compiletui.profiling.speedup import NOISE_FLOOR
from compiletui.profiling.tuning.search.facts import Result
from compiletui.profiling.tuning.standings import Standings


def differs_by_step_time(standings: Standings, result: Result) -> bool:
    """Whether it does not tie with the winner by step time, and eager drifted between the two."""
    ranking, by_step = standings.ranking, standings.ranking_by_step_time
    winner = ranking.winner
    # Only timing in alternation can compare a candidate with eager.
    if winner is None or ranking.baseline in (winner, result):
        return False
    ours, winners = by_step.find(result.candidate), by_step.find(winner.candidate)
    if not (ours and winners and result.eager_us and winner.eager_us):
        return False
    has_drifted = abs(result.eager_us / winner.eager_us - 1) > NOISE_FLOOR
    return has_drifted and not by_step.ties(ours, winners)


def winner_by_step_time(standings: Standings) -> Result | None:
    """Another candidate that clearly wins if it was the host that drifted, and not the GPU."""
    winner, best = standings.ranking.winner, standings.ranking_by_step_time.winner
    result = standings.ranking.find(best.candidate) if best else None
    if not (winner and winner.wall_us and result and result.wall_us):
        return None
    is_shorter = result.wall_us < winner.wall_us
    return result if is_shorter and differs_by_step_time(standings, result) else None
