"""Writing a tuning's patch, or a recording's cures, to a file."""

import contextlib
import shlex
from pathlib import Path

from compiletui.errors import UsageError
from compiletui.nouns import counted
from compiletui.profiling.records.patches.cures import TriedCures
from compiletui.profiling.runs.run import Cell, Run
from compiletui.profiling.sources.runs import RunSource
from compiletui.profiling.trace.output import writing
from compiletui.profiling.tuning.patches.results import PatchResult
from compiletui.profiling.tuning.standings import Standings
from compiletui.profiling.views.runs import patch

ENDINGS = (".patch", ".diff")
_FILES_HAVE_CHANGED = (
    "the patch has lines that the run keeps masked, so it is made again from your files, and "
    "those have changed or are not here"
)


def export_patch(source: RunSource, out: Path, force: bool, trial: int | None = None) -> list[str]:
    """Returns the sentences that go with it. By default it is the tuning's answer."""
    if not source.is_tuning:
        return _export_cures(source.run, out, force)
    standings = Standings(source.run)
    result = _chosen(standings, trial)
    diff = _from_the_users_files(source, standings, result) if result.trial.is_masked else None
    with writing(out, force=force) as file:
        file.write(diff or result.trial.diff.encode())
    return [f"{patch.headline(result)}.", _how_to_apply(out, result.trial.folder)]


def _how_to_apply(out: Path, folder: str) -> str:
    command = shlex.join(["git", "apply", str(out.absolute())])
    return f"To apply it, run in {folder or 'the folder of the script'}: {command}"


def _export_cures(run: Run, out: Path, force: bool) -> list[str]:
    for cell in run.cells():
        tried = cell.folder.cures.read()
        if tried and tried.passed:
            diff = _cures_from_the_users_files(run, cell, tried) if tried.is_masked else None
            with writing(out, force=force) as file:
                file.write(diff or tried.diff.encode())
            held = f"It holds {counted(len(tried.passed), 'cure')}, checked together but not timed."
            return [held, _how_to_apply(out, tried.folder)]
    raise UsageError(
        "only a tuning has a patch, or a recording with a cure that passed; "
        "`compiletui tune -- COMMAND` makes one"
    )


def _cures_from_the_users_files(run: Run, cell: Cell, tried: TriedCures) -> bytes:
    from compiletui.profiling.patching.files import CannotEditError
    from compiletui.profiling.tuning.cures.script import cures_for

    directory = Path(run.plan.directory)
    with contextlib.suppress(CannotEditError):
        made = cures_for(run, cell).patch(tuple(cure.name for cure in tried.passed))
        if made.masked_diff(directory) == tried.diff:
            return made.diff(directory)
    raise UsageError(f"{_FILES_HAVE_CHANGED}; the `compile` view shows each cure")


def _chosen(standings: Standings, trial: int | None) -> PatchResult:
    known = standings.edits
    if known is None or trial is None:
        found = known and (known.answer or known.unverified)
        if not found:
            raise UsageError(f"there is no patch: {patch.why_none(standings)}")
        return found
    result = known.results[trial]
    if result.trial.base or result.speedup is None:
        raise UsageError(f"trial {trial} has no timing against the untouched script, so no patch")
    return result


def _from_the_users_files(source: RunSource, standings: Standings, result: PatchResult) -> bytes:
    """The run holds no secrets, so a diff that shows one is made again."""
    from compiletui.profiling.patching.files import CannotEditError
    from compiletui.profiling.tuning.patches.script import TunedScript

    script = TunedScript.of(source.profiles(), standings.tuning)
    with contextlib.suppress(CannotEditError):
        made = script.offers().patch(result.trial.edits)
        if made.masked_diff(script.directory) == result.trial.diff:
            return made.diff(script.directory)
    raise UsageError(f"{_FILES_HAVE_CHANGED}; the `patch` view shows each edit")
