"""The rows of the tuning view for the trials of a script's edits."""

from compiletui.nouns import capitalized, counted
from compiletui.profiling.backends import AS_WRITTEN
from compiletui.profiling.records.measurements import Outcome
from compiletui.profiling.records.state import Status
from compiletui.profiling.speedup import Verdict
from compiletui.profiling.tuning.patches.knowledge import EditKnowledge, Edits
from compiletui.profiling.tuning.patches.results import PatchResult
from compiletui.profiling.tuning.standings import Standings
from compiletui.profiling.views import gains
from compiletui.profiling.views.runs import patch
from compiletui.profiling.views.units import size
from compiletui.profiling.views.versions import check_progress


def row(result: PatchResult, standings: Standings) -> dict[str, object]:
    """Only a trial against the untouched script has a speed-up. Another's is in its reason."""
    known, trial, is_winner = standings.edits, result.trial, result is standings.patch
    assert known is not None
    backends = filter(None, (known.offered[name].backend for name in trial.edits))
    found: dict[str, object] = {
        "winner": is_winner,
        "candidate": candidate(result, known),
        "backend": next(backends, AS_WRITTEN),
        "params": {"trial": result.number},
        "status": result.status.value,
        "check": result.check.outcome.value if result.check else None,
        "repeats": 0,
        "compile_s": result.compiles_s[1] or None,
        "peak_bytes": result.peak_bytes,
        "reason": f"{capitalized(outcome(result, standings))}. Tried because {trial.why}.",
        "code": patch.as_python(result, standings.run.plan.id) if is_winner else None,
    }
    if result.speedup and result.walls_us:
        found["wall_us"] = result.walls_us[1]
        if steps := known.goal.steps:
            found["total_s"] = result.compiles_s[1] + steps * result.walls_us[1] / 1e6
    if result.speedup and result.walls_us and not trial.base:
        found |= gains.columns(result.speedup)
        found["eager_wall_us"] = result.walls_us[0]
    return found


def candidate(result: PatchResult, known: EditKnowledge) -> str:
    """Such as `14 workers`, or `a fused optimizer, on top of 2 edits`."""
    trial = result.trial
    added = title(tuple(name for name in trial.edits if name not in trial.base), known)
    kept = [name for name in trial.base if name in trial.edits]
    return f"{added}, on top of {counted(len(kept), 'edit')}" if kept else added


def title(edits: Edits, known: EditKnowledge) -> str:
    return ", ".join(known.offered[name].title for name in edits)


def progress(result: PatchResult) -> str | None:
    """How far its check has come, while the trial runs."""
    if result.check_run:
        return check_progress.in_words(result.check_run)
    if result.status is Status.RUNNING and result.has_passed:
        return "the check has passed, and the timing begins"
    return None


def outcome(result: PatchResult, standings: Standings) -> str:
    known, check, trial = standings.edits, result.check, result.trial
    assert known is not None
    if result.status is Status.RUNNING:
        return progress(result) or result.error or "starting"
    if check and check.outcome is Outcome.FAILED:
        return f"it trains differently: from step {check.first_step}, {check.reason}"
    if result.speedup is None and check and not result.has_passed:
        return f"it could not be checked: {check.reason}"
    if result.status is Status.CANCELLED:
        return "it was stopped before it had been timed"
    if result.was_cut_short:
        return result.error or "it ran out of time"
    if result.base_failed:
        return f"the script that it was to be compared with failed: {result.error}"
    if result.speedup is None:
        return f"{result.status}: {result.error or 'it has no timing'}"
    gain = result.speedup
    measured = gains.in_words(gain, f"within noise, from {gain.low:.2f}x to {gain.high:.2f}x")
    if trial.base:
        measured += f", against {title(trial.base, known)}"
    if not result.fits(known.goal):
        memory = size(result.peak_bytes) if result.peak_bytes else "an unknown amount"
        return f"{measured}, but it needs {memory} of memory, against --max-memory"
    if gain.verdict is Verdict.FASTER and not result.gains(known.goal):
        return f"{measured}, which would not repay its compile time"
    if check is None:
        return measured
    if known.adds_nothing(result) and result.gains(known.goal):
        return f"{measured}, but it is not clearly faster than a smaller patch"
    if result.has_passed:
        return f"{measured}, and it passed its check"
    return f"{measured}, but it is not verified: {check.reason}"
