"""What an export of a source holds."""

from compiletui.errors import UsageError
from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.sources.opening import Source
from compiletui.profiling.sources.runs import RunSource
from compiletui.profiling.sources.traces import refuse_cells, selected_kind
from compiletui.profiling.sources.watched import WatchSource
from compiletui.profiling.trace.export.writer import Part


def parts_of(source: Source, selection: Selection) -> list[Part]:
    """A trace, or a run's cell on each of the chosen backends."""
    if isinstance(source, WatchSource):
        source, selection = source.of_selected_profile(selection)
    if isinstance(source, RunSource):
        source, selection = source.of_selected_trial(selection, "kernels")
        source, selection = source.of_selected_rank(selection)
        return source.export_parts(source.cells_to_export(selection))
    refuse_cells(selection, "a trace")
    if selected_kind(selection):
        raise UsageError("export chooses steps with --step; --view steps lists each one's kind")
    return [Part(source.of_rank(selection))]
