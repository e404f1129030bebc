"""Two sources to compare: two runs, or two trace files."""

from compiletui.errors import UsageError, unknown_name
from compiletui.profiling.analysis.comparison import Comparison
from compiletui.profiling.analysis.profile import TraceProfile
from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.runs.run import Cell
from compiletui.profiling.sources.opening import Source
from compiletui.profiling.sources.runs import RunSource, VersionsSource
from compiletui.profiling.sources.traces import (
    RanksSource,
    TraceSource,
    check_request,
    chosen_steps,
)
from compiletui.profiling.sources.watched import COMPARE_PROFILES, WatchSource
from compiletui.profiling.views import registry
from compiletui.profiling.views.registry import Need, Takes
from compiletui.profiling.views.runs.changes import USUAL_PERCENT
from compiletui.profiling.views.table import View


class RunPair:
    """Two runs. It offers the gate's table, and every comparison of a cell that both have."""

    def __init__(self, before: RunSource, after: RunSource, percent: float = USUAL_PERCENT) -> None:
        if isinstance(before, VersionsSource) or isinstance(after, VersionsSource):
            raise UsageError(
                "a run of `compare` is already a comparison, so `diff` does not take one; "
                "`compiletui report` prints its result"
            )
        self.before, self.after, self._percent = before, after, percent

    @property
    def are_watched_profiles(self) -> bool:
        """Such profiles are taken to explain a change in wall time, which the gate ignores."""
        return self.before.is_watched_profile and self.after.is_watched_profile

    @property
    def default_view(self) -> str:
        return "why" if self.are_watched_profiles else "changes"

    @property
    def views(self) -> list[str]:
        return registry.names(Takes.TWO_RUNS, Takes.COMPARISON)

    def view(self, name: str, selection: Selection) -> View:
        if name not in self.views:
            raise unknown_name("view for two runs:", name, self.views)
        if selection.steps:
            raise UsageError("two runs are compared over all their steps, so take no --step")
        after_rank, rest = self.after.of_selected_rank(selection)
        if rest != selection:
            before_rank, _ = self.before.of_selected_rank(selection)
            return RunPair(before_rank, after_rank, self._percent).view(name, rest)
        entry, after = registry.VIEWS[name], self.after.profiles()
        if entry.takes is Takes.TWO_RUNS:
            return entry.function(self.before.profiles(), after, selection, self._percent)
        return registry.fill(name, self.comparison(selection.one(after.cells, compared=True)))

    def comparison(self, cell: Cell) -> Comparison:
        """`cell` is of the second run."""
        return self.after.profiles().comparison_with(self.before.profiles(), cell)


class TracePair:
    """Two trace files, or one rank of two folders. It offers what traces alone can show."""

    default_view = "delta"

    def __init__(self, before: TraceSource | RanksSource, after: TraceSource | RanksSource) -> None:
        self.before, self.after = before, after

    @property
    def views(self) -> list[str]:
        return registry.names(Takes.COMPARISON, given=Need.TRACE | Need.BASELINE)

    def view(self, name: str, selection: Selection) -> View:
        check_request(name, self.views, "two traces", selection)
        return registry.fill(name, self.comparison(selection))

    def comparison(self, selection: Selection) -> Comparison:
        traces = [source.of_rank(selection) for source in (self.before, self.after)]
        before, after = chosen_steps(traces, selection)
        return Comparison(TraceProfile(before), TraceProfile(after))


def pair_of(before: Source, after: Source, percent: float | None = None) -> RunPair | TracePair:
    """`percent` is the gate's tolerance, which only runs have."""
    if isinstance(before, WatchSource) or isinstance(after, WatchSource):
        raise UsageError(COMPARE_PROFILES)
    if isinstance(before, RunSource) and isinstance(after, RunSource):
        return RunPair(before, after, USUAL_PERCENT if percent is None else percent)
    if isinstance(before, RunSource) or isinstance(after, RunSource):
        raise UsageError("diff takes two runs or two trace files or folders of ranks")
    if percent is not None:
        raise UsageError(
            "--fail-slower needs two runs: a trace has no timing apart from the profiler"
        )
    return TracePair(before, after)
