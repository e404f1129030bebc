"""The tuner: a detached process that measures what the search proposes until its budget is used.

All that it knows is in the run folder, so another tuner can go on where this one stopped.
"""

import contextlib
import os
import signal
import sys
import time
import traceback
from dataclasses import replace

from compiletui.errors import CompiletuiError
from compiletui.profiling import nofollow
from compiletui.profiling.profiles.run import ProfileCache, RunProfiles
from compiletui.profiling.records import codec
from compiletui.profiling.records.messages import Limits, Submission
from compiletui.profiling.records.plan import with_cells
from compiletui.profiling.records.state import Status
from compiletui.profiling.records.tuning import Trial, Tuning, TuningStage
from compiletui.profiling.runs.run import Cell, Run
from compiletui.profiling.tuning import evidence, opening
from compiletui.profiling.tuning.evidence import Diagnosis
from compiletui.profiling.tuning.patches import trials
from compiletui.profiling.tuning.search import schedule
from compiletui.profiling.tuning.search.facts import Result, TuningSubject
from compiletui.profiling.tuning.search.schedule import End, Final, Wave
from compiletui.profiling.tuning.standings import Standings, candidate_of
from compiletui.profiling.tuning.starting import TunerAnswer, TunerOrder

_POLL_S = 0.05
_ENDING_S = 3.0
_MOST_ENDING_SHARE = 0.2
"""The part of the budget that is kept for ending the cells in flight and printing the answer."""
_FINAL_SAMPLING = 2
"""How many times as long finalists are sampled for as candidates are."""
_SLOWEST_MEASURING = 4
"""A cell hangs if it is timed for this many times as long as eager was, and longer than it may
compile."""


