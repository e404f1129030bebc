"""Using the app as a person does: pressing keys and reading the screen."""

import asyncio
import os
import time
from contextlib import asynccontextmanager

from textual import events
from textual.strip import Strip

from compiletui.tui.app import Compiletui
from compiletui.tui.toolkit.widgets.canvas import Canvas

PATIENCE_S = float(os.environ.get("TUI_TEST_PATIENCE", 120))


class User:
    def __init__(self, pilot):
        self.pilot = pilot
        self.app = pilot.app

    @property
    def lines(self):
        """What the top screen shows. Under a dialog, that is the dialog alone."""
        screen = self.app.screen
        width, height = screen.size
        lines = [Strip.blank(width)] * height
        for canvas in screen.walk_children(Canvas):
            area = canvas.region
            for y, strip in enumerate(canvas.render_lines(area.reset_offset), area.y):
                if 0 <= y < height and area.width:
                    parts = lines[y].crop(0, area.x), strip, lines[y].crop(area.right, width)
                    lines[y] = Strip.join(parts).crop(0, width)
        return [strip.text for strip in lines]

    @property
    def text(self):
        return "\n".join(self.lines)

    @property
    def cursor(self):
        """The lines that have a cursor's mark."""
        return "\n".join(line for line in self.lines if "▸" in line)

    async def press(self, keys):
        """All at once, as a slow link delivers them. Keys are separated by spaces."""
        await self._send(keys.split())

    async def type(self, text):
        await self._send(["space" if char == " " else char for char in str(text)])

    async def _send(self, keys):
        for key in keys:
            character = " " if key == "space" else key if len(key) == 1 else None
            await self.app.on_event(events.Key(key, character))
        await self.until(lambda: not self.app.is_running or self._settled())
        if self.app.is_running and self.app.return_code is None:
            await self.pilot.pause(0)

    def _settled(self):
        return self.app.return_code is not None or not (
            self.app.inbox._unfinished_tasks or self.app.jobs.holding()
        )

    async def until(self, condition, what="a condition"):
        began = time.monotonic()
        while not condition():
            waited_s = time.monotonic() - began
            assert not self.app.jobs.faults, self.app.jobs.faults
            assert waited_s < PATIENCE_S, f"waited in vain for {what}:\n{self.text}"
            # Reading the screen is costly, so a long wait looks less often.
            await asyncio.sleep(min(0.01 + waited_s / 10, 0.25))

    async def sees(self, *texts):
        await self.until(lambda: all(text in self.text for text in texts), repr(texts))

    async def sees_no(self, text):
        await self.until(lambda: text not in self.text, f"the end of {text!r}")


@asynccontextmanager
async def using(source=None, *, against=None, demo=False, size=(80, 24)):
    names = [str(name) for name in (source, against) if name is not None]
    app = Compiletui(names, demo)
    try:
        async with app.run_test(size=size) as pilot:
            user = User(pilot)
            await user.press("")
            yield user
    finally:
        app.session.close()
    for fault in app.jobs.faults:
        raise fault
