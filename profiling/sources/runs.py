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
    def compares_versions(self) -> bool:
        return self.run.plan.versions is not None

    @property
    def is_watched_profile(self) -> bool:
        """Whether it is a profile that a watched job was asked for."""
        path = self.run.folder.path.resolve()
        holder = RunFolder(path.parent.parent)
        return path.parent == holder.profiles and holder.watch.is_dir()

    @property
    def default_view(self) -> str:
        if self.compares_versions:
            return "versions"
        return "tuning" if self.is_tuning else "summary"

    @property
    def views(self) -> list[str]:
        if self.compares_versions:
            names = registry.names(
                Takes.VERSIONS, Takes.RUN, Takes.RANKS, Takes.JOB, *registry.OF_PROFILES
            )
            return [name for name in names if name not in registry.OF_BACKENDS]
        of_a_job = [Takes.RANKS] if self.run.plan.script else []
        of_a_tuning = [Takes.TUNING] if self.is_tuning else []
        return registry.names(Takes.RUN, *of_a_tuning, *of_a_job, Takes.JOB, *registry.OF_PROFILES)

    def rank(self, number: int) -> "RunSource":
        """The same run, with the measurements of one rank of its job."""
        return self if number == self.run.rank else RunSource(Run(self.path, number))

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
        if search is None or self.compares_versions:
            return None
        wanted = ",".join(selection.params["trial"])
        known = [str(number) for number, trial in enumerate(search.trials) if not trial.error]
        if wanted not in known:
            raise unknown_name("trial", wanted, known)
        return int(wanted)

    def of_selected_trial(self, selection: Selection, view: str) -> tuple["RunSource", Selection]:
        """Applies `-p trial=N`. In a tuning that a patch has won, choosing nothing means that."""
        number, entry = self.selected_trial(selection), registry.VIEWS.get(view)
        is_of_the_run = entry is None or entry.takes in (Takes.RUN, Takes.TUNING)
        chooses_nothing = not selection.backends and set(selection.params) <= {"rank", "version"}
        if (
            chooses_nothing
            and self.is_tuning
            and not (is_of_the_run or view in registry.OF_BACKENDS)
        ):
            winner = Standings(self.run).patch
            number = winner.number if winner else None
        if number is None:
            return self, selection
        params = {name: values for name, values in selection.params.items() if name != "trial"}
        return RunSource(Run(self.run.folder.trial(number).path)), replace(selection, params=params)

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
        if self.compares_versions:
            registry.require_of_versions(name)
        trial, rest = self.of_selected_trial(selection, name)
        if trial is not self:
            return trial.view(name, rest)
        if name not in self.views:
            raise unknown_name("view", name, self.views)
        source, selection = self.of_selected_rank(selection)
        if source is not self:
            return source.view(name, selection)
        entry, profiles = registry.VIEWS[name], self.profiles()
        if selection.steps and entry.takes is not Takes.TRACE:
            raise UsageError(f"the {name} view of a run is over all steps, so takes no --step")
        if selection.against and self.compares_versions:
            raise UsageError(
                "the baseline of this run is its before version, so it takes no --against"
            )
        if entry.takes is Takes.VERSIONS:
            selection.matching(profiles.cells)  # It refuses a choice that the run does not have.
            return entry.function(VersionsResult.read(self.run))
        if selection.against:
            Selection(backends=(selection.against,)).matching(profiles.cells)
        if entry.takes in (Takes.RUN, Takes.TUNING):
            return entry.function(profiles, selection)
        if entry.takes is Takes.JOB:
            return entry.function(profiles, self._job_cell(selection))
        if name == "divergence":
            return self.cell_view(name, faults.select_bisected_cell(self.run, selection))
        cell = self.one_cell(selection, compared=entry.takes is not Takes.TRACE)
        if self.compares_versions and Need.BASELINE in entry.needs:
            cell = profiles.cells[-1]  # Such a view always has both versions, in their order.
        if entry.takes is Takes.RANKS:
            return self.ranks_view(cell)
        return self.cell_view(name, cell, selection.baseline, selection.steps)

    def one_cell(self, selection: Selection, compared: bool = True) -> Cell:
        """The cell that a selection means. In a tuning, choosing none means the winner."""
        chooses_nothing = not (selection.backends or selection.params)
        if self.is_tuning and chooses_nothing and (winner := Standings(self.run).winner):
            return winner.cell
        return self.with_usual_version(selection).one(self.run.cells(), compared)

    def _job_cell(self, selection: Selection) -> Cell:
        """Choosing no backend means the job as its author runs it."""
        if not (selection.backends or self.compares_versions):
            selection = replace(selection, backends=(self.profiles().own_backend,))
        return self.one_cell(selection, compared=False)

    def with_usual_version(self, selection: Selection) -> Selection:
        """Of two versions of a job, choosing none means the second."""
        if not self.compares_versions or len(selection.matching(self.run.cells())) == 1:
            return selection
        return replace(selection, params={**selection.params, "version": (AFTER,)})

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
