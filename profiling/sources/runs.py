"""A saved run as a source of views."""

from collections.abc import Sequence
from dataclasses import replace

from compiletui.errors import UsageError, unknown_name
from compiletui.profiling.analysis.comparison import Comparison
from compiletui.profiling.backends import EAGER
from compiletui.profiling.profiles.run import ProfileCache, RunProfiles
from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.records.layout import RunFolder
from compiletui.profiling.records.versions.request import AFTER
from compiletui.profiling.runs.run import Cell, Run
from compiletui.profiling.runs.versions.result import VersionsResult
from compiletui.profiling.sources import faults
from compiletui.profiling.trace.export.writer import Part
from compiletui.profiling.trace.read.reader import read_trace
from compiletui.profiling.tuning.standings import Standings
from compiletui.profiling.views import registry
from compiletui.profiling.views.cells.python import export_tracks
from compiletui.profiling.views.comparison.detail import export_arguments
from compiletui.profiling.views.registry import Need, Takes
from compiletui.profiling.views.table import View
from compiletui.profiling.views.traces import ranks


class RunSource:
    """A run folder. It offers the views of the whole run, and those of each cell."""

    def __init__(self, run: Run) -> None:
        self.run = run
        self.path = run.folder.path
        self._cache = ProfileCache(run)

    @property
    def is_tuning(self) -> bool:
        return self.run.folder.tuning.path.exists()

    @property
    def is_watched_profile(self) -> bool:
        """Whether it is a profile that a watched job was asked for."""
        path = self.run.folder.path.resolve()
        holder = RunFolder(path.parent.parent)
        return path.parent == holder.profiles and holder.watch.is_dir()

    @property
    def default_view(self) -> str:
        return "tuning" if self.is_tuning else "summary"

    @property
    def views(self) -> list[str]:
        of_a_job = [Takes.RANKS] if self.run.plan.script else []
        of_a_tuning = [Takes.TUNING] if self.is_tuning else []
        return registry.names(Takes.RUN, *of_a_tuning, *of_a_job, Takes.JOB, *registry.OF_PROFILES)

    def rank(self, number: int) -> "RunSource":
        """The same run, with the measurements of one rank of its job."""
        return self if number == self.run.rank else type(self)(Run(self.path, number))

    def of_selected_rank(self, selection: Selection) -> tuple["RunSource", Selection]:
        """Applies `-p rank=N`, and returns the selection without it."""
        script, params = self.run.plan.script, dict(selection.params)
        if script is None or "rank" not in params:
            return self, selection
        wanted, known = ",".join(params.pop("rank")), [str(n) for n in range(script.ranks)]
        if wanted not in known:
            raise UsageError(f"-p rank= takes one rank from 0 to {known[-1]}, not {wanted!r}")
        return self.rank(int(wanted)), replace(selection, params=params)

    def selected_trial(self, selection: Selection) -> int | None:
        """The number that `-p trial=N` gives, in a script's tuning."""
        search = self.run.folder.patches.read() if "trial" in selection.params else None
        if search is None:
            return None
        wanted = ",".join(selection.params["trial"])
        known = [str(number) for number, trial in enumerate(search.trials) if not trial.error]
        if wanted not in known:
            raise unknown_name("trial", wanted, known)
        return int(wanted)

    def of_selected_trial(self, selection: Selection, view: str) -> tuple["RunSource", Selection]:
        """Applies `-p trial=N`. In a tuning that a patch has won, choosing nothing means that."""
        number = self.selected_trial(selection)
        chooses_nothing = not selection.backends and set(selection.params) <= {"rank", "version"}
        if chooses_nothing and self.is_tuning and _can_be_of_a_trial(view):
            winner = Standings(self.run).patch
            number = winner.number if winner else None
        if number is None:
            return self, selection
        params = {name: values for name, values in selection.params.items() if name != "trial"}
        return self.trial(number), replace(selection, params=params)

    def trial(self, number: int) -> "RunSource":
        """The comparison in which a script's tuning tried some edits."""
        return VersionsSource(Run(self.run.folder.trial(number).path))

    def job_view(self, name: str) -> View:
        """A view of a recorded script as its author runs it: eager, unless it compiles itself."""
        return self.view(name, Selection(backends=(self.profiles().own_backend,)))

    def ranks_view(self, cell: Cell) -> View:
        """A row for each rank of a recorded job, on this cell's side."""
        script, found = self.run.plan.script, []
        self.profiles().profile(cell).load_trace()  # If there is no profile, this says why.
        for number in range(script.ranks if script else 1):
            file = self.run.folder.cell(cell.plan.id).rank(number).trace
            summary = ranks.summarize(
                read_trace(file), file.relative_to(self.path), on_cpu_too=True
            )
            found.append(replace(summary, number=number))
        view = registry.VIEWS["ranks"].function(found)
        return replace(view, caption=f"{cell.plan.version or cell.plan.backend}. {view.caption}")

    def profiles(self) -> RunProfiles:
        """The cells as they stand now."""
        return RunProfiles(self._cache)

    def view(self, name: str, selection: Selection) -> View:
        trial, rest = self.of_selected_trial(selection, name)
        if trial is not self:
            return trial.view(name, rest)
        if name not in self.views:
            raise unknown_name("view", name, self.views)
        source, selection = self.of_selected_rank(selection)
        if source is not self:
            return source.view(name, selection)
        if selection.steps and registry.VIEWS[name].takes is not Takes.TRACE:
            raise UsageError(f"the {name} view of a run is over all steps, so takes no --step")
        return self._own_view(name, selection)

    def _own_view(self, name: str, selection: Selection) -> View:
        """A view of this run and rank, once `-p trial=` and `-p rank=` have been applied."""
        entry, profiles = registry.VIEWS[name], self.profiles()
        if selection.against:
            Selection(backends=(selection.against,)).matching(profiles.cells)
        if entry.takes in (Takes.RUN, Takes.TUNING):
            return entry.function(profiles, selection)
        if entry.takes is Takes.JOB:
            return entry.function(profiles, self._job_cell(selection))
        if name == "divergence":
            return self.cell_view(name, faults.select_bisected_cell(self.run, selection))
        cell = self._cell_for(name, selection)
        if entry.takes is Takes.RANKS:
            return self.ranks_view(cell)
        return self.cell_view(name, cell, selection.baseline, selection.steps)

    def one_cell(self, selection: Selection, compared: bool = True) -> Cell:
        """The cell that a selection means. In a tuning, choosing none means the winner."""
        chooses_nothing = not (selection.backends or selection.params)
        if self.is_tuning and chooses_nothing:
            winner = Standings(self.run).winner
            if winner:
                return winner.cell
        return selection.one(self.run.cells(), compared)

    def cells_to_export(self, selection: Selection) -> list[Cell]:
        """One workload's cell on each of the chosen backends."""
        return selection.one_work(self.run.cells())

    def _cell_for(self, view: str, selection: Selection) -> Cell:
        return self.one_cell(selection, compared=registry.VIEWS[view].takes is not Takes.TRACE)

    def _job_cell(self, selection: Selection) -> Cell:
        """Choosing no backend means the job as its author runs it."""
        if not selection.backends:
            selection = replace(selection, backends=(self.profiles().own_backend,))
        return self.one_cell(selection, compared=False)

    def cell_view(
        self, name: str, cell: Cell, against: str = EAGER, steps: tuple[int, ...] = ()
    ) -> View:
        """Any view of one cell, or of that cell against the same work on another backend."""
        compares = registry.VIEWS[name].takes is Takes.COMPARISON
        baseline = against if compares else cell.plan.backend
        return registry.fill(name, self.comparison(cell, baseline), steps)

    def comparison(self, cell: Cell, against: str = EAGER) -> Comparison:
        return self.profiles().comparison(cell, against)

    def export_parts(self, cells: Sequence[Cell]) -> list[Part]:
        """The cells' traces. Eager's kernels get the fusion groups of the first compiled cell."""
        profiles = self.profiles()
        compiled = [cell for cell in cells if cell.plan.backend != EAGER]
        parts = []
        for cell in cells:
            profile = profiles.profile(cell)
            pair = profiles.comparison(compiled[0] if profile.is_eager and compiled else cell)
            arguments = export_arguments(pair, profile.is_eager) if pair.by_source else None
            parts.append(Part(profile.trace, profile.name, arguments, export_tracks(profile)))
        return parts


