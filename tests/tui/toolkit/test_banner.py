"""A banner is as tall as its text, whenever that text has changed."""

from compiletui.tui.toolkit.drawing.spans import line
from compiletui.tui.toolkit.page import Page
from compiletui.tui.toolkit.tab import Tab
from compiletui.tui.toolkit.widgets.canvas import Banner
from compiletui.tui.toolkit.widgets.document import Document
from tests import staging
from tests.tui.driving import using


async def test_a_banner_that_grew_on_a_hidden_tab_shows_all_its_lines():
    texts = ["first line"]

    class WithBanner(Tab):
        def compose(self):
            yield Banner(lambda width: [line(text) for text in texts])
            yield from self.panes

    staging.finished()
    async with using("last") as user:
        user.app.show(Page("test", [WithBanner("One", Document()), Tab("Two", Document())]))
        await user.sees("first line")
        # Textual caches a height only once the layout has settled.
        for key in "212":
            await user.press(key)
            await user.pilot.pause()
        texts.append("second line")
        await user.press("1")
        await user.sees("first line", "second line")
