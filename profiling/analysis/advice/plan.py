"""The changes that are worth making, in order.

Each round takes the change that shortens the replayed step most, after those that it needs. So a
faster GPU is worth nothing until the loader keeps up. Where the host and the GPU both set the pace,
no change helps alone, and two are taken together. Changes to the arithmetic come last.
"""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from compiletui.profiling.analysis.advice import compiling, data, host, kernels, ranks
from compiletui.profiling.analysis.advice.change import StepChange
from compiletui.profiling.analysis.advice.model import Loading, StepModel, fitted
from compiletui.profiling.analysis.comparison import Comparison
from compiletui.profiling.analysis.findings.finding import WORTH_SAYING, Evidence
from compiletui.profiling.analysis.profile import Profile


@dataclass(frozen=True)
class AdviceRow:
    """A change, and the step to expect with it and those before it."""

    change: StepChange
    expected_us: float


@dataclass(frozen=True)
class Advice:
    """With no rows, nothing is left that is worth doing."""

    wall_us: float
    rows: tuple[AdviceRow, ...]
    workers: int | None = None
    """How many the loader needs for the fastest step that any change could give, if more."""


def advise(
    profile: Profile, others: Sequence[Profile] = (), all_ranks: Sequence[Profile] = ()
) -> Advice:
    """`others` are the same work on other backends."""
    late = ranks.straggler(all_ranks)
    # The straggler's own profile would count its extra work a second time.
    evidence = _evidence(late.waiting if late else profile)
    planner = _Planner(evidence, [late.change] if late else [])
    # Beside a straggler, a backend's gain was measured on a step that would no longer be there.
    if not late and (best := compiling.best_backend(profile, others)):
        planner.offer_backend(best)
    planner.offer_loader_changes()
    wall_us = _evidence(profile).wall_us or 0.0
    rows = (AdviceRow(change, share * wall_us) for change, share in planner.in_order())
    return Advice(wall_us, tuple(rows), planner.workers)


def _evidence(profile: Profile) -> Evidence:
    return Evidence(Comparison(profile, profile))


def _changes_to_the_step(evidence: Evidence, model: StepModel) -> list[StepChange]:
    return [
        *host.less_python(evidence, model),
        *host.fewer_waits(evidence, model),
        *host.cuda_graph(evidence, model),
        *kernels.from_findings(evidence),
    ]


class _Planner:
    def __init__(self, evidence: Evidence, given: list[StepChange]) -> None:
        self._evidence, self._model = evidence, fitted(evidence)
        self._changes = given + _changes_to_the_step(evidence, self._model)
        self.workers: int | None = None
        self._once_compiled: dict[StepChange, StepChange | None] = {}
        """What each change comes to in the compiled step, which may no longer need it."""

    def offer_backend(self, best: Profile) -> None:
        evidence = _evidence(best)
        model = fitted(evidence)
        theirs = {change.key: change for change in _changes_to_the_step(evidence, model)}
        self._once_compiled = {change: theirs.get(change.key) for change in self._changes}
        self._changes.append(compiling.change_to(best, model, self._evidence, self._model))

    def offer_loader_changes(self) -> None:
        fastest_us = replace(self._model_after(self._changes), loading=Loading()).work_us
        self.workers = data.workers_for(self._model.loading, fastest_us)
        self._changes += data.more_workers(self._evidence, self._model.loading, self.workers)
        self._changes += data.cheaper_loading(self._evidence, self._model)

    def in_order(self) -> Iterator[tuple[StepChange, float]]:
        """Each with the share of the step that is then left."""
        made: list[StepChange] = []
        while chosen := self._next(made):
            for change in chosen:
                made.append(change)
                yield change, self._model_after(made).wall_us / self._model.wall_us

    def _next(self, made: list[StepChange]) -> list[StepChange]:
        left = [change for change in self._changes if change not in made]
        exact = [change for change in left if not change.changes_arithmetic]
        enough_us = (1 - WORTH_SAYING) * self._model_after(made).wall_us
        for allowed, count in itertools.product((exact, left), (1, 2)):
            choices = itertools.combinations(allowed, count)
            groups = [_with_prerequisites(choice, left) for choice in choices]
            times = [self._model_after(made + group).wall_us for group in groups]
            if times and min(times) < enough_us:
                return self._without_useless_tail(made, groups[times.index(min(times))], enough_us)
        return []

    def _without_useless_tail(
        self, made: list[StepChange], group: list[StepChange], enough_us: float
    ) -> list[StepChange]:
        """A prerequisite may bring the whole gain, as removing a sync before a CUDA graph can."""
        whole_us = self._model_after(made + group).wall_us
        for count in range(1, len(group)):
            part_us = self._model_after(made + group[:count]).wall_us
            if part_us < enough_us and whole_us >= (1 - WORTH_SAYING) * part_us:
                return group[:count]
        return group

    def _model_after(self, changes: list[StepChange]) -> StepModel:
        model, rest = self._model, changes
        backend = next((change for change in changes if change.code == compiling.CODE), None)
        if backend:
            model = backend.apply(model)
            others = [change for change in changes if change is not backend]
            once_compiled = [self._once_compiled.get(change, change) for change in others]
            rest = [change for change in once_compiled if change]
        for change in rest:
            model = change.apply(model)
        return model


def _with_prerequisites(wanted: Sequence[StepChange], left: list[StepChange]) -> list[StepChange]:
    codes = {code for change in wanted for code in change.needs}
    needed = [change for change in left if change.code in codes]
    return needed + [change for change in wanted if change not in needed]
