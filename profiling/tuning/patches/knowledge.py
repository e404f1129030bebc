"""What the trials so far say about the edits: which pay, which are wrong, and the answer."""

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property

from compiletui.profiling.records.measurements import Outcome
from compiletui.profiling.records.patches.search import ExpectedGain, PatchSearch
from compiletui.profiling.records.tuning import Goal, Tuning
from compiletui.profiling.runs.run import Run
from compiletui.profiling.speedup import WIDE, Verdict
from compiletui.profiling.tuning.patches.results import CLEAR_GAIN, PatchResult

Edits = tuple[str, ...]
"""Names, each after those that it needs."""


class EditKnowledge:
    """It is derived anew from all the results, so a resumed tuning knows what the last one did."""

    def __init__(
        self,
        search: PatchSearch,
        results: Sequence[PatchResult],
        goal: Goal,
        left_out: Collection[str] = (),
    ) -> None:
        self.search, self.results, self.goal = search, results, goal
        self.offered = {edit.name: edit for edit in search.offered}
        self.compiling_edits = {edit.name for edit in search.offered if edit.backend}
        self._left_out = set(left_out)

    def with_edits(self, edits: Edits, added: Iterable[str]) -> Edits:
        """Each comes with what it needs, and takes the place of its alternatives."""
        for name in (each for one in added for each in (*self.offered[one].needs, one)):
            if name not in edits:
                move = self.offered[name].move
                edits = (*(each for each in edits if self.offered[each].move != move), name)
        return edits

    def without(self, edits: Edits, removed: Collection[str]) -> Edits:
        """What needs a removed edit goes too."""
        gone = set(removed)
        return tuple(name for name in edits if gone.isdisjoint((name, *self.offered[name].needs)))

    @cached_property
    def banned(self) -> set[str]:
        """Those that the user has left out, and each that alone made a check fail."""
        suspects = (self.suspects(result) for result in self.results if result.is_rejected)
        return self._left_out | {each[0] for each in suspects if len(each) == 1}

    def suspects(self, rejected: PatchResult) -> Edits:
        """Its edits, less those of the largest part of it that has passed."""
        edits = rejected.trial.edits
        passed = (r.trial.edits for r in self.results if r.has_passed)
        cleared = max((part for part in passed if set(part) < set(edits)), key=len, default=())
        return tuple(name for name in edits if name not in cleared)

    @cached_property
    def leader(self) -> Edits:
        """All the edits that have paid. They may not have been timed or checked together."""
        edits: Edits = ()
        for result in self.results:
            tries, merit = result.trial.tries, result.merit(self.goal)
            if any(self.offered[name].in_words for name in tries) or self.adds_nothing(result):
                continue
            # A failed check leaves the timing out, and the other edits still deserve their chance.
            if result.gains(self.goal) or result.is_rejected:
                edits = self.with_edits(edits, self.without(tries, self.banned))
            elif merit and len(tries) == 1 and merit.value < CLEAR_GAIN:
                edits = self.without(edits, tries)
        return edits

    @cached_property
    def plan(self) -> tuple[ExpectedGain, ...]:
        """That of the last version to gain, since each gain moves the bottleneck."""
        plans = [r.trial.plan for r in self.results if r.gains(self.goal) and self._can_be_kept(r)]
        return next((plan for plan in reversed(plans) if plan is not None), self.search.plan)

    @cached_property
    def answer(self) -> PatchResult | None:
        """The patch to hand over: the latest that passed and gained, unless another is faster.

        One with edits that were never timed by themselves must be faster to take another's place.

        A speed-up over a CPU-bound script moves with the host's speed, so faster means both a
        higher speed-up and a clearly shorter step.
        """
        best = None
        for result in self.results:
            is_sound = result.has_passed and result.gains(self.goal) and self._can_be_kept(result)
            if not is_sound or (best and self._is_faster(best, result)):
                continue
            if best is None or not result.trial.tries or self._is_faster(result, best):
                best = result
        return best

    @cached_property
    def unverified(self) -> PatchResult | None:
        """With no answer, the fastest patch of those whose check could not judge or did not run."""
        if self.answer:
            return None
        found = filter(self._is_unverified, self.results)
        return max(found, key=lambda r: r.speedup.value if r.speedup else 0.0, default=None)

    @property
    def has_yet_to_compile(self) -> bool:
        """Whether it could compile the script, and no trial of that has come to its end."""
        ways = self.compiling_edits - self.banned
        ended = (result for result in self.results if not result.was_cut_short)
        return bool(ways) and all(ways.isdisjoint(result.trial.edits) for result in ended)

    def adds_nothing(self, result: PatchResult) -> bool:
        """Whether it passed with untried edits, and is no faster than a patch without them."""
        if not (result.has_passed and result.trial.tries):
            return False
        earlier = (r for r in self.results[: result.number] if r.has_passed and r.gains(self.goal))
        smaller = (r for r in earlier if set(r.trial.edits) < set(result.trial.edits))
        return any(not self._is_faster(result, other) for other in smaller)

    def own_trial(self, name: str) -> PatchResult | None:
        """The latest that timed this edit by itself, and not in the place of an alternative."""
        for result in reversed(self.results):
            trial = result.trial
            if trial.tries == (name,) and result.speedup and set(trial.base) <= set(trial.edits):
                return result
        return None

    def _is_unverified(self, result: PatchResult) -> bool:
        edits = result.trial.edits
        if result.has_passed or result.trial.base or not result.gains(self.goal):
            return False
        if any(name in self._left_out or self.offered[name].in_words for name in edits):
            return False
        return not self._holds_a_fault(result)

    def _holds_a_fault(self, result: PatchResult) -> bool:
        failed = (r for r in self.results if r.check and r.check.outcome is Outcome.FAILED)
        return any(not set(self.suspects(r)).isdisjoint(result.trial.edits) for r in failed)

    def _can_be_kept(self, result: PatchResult) -> bool:
        edits = result.trial.edits
        return self.banned.isdisjoint(edits) and not any(self.offered[n].in_words for n in edits)

    def _is_faster(self, one: PatchResult, other: PatchResult) -> bool:
        ours, theirs = one.merit(self.goal), other.merit(self.goal)
        if not (ours and theirs and one.walls_us and other.walls_us):
            return False
        is_shorter = self.goal.steps is not None or (1 + WIDE) * one.walls_us[1] < other.walls_us[1]
        return is_shorter and ours.over(theirs).verdict is Verdict.FASTER


def knowledge_of(run: Run, tuning: Tuning) -> EditKnowledge | None:
    """None for a workload, and until a script's baseline has been measured."""
    search = run.folder.patches.read()
    if search is None:
        return None
    results = [PatchResult.read(run, number, trial) for number, trial in enumerate(search.trials)]
    return EditKnowledge(search, results, tuning.goal, tuning.left_out)
