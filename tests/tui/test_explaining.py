"""From "is it faster" to "why", on the runs that were recorded on a real GPU.

They are recorded again from time to time, so these journeys rely on no exact timing.
"""

from dataclasses import replace
from types import SimpleNamespace

from compiletui.profiling.records.state import Status
from compiletui.profiling.runs import planning
from compiletui.tui.session import Session
from tests.tui import staging
from tests.tui.driving import using


async def test_advice_is_run_as_a_new_cell_and_shows_what_it_gained(no_runner, monkeypatch):
    def add(run, beside, backend, params):
        (cell,) = beside
        wanted = replace(cell.plan, backend=backend, params={**cell.plan.params, **(params or {})})
        run.folder.plan.write(
            replace(run.plan, cells=planning.with_cells(run.plan.cells, [wanted]))
        )
        staging.put(run, backend, Status.OK, 400, trace="reduce-overhead")

    run = staging.planned(["eager", "inductor"])
    staging.put(run, "eager", Status.OK, 1000, trace="eager")
    staging.put(run, "inductor", Status.OK, 800, trace="inductor")
    monkeypatch.setattr(Session, "runner", lambda *_: SimpleNamespace(add=add))
    async with using("last") as user:
        await user.sees("2 ok")
        await user.press("enter")
        await user.sees("host-bound", "t tries reduce-overhead", "t try it")
        await user.press("t")
        await user.sees("Tried reduce-overhead: 2.00x faster, wall 800.0 us → 400.0 us")
        await user.press("escape")
        await user.sees("3 ok", "2.50x faster")
