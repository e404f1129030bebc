"""The table of kernels and a kernel's page."""

import pytest

from tests.staging import EAGER
from tests.support import recorded
from tests.tui.driving import using


@pytest.mark.parametrize(
    ("grouping", "row"), [("operator", "cudnn_conv"), ("family", "convolution")]
)
async def test_a_group_leads_to_its_kernels(grouping, row):
    async with using(EAGER) as user:
        await user.sees("conv fprop")
        await user.type(f"p{grouping}")
        await user.press("enter")
        await user.until(lambda: row in user.cursor)
        await user.press("enter")
        await user.sees("conv fprop", "esc back")


async def test_a_layout_copy_has_one_name_in_the_table_on_its_page_and_on_the_timeline():
    async with using(recorded("resnet18").folder.path) as user:
        await user.sees("faster")
        await user.press("enter 2")
        await user.sees("of limit")
        await user.press("/")
        await user.type("layout copy")
        await user.press("enter enter")
        await user.sees("Calls by duration")
        assert "layout copy" in user.lines[0]
        assert "layout copy" in "".join(user.lines[1:4])
        await user.press("t")
        await user.sees("lasts")
        assert "layout copy" in "".join(user.lines[-7:])


async def test_an_occupancy_that_the_profiler_could_not_estimate_is_left_out():
    async with using(recorded("gpt-train").folder.path, size=(120, 40)) as user:
        await user.sees("faster")
        await user.press("enter 2")
        await user.sees("nvjet", "registers", "shared")
        assert "occupancy" not in user.text
