"""A row for each candidate of a tuning: how it did, why it was tried, and why it won or lost."""

import math
from dataclasses import replace

from compiletui.nouns import capitalized, counted
from compiletui.profiling.analysis import wall_time
from compiletui.profiling.backends import ScopeName
from compiletui.profiling.profiles.cell import CellProfile
from compiletui.profiling.profiles.run import RunProfiles
from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.state import Status
from compiletui.profiling.records.tuning import TuningStage
from compiletui.profiling.speedup import Verdict
from compiletui.profiling.tuning import drift
from compiletui.profiling.tuning.search.facts import Result
from compiletui.profiling.tuning.search.ranking import Ranking
from compiletui.profiling.tuning.search.recipe import AUTOCAST, SCOPE
from compiletui.profiling.tuning.standings import Standings, TriedCandidate
from compiletui.profiling.tuning.unknown import cut_short, unknown_answer
from compiletui.profiling.views import gains
from compiletui.profiling.views.cells import snippet
from compiletui.profiling.views.runs import patch, trials
from compiletui.profiling.views.table import Column, Kind, View
from compiletui.profiling.views.units import duration, seconds, size
from compiletui.workloads.parameters import Mode

COLUMNS = (
    Column("winner", Kind.FLAG, "best", "Whether it is the answer, or the best so far."),
    Column("candidate", Kind.TEXT, "candidate", "What it compiles and changes, in words."),
    Column("backend", Kind.TEXT, "backend", "How it was compiled.", brief=False),
    Column("params", Kind.OBJECT, "parameters", "The values that it ran with.", brief=False),
    Column("status", Kind.TEXT, "status", "ok, or what became of the cell instead."),
    Column("check", Kind.TEXT, "check", "Whether its results matched eager's."),
    Column("eager_wall_us", Kind.MICROS, "eager", "The eager step that its speed-up is over."),
    Column("wall_us", Kind.MICROS, "step", "Time per step, back to back, with no profiler."),
    Column("speedup", Kind.RATIO, "speed-up", "Over eager with your own parameters."),
    Column("speedup_low", Kind.RATIO, "low", "The lower end of its interval.", brief=False),
    Column("speedup_high", Kind.RATIO, "high", "The upper end of its interval.", brief=False),
    Column("repeats", Kind.COUNT, "repeats", "How often it was timed again.", brief=False),
    Column("first_speedup", Kind.RATIO, "first", "Its speed-up in the search.", brief=False),
    Column("compile_s", Kind.SECONDS, "compile", "The calls that compiled."),
    Column("total_s", Kind.SECONDS, "total", "With --steps, compiling and that many steps."),
    Column("peak_bytes", Kind.BYTES, "peak", "Peak tensor memory in a step."),
    Column("reason", Kind.TEXT, "reason", "Why it won or lost, and why it was tried."),
    Column("cell", Kind.TEXT, "cell", "The name of its cell's folder.", brief=False),
    Column("code", Kind.TEXT, "code", "For the winner, the Python to paste.", brief=False),
)

_SCOPES = (
    '"whole model" compiles all that the workload calls. "modules only" compiles its outermost '
    "modules, and leaves the code around them, such as a loss, to eager."
)
_ENDINGS = {
    TuningStage.OUT_OF_TIME: Notice(
        "tuning-incomplete", "the budget left some things untried; `tune --resume` goes on"
    ),
    TuningStage.STOPPED: Notice(
        "tuning-incomplete", "the tuning was stopped early; `tune --resume` goes on"
    ),
}


def tuning(run: RunProfiles, selection: Selection) -> View:
    return of_standings(Standings(run.run), selection)


def of_standings(standings: Standings, selection: Selection | None = None) -> View:
    """The winner comes first, and the others follow by merit."""
    ranking, winner = standings.ranking, standings.winner
    shown = (selection or Selection()).matching([entry.cell for entry in standings.entries])
    entries = sorted(
        (entry for entry in standings.entries if entry.cell in shown),
        key=lambda entry: (entry is not winner, -ranking.score(entry.result)),
    )
    rows = [_row(entry, standings) for entry in entries]
    if standings.edits and selection in (None, Selection()):
        rows += [trials.row(result, standings) for result in standings.edits.results]
        rows.sort(key=lambda row: not row["winner"])
    view = View.of("tuning", COLUMNS, rows, _caption(standings), tuple(_warnings(standings)))
    if any(entry.result.candidate[SCOPE] == ScopeName.MODEL for entry in entries):
        return replace(view, footer=(_SCOPES,))
    return view


