"""What to try next, from what has been measured so far.

The search climbs from the best candidate without a compiler, and from the best with one, a change
at a time. On a CPU-bound workload's training it might go like this:

1. Eager's plan has a CUDA graph of the whole step and a fused optimizer. They need no compiler, so
   they are tried at once, and give the first answer.
2. That candidate is compiled. Meanwhile channels_last is tried on it uncompiled, and wins.
3. The compiled candidate becomes the base, and gets channels_last too. Then come other scopes, and
   autotuning.

Nothing is built on a loser. A change that has lost is tried again only on another bottleneck.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from compiletui.profiling.backends import AS_WRITTEN, EAGER, WHOLE_STEP, BackendSpec, ScopeName
from compiletui.profiling.records.state import Status
from compiletui.profiling.records.tuning import FREEZING
from compiletui.profiling.tuning.search import host_speed, modules, moves
from compiletui.profiling.tuning.search.facts import Move, Proposal, Result, TuningSubject
from compiletui.profiling.tuning.search.ranking import BASELINE, LUCK, Ranking
from compiletui.profiling.tuning.search.recipe import (
    AUTOCAST,
    AUTOTUNE,
    COMPILED_OPTIMIZER,
    COMPILER,
    CUDA_GRAPHS,
    FUSED_OPTIMIZER,
    MATMUL,
    SCOPE,
    SKIP,
    STEP_GRAPH,
    Change,
    Recipe,
    Setting,
)

_HOPELESS = 0.75
"""Below this share of the best merit, only another scope, CUDA graphs or a finding can help."""
_MOST_REPAIRS = 5
_OPTIMIZERS = frozenset[Setting]({FUSED_OPTIMIZER, COMPILED_OPTIMIZER})
"""An optimizer is either fused or compiled."""
_SCOPE_OR_DYNAMIC = frozenset[Setting]({SCOPE, "dynamic"})
"""A recompile in one scope is no reason to set `dynamic` in another."""
_GRAPHS = frozenset[Setting]({CUDA_GRAPHS, STEP_GRAPH})
_FIRST = 1.0
"""The gain of a proposal that goes before any move."""


def propose(subject: TuningSubject, results: Sequence[Result]) -> list[Proposal]:
    """Every candidate that is worth trying now and has not been tried, the most promising first."""
    if not any(result.candidate == BASELINE for result in results):
        return [Proposal(BASELINE, "it is the baseline", _FIRST)]
    # Later timings exist only for finalists, so comparing them with the rest would be unfair.
    as_first_timed = [replace(result, first=result.decisive, repeats=()) for result in results]
    return _Search(subject, as_first_timed).proposals()


def all_at_once(proposals: Sequence[Proposal]) -> Proposal | None:
    """All the changes to one parent that go together, for when no time is left to combine them."""
    parent = next((proposal.parent for proposal in proposals if proposal.parent), None)
    if parent is None:
        return None
    changes: list[Change] = []
    for own in (p.candidate.change_from(parent) for p in proposals if p.parent == parent):
        taken = {COMPILER, AUTOTUNE, SKIP}.union(*changes)
        for alternatives in (_OPTIMIZERS, _SCOPE_OR_DYNAMIC, _GRAPHS):
            if not taken.isdisjoint(alternatives):
                taken |= alternatives
        if taken.isdisjoint(own):
            changes.append(own)
    if len(changes) < 2:
        return None
    change = {name: value for own in changes for name, value in own.items()}
    why = "too little time was left to try these changes one by one"
    return Proposal(parent.changed(change), why, parent=parent)


class _Search:
    def __init__(self, subject: TuningSubject, results: Sequence[Result]) -> None:
        self._subject, self._results = subject, results
        self._ranking = ranking = Ranking(results, subject.goal)
        self._compiled = [r for r in results if r.candidate[COMPILER] == subject.compiler]
        working = [result for result in self._compiled if result.speedup]
        checked = [result for result in working if result.unchecked is None] or working
        fitting = [result for result in checked if ranking.fits(result)]
        self._base = ranking.best_of(fitting) or min(checked, key=_peak, default=None)
        self._leader = ranking.winner or ranking.baseline
        self._uncompiled = [result for result in results if result.candidate[COMPILER] == EAGER]
        captured = ranking.find(BASELINE.changed({STEP_GRAPH: WHOLE_STEP}))
        self._can_capture = captured is None or captured.speedup is not None
        self._eager_hints = list(self._hints(ranking.baseline))
        self._fastest = max(checked, key=ranking.score, default=None)
        self._need_static = [r.candidate for r in self._compiled if r.failed_with_dynamic_shapes]

    def proposals(self) -> list[Proposal]:
        if self._ranking.baseline is None or self._ranking.baseline.status is not Status.OK:
            return []
        plan = self._plan()
        start = plan.candidate if plan else self._best_uncompiled()
        found = [
            *([plan] if plan else []),
            *self._with_static_shapes(),
            *self._without_step_graph(),
            *self._repairs(),
            *(self._from_base(self._base) if self._base else self._to_start(start)),
            *self._from_findings(),
            *self._without_our_compiler(start),
        ]
        best: dict[Recipe, Proposal] = {}
        for proposal in sorted(found, key=lambda each: -each.gain):
            if not self._ranking.find(proposal.candidate) and self._is_allowed(proposal.candidate):
                best.setdefault(proposal.candidate, proposal)
        return list(best.values())

    def _plan(self) -> Proposal | None:
        """All of eager's plan that needs no compiler. If that is broken, its graph alone."""
        planned = BASELINE
        for move in self._eager_hints:
            changed = planned.changed(move.change)
            needs_compiler = changed.backend.options.keys() - {STEP_GRAPH}
            if move.is_planned and not needs_compiler and self._is_allowed(changed):
                planned = changed
        tried = self._ranking.find(planned)
        if tried and tried.speedup is None:
            planned = BASELINE.changed({STEP_GRAPH: planned[STEP_GRAPH]})
        if self._ranking.find(planned):
            return None
        return Proposal(planned, "eager's plan advises it", 4 * _FIRST, BASELINE)

    def _best_uncompiled(self) -> Recipe:
        winner = Ranking(self._uncompiled, self._subject.goal).winner
        return winner.candidate if winner else BASELINE

    def _to_start(self, start: Recipe) -> Iterator[Proposal]:
        """Nothing compiled works yet, so the next scope is tried, with the likeliest changes."""
        tried = {result.candidate[SCOPE] for result in self._compiled}
        scopes = [move for move in moves.of_scope(self._subject) if move.change[SCOPE] not in tried]
        if not scopes:
            return
        first = start.changed({**moves.to_compile(self._subject), **scopes[0].change})
        if any(move.is_planned and CUDA_GRAPHS in move.change for move in self._eager_hints):
            first = first.changed({CUDA_GRAPHS: True})
        yield Proposal(first, scopes[0].why, _FIRST, start)
        # If a scope has failed, changes to the next would probably fail with it.
        if not self._compiled:
            of_compiler = self._with_evidence(moves.of_compiler(self._subject, first))
            evident = [move for move in of_compiler if move.has_evidence]
            for move in (
                *scopes[1:],
                *self._with_evidence(moves.without_compiler(self._subject, first)),
                *evident,
            ):
                if self._is_new(move, start):
                    yield self._apply(move, first)

    def _from_base(self, base: Result) -> Iterator[Proposal]:
        subject, candidate = self._subject, base.candidate
        tried = {(r.candidate[SCOPE], r.candidate[SKIP]) for r in self._compiled}
        found = [
            m for m in moves.of_scope(subject) if (m.change[SCOPE], candidate[SKIP]) not in tried
        ]
        usual = [
            *moves.without_compiler(subject, candidate),
            *moves.of_compiler(subject, candidate, base.recompiles),
        ]
        if candidate[CUDA_GRAPHS] and not host_speed.waits_for_host(base):
            usual = [move for move in usual if STEP_GRAPH not in move.change]
        others = [m for m in self._with_evidence(usual) if not self._leads_to_a_loser(m, base)]
        best = self._ranking.score(self._leader) if self._leader else 1.0
        is_hopeless = self._ranking.fits(base) and self._ranking.score(base) < _HOPELESS * best
        found += [move for move in others if not is_hopeless or _could_rescue(move)]
        yield from (self._apply(move, candidate) for move in found if self._is_new(move, candidate))
        yield from self._combination(base)
        if self._fastest and not self._ranking.fits(self._fastest):
            for over in (base, self._fastest):
                if not self._ranking.fits(over):
                    saving = moves.to_save_memory(subject, over.candidate)
                    yield from (self._apply(move, over.candidate) for move in saving)

    def _leads_to_a_loser(self, move: Move, base: Result) -> bool:
        """Whether the move goes to a scope that is broken, or too slow for its gain to help."""
        scope, skip = move.change.get(SCOPE, base.candidate[SCOPE]), base.candidate[SKIP]
        scores = [
            self._ranking.score(result)
            for result in self._compiled
            if (result.candidate[SCOPE], result.candidate[SKIP]) == (scope, skip)
        ]
        return LUCK * move.hoped_for(max(scores, default=math.inf)) < self._ranking.score(base)

    def _combination(self, base: Result) -> Iterator[Proposal]:
        """The base, with every change that won when it was made to another candidate."""
        won = []
        for result in (*self._uncompiled, *self._compiled):
            parent = self._ranking.find(result.parent)
            if parent is None or result.unchecked:
                continue
            if parent.candidate[COMPILER] != result.candidate[COMPILER]:
                continue
            before, after = self._ranking.merit(parent), self._ranking.merit(result)
            if not (before and after and self._ranking.fits(result)):
                continue
            ratio = after.over(before)
            # Any sure gain counts, since several small ones can add up.
            if ratio.low > 1 or ratio.value >= LUCK:
                won.append((ratio.value, result.candidate.change_from(parent.candidate)))
        combined, gain = base.candidate, 0.0
        # The largest gain is applied last, so that it prevails where two changes conflict.
        for value, change in sorted(won, key=lambda each: each[0]):
            gain += value - 1 if base.candidate.changed(change) != base.candidate else 0
            combined = combined.changed(change)
        move = Move(combined.change_from(base.candidate), gain, "it combines the changes that won")
        yield self._apply(move, base.candidate)

    def _from_findings(self) -> Iterator[Proposal]:
        """Any candidate's findings count, if the time at stake could put it in the lead."""
        best = self._ranking.score(self._leader) if self._leader else 1.0
        for result in self._compiled:
            if result.speedup is None:
                continue
            for move in self._hints(result):
                potential = move.hoped_for(self._ranking.score(result))
                could_lead = result is self._base or potential > best
                if could_lead and self._is_new(move, result.candidate):
                    gain = max(1 - best / potential, 0.001)
                    yield self._apply(Move(move.change, gain, move.why), result.candidate)

    def _without_our_compiler(self, start: Recipe) -> Iterator[Proposal]:
        """Other backends, and changes to eager or to the code's own compile calls."""
        if self._subject.compiles_itself:
            yield Proposal(
                Recipe(BackendSpec(AS_WRITTEN)), moves.AS_WRITTEN_WHY, _FIRST / 2, BASELINE
            )
        for move in moves.other_backends(self._subject):
            yield self._apply(move, BASELINE)
        leader = self._leader
        if leader is None or leader in self._compiled:
            return
        parent = start if leader in self._uncompiled else leader.candidate
        for move in self._with_evidence(moves.without_compiler(self._subject, parent)):
            if self._is_new(move, parent):
                yield self._apply(move, parent)

    def _without_step_graph(self) -> Iterator[Proposal]:
        """The capture may be all that was at fault, and the compiled code is in the cache."""
        for result in self._broken():
            if result.candidate[STEP_GRAPH]:
                why = f"{result.candidate.title} is broken, and its CUDA graph may be the cause"
                yield self._apply(Move({STEP_GRAPH: None}, 3 * _FIRST, why), result.candidate)

    def _broken(self) -> list[Result]:
        """The compiled candidates that are wrong or fail, in scopes where none works."""
        working = {result.candidate[SCOPE] for result in self._compiled if result.speedup}
        return [
            result
            for result in self._compiled
            if result.status in (Status.WRONG, Status.FAILED) and not result.candidate[SKIP]
            if result.candidate[SCOPE] not in working and _reached_the_compiler(result)
        ]

    def _with_static_shapes(self) -> Iterator[Proposal]:
        """Once for each scope that failed with dynamic shapes."""
        for place, scope in enumerate(dict.fromkeys(failed[SCOPE] for failed in self._need_static)):
            in_scope = (failed for failed in self._need_static if failed[SCOPE] == scope)
            simplest = min(in_scope, key=lambda candidate: candidate.complexity)
            why = f"{simplest.title} failed after Dynamo had turned to dynamic shapes"
            gain = (0.1 if self._base else 3 * _FIRST) / 10**place
            yield self._apply(Move({"dynamic": False}, gain, why), simplest)

    def _repairs(self) -> Iterator[Proposal]:
        """Leaves one part after another out of a scope that is wrong or fails, until it works."""
        cleared = [
            path
            for result in self._compiled
            if result.speedup and result.unchecked is None and not result.candidate[SKIP]
            for path in result.compiled_paths or ("",)
        ]
        broken = [result for result in self._broken() if not result.candidate[STEP_GRAPH]]
        # Once a skip has cured one scope, the other scopes are tried with it.
        if not broken or (self._base and self._base.candidate[SKIP]):
            return
        culprit = min(broken, key=lambda result: result.candidate.complexity)
        names = modules.suspects(self._subject.classes, culprit, cleared)
        skips = [
            *names[:_MOST_REPAIRS],
            "|".join(modules.own_innermost(self._subject.classes, names)),
        ]
        fault = "is wrong" if culprit.status is Status.WRONG else "fails"
        for place, skip in enumerate(filter(None, skips)):
            why = f"{culprit.candidate.title} {fault}, and this part may be the cause"
            gain = (0.05 if self._base else 2 * _FIRST) / (place + 1)
            yield self._apply(Move({SKIP: skip}, gain, why), culprit.candidate)

    def _hints(self, result: Result | None) -> Iterator[Move]:
        """If the whole step cannot be captured, the compiler's CUDA graphs take its place."""
        if result is None:
            return
        for hint in result.hints:
            if hint.change.get(STEP_GRAPH) and not self._can_capture:
                yield replace(hint, change={CUDA_GRAPHS: True})
            else:
                yield hint

    def _with_evidence(self, usual: Iterable[Move]) -> Iterator[Move]:
        """Where eager's findings suggest one of these moves, it takes their reason and stake."""
        for move in usual:
            same = (
                hint for hint in self._eager_hints if hint.change.items() <= move.change.items()
            )
            hint = None if move.change.get(AUTOTUNE) else next(same, None)
            if hint is None:
                yield move
                continue
            # The guess still orders the moves that one finding suggests.
            gain = 1 - (1 - hint.gain) * (1 - move.gain)
            yield Move(move.change, gain, hint.why, has_evidence=True)

    def _is_new(self, move: Move, candidate: Recipe) -> bool:
        """Whether this change has yet to be made to a working candidate of the same kind."""
        change = candidate.changed(move.change).change_from(candidate)
        own = self._ranking.find(candidate)
        for result in self._results:
            parent = self._ranking.find(result.parent)
            if not (own and parent and parent.speedup and _is_alike(parent, own, change)):
                continue
            if result.candidate.change_from(parent.candidate) == change:
                return False
        return True

    def _apply(self, move: Move, parent: Recipe) -> Proposal:
        candidate = parent.changed(move.change)
        default = ScopeName.MODEL if self._subject.is_script else ScopeName.WHOLE
        if candidate[SCOPE] == default:
            candidate = candidate.changed({SCOPE: None})
        candidate = self._without_needless_dynamic(candidate, parent)
        return Proposal(candidate, move.why, move.gain, parent)

    def _without_needless_dynamic(self, candidate: Recipe, parent: Recipe) -> Recipe:
        """Blocks of different widths may need `dynamic` set where the whole model does not."""
        static_scopes = {failed[SCOPE] for failed in self._need_static}
        if candidate[SCOPE] or None in static_scopes:
            return candidate
        whole_compiles_once = any(
            result.speedup and not result.recompiles
            for result in self._compiled
            if result.candidate[SCOPE] is None and result.candidate["dynamic"] is None
        )
        is_needless = whole_compiles_once or parent[SCOPE] in static_scopes
        return candidate.changed({"dynamic": None}) if is_needless else candidate

    def _is_allowed(self, candidate: Recipe) -> bool:
        allowed = self._subject.goal.allow
        if candidate[MATMUL] and "tf32" not in allowed:
            return False
        if candidate[AUTOCAST] and candidate[AUTOCAST] not in allowed:
            return False
        if candidate.backend.is_frozen and FREEZING not in allowed:
            return False
        if all(candidate[name] for name in _OPTIMIZERS):
            return False
        can_capture = self._can_capture and candidate.backend.can_capture_step
        if candidate[STEP_GRAPH] and not can_capture:
            return False
        if candidate.params and candidate[COMPILER] in self._subject.other_backends:
            # A graph that was traced or exported once would not follow changes to the model.
            return candidate.params.keys() == {MATMUL.name}
        if candidate.params and candidate[COMPILER] == EAGER and self._subject.is_script:
            return False
        return candidate.params.keys() <= self._subject.changeable


def _is_alike(one: Result, other: Result, change: Change) -> bool:
    """Whether a change's effect on one says what it would do to the other.

    Faster kernels gain nothing while the GPU waits for the host, and fewer launches gain nothing
    while it does not. CUDA graphs and dynamic shapes act on each compiled region, so they also
    depend on the scope.
    """
    if host_speed.waits_for_host(one) != host_speed.waits_for_host(other):
        return False
    settings = [COMPILER, SCOPE] if {CUDA_GRAPHS, "dynamic"} & change.keys() else [COMPILER]
    return all(one.candidate[name] == other.candidate[name] for name in settings)


def _could_rescue(move: Move) -> bool:
    return any(move.change.get(name) for name in _GRAPHS) and not move.change.get(AUTOTUNE)


def _reached_the_compiler(result: Result) -> bool:
    return result.status is Status.WRONG or not result.candidate[SCOPE]


def _peak(result: Result) -> float:
    return result.peak_bytes or float("inf")
