"""Reads a tuning's run folder into the search's terms. It opens no trace, so it is quick."""

import contextlib
import time
from dataclasses import dataclass, replace
from functools import cached_property

from compiletui.errors import InputError, UsageError
from compiletui.profiling.analysis import wall_time
from compiletui.profiling.backends import AS_WRITTEN, BackendSpec
from compiletui.profiling.candidate import Candidate
from compiletui.profiling.profiles.cell import CellProfile
from compiletui.profiling.records.compilation import EventKind
from compiletui.profiling.records.measurements import Outcome, TensorOutcome
from compiletui.profiling.records.plan import CellPlan
from compiletui.profiling.records.state import Status
from compiletui.profiling.records.tuning import FREEZING, Trial, Tuning, TuningStage
from compiletui.profiling.runs.run import Cell, Run
from compiletui.profiling.tuning.patches.knowledge import EditKnowledge, knowledge_of
from compiletui.profiling.tuning.patches.results import PatchResult
from compiletui.profiling.tuning.search import host_speed
from compiletui.profiling.tuning.search.facts import Measurement, Result
from compiletui.profiling.tuning.search.moves import AS_WRITTEN_WHY
from compiletui.profiling.tuning.search.ranking import Ranking
from compiletui.profiling.tuning.search.recipe import Recipe


@dataclass(frozen=True)
class TriedCandidate:
    """A candidate's cell, why it was tried, and its result."""

    cell: Cell
    trial: Trial
    result: Result


class Standings:
    """A tuning as it stood at one moment. It may still be going on."""

    def __init__(self, run: Run) -> None:
        # Look at the lock first: the tuner saves its last stage before it unlocks.
        is_live, tuning = run.folder.is_being_tuned(), run.folder.tuning.read()
        if tuning is None:
            raise UsageError("this run is not a tuning; `compiletui tune` makes one")
        self.run = run
        self.tuning: Tuning = tuning
        self.stage = tuning.stage if is_live or tuning.stage.has_ended else TuningStage.STOPPED
        self._repeats = [cell for n in range(tuning.finals) for cell in _final_cells(run, n)]
        cells = {cell.plan.id: cell for cell in run.cells()}
        trials = {
            cell.plan.id: Trial(cell.plan.id, AS_WRITTEN_WHY)
            for cell in cells.values()
            if cell.plan.backend == AS_WRITTEN
        } | {trial.cell: trial for trial in tuning.trials}
        entries = [
            self._entry(cell, trials[name], cells) for name, cell in cells.items() if name in trials
        ]
        idle_shares = list(map(_idle_for_the_host, entries))
        results = host_speed.evened_out([entry.result for entry in entries], idle_shares)
        self.entries = [replace(e, result=r) for e, r in zip(entries, results, strict=True)]
        self.ranking = Ranking([entry.result for entry in self.entries], tuning.goal)

    @property
    def winner(self) -> TriedCandidate | None:
        """The best backend so far, which `patch` may beat."""
        best = self.ranking.winner
        return next((entry for entry in self.entries if entry.result is best), None)

    @cached_property
    def edits(self) -> EditKnowledge | None:
        return knowledge_of(self.run, self.tuning)

    @cached_property
    def trial_cells(self) -> list[Cell]:
        return self.run.cells_of_trials()

    @cached_property
    def patch(self) -> PatchResult | None:
        """The checked patch, unless the backend in `winner` is faster still."""
        answer = self.edits.answer if self.edits else None
        best = self.ranking.winner
        merit = answer.merit(self.tuning.goal) if answer else None
        if merit is None or best is None:
            return answer
        # A patch is timed against the script as it is written, and a backend against eager.
        own = self.ranking.find(Recipe(BackendSpec(AS_WRITTEN)))
        theirs = self.ranking.score(best) / ((own and self.ranking.score(own)) or 1.0)
        return answer if merit.high >= theirs else None

    @property
    def is_complete(self) -> bool:
        return self.stage is TuningStage.COMPLETE

    @cached_property
    def ranking_by_step_time(self) -> Ranking:
        """The ranking if all of eager's drift between processes came from the host."""
        idle_shares = list(map(_idle_for_the_host, self.entries))
        return Ranking(host_speed.by_step_time(self.ranking.results, idle_shares), self.tuning.goal)

    @property
    def spent_s(self) -> float | None:
        """How much of the budget has been used. Unknown if the tuner was killed."""
        end = self.tuning.finished if self.stage.has_ended else time.time()
        return end and end - self.tuning.started

    def is_being_repeated(self, entry: TriedCandidate) -> bool:
        repeats = (cell for cell in self._repeats if cell.key == entry.cell.key)
        return any(not cell.state.status.finished for cell in repeats)

    def _entry(self, cell: Cell, trial: Trial, cells: dict[str, Cell]) -> TriedCandidate:
        # A repeat that was cancelled says nothing about its candidate.
        repeats = [
            other
            for other in self._repeats
            if other.key == cell.key and other.state.status.finished
            if other.state.status is not Status.CANCELLED
        ]
        parent = cells.get(trial.parent or "")
        first = _measurement(cell)
        readable = first.status.measured
        check, timing = (cell.check, cell.timing) if readable else (None, None)
        compilation = cell.compilation if readable else None
        scope, events = (compilation.scope, compilation.events) if compilation else (None, ())
        unchecked = None
        if check is None or check.outcome is Outcome.SKIPPED:
            unchecked = (check and check.reason) or "it has no check"
        elif check.frozen and FREEZING not in self.tuning.goal.allow:
            unchecked = "it ignores changes to the weights, which needs --allow freezing"
        rows = check.rows if check else ()
        result = Result(
            candidate_of(cell.plan),
            first,
            tuple(map(_measurement, repeats)),
            parent=candidate_of(parent.plan) if parent else None,
            unchecked=unchecked,
            peak_bytes=timing.backend.peak_bytes if timing else None,
            wrong_tensors=tuple(row for row in rows if row.outcome is TensorOutcome.FAILED),
            compiled_paths=tuple(
                group.full_path(path)
                for group in (scope.modules if scope else ())
                for path in group.paths
            ),
            recompiles=sum(e.kind is EventKind.RECOMPILE and not e.hidden for e in events),
            failed_with_dynamic_shapes=cell.state.failed_with_dynamic_shapes,
            idle_share=trial.idle_share,
            preparing_s=trial.preparing_s,
            measuring_s=trial.measuring_s,
        )
        return TriedCandidate(cell, trial, result)


def candidate_of(cell: CellPlan) -> Recipe:
    return Recipe.of(Candidate.of_cell(cell))


def _idle_for_the_host(entry: TriedCandidate) -> float | None:
    """On a shared GPU, a step also idles while other processes have their turn."""
    return None if CellProfile(entry.cell).shared_gpu else entry.trial.idle_share


def _final_cells(run: Run, number: int) -> list[Cell]:
    with contextlib.suppress(InputError):
        return Run(run.folder.final(number).path).cells()
    return []


def _measurement(cell: Cell) -> Measurement:
    """A cell with a damaged file counts as failed, so that it cannot win."""
    profile, state = CellProfile(cell), cell.state
    try:
        compilation, _ = cell.compilation, cell.check
        gain, eager_us = wall_time.speedup_of(profile), wall_time.eager_wall_us(profile)
    except InputError as error:
        return Measurement(Status.FAILED, str(error))
    compile_s = compilation.compile_s if compilation else None
    return Measurement(state.status, state.error, gain, eager_us, compile_s, cell.timing)
