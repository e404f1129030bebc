"""How to spend the time that is left: on which candidates, or on timing the finalists again.

A workload's cells compile side by side, and are then timed one at a time. So a wave takes as long
as its slowest compile plus all its timings, and one slow compile would delay every other answer.
A script's candidates take turns in one launch, so their wave pays for the script's start only once.

A compile that would not finish is not started, unless nothing has compiled or beaten eager yet.
Given a number of steps, every candidate compiles from an empty cache, as the job's first run would.
"""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from compiletui.profiling.backends import EAGER
from compiletui.profiling.records.state import Status
from compiletui.profiling.speedup import NOISE_FLOOR
from compiletui.profiling.tuning.search import modules, proposals
from compiletui.profiling.tuning.search.facts import Proposal, Result, TuningSubject
from compiletui.profiling.tuning.search.ranking import BASELINE, Ranking
from compiletui.profiling.tuning.search.recipe import (
    AUTOTUNE,
    COMPILER,
    CUDNN_BENCHMARK,
    EAGER_RANDOM,
    FUSED_OPTIMIZER,
    SCOPE,
    STEP_GRAPH,
    Recipe,
)

_COMPILE_S = 10.0
_COMPILE_S_PER_MODULE = 0.2
_KERNELS_S_PER_MODULE = 0.4
"""The guess for a training step's compile time, until one has been measured.

Every module is traced, but those that are alike share their kernels. This fits Swin-T, whose blocks
nearly all differ and which took 123 s. A quicker host has taken half of the guess for other models.
"""
_OUTSIDE_THE_GRAPHS = frozenset({FUSED_OPTIMIZER, STEP_GRAPH, CUDNN_BENCHMARK})
"""The settings that leave the compiled code as it is."""
_AUTOTUNING = 3
"""How many times as long an autotuned compile is expected to take."""
_CACHED = 0.5
"""The share of a compile that is left when its graphs are in the cache: Dynamo traces again."""
_FAIR_SHARE = 0.4
"""The share of the time that one wave, or timing the finalists, may take from other candidates."""
_COMPILE_SHARE = 0.5
"""The share of the search's time after which a compile counts as hung."""
_MAX_COMPILE_SHARE = 0.75
"""The share of the search's time that a compile may take when nothing better is waiting."""
_SLACK = 1.5
"""How many times as long as its estimate something may turn out to take."""


@dataclass(frozen=True)
class Wave:
    """Candidates to measure together."""

    proposals: tuple[Proposal, ...]
    limit_s: float
    """How long each may take to build, compile and be checked."""
    patient_limit_s: float = 0.0
    """A longer limit that holds until some compiled candidate has worked.

    Until then a slow compile is the only hope, and the others would probably be as slow.
    """


@dataclass(frozen=True)
class Final:
    """Finalists to time again in fresh processes."""

    candidates: tuple[Recipe, ...]


@dataclass(frozen=True)
class End:
    """Nothing more will be done."""

    is_complete: bool
    """False if more would have been done in more time."""


def next_action(
    subject: TuningSubject, results: Sequence[Result], left_s: float, budget_s: float
) -> Wave | Final | End:
    ranking, costs = Ranking(results, subject.goal), Costs(subject, results)
    if ranking.baseline is None or ranking.baseline.status is Status.CANCELLED:
        # The limit is for `as-written`, which may join it. Eager itself has the whole budget.
        return Wave(tuple(proposals.propose(subject, [])), _COMPILE_SHARE * left_s)
    if ranking.memory_is_unknown:
        return End(is_complete=True)
    search_s = left_s - min(costs.final_s(ranking.finalists[:2]), _FAIR_SHARE * budget_s)
    has_answer = ranking.winner not in (None, ranking.baseline)
    # A candidate may have been cut short by an earlier budget, and deserve another try.
    settled = [r for r in results if not _deserves_longer(r, _limit_s(ranking, search_s))]
    wanted = [p for p in proposals.propose(subject, settled) if _could_pay(p, ranking, costs)]
    # While there is no answer to protect, a compile may start: the guesses may be too high.
    is_first = not (has_answer or costs.has_measured_a_compile)
    possible = [
        proposal
        for proposal in wanted
        if costs.wave_s([proposal]) <= search_s or (is_first and search_s > costs.least_s)
    ]
    if possible and _is_long(possible[0], costs, search_s):
        # It might leave no time for the changes that need no new compile.
        possible.sort(key=lambda proposal: costs.same_code(proposal.candidate) is None)
    if possible:
        return _wave(subject, possible, ranking, costs, search_s)
    finalists = ranking.finalists
    while finalists and costs.final_s(finalists) > left_s * (1 if finalists[1:] else _SLACK):
        finalists.pop()
    if finalists:
        return Final(tuple(result.candidate for result in finalists))
    return End(not wanted and not ranking.finalists)


