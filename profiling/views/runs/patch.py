"""The patch that a script's tuning hands over, with a row for each edit."""

from compiletui.errors import UsageError
from compiletui.nouns import counted
from compiletui.profiling.analysis import wall_time
from compiletui.profiling.analysis.text import duration, file_and_line
from compiletui.profiling.profiles.cell import CellProfile
from compiletui.profiling.profiles.run import RunProfiles
from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.records.measurements import Outcome
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.patches.search import ExpectedGain, OfferedEdit
from compiletui.profiling.records.state import Status
from compiletui.profiling.runs.run import Run
from compiletui.profiling.runs.versions.result import VersionsResult
from compiletui.profiling.speedup import Verdict
from compiletui.profiling.tuning.patches.knowledge import EditKnowledge
from compiletui.profiling.tuning.patches.results import PatchResult
from compiletui.profiling.tuning.standings import Standings
from compiletui.profiling.views.table import Column, Kind, View, location_columns

_SHARING = ("cpu-shared", "gpu-shared")
_PRECISION_FOR = {"tf32-off": "tf32", "low-precision-unused": "bfloat16"}
COLUMNS = (
    Column("where", Kind.TEXT, "where", "The line that it is about."),
    Column("title", Kind.TEXT, "edit", "What it changes."),
    Column("speedup", Kind.RATIO, "speed-up", "On top of the other edits, if it was timed alone."),
    Column("reason", Kind.TEXT, "reason", "Why it helps, and why it is safe."),
    Column("name", Kind.TEXT, "name", "What `tune --resume RUN --without` takes."),
    Column("file", Kind.TEXT, "file", "That line's file.", brief=False),
    Column("line", Kind.COUNT, "number", "That line's number.", brief=False),
    Column("diff", Kind.TEXT, "diff", "Of this edit alone, with secrets masked.", brief=False),
)


def patch(run: RunProfiles, selection: Selection) -> View:
    selection.matching(run.cells)  # It refuses a choice that the run does not have.
    return of_standings(Standings(run.run))


def of_standings(standings: Standings) -> View:
    known = standings.edits
    if known is None:
        raise UsageError(why_none(standings))
    shown = known.answer or known.unverified
    rows = [_row(known.offered[name], known) for name in (shown.trial.edits if shown else ())]
    caption = headline(shown) if shown else f"There is no patch: {why_none(standings)}"
    return View.of("patch", COLUMNS, rows, caption, tuple(warnings(standings)))


def _row(edit: OfferedEdit, known: EditKnowledge) -> dict[str, object]:
    alone = known.own_trial(edit.name)
    speedup = alone.speedup.value if alone and alone.speedup else None
    return vars(edit) | location_columns(edit.location) | {"speedup": speedup}


def headline(result: PatchResult) -> str:
    assert result.speedup is not None
    assert result.walls_us is not None
    before, after = map(duration, result.walls_us)
    gain = f"{result.speedup.value:.2f}x faster: {before} to {after}"
    if result.speedup.verdict is not Verdict.FASTER:
        gain = f"No faster: {before} to {after}"
    edits, check = counted(len(result.trial.edits), "edit"), result.check
    if check is None or not result.has_passed:
        return f"{gain}, with {edits}. It is NOT verified: {_why_unverified(result)}"
    same = "Trains the same" if check.trains else "Gives the same results"
    within = f", with {' and '.join(result.allowed)} allowed" if result.allowed else ""
    return f"{gain}, with {edits}. {same} over {counted(check.steps, 'step')}{within}"


def _why_unverified(result: PatchResult) -> str:
    if result.check:
        return result.check.reason
    return "the budget ended before it had been through the whole of `compare`"


def why_none(standings: Standings) -> str:
    """A clause on why the tuning has no patch."""
    known = standings.edits
    if standings.run.plan.script is None:
        return "a workload has no script to edit; the `snippet` view has its code"
    if known is None:
        return "the script's own edits have not been tried"
    if known.search.obstacle and not known.results:
        return known.search.obstacle
    if not standings.stage.has_ended:
        return "none has been checked yet"
    if not known.search.offered:
        return "no edit that compiletui can write applies to this script"
    if not standings.is_complete and any(result.is_inconclusive for result in known.results):
        return "the machine was too noisy to tell whether some edits are faster"
    if any(result.was_cut_short for result in known.results) or not standings.is_complete:
        return "the tuning ended before any had gained and been checked"
    if not known.results:
        return "the script's plan calls for none of the edits that could be written"
    if any(result.is_rejected for result in known.results):
        return "what was faster did not pass its check"
    return "no edit made the step faster, beyond noise"