class VersionsSource(RunSource):
    """A run of `compare`, whose two cells are the versions of one job."""

    @property
    def default_view(self) -> str:
        return "versions"

    @property
    def views(self) -> list[str]:
        kinds = Takes.VERSIONS, Takes.RUN, Takes.RANKS, Takes.JOB, *registry.OF_PROFILES
        return [name for name in registry.names(*kinds) if name not in registry.OF_BACKENDS]

    def view(self, name: str, selection: Selection) -> View:
        registry.require_of_versions(name)
        return super().view(name, selection)

    def one_cell(self, selection: Selection, compared: bool = True) -> Cell:
        return super().one_cell(self._with_a_version(selection), compared)

    def cells_to_export(self, selection: Selection) -> list[Cell]:
        return super().cells_to_export(self._with_a_version(selection))

    def _own_view(self, name: str, selection: Selection) -> View:
        if selection.against:
            raise UsageError(
                "the baseline of this run is its before version, so it takes no --against"
            )
        entry = registry.VIEWS[name]
        if entry.takes is not Takes.VERSIONS:
            return super()._own_view(name, selection)
        selection.matching(self.run.cells())  # It refuses a choice that the run does not have.
        return entry.function(VersionsResult.read(self.run))

    def _cell_for(self, view: str, selection: Selection) -> Cell:
        """A view of two sides always sets the second version against the first."""
        chosen = super()._cell_for(view, selection)
        has_two_sides = Need.BASELINE in registry.VIEWS[view].needs
        return self.run.cells()[-1] if has_two_sides else chosen

    def _job_cell(self, selection: Selection) -> Cell:
        return self.one_cell(selection, compared=False)

    def _with_a_version(self, selection: Selection) -> Selection:
        """Choosing no version means the second."""
        if len(selection.matching(self.run.cells())) == 1:
            return selection
        return replace(selection, params={**selection.params, "version": (AFTER,)})


def source_of(run: Run) -> RunSource:
    """For a run that may be one of `compare`."""
    return VersionsSource(run) if run.plan.versions else RunSource(run)


def _can_be_of_a_trial(view: str) -> bool:
    entry = registry.VIEWS.get(view)
    if entry is None or view in registry.OF_BACKENDS:
        return False
    return entry.takes not in (Takes.RUN, Takes.TUNING)
