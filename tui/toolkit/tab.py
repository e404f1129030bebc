"""A set of panes that is shown together, and loaded when it is first shown."""

from typing import Protocol

from textual import getters
from textual.app import ComposeResult
from textual.strip import Strip
from textual.widget import Widget

from compiletui.tui.toolkit.actions import action
from compiletui.tui.toolkit.app import BaseApp
from compiletui.tui.toolkit.drawing.style import Style
from compiletui.tui.toolkit.widgets.pane import Pane


class PageWarning(Protocol):
    """A warning for a page's status line."""

    @property
    def code(self) -> str: ...

    @property
    def message(self) -> str: ...


class Tab(Widget):
    """The panes that a page shows under one digit. One of them has the keys."""

    app = getters.app(BaseApp)

    def __init__(self, label: str, *panes: Pane) -> None:
        super().__init__()
        self.label = label
        self.panes = list(panes)
        self.pane = panes[0]
        self.pane.has_keys = True
        self.warnings: tuple[PageWarning, ...] = ()
        self._loaded = False

    def compose(self) -> ComposeResult:
        yield from self.panes

    def render_line(self, y: int) -> Strip:
        """Room that no pane takes has the theme's background, and not the terminal's."""
        return Strip.blank(self.size.width, self.app.colours.style(Style.PLAIN))

    async def load(self) -> None:
        """Fills the panes. Slow work goes to a thread."""

    def sync_panes(self) -> None:
        """Called before each redraw, so that one pane can follow the cursor of another."""

    def give_keys(self, pane: Pane) -> None:
        self.pane.has_keys, self.pane, pane.has_keys = False, pane, True

    def ensure_loaded(self) -> None:
        if not self._loaded:
            self._loaded = True
            first = self.panes[0].placeholder is not None
            self.app.spawn(self, "load", self.load, self.fail, hold_keys=first)

    def reload(self) -> None:
        """Loads newer data. What is on screen stays until that has been read."""
        self._loaded = False

    def invalidate(self) -> None:
        """Clears the tab because the page's subject has changed. It loads when next shown."""
        self.app.jobs.cancel(self)
        self._loaded, self.warnings = False, ()
        self.show_placeholder("Loading…")

    def show_placeholder(self, text: str, style: Style = Style.FAINT) -> None:
        for pane in self.panes:
            pane.show_placeholder(text if pane is self.panes[0] else "", style)

    def fail(self, cause: str) -> None:
        self.show_placeholder(cause, Style.WARN)

    def on_unmount(self) -> None:
        for warning in [each for each, tab in self.app.warnings_said.items() if tab is self]:
            del self.app.warnings_said[warning]
        self.app.jobs.cancel(self)

    def _shown_panes(self) -> list[Pane]:
        return [pane for pane in self.panes if pane.display]

    def _several(self) -> bool:
        return len(self._shown_panes()) > 1

    def _cycle(self, step: int) -> None:
        panes = self._shown_panes()
        start = panes.index(self.pane) if self.pane in panes else -1
        self.give_keys(panes[(start + step) % len(panes)])

    @action(
        "tab",
        "pane",
        "Move to the next pane",
        footer=3,
        when=_several,
        why_not="There is only one pane here.",
    )
    def next_pane(self) -> None:
        self._cycle(1)

    @action("shift+tab", "previous pane", "Move to the previous pane", when=_several, motion=True)
    def previous_pane(self) -> None:
        self._cycle(-1)
