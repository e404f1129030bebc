"""From the name of a SOURCE to the source itself."""

from pathlib import Path

from compiletui.errors import InputError, UsageError
from compiletui.paths import expanded
from compiletui.profiling.runs import store
from compiletui.profiling.sources.runs import RunSource, source_of
from compiletui.profiling.sources.trace_files import find_traces, is_run_folder
from compiletui.profiling.sources.traces import RanksSource, TraceSource, open_traces
from compiletui.profiling.sources.watched import WatchSource
from compiletui.profiling.trace.decode.scan import Progress

Source = RunSource | WatchSource | TraceSource | RanksSource


def open_source(name: str, progress: Progress | None = None) -> Source:
    """A run folder, a run's id, `last`, a trace or a folder of them. Nothing large is read."""
    path = expanded(name)
    try:
        return _run_or_traces(name, path, progress)
    except OSError as error:
        raise InputError(f"cannot read {name}: {error.strerror or error}") from None


def _run_or_traces(name: str, path: Path, progress: Progress | None) -> Source:
    try:
        if run := store.find(name):
            return WatchSource(run) if run.plan.watched else source_of(run)
    except InputError:
        # Another program's `plan.json` may lie beside traces.
        if not store.is_run(path) or is_run_folder(path) or not find_traces(path).ranks:
            raise
    if not path.exists():
        raise InputError(f"no such file, folder or run: {name}")
    return open_traces(path, progress)


def open_run(name: str) -> RunSource:
    """For a command that builds a cell again, which a trace alone does not allow."""
    source = open_source(name)
    if isinstance(source, WatchSource):
        source.run.require_repeatable()
    if not isinstance(source, RunSource):
        raise UsageError(f"{name} is a trace, and this needs a run of `compiletui run` or `record`")
    return source
