"""The history, and the comparison of two runs."""

import asyncio
import threading

from compiletui.profiling.runs import store
from compiletui.tui.history import page
from tests import staging
from tests.support import recorded
from tests.tui.driving import using


async def test_the_history_opens_compares_and_deletes(no_runner):
    staging.finished("older")
    staging.finished("newer", inductor_us=800)
    async with using() as user:
        await user.press("H")
        await user.sees("Your runs", "3 ok")
        await user.press("enter")
        await user.sees("1.25x faster")
        await user.press("escape down c up c")
        await user.sees("older vs newer", "2.00x", "1.25x", "regressed")
        await user.press("escape d enter")
        assert len(store.saved()) == 2
        await user.press("d down enter")
        await user.sees("Deleted newer.")
        assert [run.plan.id for run in store.saved()] == ["older"]
        await user.press("d down enter")
        await user.sees("No runs yet. Press P")


async def test_a_list_that_was_read_before_a_deletion_is_not_shown_after_it(no_runner, monkeypatch):
    staging.finished("doomed")
    saved, delete = store.saved, store.delete
    was_read, may_return = threading.Event(), threading.Event()

    def slow_list():
        runs = [page.HistoryEntry.read(run) for run in saved()]
        if runs:
            was_read.set()
            may_return.wait(30)
        return runs

    def late_delete(run):
        assert was_read.wait(30)
        delete(run)

    async with using() as user:
        await user.press("H")
        await user.sees("3 ok")
        monkeypatch.setattr(page, "_records", lambda demo: slow_list())
        monkeypatch.setattr(store, "delete", late_delete)
        await user.press("d down enter")
        await user.sees("Deleted doomed.")
        may_return.set()
        while user.app.jobs.is_running(user.app.top.tab, "load"):
            await asyncio.sleep(0.01)
        await user.sees("No runs yet. Press P")


async def test_a_cell_of_two_runs_is_explained_by_cause_layer_and_line():
    folder = recorded("resnet18").folder.path
    async with using(folder, against=folder, size=(100, 30)) as user:
        await user.sees("0 of 4 cells regressed")
        await user.press("down enter")
        await user.sees("resnet18 on inductor", "No clear difference", "before", "after")
        for tab, text in (("3", "became"), ("4", "layer4"), ("5", "resnet.py")):
            await user.press(tab)
            await user.sees(text)