def _row(entry: TriedCandidate, standings: Standings) -> dict[str, object]:
    cell, result, ranking = entry.cell, entry.result, standings.ranking
    is_winner = result is ranking.winner and standings.patch is None
    is_baseline = result is ranking.baseline
    check = cell.check if result.first.status.measured and not is_baseline else None
    row: dict[str, object] = {
        "winner": is_winner,
        "candidate": result.candidate.title,
        "backend": cell.plan.backend,
        "params": cell.plan.params,
        "status": result.status.value,
        "check": "failed" if result.status is Status.WRONG else check and check.outcome.value,
        "repeats": len(result.repeats),
        "compile_s": ranking.compile_s(result),
        "total_s": ranking.total_s(result),
        "peak_bytes": result.peak_bytes,
        "reason": _reason(entry, standings),
        "cell": cell.plan.id,
        "code": snippet.of_candidate(entry, standings) if is_winner else None,
    }
    # Eager against itself is only a control: its speed-up is 1 by definition.
    gain = ranking.merit(result) if is_baseline else result.reported_speedup
    if result.status is Status.RUNNING and not is_baseline:
        # It is known before the cell has been profiled, although the cell cannot win until then.
        gain = result.first.speedup
    if gain and result.eager_us:
        row |= gains.columns(gain)
        row |= {"eager_wall_us": result.eager_us, "wall_us": result.eager_us / gain.value}
        first = result.first.speedup
        row["first_speedup"] = first.value if first and not is_baseline else None
    return row


def _reason(entry: TriedCandidate, standings: Standings) -> str:
    reason = f"{capitalized(_outcome(entry, standings))}."
    if entry.result is not standings.ranking.baseline:
        reason += f" Tried because {entry.trial.why}."
    return reason


def _outcome(entry: TriedCandidate, standings: Standings) -> str:
    result, ranking = entry.result, standings.ranking
    if not result.status.finished:
        return entry.cell.state.phase or "queued"
    if standings.is_being_repeated(entry):
        return "a finalist, being timed again"
    if result is not ranking.winner:
        outcome = _why_it_lost(result, standings)
        is_slower = ranking.winner and result.speedup and not ranking.ties(ranking.winner, result)
        if entry.trial.diagnosis and is_slower:
            outcome += f". {entry.trial.diagnosis.rstrip('.')}"
        return outcome
    if standings.patch:
        return "the baseline" if result is ranking.baseline else "the patch is as fast, or faster"
    if unknown_answer(standings):
        return "the baseline; whether anything beats it is unknown"
    so_far = "" if standings.stage.has_ended else "so far, "
    return so_far + _why_it_won(result, ranking)


def _why_it_won(result: Result, ranking: Ranking) -> str:
    if result is ranking.baseline and ranking.goal.steps:
        steps = counted(ranking.goal.steps, "step")
        return f"nothing that qualifies repays its compile time in {steps}"
    if result is ranking.baseline:
        return "nothing that qualifies beats it beyond noise"
    is_tied = any(
        ranking.score(other) > ranking.score(result) and ranking.ties(other, result)
        for other in ranking.results
    )
    return "the simplest of those that tie for best" if is_tied else "the best that qualifies"


def _why_it_lost(result: Result, standings: Standings) -> str:
    ranking = standings.ranking
    merit, winner, limit = ranking.merit(result), ranking.winner, ranking.goal.max_memory_bytes
    if merit is None:
        when = " when it was timed again" if result.decisive is not result.first else ""
        if result.status is Status.CANCELLED:
            return result.decisive.error or "cancelled"
        if result.first.status is Status.TIMEOUT:
            return f"timeout: {result.first.error}; a larger budget would give it longer"
        return f"{result.status}{when}: {result.decisive.error or 'it has no timing'}"
    if limit is not None and not ranking.fits(result):
        if result.peak_bytes is None:
            return "its memory could not be measured, so may be over --max-memory"
        return f"it needs {size(result.peak_bytes)} of memory, over the limit of {size(limit)}"
    if result is ranking.baseline:
        return "the baseline"
    if result.unchecked:
        return f"not verified, so it cannot win: {result.unchecked}"
    has_faster_step = result.speedup and result.speedup.verdict is Verdict.FASTER
    if has_faster_step and merit.verdict is not Verdict.FASTER:
        return f"{counted(ranking.goal.steps or 0, 'step')} would not repay its compile time"
    if winner is None or winner is ranking.baseline or merit.verdict is not Verdict.FASTER:
        is_slower = merit.verdict is Verdict.SLOWER
        return f"{gains.in_words(merit)} than eager" if is_slower else "within noise of eager"
    return _against_the_winner(result, winner, standings)


