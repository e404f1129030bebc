"""Any registered view can be reached, with no code in the TUI."""

from compiletui.profiling.views import registry
from compiletui.profiling.views.table import Column, Kind, View
from tests import staging
from tests.tui.driving import using


async def test_a_new_view_is_in_a_cells_menu_and_among_a_traces_tabs(monkeypatch):
    def streams(trace):
        columns = (Column("streams", Kind.COUNT, "streams", "How many were used."),)
        return View.of("streams", columns, [{"streams": trace.work["stream"].nunique()}], "Counted")

    entry = registry.ViewEntry(streams, registry.Takes.TRACE, registry.Need.TRACE)
    monkeypatch.setitem(registry.VIEWS, "streams", entry)
    staging.finished()
    async with using("last") as user:
        await user.press("enter v")
        await user.type("streams")
        await user.press("enter")
        await user.sees("Counted", "streams 1")
    async with using(staging.EAGER, size=(120, 24)) as user:
        await user.sees("Streams")
