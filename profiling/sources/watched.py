"""A watched job as a source of views."""

import threading
from dataclasses import replace

from compiletui.errors import UsageError, unknown_name
from compiletui.profiling.analysis.watch.findings import JobHealth
from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.runs.run import Run
from compiletui.profiling.runs.watching.reading import WatchedRun
from compiletui.profiling.sources.runs import RunSource
from compiletui.profiling.sources.traces import selected_rank
from compiletui.profiling.views import registry
from compiletui.profiling.views.registry import Takes
from compiletui.profiling.views.table import View
from compiletui.profiling.views.watch.findings import findings

COMPARE_PROFILES = (
    "a watched job is compared through two of its profiles, such as RUN/profiles/1 and "
    "RUN/profiles/2; its `profiles` view lists them"
)


class WatchSource:
    """The run of `compiletui watch`. A view that is not the job's own is of one of its profiles."""

    default_view = "findings"

    def __init__(self, run: Run) -> None:
        self.run = run
        self.path = run.folder.path
        self._watched = WatchedRun(run)
        self._reading = threading.Lock()

    @property
    def views(self) -> list[str]:
        return [self.default_view, *registry.names(Takes.WATCHED)]

    def health(self) -> JobHealth:
        """The job as it stands now."""
        command = self.run.plan.watched
        assert command is not None
        with self._reading:
            return JobHealth.of(command.name, self._watched.read())

    def selected_health(self, selection: Selection) -> JobHealth:
        """Applies `-p rank=N`, which is all that can be chosen."""
        if replace(selection, params={}) != Selection() or set(selection.params) - {"rank"}:
            raise UsageError("of a watched job, only -p rank= and -p profile= can be chosen")
        health, wanted = self.health(), selected_rank(selection)
        known = [rank.status.rank for rank in health.job.ranks]
        if wanted is not None and wanted not in known:
            raise unknown_name("rank", str(wanted), map(str, known))
        return replace(health, rank=wanted)

    def of_selected_profile(self, selection: Selection) -> tuple[RunSource, Selection]:
        """Applies `-p profile=N`. Choosing none means the latest."""
        taken = {str(p.number): p.path for p in self._watched.profiles() if not p.answer.error}
        if not taken:
            how = f"; `compiletui watch --profile {self.run.plan.id}` takes one"
            raise UsageError(
                f"this needs a profile, and the job has none{how if self.run.live else ''}. "
                f"Its own views are {', '.join(self.views)}"
            )
        params = dict(selection.params)
        wanted = ",".join(params.pop("profile", list(taken)[-1:]))
        if wanted not in taken:
            raise unknown_name("profile", wanted, taken)
        return RunSource(Run(taken[wanted])), replace(selection, params=params)

    def view(self, name: str, selection: Selection) -> View:
        if name not in registry.VIEWS:
            raise unknown_name("view", name, registry.VIEWS)
        if name not in self.views or "profile" in selection.params:
            source, selection = self.of_selected_profile(selection)
            return source.view(name, selection)
        health = self.selected_health(selection)
        return findings(health) if name == "findings" else registry.VIEWS[name].function(health)