class Costs:
    """Estimates how long cells will take, from those that have run."""

    def __init__(self, subject: TuningSubject, results: Sequence[Result]) -> None:
        self._subject = subject
        eager = next((result for result in results if result.candidate == BASELINE), None)
        self._building_s = eager.preparing_s if eager else 0.0
        measuring = [result.measuring_s for result in results if result.status.measured]
        self._measuring_s = statistics.median(measuring) if measuring else 0.0
        with_compiler = [r for r in results if r.candidate[COMPILER] != EAGER]
        self._compiled = [r for r in with_compiler if r.status.measured and r.first.compile_s]
        self._timed_out = [r for r in with_compiler if r.status is Status.TIMEOUT]

    @property
    def has_measured_a_compile(self) -> bool:
        return bool(self._compiled)

    @property
    def least_s(self) -> float:
        """What a cell takes apart from compiling."""
        return self._building_s + self._measuring_s

    def compile_s(self, candidate: Recipe) -> float:
        """That of the most similar candidate so far, scaled by the guesses for the two.

        Of several, the slowest counts, since the others may have found their graphs in the cache.
        Until one is measured, a compile that timed out shows by how much the guesses are too low.
        """
        if candidate[COMPILER] == EAGER or not self._compiled:
            overruns = (r.preparing_s / self._guess_s(r.candidate) for r in self._timed_out)
            return self._guess_s(candidate) * max([1.0, *overruns])
        cached = self.same_code(candidate)
        if cached:
            return _CACHED * (cached.first.compile_s or 0.0)
        nearest = min(
            self._compiled,
            key=lambda result: (
                [result.candidate[k] != candidate[k] for k in (COMPILER, SCOPE, AUTOTUNE)],
                -(result.first.compile_s or 0.0),
            ),
        )
        scale = self._guess_s(candidate) / self._guess_s(nearest.candidate)
        return (nearest.first.compile_s or 0.0) * scale

    def same_code(self, candidate: Recipe) -> Result | None:
        """An earlier candidate whose graphs it will find in the cache."""
        if self._subject.goal.steps:
            return None
        for result in self._compiled:
            changed = candidate.change_from(result.candidate).keys()
            if changed and changed <= _OUTSIDE_THE_GRAPHS:
                return result
        return None

    def preparing_s(self, candidate: Recipe) -> float:
        """To check Inductor's own random numbers, the step is compiled a second time."""
        is_redrawn = self._subject.draws and not candidate[EAGER_RANDOM]
        return self._building_s + self.compile_s(candidate) * (2 if is_redrawn else 1)

    def wave_s(self, wave: Sequence[Proposal]) -> float:
        compiles_s = [self.preparing_s(each.candidate) - self._building_s for each in wave]
        compiling_s = sum(compiles_s) if self._subject.is_script else max(compiles_s)
        return self._building_s + compiling_s + len(wave) * self._measuring_s

    def final_s(self, finalists: Sequence[Result]) -> float:
        """Finalists find their kernels in the cache, unless compile time is part of the goal."""
        cached = 0.0 if self._subject.goal.steps else 1 - _CACHED
        measuring_s = sum(result.measuring_s for result in finalists)
        if finalists and self._subject.is_script and not self._subject.goal.steps:
            compiling_s = sum(_CACHED * (result.first.compile_s or 0.0) for result in finalists)
            return self._building_s + compiling_s + measuring_s
        preparing = [r.preparing_s - cached * (r.first.compile_s or 0.0) for r in finalists]
        one_by_one = self._subject.goal.steps or self._subject.side_by_side < len(finalists)
        total_s = sum(preparing) if one_by_one else max(preparing, default=0.0)
        return total_s + measuring_s

    def _guess_s(self, candidate: Recipe) -> float:
        if candidate[COMPILER] == EAGER:
            return 0.0
        total, in_blocks, in_distinct_blocks = self._module_counts
        traced, distinct = total, total - in_blocks + in_distinct_blocks
        if candidate[SCOPE] and in_blocks:
            traced = distinct = in_distinct_blocks
        seconds = _COMPILE_S + _COMPILE_S_PER_MODULE * traced + _KERNELS_S_PER_MODULE * distinct
        if not self._subject.trains:
            seconds /= 2
        return seconds * (_AUTOTUNING if candidate[AUTOTUNE] else 1)

    @cached_property
    def _module_counts(self) -> tuple[int, int, int]:
        """In the model, in its blocks, and in one block for each graph that the blocks need."""
        classes, kinds = self._subject.classes, modules.block_kinds(self._subject)
        blocks, distinct = [path for kind in kinds for path in kind], [kind[0] for kind in kinds]
        scoped = next((result for result in self._compiled if result.candidate[SCOPE]), None)
        if scoped:
            blocks = [path for path in scoped.compiled_paths if path in classes] or blocks
            distinct = blocks[: 1 + scoped.recompiles]
        return (
            modules.count_inside(classes, [""]),
            modules.count_inside(classes, blocks),
            modules.count_inside(classes, distinct),
        )


