"""Trying a cell's cures. Each trial is the check of `compare`, without its timing."""

import contextlib
import itertools
import shutil
import time
from collections.abc import Callable, Collection
from dataclasses import replace
from pathlib import Path

from compiletui.errors import CompiletuiError, UsageError
from compiletui.profiling import nofollow
from compiletui.profiling.patching.edit import Edit
from compiletui.profiling.patching.files import CannotEditError
from compiletui.profiling.patching.offers import Offers
from compiletui.profiling.patching.patch import Patch
from compiletui.profiling.records.compilation import CompileEvent
from compiletui.profiling.records.launch import JobVersion, VersionsOrder
from compiletui.profiling.records.layout import RunFolder
from compiletui.profiling.records.measurements import Outcome
from compiletui.profiling.records.messages import Limits, Submission
from compiletui.profiling.records.patches.cures import TriedCure, TriedCures
from compiletui.profiling.records.versions.request import ComparedVersions, GivenFile
from compiletui.profiling.runs import recording
from compiletui.profiling.runs.run import Cell, Run
from compiletui.profiling.runs.versions import comparing
from compiletui.profiling.runs.versions.result import VersionsResult
from compiletui.profiling.tuning.cures.evidence import CureEvidence
from compiletui.profiling.tuning.cures.search import CureSearch, CureTrial

_POLL_S = 0.1


class CuresOutOfTimeError(CompiletuiError):
    """The cures that had passed by then are saved."""


def try_cures(
    run: Run, cell: Cell, offers: Offers, relay: Callable[[str], None], limit_s: float
) -> None:
    """`relay` is told often what is going on.

    However it ends, the verdicts are saved in the cell, unless an earlier search got further.
    """
    if not offers.edits:
        raise UsageError("no cure is known for these breaks and recompiles")
    trials = _CureTrials(run, offers, relay, limit_s)
    search = CureSearch(_events(cell), list(offers.edits.values()), trials.run)
    with recording.locked(run), contextlib.closing(trials):
        try:
            search.run()
        finally:
            earlier = cell.folder.cures.read() or TriedCures()
            if search.verdicts and len(search.kept) >= len(earlier.passed):
                cell.folder.cures.write(_as_saved(search, offers, cell, Path(run.plan.directory)))


class _CureTrials:
    def __init__(
        self, run: Run, offers: Offers, relay: Callable[[str], None], limit_s: float
    ) -> None:
        self._run, self._offers, self._relay = run, offers, relay
        self._limit_s, self._deadline = limit_s, time.time() + limit_s
        self._command = recording.invocation_to_run_again(run)
        if self._command.layer is None:
            raise UsageError("cures are tried on the scratch layer, which --in-place turns off")
        self._numbers = itertools.count(1)
        self._running: Run | None = None

    def run(self, edits: list[Edit]) -> CureTrial:
        try:
            patch = self._offers.patch(tuple(edit.name for edit in edits))
        except CannotEditError as error:
            return CureTrial(Outcome.SKIPPED, str(error))
        number = next(self._numbers)
        trial = self._running = self._start(number, patch)
        while trial.live:
            self._relay(f"trial {number}: {', '.join(edit.title for edit in edits)}")
            time.sleep(_POLL_S)
        found = VersionsResult.read(trial)
        if found.training is None and time.time() >= self._deadline:
            raise CuresOutOfTimeError(f"the limit of {self._limit_s:g} s for cures has run out")
        if found.training is None:
            cell = found.failed_cell or found.after
            return CureTrial(Outcome.SKIPPED, cell.state.error or "it gave no result")
        evidence = CureEvidence(_events(found.before), _events(found.after), patch)
        return CureTrial(found.training.outcome, found.training.reason or "", evidence)

    def close(self) -> None:
        if self._running:
            nofollow.touch(self._running.folder.cancel)
            while self._running.live:
                time.sleep(_POLL_S)
        shutil.rmtree(self._run.folder.cure_trials, ignore_errors=True)

    def _start(self, number: int, patch: Patch) -> Run:
        plan, shared = self._run.plan, self._run.folder.cure_trials
        assert plan.script is not None
        if number == 1:
            shutil.rmtree(shared, ignore_errors=True)  # An earlier search may have been killed.
        files = tuple(GivenFile.of(str(file.path), file.content) for file in patch.files)
        compared = ComparedVersions(
            plan.script.arguments, "the script", "the cured script", is_timed=False
        )
        plan = replace(plan, cells=comparing.version_cells(plan.cells[0].workload))
        left_s = self._deadline - time.time()
        limits = Limits(self._deadline, left_s, left_s)
        return comparing.start_trial(
            RunFolder(shared / str(number)),
            replace(plan, versions=compared),
            [JobVersion(self._command), JobVersion(self._command, files)],
            VersionsOrder(Submission(limits), str(shared), watches_compiler=True),
        )


def _events(cell: Cell) -> tuple[CompileEvent, ...]:
    return cell.compilation.events if cell.compilation else ()


def _as_saved(search: CureSearch, offers: Offers, cell: Cell, directory: Path) -> TriedCures:
    def positions(wanted: Collection[CompileEvent]) -> tuple[int, ...]:
        return tuple(index for index, event in enumerate(_events(cell)) if event in wanted)

    tried = []
    for edit, verdict in search.verdicts.items():
        diff = offers.patch((edit.name,)).masked_diff(directory)
        events = positions(verdict.events)
        tried.append(
            TriedCure(edit.name, edit.title, verdict.outcome, events, verdict.detail, diff)
        )
    patch = offers.patch(tuple(edit.name for edit in search.kept))
    diff = patch.masked_diff(directory)
    is_masked = diff.encode() != patch.diff(directory)
    return TriedCures(tuple(tried), diff, is_masked, str(patch.folder(directory)))