def _against_the_winner(result: Result, winner: Result, standings: Standings) -> str:
    ranking = standings.ranking
    if result is drift.winner_by_step_time(standings):
        return f"it would win by step time, but not by speed-up: {_step_times(result, winner)}"
    if not ranking.ties(winner, result):
        return f"the best is {ranking.score(winner) / ranking.score(result):.2f}x as fast"
    if drift.differs_by_step_time(standings, result):
        return f"it ties with the best by speed-up only: {_step_times(result, winner)}"
    is_more_complex = result.candidate.complexity > winner.candidate.complexity
    simpler = ", which is simpler" if is_more_complex else ""
    ours, theirs = ranking.merit(result), ranking.merit(winner)
    assert ours is not None
    assert theirs is not None
    ratio = ours.over(theirs)
    if ratio.verdict is Verdict.NOISE:
        return f"within noise of the best{simpler}"
    return (
        f"it ties with the best{simpler}: it measured {gains.factor(ratio) - 1:.1%} "
        f"{ratio.verdict}, but here two processes can differ by {math.expm1(ranking.tie_width):.1%}"
        " by chance, which their intervals do not show"
    )


def _step_times(result: Result, winner: Result) -> str:
    step, best, eager, eager_of_best = (
        duration(micros or 0.0)
        for micros in (result.wall_us, winner.wall_us, result.eager_us, winner.eager_us)
    )
    return (
        f"its step took {step} and the best's {best}, "
        f"while eager took {eager} and {eager_of_best} beside them"
    )


def _caption(standings: Standings) -> str:
    winner, ranking = standings.winner, standings.ranking
    best = "Best" if standings.stage.has_ended else "Best so far"
    if standings.patch:
        return f"{best}: a patch. {patch.headline(standings.patch)}"
    if winner is None:
        return "No winner" if standings.stage.has_ended else "Measuring eager"
    if unknown := unknown_answer(standings):
        next_step = unknown.next_step(standings.run.plan.id)
        return f"The answer is unknown: {unknown.reason}. {next_step}".rstrip()
    result, gain = winner.result, winner.result.speedup
    caption = f"{best}: {result.candidate.title}"
    if gain and result is not ranking.baseline:
        caption += f", {gain.value:.2f}x eager with your own settings"
        caption += ", timed again in a fresh process" if result.repeats else ""
    if (total_s := ranking.total_s(result)) and ranking.goal.steps:
        caption += f"; {seconds(total_s)} for {counted(ranking.goal.steps, 'step')} in all"
    if late := cut_short(standings):
        caption += f"; {counted(len(late), 'other candidate')} ran out of time"
    return caption


def _warnings(standings: Standings) -> list[Notice]:
    ranking, winner, script = standings.ranking, standings.winner, standings.run.plan.script
    found = list(script.discarded.notices) if script else []
    if standings.tuning.error:
        found.append(Notice("tuning-failed", standings.tuning.error))
    if standings.edits and standings.stage.has_ended:
        found += patch.warnings(standings)
    if standings.stage in _ENDINGS:
        found.append(_ENDINGS[standings.stage])
    if ranking.memory_is_unknown:
        message = "this job's memory could not be measured, so tune it without --max-memory"
        found.append(Notice("memory-unknown", message))
    if winner is None or standings.patch or not standings.stage.has_ended:
        return found
    title, params = winner.result.candidate.title, winner.cell.plan.params
    if winner.result is not ranking.baseline:
        if not winner.result.repeats:
            message = f"{title} was not timed again, and the best of many figures is often too high"
            found.append(Notice("not-retimed", message))
        if winner.result.candidate[AUTOCAST] == "float16" and params.get("mode") == Mode.TRAIN:
            message = "training in float16 needs a GradScaler, which was not part of the step"
            found.append(Notice("needs-loss-scaling", message))
        own = (*winner.cell.state.warnings, *wall_time.timing_warnings(CellProfile(winner.cell)))
        found += [Notice(each.code, f"{title}: {each.message}") for each in dict.fromkeys(own)]
    if other := drift.winner_by_step_time(standings):
        message = (
            f"{other.candidate.title} may be better: {_step_times(other, winner.result)}; "
            "tune again on a quiet machine, or time both in your job"
        )
        found.append(Notice("ranking-uncertain", message))
    unchecked = [r for r in ranking.results if r.unchecked and ranking.beats_eager(r)]
    fastest = max(unchecked, key=ranking.score, default=None)
    if fastest and fastest.speedup and ranking.score(fastest) > ranking.score(winner.result):
        message = (
            f"{fastest.candidate.title} gave {fastest.speedup.value:.2f}x, but is not verified: "
            f"{fastest.unchecked}; its `snippet` view has its code"
        )
        found.append(Notice("unverified-candidate", message))
    return found