def _wave(
    subject: TuningSubject,
    possible: list[Proposal],
    ranking: Ranking,
    costs: Costs,
    search_s: float,
) -> Wave:
    """The most promising proposal, and those that can share its wave without delaying it much."""
    first, *others = possible
    wave, longest_s = [first], max(_SLACK * costs.wave_s([first]), _FAIR_SHARE * search_s)
    # Building on the first's result is better than guessing, while there is time for that.
    is_last = 2 * costs.wave_s([first]) > search_s
    combined = proposals.all_at_once(possible) if is_last else None
    if combined and not ranking.find(combined.candidate):
        others.insert(0, combined)
    if _runs_alone(first):
        others = []
    # Compiles slow each other, so a long first one shares the cores with no other.
    if _is_long(first, costs, search_s) and not (subject.is_script or costs.has_measured_a_compile):
        others = [proposal for proposal in others if proposal.candidate[COMPILER] == EAGER]
    # A script's only launch is filled whatever the guesses say: the likeliest go first.
    is_only_launch = subject.is_script and is_last and not costs.has_measured_a_compile
    for proposal in others:
        fits = is_only_launch or costs.wave_s([*wave, proposal]) <= min(longest_s, search_s)
        is_likely = proposal.gain >= NOISE_FLOOR or proposal is combined or first.gain < NOISE_FLOOR
        is_new = all(proposal.candidate != other.candidate for other in wave)
        # A change can be judged only beside the candidate that it was made to.
        is_in_wave = any(proposal.parent == other.candidate for other in wave)
        has_parent = ranking.find(proposal.parent) or is_in_wave
        has_room = fits and len(wave) < subject.side_by_side and not _runs_alone(proposal)
        if has_room and is_likely and is_new and has_parent:
            wave.append(proposal)
    expected_s = max(costs.preparing_s(proposal.candidate) for proposal in wave)
    needed_s = _SLACK * expected_s
    if len(wave) == len(possible):
        # Nothing else is waiting its turn, so these get most of the time.
        needed_s = max(needed_s, _MAX_COMPILE_SHARE * search_s)
    # A compile is paused while another cell is timed, so the wave's timings come on top of it.
    room_s = search_s - (costs.wave_s(wave) - expected_s)
    needed_s = min(needed_s, max(room_s, expected_s), search_s)
    limit_s = _limit_s(ranking, search_s, needed_s, costs.least_s)
    patient_limit_s = _limit_s(ranking, search_s, _MAX_COMPILE_SHARE * search_s, costs.least_s)
    return Wave(tuple(wave), limit_s, patient_limit_s)


def _limit_s(ranking: Ranking, search_s: float, needed_s: float = 0, least_s: float = 0) -> float:
    """Given a number of steps, a compile that outlasts the leader's whole job has already lost."""
    total_s = ranking.total_s(ranking.winner) if ranking.winner else None
    limit_s = max(_COMPILE_SHARE * search_s, needed_s)
    return min(limit_s, total_s + 2 * least_s) if total_s is not None else limit_s


def budget_to_retry_s(result: Result) -> float:
    """A budget in which a candidate that was cut short deserves longer, even beside finalists."""
    spent_s = result.preparing_s + result.measuring_s
    return _SLACK * spent_s / _COMPILE_SHARE / (1 - _FAIR_SHARE)


def _deserves_longer(result: Result, limit_s: float) -> bool:
    if result.first.status is Status.TIMEOUT:
        return limit_s > _SLACK * (result.preparing_s + result.measuring_s)
    return result.first.status is Status.CANCELLED


def _could_pay(proposal: Proposal, ranking: Ranking, costs: Costs) -> bool:
    """False if its compile alone, going by those measured, would outlast the leader's job."""
    total_s = ranking.total_s(ranking.winner) if ranking.winner else None
    if total_s is None or not any(result.first.compile_s for result in ranking.results):
        return True
    return costs.compile_s(proposal.candidate) < total_s


def _is_long(proposal: Proposal, costs: Costs, search_s: float) -> bool:
    return costs.compile_s(proposal.candidate) > _FAIR_SHARE * search_s


def _runs_alone(proposal: Proposal) -> bool:
    return proposal.candidate.backend.autotunes