class Tuner:
    """Carries out the search's decisions on one run."""

    def __init__(self, session: opening.TuningSession) -> None:
        self._run, self._tuning = session.run, session.tuning
        self._session = session
        budget_s = self._tuning.budget_s
        ending_s = min(_ENDING_S, _MOST_ENDING_SHARE * budget_s)
        self._deadline = self._tuning.started + budget_s - ending_s
        self._profiles = ProfileCache(self._run)
        self._diagnoses: dict[Cell, Diagnosis] = {}

    def run(self) -> None:
        try:
            stage, error = self._search(), None
            eager = self._run.cells()[0].state
            if eager.status not in (Status.OK, Status.CANCELLED):
                stage, error = TuningStage.FAILED, f"eager gave no result: {eager.error}"
        except Exception as problem:
            traceback.print_exc()
            nofollow.touch(self._run.folder.cancel)
            stage, error = TuningStage.FAILED, str(problem) or type(problem).__name__
        self._save(replace(self._tuning, stage=stage, error=error, finished=time.time()))

    def _search(self) -> TuningStage:
        edits_are_due, is_through_with_edits = self._session.command is not None, True
        while not self._must_stop():
            if edits_are_due and self._run.cells()[0].state.status is Status.OK:
                edits_are_due, is_through_with_edits = False, self._try_edits()
                if not self._must_stop() and not self._needs_backends():
                    return _ending(is_through_with_edits)
                continue
            subject, results = self._knowledge()
            left_s = self._deadline - time.time()
            match action := schedule.next_action(subject, results, left_s, self._tuning.budget_s):
                case Wave() if not self._must_stop():
                    self._measure(action, results)
                case Final() if not self._must_stop():
                    self._time_again(action, subject, results)
                case End(is_complete):
                    return _ending(is_complete and is_through_with_edits)
        return TuningStage.STOPPED if self._is_asked_to_stop() else TuningStage.OUT_OF_TIME

    def _try_edits(self) -> bool:
        """Whether the search over a script's edits has tried all that it wanted to."""
        profiles, command = RunProfiles(self._profiles), self._session.command
        assert command is not None
        return trials.search(profiles, self._tuning, command, self._deadline, self._must_stop)

    def _needs_backends(self) -> bool:
        """A backend needs no place in the source, and can skip a part that compiles wrongly."""
        if self._tuning.only_checks:
            return False
        standings = Standings(self._run)
        baseline, known = standings.ranking.baseline, standings.edits
        fits = baseline is not None and standings.ranking.fits(baseline)
        return known is None or not fits or trials.leaves_compiling_open(known)

    def _knowledge(self) -> tuple[TuningSubject, list[Result]]:
        profiles = RunProfiles(self._profiles)
        subject = evidence.subject_of(profiles, self._tuning)
        for entry in Standings(self._run).entries:
            if (found := self._diagnosis(profiles, entry.cell, subject)) != Diagnosis():
                trial = replace(entry.trial, diagnosis=found.made_worse)
                self._note(replace(trial, idle_share=found.idle_share))
        # The standings are read again, because they depend on what has just been noted.
        return subject, [
            replace(entry.result, hints=self._diagnosis(profiles, entry.cell, subject).hints)
            for entry in Standings(self._run).entries
            if entry.cell.state.status.finished
        ]

    def _diagnosis(self, profiles: RunProfiles, cell: Cell, subject: TuningSubject) -> Diagnosis:
        if cell not in self._diagnoses and cell.state.status is Status.OK:
            self._diagnoses[cell] = Diagnosis()
            try:
                if not self._must_stop():
                    self._diagnoses[cell] = evidence.diagnose(profiles, cell, subject)
            except Exception:
                # Findings only guide the search, which can go on without those of one cell.
                traceback.print_exc()
        return self._diagnoses.get(cell, Diagnosis())

    def _measure(self, wave: Wave, results: list[Result]) -> None:
        run, plan = self._run, self._run.plan
        wanted = [proposal.candidate.as_cell(plan.cells[0]) for proposal in wave.proposals]
        keys = {cell.key for cell in wanted}
        # An earlier tuner may have been killed with cells in flight.
        skipped = dict.fromkeys(run.left_unfinished(), "the tuner stopped")
        for cell in run.cells():
            if cell.key in keys:
                cell.forget()
                skipped.pop(cell.plan.id, None)
        # The code's own compile calls join once, beside the baseline.
        is_baseline = wanted[0].key == plan.cells[0].key
        watches_code = is_baseline and plan.script is not None
        settings = replace(plan.settings, as_written_joins=is_baseline, watches_code=watches_code)
        plan = replace(plan, cells=with_cells(plan.cells, wanted), settings=settings)
        ids = {candidate_of(cell): cell.id for cell in plan.cells}
        self._save(replace(self._tuning, stage=TuningStage.SEARCHING))
        for proposal in wave.proposals:
            parent = ids.get(proposal.parent) if proposal.parent else None
            self._note(Trial(ids[proposal.candidate], proposal.why, parent))
        run.folder.plan.write(plan)
        eager_s = results[0].measuring_s if results else 0.0
        measuring_s = max(wave.limit_s, _SLOWEST_MEASURING * eager_s)
        limits = Limits(self._deadline, wave.limit_s, measuring_s, wave.patient_limit_s)
        self._submit_and_wait(run, Submission(limits, skipped))
        for entry in Standings(run).entries:
            spent = entry.cell.state.spent
            if spent:
                trial = replace(entry.trial, preparing_s=spent.preparing_s)
                self._note(replace(trial, measuring_s=spent.measuring_s))

    def _time_again(self, final: Final, subject: TuningSubject, results: list[Result]) -> None:
        """The finalists get a run of their own, since a run holds each cell only once."""
        plan, folder = self._run.plan, self._run.folder.final(self._tuning.finals)
        finalists = [cell for cell in plan.cells if candidate_of(cell) in final.candidates]
        jobs = 1 if subject.goal.steps else subject.side_by_side
        settings = replace(
            plan.settings,
            jobs=jobs,
            profile=False,
            timing_s=_FINAL_SAMPLING * plan.settings.timing_s,
            as_written_joins=False,
            # With a number of steps, a finalist compiles from nothing, as the user's job would.
            reuses_profiled_graphs=not plan.settings.cold,
        )
        folder.path.mkdir(parents=True, exist_ok=True)
        # A recording always begins with its eager cell.
        eager = plan.cells[:1] if plan.script else ()
        folder.plan.write(replace(plan, cells=(*eager, *finalists), settings=settings))
        skipped = {cell.id: "skipped: only finalists are timed again" for cell in eager}
        finals = self._tuning.finals + 1
        self._save(replace(self._tuning, finals=finals, stage=TuningStage.CONFIRMING))
        before = [r.preparing_s + r.measuring_s for r in results if r.candidate in final.candidates]
        limit_s = max(_SLOWEST_MEASURING * max(before), self._tuning.budget_s / 2)
        limits = Limits(self._deadline, limit_s, limit_s)
        self._submit_and_wait(Run(folder.path), Submission(limits, skipped))

    def _submit_and_wait(self, run: Run, submission: Submission) -> None:
        self._session.submit(run, submission)
        while run.folder.is_locked():
            if self._is_asked_to_stop():
                nofollow.touch(run.folder.cancel)
            time.sleep(_POLL_S)
        reasons = list(run.left_unfinished().values())
        if reasons:
            raise CompiletuiError(reasons[0])  # The supervisor has died.

    def _note(self, trial: Trial) -> None:
        noted = {each.cell: each for each in self._tuning.trials} | {trial.cell: trial}
        self._save(replace(self._tuning, trials=tuple(noted.values())))

    def _save(self, tuning: Tuning) -> None:
        if tuning != self._tuning:
            self._tuning = tuning
            self._run.folder.tuning.write(tuning)

    def _is_asked_to_stop(self) -> bool:
        return self._run.folder.stop_tuning.exists()

    def _must_stop(self) -> bool:
        return self._is_asked_to_stop() or time.time() >= self._deadline


def _ending(is_complete: bool) -> TuningStage:
    return TuningStage.COMPLETE if is_complete else TuningStage.OUT_OF_TIME


def main() -> None:
    order = codec.decode(TunerOrder, sys.stdin.buffer.readline())
    with contextlib.ExitStack() as stack:
        try:
            session = opening.open_session(order, stack)
        except CompiletuiError as error:
            os.write(1, codec.encode(TunerAnswer(error=str(error))))
            return
        folder = session.run.folder
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: nofollow.touch(folder.stop_tuning))
        # Whoever started the tuning may be gone already.
        with contextlib.suppress(BrokenPipeError):
            os.write(1, codec.encode(TunerAnswer(str(folder.path))))
        with nofollow.open_log(folder.tuning_log) as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
        Tuner(session).run()


if __name__ == "__main__":
    main()
