"""What can be done with any table."""

import csv

from tests.staging import EAGER, INDUCTOR
from tests.tui.driving import using


async def test_filter_sort_open_and_come_back_to_the_same_row():
    async with using(INDUCTOR) as user:
        await user.sees("GPU time per step, over 5 steps", "NVIDIA H200")
        await user.type("/layout")
        await user.sees("17.1% of the time")
        await user.press("enter > > down down")
        await user.sees("calls↓")
        row = user.cursor
        await user.press("enter")
        await user.sees("Calls by duration", "registers", "resnet18.inductor ›")  # noqa: RUF001
        await user.press("escape")
        await user.until(lambda: user.cursor == row)
        await user.press("escape")
        await user.sees_no("of the time")


async def test_a_filter_that_matches_nothing_says_how_to_clear_it():
    async with using(INDUCTOR) as user:
        await user.sees("conv fprop")
        await user.press("/ z z z enter enter y")
        await user.sees("Nothing matches 'zzz'. Esc clears the filter.")


async def test_help_explains_the_columns_on_screen():
    async with using(EAGER) as user:
        await user.sees("conv fprop")
        await user.press("?")
        await user.sees("Its summed time, per step.")
        await user.press("G")
        await user.sees("Go to the bottom")


async def test_a_table_is_saved_as_it_is_shown_and_a_file_replaced_only_when_asked(tmp_path):
    target = tmp_path / "kernels.csv"
    target.write_text("precious")
    async with using(EAGER) as user:
        await user.sees("conv fprop")
        await user.press("/ n c h w _ t o enter S k . x l s enter")
        await user.sees("must end in .csv or .json or .md")
        await user.press("escape S enter")
        await user.sees("The file exists")
        assert target.read_text() == "precious"
        await user.press("down enter")
        await user.sees("Saved 2 rows")
        await user.press("y")
        await user.until(lambda: "nchwToNhwc" in user.app.clipboard)
    assert [row["family"] for row in csv.DictReader(target.open())] == ["layout conversion"] * 2


async def test_the_mouse_selects_sorts_and_presses_keys():
    async with using(EAGER) as user:
        await user.sees("conv fprop", "A step takes", "under the profiler")
        titles = next(number for number, text in enumerate(user.lines) if "calls" in text)
        await user.pilot.click(offset=(10, titles + 3))
        await user.until(lambda: "▸" in user.lines[titles + 3])
        await user.pilot.click(offset=(user.lines[titles].index("calls"), titles))
        await user.sees("calls↓")
        await user.pilot.click(offset=(user.lines[1].index("Timeline"), 1))
        await user.sees("step 3 of 5")
