"""Carrying out the search over a script's edits. Each trial goes to a supervisor of its own."""

import contextlib
import os
import shutil
import time
import traceback
from collections.abc import Callable
from dataclasses import replace
from multiprocessing.pool import ThreadPool

from compiletui.errors import CompiletuiError
from compiletui.profiling import nofollow
from compiletui.profiling.patching.files import CannotEditError
from compiletui.profiling.patching.offers import Offers
from compiletui.profiling.profiles.run import ProfileCache, RunProfiles
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.records.launch import Invocation, JobVersion, TurnOrder, VersionsOrder
from compiletui.profiling.records.measurements import Outcome
from compiletui.profiling.records.messages import Limits, Submission
from compiletui.profiling.records.patches.code import ValueKind
from compiletui.profiling.records.patches.search import PatchSearch, PatchTrial
from compiletui.profiling.records.plan import Plan
from compiletui.profiling.records.state import Status
from compiletui.profiling.records.tuning import Tuning
from compiletui.profiling.records.versions.request import ComparedVersions, GivenFile
from compiletui.profiling.runs.run import Run
from compiletui.profiling.runs.versions import comparing
from compiletui.profiling.tuning.patches import script
from compiletui.profiling.tuning.patches.knowledge import EditKnowledge, Edits, knowledge_of
from compiletui.profiling.tuning.patches.policy import NextTrial, PatchPolicy
from compiletui.profiling.tuning.patches.script import TunedScript

_POLL_S = 0.1
_MOST_TRIALS = 3
"""More at once would only guess further ahead of the evidence."""
_OVERTIME = 0.07
"""The share of the budget by which the timing of a passed patch may overrun it."""
_LAUNCHES_OF_A_CHECK = 6
"""Two to be timed, the edited version's trajectory and three controls."""


def search(
    profiles: RunProfiles,
    tuning: Tuning,
    command: Invocation,
    deadline: float,
    must_stop: Callable[[], bool],
) -> bool:
    """Returns whether it has tried all that it wanted to."""
    run = profiles.run
    saved = run.folder.patches.read()
    try:
        if command.layer is None:
            raise CompiletuiError(
                "edits are tried on the scratch layer, which --in-place turns off"
            )
        tuned = TunedScript.of(profiles, tuning)
        offers = _unless_stopped(tuned.offers, must_stop)
        if offers is None:
            return False
        if tuning.goal.max_memory_bytes and not tuned.peak_bytes:
            raise CompiletuiError("the script's memory could not be measured")
    except CompiletuiError as error:
        run.folder.patches.write(replace(saved or PatchSearch(), obstacle=str(error)))
        return True
    if not (saved and saved.trials):
        saved = tuned.new_search(offers)
    elif not {edit.name for edit in saved.offered} <= set(offers.edits):
        raise CompiletuiError("the script has changed since it was tuned, so tune it anew")
    run.folder.patches.write(replace(saved, obstacle=None))
    with contextlib.closing(_Trials(tuned, offers, command)) as trials:
        return trials.run(deadline, must_stop)


def _unless_stopped(write: Callable[[], Offers], must_stop: Callable[[], bool]) -> Offers | None:
    """Parsing a large project can take long, and must not make a tuning overrun its budget."""
    with ThreadPool(1) as pool:
        offers = pool.apply_async(write)
        while not offers.ready():
            if must_stop():
                return None
            offers.wait(_POLL_S)
        return offers.get()


