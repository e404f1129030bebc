"""From the name of a source to the page that shows it."""

from collections.abc import Sequence
from functools import partial

from compiletui.errors import UsageError
from compiletui.profiling.profiles.run import RunProfiles
from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.sources.opening import Source, open_source
from compiletui.profiling.sources.pairs import RunPair
from compiletui.profiling.sources.runs import RunSource, VersionsSource
from compiletui.profiling.sources.traces import RanksSource, TraceSource
from compiletui.profiling.sources.watched import COMPARE_PROFILES, WatchSource
from compiletui.profiling.trace.decode.scan import part_of
from compiletui.tui.cell.page import CellPage
from compiletui.tui.common.session import Session
from compiletui.tui.explorer.page import ExplorerPage
from compiletui.tui.explorer.subject import Subject
from compiletui.tui.history.changes import ChangesPage
from compiletui.tui.results.snapshot import RunSnapshot
from compiletui.tui.results.watcher import OpenCell
from compiletui.tui.run.page import RunPage
from compiletui.tui.toolkit.app import PageRequest
from compiletui.tui.toolkit.dialogs.waiting import Progress
from compiletui.tui.toolkit.page import Page, PageMaker
from compiletui.tui.trace.page import RanksPage, trace_page
from compiletui.tui.tune.page import TuningPage
from compiletui.tui.versions.page import VersionsPage
from compiletui.tui.watch.page import WatchPage


def read(names: Sequence[str], session: Session, progress: Progress) -> PageMaker:
    """Reads one source, or two to compare. It blocks, so call it on a thread."""
    sources = [open_source(name, part_of(progress, n, len(names))) for n, name in enumerate(names)]
    return _one(sources[0], session) if len(sources) == 1 else _two(*sources)


def page_for(request: PageRequest) -> Page:
    """Returns a page that needs nothing read before it opens."""
    assert isinstance(request, OpenCell)
    return CellPage(request.watcher, request.cell)


def _one(source: Source, session: Session) -> PageMaker:
    if isinstance(source, WatchSource):
        return partial(WatchPage, source, source.health())
    if isinstance(source, RunSource):
        snapshot = RunSnapshot.read(source)
        if isinstance(source, VersionsSource):
            return partial(VersionsPage, session, source, snapshot)
        return partial(TuningPage if source.is_tuning else RunPage, session, source, snapshot)
    if isinstance(source, RanksSource) or source.trace.merged_ranks:
        return partial(RanksPage, source, source.view("ranks", Selection()))
    return trace_page(source.trace)


def _two(before: Source, after: Source) -> PageMaker:
    if isinstance(before, TraceSource) and isinstance(after, TraceSource):
        return trace_page(before.trace, after.trace)
    if isinstance(before, RunSource) and isinstance(after, RunSource):
        pair = RunPair(before, after)
        if pair.are_watched_profiles:
            return _two_profiles(before.profiles(), after.profiles())
        changes = pair.view("changes", Selection())
        return partial(ChangesPage, before.profiles(), after.profiles(), changes)
    if isinstance(before, WatchSource) or isinstance(after, WatchSource):
        raise UsageError(COMPARE_PROFILES)
    raise UsageError("compare a trace file with a trace file, or a run with a run")


def _two_profiles(before: RunProfiles, after: RunProfiles) -> PageMaker:
    subject = Subject.of_two_runs(before, after, Selection().one(after.cells, compared=True))
    crumb = f"Profile {before.run.folder.path.name} vs {after.run.folder.path.name}"
    return partial(ExplorerPage, crumb, subject, subject.views())
