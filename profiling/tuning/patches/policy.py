"""Which trial to start next. On a job that waits for its loader it might go like this:

1. The plan begins with more workers, so those are checked and timed against the script, and pay.
2. The faster script is profiled. Its plan names `.item()` and the optimizer, which are timed
   together on top of the workers. So are the edits that no profile can foresee.
3. Each edit that paid only in company is timed against the others without it, and may be dropped.
   Compiling is tried on top of the rest.
4. What is left goes through the whole of `compare`, against the untouched script. If that fails,
   half of the edits are checked, and so on until the one at fault is known.

A check can take several times its estimate, so a first answer comes before any better one. After
that, an experiment starts only if there is time to check its result too. If the time would suffice
either for slight gains or for compiling, it goes to compiling. With slow steps few trials fit, so
compiling comes before slight gains, and is checked without being timed first. It then brings along
the edits that remove waits for the GPU.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from compiletui.profiling.records.patches.search import OfferedEdit, PatchTrial
from compiletui.profiling.records.state import Status
from compiletui.profiling.speedup import Verdict
from compiletui.profiling.tuning.patches.costs import TrialCosts
from compiletui.profiling.tuning.patches.knowledge import EditKnowledge, Edits
from compiletui.profiling.tuning.patches.results import CLEAR_GAIN, PatchResult

_MOVED = 1.2
"""A step that has become this much faster has another bottleneck, so losers get another try."""
_ANOTHER_ATTEMPT = 2
"""A check takes this many times its estimate if the edits make it run the job in a second way."""
_SLOW_COMPILE = 1.25
"""A check that compiles for the first time is left this many times its estimate."""
_HUNG = 6
"""A trial that takes this many times its estimate has hung, unless it tries a compiler."""


@dataclass(frozen=True)
class NextTrial:
    """A trial to start now."""

    trial: PatchTrial
    limit_s: float


class PatchPolicy:
    """`since` is when this budget began. What an earlier one left open is tried again."""

    def __init__(
        self, known: EditKnowledge, costs: TrialCosts, since: float, only_checks: bool = False
    ) -> None:
        self._only_checks = only_checks
        self._known, self._costs, self._leader = known, costs, known.leader
        self._results = [
            result
            for result in known.results
            if result.trial.started >= since or not (result.was_cut_short or result.is_inconclusive)
        ]
        self._running = [r.trial for r in self._results if r.status is Status.RUNNING]

    @property
    def has_more_to_try(self) -> bool:
        """Whether it would do more if it had the time."""
        was_cut_short = any(result.was_cut_short for result in self._results)
        is_unsure = not self._leader and any(result.is_inconclusive for result in self._results)
        return was_cut_short or is_unsure or any(self._experiments()) or self._check() is not None

    def next_trial(self, left_s: float, overtime_s: float = 0.0) -> NextTrial | None:
        """None if nothing should start before a running trial has ended.

        A patch that has passed may take `overtime_s` more. A first answer counts on that, and so
        does a compile that goes straight to its check.
        """
        check = self._check()
        if self._rejection():
            return NextTrial(check, left_s) if check else None
        experiments = list(self._experiments())
        first_check = None
        if not self._has_checked:
            first_check = check or self._planned_check(experiments, left_s)
        if first_check and self._cost_s(first_check) <= left_s + overtime_s:
            return NextTrial(first_check, left_s)
        to_compile_s = left_s + overtime_s if self._costs.has_slow_steps else left_s
        compiling = self._first_compile(experiments, to_compile_s)
        goes_straight_to_a_check = compiling and self._costs.has_slow_steps
        if not goes_straight_to_a_check:
            timing = self._first_that_fits(experiments, compiling, left_s)
            if timing:
                return timing
        if self._running and (check is None or compiling):
            return None
        if compiling:
            experiments.sort(key=lambda trial: not self._is_promising(trial))
        last = check or self._last(experiments, to_compile_s if compiling else left_s)
        return NextTrial(last, left_s) if last else None

    def _first_that_fits(
        self, experiments: list[PatchTrial], compiling: PatchTrial | None, left_s: float
    ) -> NextTrial | None:
        for trial in experiments:
            cost_s, limit_s = self._cost_s(trial), left_s - self._last_check_s(trial, compiling)
            if cost_s <= limit_s:
                may_take_long = self._compiles(trial) or self._costs.compiles_itself
                return NextTrial(trial, limit_s if may_take_long else min(limit_s, _HUNG * cost_s))
        return None

    def _last_check_s(self, trial: PatchTrial, compiling: PatchTrial | None) -> float:
        """The time that must be left after this trial."""
        if compiling and not self._is_promising(trial):
            return _SLOW_COMPILE * self._cost_s(self._as_check(compiling))
        return self._cost_s(self._as_check(trial))

    def _first_compile(self, experiments: list[PatchTrial], left_s: float) -> PatchTrial | None:
        """The way of compiling to keep time for: if none was tried, and the loader keeps up.

        A try that lost to an earlier bottleneck does not count. A first answer that needs no
        compiling comes before it.
        """
        known = self._known
        waits_for_data = any(
            row.code == "data-wait" and row.speedup >= CLEAR_GAIN for row in known.plan[:1]
        )
        standing = (result for result in self._results if not self._lost_too_early(result))
        was_tried = any(self._compiles(result.trial) for result in standing)
        cheap = (trial for trial in (*self._running, *experiments) if not self._compiles(trial))
        is_answer_near = not known.answer and (self._leader or any(map(self._is_promising, cheap)))
        if was_tried or waits_for_data or is_answer_near:
            return None
        trial = next(filter(self._compiles, experiments), None)
        return trial if trial and self._cost_s(self._as_check(trial)) <= left_s else None

    def _compiles(self, trial: PatchTrial) -> bool:
        return not self._known.compiling_edits.isdisjoint(trial.tries)

    def _is_promising(self, trial: PatchTrial) -> bool:
        """Whether it compiles, or the plan expects a clear gain of it."""
        edits = (self._known.offered[name] for name in trial.tries if name not in self._leader)
        return any(edit.backend or self._planned_gain(edit) >= CLEAR_GAIN for edit in edits)

    @property
    def _has_checked(self) -> bool:
        return any(result.trial.is_checked for result in self._results)

    def _planned_check(self, experiments: list[PatchTrial], left_s: float) -> PatchTrial | None:
        """A clear gain in the plan is checked at once, which saves timing it twice.

        A slight one is as likely to be noise, and a check takes several times as long as a timing.
        Any edit may cost the check another attempt. With no time for one, only the best is checked.
        """
        if self._leader or not experiments:
            return None
        edits = [self._known.offered[name] for name in experiments[0].tries]
        best = max(edits, key=self._planned_gain)
        if self._planned_gain(best) < CLEAR_GAIN or any(edit.in_words for edit in edits):
            return None
        check = self._as_check(experiments[0])
        if _ANOTHER_ATTEMPT * self._cost_s(check) > left_s:
            return self._as_check(self._adding([best]))
        return check

    def _last(self, experiments: list[PatchTrial], left_s: float) -> PatchTrial | None:
        """There is time for one trial at most, so it must be a whole check if that can be."""
        offered, leader = self._known.offered, set(self._leader)
        new = [
            t for t in experiments if not (leader >= set(t.tries) or offered[t.tries[0]].in_words)
        ]
        possible = [self._as_check(trial) for trial in new]
        if not leader:
            possible += new  # A gain that was only timed is better than no answer.
        return next((trial for trial in possible if self._cost_s(trial) <= left_s), None)

    def _check(self) -> PatchTrial | None:
        """That of the leader, or of a part of it if the leader is known not to pass."""
        if any(trial.is_checked for trial in self._running):
            return None
        edits, why = self._leader, "these edits paid, and are now checked together"
        if rejected := self._rejection():
            suspects = self._known.suspects(rejected)
            later_half = suspects[len(suspects) // 2 :]
            edits = tuple(name for name in rejected.trial.edits if name not in later_half)
            why = "a patch did not pass, and this part of it shows which edit is at fault"
        was_checked = any(
            r.trial.is_checked and set(r.trial.edits) == set(edits) for r in self._results
        )
        return PatchTrial(edits, is_checked=True, why=why) if edits and not was_checked else None

    def _rejection(self) -> PatchResult | None:
        """The smallest part of the leader that has not passed."""
        parts = (
            r for r in self._results if r.is_rejected and set(r.trial.edits) <= set(self._leader)
        )
        return min(parts, key=lambda result: len(result.trial.edits), default=None)

    def _experiments(self) -> Iterator[PatchTrial]:
        """The most promising first."""
        if self._only_checks:
            return
        known = self._known
        wanted = [edit for edit in self._wanted() if self._deserves_a_try(edit)]
        pending = {name for trial in self._running for name in trial.tries}
        pending |= {edit.name for edit in wanted if not self._trials_of(edit.name)}
        wanted = [edit for edit in wanted if self._is_due(edit, pending)]
        cheap = [edit for edit in wanted if not (edit.backend or edit.in_words)]
        firsts = {edit.move: edit for edit in reversed(cheap)}
        fresh = [e for e in cheap if firsts[e.move] is e and not self._trials_of(e.name)]
        planned = [edit for edit in fresh if self._planned_gain(edit)]
        # The first answer should be a small patch, so slight gains wait for the later group. With
        # slow steps there may be no time for that group.
        clear = [edit for edit in planned if self._planned_gain(edit) >= CLEAR_GAIN]
        if clear and not self._costs.has_slow_steps:
            planned = clear
        for group in (planned, fresh):
            if group:
                yield self._adding(group)
        # These come before compiling, which each of them would otherwise have to wait for.
        for name in self._leader:
            rest = known.without(self._leader, [name])
            is_needed = len(rest) < len(self._leader) - 1
            if not (is_needed or self._trials_of(name, alone=True)):
                why = "it was only timed together with other edits"
                yield PatchTrial(self._leader, rest, (name,), why=why)
        untried = [edit for edit in wanted if edit.backend and not self._trials_of(edit.move)]
        yield from (self._adding([*self._sync_edits_to_add(), edit]) for edit in untried[:1])
        yield from (self._adding([edit]) for edit in cheap)
        yield from (self._adding([edit]) for edit in wanted if edit.in_words or edit.backend)

    def _sync_edits_to_add(self) -> list[OfferedEdit]:
        """The edits that remove synchronizations, to be tried together with the first compile.

        Those cost more once the kernels are faster, and slow steps leave no time for another trial.
        """
        if not self._costs.has_slow_steps:
            return []
        edits = (edit for edit in self._available() if not edit.in_words)
        return [edit for edit in edits if "host-sync" in edit.answers]

    def _available(self) -> list[OfferedEdit]:
        """Those that are not banned, and not yet in the leader."""
        known = self._known
        possible = known.without(tuple(known.offered), known.banned)
        return [known.offered[name] for name in possible if name not in self._leader]

    def _wanted(self) -> list[OfferedEdit]:
        known, busy = self._known, {name for trial in self._running for name in trial.tries}
        busy_moves = {known.offered[name].move for name in busy}
        # Until the bottleneck has moved, a slight edit would lose. A compile can use that time.
        is_moving = any(self._planned_gain(known.offered[name]) for name in busy)
        edits = [e for e in self._available() if e.is_worth_a_guess or self._planned_gain(e)]
        if is_moving:
            edits = [e for e in edits if e.backend or self._planned_gain(e) >= CLEAR_GAIN]
        edits = [edit for edit in edits if edit.move not in busy_moves]
        return sorted(edits, key=lambda edit: -self._planned_gain(edit))

    def _is_due(self, edit: OfferedEdit, pending: set[str]) -> bool:
        """One that refines another is of no use if that one has lost, or has been replaced."""
        leader, refined = set(self._leader), set(edit.comes_after) & set(edit.needs)
        keeps_leader = leader <= set(self._known.with_edits(self._leader, edit.needs))
        return pending.isdisjoint(edit.comes_after) and refined <= leader and keeps_leader

    def _deserves_a_try(self, edit: OfferedEdit) -> bool:
        """One that lost is tried again whenever the bottleneck has moved."""
        tried = [r for r in self._trials_of(edit.name) if len(r.trial.tries) == 1 or _is_noise(r)]
        return not tried or self._lost_too_early(tried[-1])

    def _lost_too_early(self, result: PatchResult) -> bool:
        """Whether it lost, and further edits have since made the step much faster."""
        goal = self._known.goal
        if result.walls_us is None or result.gains(goal):
            return False
        # Step times would not show that, since the host's own speed moves them as much.
        leader, had = set(self._leader), {*result.trial.base, *result.trial.edits}
        kept = (r for r in self._results if r.gains(goal) and set(r.trial.edits) <= leader)
        further = [r.speedup for r in kept if not had.issuperset(r.trial.tries)]
        return math.prod(gain.value for gain in further if gain) > _MOVED

    def _trials_of(self, name: str, alone: bool = False) -> list[PatchResult]:
        """`name` is an edit's, or a move's."""
        offered = self._known.offered
        return [
            result
            for result in self._results
            if any(name in (each, offered[each].move) for each in result.trial.tries)
            if not alone or len(result.trial.tries) == 1
        ]

    def _planned_gain(self, edit: OfferedEdit) -> float:
        return max((row.speedup for row in self._known.plan if row.code in edit.answers), default=0)

    def _adding(self, edits: list[OfferedEdit]) -> PatchTrial:
        tries: Edits = tuple(edit.name for edit in edits)
        codes = {code for edit in edits for code in edit.answers}
        actions = " and to ".join(row.action for row in self._known.plan if row.code in codes)
        why = f"the plan says to {actions}" if actions else "no profile can foresee its gain"
        return PatchTrial(self._known.with_edits(self._leader, tries), self._leader, tries, why=why)

    def _as_check(self, trial: PatchTrial) -> PatchTrial:
        """Against the untouched script, all of its edits are on trial."""
        return replace(
            trial, base=(), tries=trial.edits if trial.base else trial.tries, is_checked=True
        )

    def _cost_s(self, trial: PatchTrial) -> float:
        return self._costs.of(trial, self._known)


def _is_noise(result: PatchResult) -> bool:
    """Edits that change nothing together are taken to change nothing alone."""
    return result.speedup is not None and result.speedup.verdict is Verdict.NOISE