class _Trials:
    def __init__(self, tuned: TunedScript, offers: Offers, command: Invocation) -> None:
        self._tuned, self._offers, self._command = tuned, offers, command
        self._run = tuned.profiles.run
        self._overtime_s = _OVERTIME * tuned.tuning.budget_s
        self._shared = self._run.folder.trials / ".shared"
        self._running = {
            number: Run(self._run.folder.trial(number).path)
            for number, trial in enumerate(self._search().trials)
            if not trial.finished
        }
        self.close()  # Those are a killed tuner's.
        self._shared.mkdir(parents=True)

    def run(self, deadline: float, must_stop: Callable[[], bool]) -> bool:
        has_news = True
        while not must_stop():
            has_news |= self._collect()
            if has_news and self._has_room:
                wanted = self._policy().next_trial(deadline - time.time(), self._overtime_s)
                if wanted:
                    self._start(wanted)
                    continue
                if not self._running:
                    return not self._policy().has_more_to_try
                has_news = False
            time.sleep(_POLL_S)
        self._wait_for_passed_patches()
        return False

    def _wait_for_passed_patches(self) -> None:
        """A few seconds over the budget are better than losing one. Their supervisors end them."""
        stop = self._run.folder.stop_tuning
        while not stop.exists() and any(map(_lacks_only_its_timing, self._running.values())):
            time.sleep(_POLL_S)

    def close(self) -> None:
        for run in self._running.values():
            nofollow.touch(run.folder.cancel)
        while any(run.live for run in self._running.values()):
            time.sleep(_POLL_S)
        for number in self._running:
            self._note(number, finished=time.time())
        self._running = {}
        shutil.rmtree(self._shared, ignore_errors=True)

    @property
    def _free_launches(self) -> int:
        taken = sum(run.settings.jobs for run in self._running.values())
        return self._tuned.launches_at_once - taken

    @property
    def _has_room(self) -> bool:
        """With a number of steps, compile times are compared, and must not disturb each other."""
        most = 1 if self._tuned.tuning.goal.steps else _MOST_TRIALS
        return not self._running or (len(self._running) < most and self._free_launches >= 2)

    def _known(self) -> EditKnowledge:
        known = knowledge_of(self._run, self._tuned.tuning)
        assert known is not None
        return known

    def _policy(self) -> PatchPolicy:
        tuning = self._tuned.tuning
        return PatchPolicy(self._known(), self._tuned.costs, tuning.started, tuning.only_checks)

    def _collect(self) -> bool:
        ended = [number for number, run in self._running.items() if not run.live]
        for number in ended:
            run = self._running.pop(number)
            self._note(number, finished=time.time())
            try:
                trial = self._search().trials[number]
                self._note(number, raised_at=self._line_of_crash(trial, run))
                profiles, patch = RunProfiles(ProfileCache(run)), self._offers.patch(trial.edits)
                self._note(number, plan=script.plan_of_the_edited(profiles, patch))
                if any(self._offers.edits[name].backend for name in trial.edits):
                    self._offer_cures()
            except Exception:
                # A plan only guides the search, which can go on with the last one.
                traceback.print_exc()
        return bool(ended)

    def _line_of_crash(self, trial: PatchTrial, run: Run) -> SourceLocation | None:
        for edits, cell in zip((trial.base, trial.edits), run.cells(), strict=True):
            if cell.state.raised_at:
                return self._offers.patch(edits).original_location(cell.state.raised_at)
        return None

    def _offer_cures(self) -> None:
        """Only a trial that compiles shows the graph breaks of a script that does not."""
        self._offers = self._tuned.offers()
        offered = self._tuned.new_search(self._offers).offered
        self._run.folder.patches.write(replace(self._search(), offered=offered))

    def _start(self, wanted: NextTrial) -> None:
        search, directory = self._search(), self._tuned.directory
        number, trial = len(search.trials), replace(wanted.trial, started=time.time())
        try:
            versions = [self._version(edits) for edits in (trial.base, trial.edits)]
        except CannotEditError as error:
            trial = replace(trial, error=str(error), finished=trial.started)
        else:
            patch = self._offers.patch(trial.edits)
            diff, folder = patch.masked_diff(directory), str(patch.folder(directory))
            is_masked = diff.encode() != patch.diff(directory)
            trial = replace(trial, diff=diff, is_masked=is_masked, folder=folder)
            self._running[number] = self._submit(number, trial, versions, wanted.limit_s)
        self._run.folder.patches.write(replace(search, trials=(*search.trials, trial)))

    def _submit(
        self, number: int, trial: PatchTrial, versions: list[JobVersion], limit_s: float
    ) -> Run:
        folder, plan = self._run.folder.trial(number), self._plan(trial, versions)
        is_first_answer = trial.is_checked and not self._known().answer
        overtime_s = self._overtime_s if trial.is_checked else 0.0
        deadline = time.time() + limit_s
        limits = Limits(
            deadline, limit_s, limit_s, overtime_s=overtime_s, is_first_answer=is_first_answer
        )
        edits = [self._offers.edits[name] for name in trial.edits]
        draws_differ = any(edit.changes_draws for edit in edits)
        # Edits to the loader round nothing in another way, so their check starts no control early.
        only_loads = all(edit.answers == ("data-wait",) for edit in edits)
        order = VersionsOrder(
            Submission(limits),
            str(self._shared),
            draws_differ,
            None if only_loads else self._tuned.arithmetic,
            self._tuned.costs.has_slow_steps,
        )
        return comparing.start_trial(folder, plan, versions, order)

    def _plan(self, trial: PatchTrial, versions: list[JobVersion]) -> Plan:
        plan, allow = self._run.plan, self._tuned.tuning.goal.allow
        assert plan.script is not None
        # The check is widened only for a precision that the patch uses.
        used = {name.rpartition(":")[2] for name in trial.edits}
        compared = ComparedVersions(
            plan.script.arguments,
            self._title(trial.base),
            self._title(trial.edits),
            tuple(os.path.relpath(file.path, plan.directory) for file in versions[-1].files),
            steps=self._tuned.checked_steps,
            allow=tuple(name for name in allow if name in used),
            is_checked=trial.is_checked,
        )
        timing_s = plan.settings.timing_s * (2 if trial.is_checked else 1)
        jobs = min(self._free_launches, _LAUNCHES_OF_A_CHECK if trial.is_checked else 2)
        settings = replace(plan.settings, jobs=jobs, timing_s=timing_s, watches_code=False)
        cells = comparing.version_cells(plan.cells[0].workload)
        return replace(plan, cells=cells, settings=settings, versions=compared)

    def _version(self, edits: Edits) -> JobVersion:
        files = self._offers.patch(edits).files
        given = tuple(GivenFile.of(str(file.path), file.content) for file in files)
        made, warnings = self._tuned.facts.made, self._tuned.own.state.warnings
        has_optimizer = any(
            each.is_used and each.value.kind is ValueKind.OPTIMIZER for each in made
        )
        has_graph = any(notice.code == "own-cuda-graph" for notice in warnings)
        has_graph |= any(self._offers.edits[name].captures_graph for name in edits)
        return JobVersion(self._command, given, TurnOrder(has_optimizer, has_graph))

    def _title(self, edits: Edits) -> str:
        titles = ", ".join(self._offers.edits[name].title for name in edits)
        return f"the script with {titles}" if edits else "the untouched script"

    def _search(self) -> PatchSearch:
        return self._run.folder.patches.read() or PatchSearch()

    def _note(self, number: int, **changes: object) -> None:
        search = self._search()
        trials = list(search.trials)
        trials[number] = replace(trials[number], **changes)  # type: ignore[arg-type]
        self._run.folder.patches.write(replace(search, trials=tuple(trials)))


def _lacks_only_its_timing(trial: Run) -> bool:
    check = trial.folder.training.read()
    has_passed = check is not None and check.outcome is Outcome.PASSED
    return has_passed and trial.live and not trial.cells()[-1].folder.timing.path.exists()


def leaves_compiling_open(known: EditKnowledge) -> bool:
    """Whether no compiling edit could be written, or all that were tried went wrong."""
    compiling = known.compiling_edits
    tried = [result for result in known.results if not compiling.isdisjoint(result.trial.tries)]
    went_wrong = [
        r.status is Status.FAILED or not known.banned.isdisjoint(r.trial.tries) for r in tried
    ]
    return not compiling or (bool(tried) and all(went_wrong))
