"""The cures for a tuned script that compiles only once an edit has made it."""

from dataclasses import replace

from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.moves import cures
from compiletui.profiling.patching.offers import Offers, offers_for
from compiletui.profiling.patching.patch import Patch
from compiletui.profiling.records.compilation import CompileEvent
from compiletui.profiling.records.patches.search import PatchSearch
from compiletui.profiling.runs.run import Run
from compiletui.profiling.runs.versions.result import VersionsResult


def with_cures_of_compiling(offers: Offers, job: ScriptJob, tuning: Run) -> Offers:
    """They are for the first compiling edit to have been tried, and each needs that one."""
    if job.compiles_itself:
        return offers
    trials = (tuning.folder.patches.read() or PatchSearch()).trials
    ended = [(n, trial) for n, trial in enumerate(trials) if trial.finished and not trial.error]
    for number, trial in sorted(ended, key=lambda each: each[1].finished or 0):
        compiling = [name for name, edit in offers.edits.items() if edit.backend]
        compiling = [name for name in compiling if name in trial.edits]
        if not compiling:
            continue
        compilation = VersionsResult.read(Run(tuning.folder.trial(number).path)).after.compilation
        if compilation is None:
            continue
        patch = offers.patch(trial.edits)
        events = tuple(_at_original_lines(event, patch) for event in compilation.events)
        found = offers_for(replace(job, compile_events=events), cures)
        added = {name: replace(edit, needs=(compiling[0],)) for name, edit in found.edits.items()}
        return Offers(offers.edits | added, offers.refusals)
    return offers


def _at_original_lines(event: CompileEvent, patch: Patch) -> CompileEvent:
    """A line that the patch wrote becomes line 0, at which no cure finds a statement."""

    def original(file: str | None, line: int | None) -> int:
        return patch.original_line(file, line or 0) or 0

    stack = tuple(replace(each, line=original(each.file, each.line)) for each in event.stack)
    return replace(event, line=original(event.file, event.line), stack=stack)
