"""All cells of a run as profiles, and the comparisons between them."""

from dataclasses import replace
from functools import cached_property, lru_cache

from compiletui.errors import UsageError
from compiletui.profiling.analysis.advice.plan import Advice, advise
from compiletui.profiling.analysis.comparison import Comparison
from compiletui.profiling.analysis.profile import TraceTotals
from compiletui.profiling.analysis.step.flops import ModelWork, model_work
from compiletui.profiling.backends import AS_WRITTEN, EAGER
from compiletui.profiling.profiles.cell import CellProfile
from compiletui.profiling.records.plan import CellKey
from compiletui.profiling.runs.run import Cell, Run


class ProfileCache:
    """Keeps a run's most recently used profiles and comparisons, with their traces, in memory."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self._totals: dict[Cell, TraceTotals] = {}
        self._works: dict[Cell, ModelWork] = {}
        self.profile = lru_cache(maxsize=16)(self._new_profile)
        self.version = lru_cache(maxsize=4)(self._new_version)
        self.comparison = lru_cache(maxsize=8)(Comparison)

    def model_work(self, eager: CellProfile | None) -> ModelWork:
        """It outlives the profile, so that a summary counts each workload only once."""
        if eager is None or not eager.has_labels:
            return model_work(None)
        if eager.cell not in self._works:
            self._works[eager.cell] = model_work(eager)
        return self._works[eager.cell]

    def _new_profile(self, cell: Cell, eager: Cell | None) -> CellProfile:
        eager_profile = self.profile(eager, None) if eager else None
        return CellProfile(cell, self.run, eager_profile, self._totals)

    def _new_version(self, cell: Cell) -> CellProfile:
        """A version that compiles keeps an uncompiled profile of its own, for lines and modules."""
        plan = replace(cell.plan, backend=EAGER)
        uncompiled = Cell(plan, cell.state, cell.folder.uncompiled())
        return self._new_profile(cell, uncompiled if uncompiled.profiled else None)


class RunProfiles:
    """A run's cells as they stood at one moment. The run may still be in progress."""

    def __init__(self, cache: ProfileCache) -> None:
        self.run, self.plan, self.cells = cache.run, cache.run.plan, cache.run.cells()
        self._cache = cache
        self._by_key = {cell.key: cell for cell in reversed(self.cells)}

    def find(self, key: CellKey) -> Cell | None:
        return self._by_key.get(key)

    def same_work(self, cell: Cell) -> list[Cell]:
        """The cells that run the same work as `cell` on any backend, itself included."""
        near = self._by_eager_key.get(cell.key.on(EAGER), ())
        return [other for other in near if other.key.same_work(cell.key)]

    @cached_property
    def _by_eager_key(self) -> dict[CellKey, list[Cell]]:
        found: dict[CellKey, list[Cell]] = {}
        for cell in self.cells:
            found.setdefault(cell.key.on(EAGER), []).append(cell)
        return found

    def profile(self, cell: Cell) -> CellProfile:
        if self.plan.versions:
            return self._cache.version(cell)
        key = cell.key.on(EAGER)
        eager = None if key == cell.key else self.find(key)
        return self._cache.profile(cell, eager)

    @property
    def own_backend(self) -> str:
        """That of the job as its author runs it: eager, unless it compiles itself."""
        compiles = any(cell.backend == AS_WRITTEN for cell in self.plan.cells)
        return AS_WRITTEN if compiles else EAGER

    def advice(self, cell: Cell) -> Advice:
        """The other version of a job is no backend to advise."""
        others = [] if self.plan.versions else self.same_work(cell)
        numbers = range(self.plan.script.ranks if self.plan.script else 0)
        ranks = [self._of_rank(cell, number) for number in numbers]
        return advise(self.profile(cell), [self.profile(c) for c in others if c != cell], ranks)

    def _of_rank(self, cell: Cell, number: int) -> CellProfile:
        if number == self.run.rank:
            return self.profile(cell)
        theirs = RunProfiles(ProfileCache(Run(self.run.folder.path, number)))
        return theirs.profile(next(each for each in theirs.cells if each.plan == cell.plan))

    def model_work(self, cell: Cell) -> ModelWork:
        return self._cache.model_work(self.profile(cell).eager)

    def baseline(self, cell: Cell, backend: str) -> CellProfile | None:
        """The profile of the same work on `backend`. For a version, eager stands for the first."""
        if self.plan.versions and backend == EAGER:
            return self.profile(self.cells[0])
        found = self.find(cell.key.on(backend))
        return self.profile(found) if found else None

    def comparison(self, cell: Cell, against: str = EAGER) -> Comparison:
        baseline = self.baseline(cell, against)
        if baseline is None:
            raise UsageError(f"{cell.title} has no {against} cell to be compared with")
        profile = self.profile(cell)
        of_versions = self.plan.versions is not None and baseline is not profile
        return self._cache.comparison(baseline, profile, of_versions, of_versions)

    def comparison_with(self, earlier: "RunProfiles", cell: Cell) -> Comparison:
        """The same cell in an `earlier` run against this run's `cell`."""
        before = earlier.find(cell.key)
        if before is None:
            raise UsageError(f"the first run has no cell for {cell.title}")
        return self._cache.comparison(earlier.profile(before), self.profile(cell), True)