def warnings(standings: Standings) -> list[Notice]:
    """How far to trust its figures, and what is not in the patch but is worth knowing."""
    known = standings.edits
    assert known is not None
    found = _timing_warnings(standings, known)
    if result := known.unverified:
        message = f"this patch is not verified: {_why_unverified(result)}"
        found.append(Notice("unverified-patch", message))
    if known.answer and known.answer.check and known.answer.check.method:
        message = f"to check this patch, the job was changed: {known.answer.check.method}"
        found.append(Notice("check-method", message))
    found += _compile_warnings(known)
    for result in known.results:
        if rejection := _why_rejected(result, known):
            found.append(Notice("rejected-edit", rejection))
    for edit in known.search.offered:
        alone = known.own_trial(edit.name)
        if edit.in_words and alone and alone.speedup and alone.gains(known.goal):
            message = (
                f"{edit.in_words} That measured {alone.speedup.value:.2f}x, and is not checked"
            )
            found.append(Notice("unwritten-edit", message))
    answered = {code for edit in known.search.offered for code in edit.answers}
    for row in known.plan:
        if row.code not in answered:
            action = ", at ".join(filter(None, (row.action, file_and_line(row.location))))
            obstacle = _why_unwritten(row, known)
            message = f"{action}: the plan expects {row.speedup:.2f}x, but {obstacle}"
            found.append(Notice("unwritten-edit", message))
    return found


def _timing_warnings(standings: Standings, known: EditKnowledge) -> list[Notice]:
    """Those of the patch. With none, those that may have hidden a gain in any trial."""
    shown = known.answer or known.unverified
    timed = [shown] if shown else [result for result in known.results if result.speedup]
    found: dict[str, Notice] = {}
    for result in timed:
        trial = VersionsResult.read(Run(standings.run.folder.trial(result.number).path))
        notices = wall_time.timing_warnings(CellProfile(trial.after))
        found |= {each.code: each for each in notices if shown or each.code in _SHARING}
    return list(found.values())


def _compile_warnings(known: EditKnowledge) -> list[Notice]:
    """Any trial may have found its graphs in the cache, so even the longest is a lower bound."""
    edits = known.answer.trial.edits if known.answer and not known.goal.steps else ()
    compiling = {name for name in edits if known.offered[name].backend}
    if not compiling:
        return []
    longest_s = max(r.compiles_s[1] for r in known.results if compiling & set(r.trial.edits))
    message = (
        f"with this patch the job first compiles, for {longest_s:.0f} s or more, which the "
        "speed-up leaves out; for a short job, tune with --steps"
    )
    return [Notice("compiles-first", message)]


def _why_unwritten(row: ExpectedGain, known: EditKnowledge) -> str:
    for refusal in known.search.refused:
        if row.code in refusal.answers:
            return refusal.reason
    precision = _PRECISION_FOR.get(row.code)
    if precision and precision not in known.goal.allow:
        return f"that changes the arithmetic, so it needs `--allow {precision}`"
    return "no edit does that for you"


def _why_rejected(result: PatchResult, known: EditKnowledge) -> str | None:
    """If this trial has shown one edit to be at fault."""
    names = known.suspects(result) if result.is_rejected else result.trial.tries
    has_crashed = result.status is Status.FAILED and not result.trial.error
    if len(names) != 1 or not (result.is_rejected or has_crashed):
        return None
    cause = f"with it, {result.error}"
    if result.base_failed:
        cause = f"it could not be tried, since the script failed without it: {result.error}"
    elif result.check and result.check.outcome is Outcome.FAILED:
        cause = f"from step {result.check.first_step}, {result.check.reason}"
    elif result.check and not result.has_passed:
        cause = f"it could not be checked: {result.check.reason}"
    return f"{names[0]} is left out: {cause}"


def as_python(result: PatchResult, run_id: str) -> str:
    """For where a tuning gives code to paste. It is only comments, since a patch is not pasted."""
    command = f"compiletui export {run_id} -o faster.patch"
    lines = [f"{headline(result)}.", f"`{command}` writes this patch.", ""]
    lines += result.trial.diff.splitlines()
    return "".join(f"# {line}".rstrip() + "\n" for line in lines)
