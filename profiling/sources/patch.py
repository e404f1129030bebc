"""Writing a tuning's patch to a file."""

import contextlib
import shlex
from pathlib import Path

from compiletui.errors import UsageError
from compiletui.profiling.sources.runs import RunSource
from compiletui.profiling.trace.output import writing
from compiletui.profiling.tuning.patches.results import PatchResult
from compiletui.profiling.tuning.standings import Standings
from compiletui.profiling.views.runs import patch

ENDINGS = (".patch", ".diff")


def export_patch(source: RunSource, out: Path, force: bool, trial: int | None = None) -> list[str]:
    """Returns the sentences that go with it. By default it is the tuning's answer."""
    if not source.is_tuning:
        raise UsageError("only a tuning has a patch; `compiletui tune -- COMMAND` makes one")
    standings = Standings(source.run)
    result = _chosen(standings, trial)
    diff = _from_the_users_files(source, standings, result) if result.trial.is_masked else None
    with writing(out, force=force) as file:
        file.write(diff or result.trial.diff.encode())
    apply = shlex.join(["git", "apply", str(out.absolute())])
    return [f"{patch.headline(result)}.", f"To apply it, run in {result.trial.folder}: {apply}"]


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
    raise UsageError(
        "the patch has lines that the run keeps masked, so it is made again from your files, and "
        "those have changed or are not here; the `patch` view shows each edit"
    )
