"""What the baseline's cells say about a script, for the moves and for the search."""

import itertools
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from compiletui.errors import CompiletuiError, UsageError
from compiletui.profiling.analysis import wall_time
from compiletui.profiling.analysis.advice.plan import Advice
from compiletui.profiling.analysis.roofline.model import arithmetic_of
from compiletui.profiling.backends import AS_WRITTEN
from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.offers import Offers, offers_for
from compiletui.profiling.patching.patch import Patch
from compiletui.profiling.profiles.cell import CellProfile
from compiletui.profiling.profiles.run import RunProfiles
from compiletui.profiling.records.patches.code import CodeFacts
from compiletui.profiling.records.patches.search import (
    ExpectedGain,
    OfferedEdit,
    PatchSearch,
)
from compiletui.profiling.records.state import Status
from compiletui.profiling.records.tuning import Tuning
from compiletui.profiling.records.versions.request import USUAL_STEPS
from compiletui.profiling.records.versions.room import CORES_FOR_A_GPU_JOB, LaunchNeeds
from compiletui.profiling.records.versions.trajectory import ROUNDING
from compiletui.profiling.tuning import evidence
from compiletui.profiling.tuning.cures.tuned import with_cures_of_compiling
from compiletui.profiling.tuning.patches.costs import TrialCosts
from compiletui.profiling.tuning.search.recipe import Recipe
from compiletui.profiling.tuning.search.schedule import Costs

_SHARE_OF_A_RUN = 1 / 100
"""Of the budget: what the compared steps may take at the script's own pace. A check can run them
six times, with slower kernels, and a search needs two checks."""
_FEWEST_CHECKED_STEPS = 8
"""A step that becomes a CUDA graph is then replayed several times."""


@dataclass(frozen=True, eq=False)
class TunedScript:
    """A script whose baseline has been measured."""

    profiles: RunProfiles
    tuning: Tuning
    own: CellProfile
    """Of the script as its author runs it."""
    facts: CodeFacts

    @classmethod
    def of(cls, profiles: RunProfiles, tuning: Tuning) -> "TunedScript":
        """Raises, with the cause, if the baseline lacks what edits are written from."""
        eager = own = profiles.cells[0]
        for cell in profiles.cells:
            if cell.plan.backend == AS_WRITTEN and cell.state.status is Status.OK and cell.profiled:
                own = cell
        facts = eager.folder.code.read()
        if facts is None:
            raise UsageError("the script ended, or was stopped, before its code had been watched")
        return cls(profiles, tuning, profiles.profile(own), facts)

    @cached_property
    def advice(self) -> Advice:
        return self.profiles.advice(self.own.cell)

    @property
    def directory(self) -> Path:
        return Path(self.profiles.plan.directory)

    @property
    def peak_bytes(self) -> int | None:
        return self.own.timing.backend.peak_bytes if self.own.timing else None

    @property
    def launches_at_once(self) -> int:
        """Ranks need ports of their own, and on the CPU a launch takes as many cores as it may."""
        script, room = self.profiles.plan.script, self.facts.room
        peak_bytes, gpu = self.peak_bytes, self.own.device
        if script is None or script.ranks > 1:
            return 1
        free_bytes = room.free_bytes + room.process_bytes
        if self.own.cell.plan.device == "cpu":
            needs = LaunchNeeds(int(self.facts.settings["threads"]), room.process_bytes)
            return needs.launches_in(room.cores, free_bytes, 0)
        if not (peak_bytes and gpu):
            return 1
        needs = LaunchNeeds(CORES_FOR_A_GPU_JOB, room.process_bytes, peak_bytes)
        return needs.launches_in(room.cores, free_bytes, gpu.memory_bytes)

    @cached_property
    def arithmetic(self) -> str | None:
        """The coarsest in its matmuls and convolutions. None if the profile does not show them."""
        parts = self.profiles.model_work(self.own.cell).parts
        used = {arithmetic_of(self.own, *part) if self.own.device else part[1] for part in parts}
        return max(sorted(used & ROUNDING.keys()), key=ROUNDING.__getitem__, default=None)

    @property
    def step_s(self) -> float:
        return (wall_time.wall_us(self.own) or 0.0) / 1e6

    @property
    def checked_steps(self) -> int:
        """A check runs its steps several times over, so slow ones must be few to fit the budget."""
        fitting = _SHARE_OF_A_RUN * self.tuning.budget_s / max(self.step_s, 1e-6)
        return min(max(int(fitting), _FEWEST_CHECKED_STEPS), USUAL_STEPS)

    @property
    def costs(self) -> TrialCosts:
        states = self.profiles.cells[0].state, self.own.state
        spent = [state.spent for state in states if state.spent]
        return TrialCosts(
            max([1.0, *(each.preparing_s for each in spent)]),
            max([1.0, *(each.measuring_s / 2 for each in spent)]),
            self.checked_steps * self.step_s,
            self.launches_at_once,
            compiles_itself=not self.own.is_eager,
            has_slow_steps=self.checked_steps < USUAL_STEPS,
        )

    def offers(self) -> Offers:
        plan, eager = self.profiles.plan, self.profiles.profile(self.profiles.cells[0])
        subject = evidence.subject_of(self.profiles, self.tuning)
        batch = eager.timing.batch if eager.timing else None
        assert plan.script is not None
        job = ScriptJob(
            self.facts,
            plan.script.arguments,
            gpu=eager.device if subject.on_gpu else None,
            ranks=plan.script.ranks,
            trains=subject.trains,
            allow=self.tuning.goal.allow,
            compiler=self.tuning.compiler,
            compiles_itself=subject.compiles_itself,
            classes=subject.classes,
            operators=frozenset(map(str, eager.trace.host["name"].unique())),
            shapes_vary=bool(batch and batch.shapes_vary),
            wanted_workers=self.advice.workers,
            compile_events=self.own.compilation.events if self.own.compilation else (),
        )
        return with_cures_of_compiling(offers_for(job), job, self.profiles.run)

    def new_search(self, offers: Offers) -> PatchSearch:
        compiling = Costs(evidence.subject_of(self.profiles, self.tuning), [])
        offered = []
        for name, edit in offers.edits.items():
            needs = tuple(each.name for each in offers.with_needs(name)[:-1])
            diff = offers.patch((*needs, name)).masked_diff(self.directory, offers.patch(needs))
            offered.append(
                OfferedEdit(
                    name,
                    edit.title,
                    edit.reason,
                    edit.location,
                    edit.answers,
                    edit.is_worth_a_guess,
                    needs,
                    str(edit.backend) if edit.backend else None,
                    compiling.compile_s(Recipe(edit.backend)) if edit.backend else 0.0,
                    edit.in_words,
                    "" if edit.in_words else diff,
                    edit.comes_after,
                )
            )
        plan = planned_changes(self.advice)
        return PatchSearch(tuple(offered), tuple(offers.refusals), plan)


def plan_of_the_edited(trial: RunProfiles, patch: Patch) -> tuple[ExpectedGain, ...] | None:
    """Its lines are those of the user's own files. None if it has no profile."""
    try:
        rows = planned_changes(trial.advice(trial.cells[-1]))
    except CompiletuiError:
        return None
    return tuple(replace(row, location=patch.original_location(row.location)) for row in rows)


def planned_changes(advice: Advice) -> tuple[ExpectedGain, ...]:
    times = itertools.pairwise([advice.wall_us, *(row.expected_us for row in advice.rows)])
    return tuple(
        ExpectedGain(row.change.code, row.change.action, before / after, row.change.location)
        for row, (before, after) in zip(advice.rows, times, strict=True)
    )
