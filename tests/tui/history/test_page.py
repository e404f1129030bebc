"""The history, and the comparison of two runs."""

from compiletui.profiling.runs import store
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


async def test_a_cell_of_two_runs_is_explained_by_cause_layer_and_line():
    folder = recorded("resnet18").folder.path
    async with using(folder, against=folder, size=(100, 30)) as user:
        await user.sees("0 of 4 cells regressed")
        await user.press("down enter")
        await user.sees("resnet18 on inductor", "No clear difference", "before", "after")
        for tab, text in (("3", "became"), ("4", "layer4"), ("5", "resnet.py")):
            await user.press(tab)
            await user.sees(text)
