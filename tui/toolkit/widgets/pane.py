"""A titled part of a page that can have the keys."""

import sys
from typing import Protocol, cast

from textual import events

from compiletui.tui.toolkit.actions import action
from compiletui.tui.toolkit.drawing.spans import Line, clip, indented, line, paragraphs, width_of
from compiletui.tui.toolkit.drawing.style import Style
from compiletui.tui.toolkit.widgets.canvas import Canvas

_WHEEL_LINES = 3
_TITLE_TRIM = 8
"""The rules and spaces of a title line."""


class PaneHost(Protocol):
    """What a pane needs of the page that it is on."""

    def give_keys(self, pane: "Pane") -> None:
        """The user clicked on this pane."""

    def start_search(self, pane: "Pane") -> None:
        """The user pressed `/` in this pane."""


class Pane(Canvas):
    """A title line above a body, or above a placeholder while there is nothing to show."""

    def __init__(self, heading: str = "", classes: str = "") -> None:
        super().__init__(classes)
        self.heading = heading
        self.has_keys = False
        self.placeholder: tuple[str, Style] | None = None
        """Shown in place of the body while it is loading, or when there is nothing to show."""

    @property
    def host(self) -> PaneHost:
        return cast(PaneHost, self.screen)

    @property
    def search_text(self) -> str:
        return ""

    def search(self, text: str) -> None:
        """Applies what is being typed after `/`."""

    def body(self, width: int, height: int) -> list[Line]:
        raise NotImplementedError

    def title_note(self) -> Line:
        """Returns the text at the right end of the title."""
        return []

    def note_width(self, width: int) -> int:
        """The room for `title_note`: what the heading leaves, or else two thirds of the line."""
        return max(width - len(self.heading) - _TITLE_TRIM, width * 2 // 3 - 2)

    def legend(self) -> list[tuple[str, str]]:
        """Returns the columns or marks that the help explains, each with its meaning."""
        return []

    def move_by(self, lines: int) -> None:
        """Scrolls, or moves the cursor, by this many lines."""

    def click_at(self, x: int, y: int) -> bool:
        """Handles a click in the body. Returns whether it selected something."""
        return False

    def show_placeholder(self, text: str, style: Style = Style.FAINT) -> None:
        self.placeholder = text, style

    def draw(self, width: int, height: int) -> list[Line]:
        if self.placeholder:
            text, style = self.placeholder
            said = indented(paragraphs(text, width - 4, style), by=2)
            return [self._title(width, []), *([[]] if height > len(said) + 2 else []), *said]
        body = self.body(width, height - 1)
        return [self._title(width, self.title_note()), *body]

    def _title(self, width: int, title_note: Line) -> Line:
        rule, style = ("━", Style.ACCENT) if self.has_keys else ("─", Style.RULE)
        name = (f" {self.heading} ", Style.STRONG if self.has_keys else Style.FAINT)
        right = line(" ", *clip(title_note, self.note_width(width)), " ") if title_note else []
        left = clip([name] if self.heading else [], width - width_of(right) - 3)
        fill = rule * (width - width_of(left) - width_of(right) - 3)
        return [(rule, style), *left, (fill, style), *right, (rule, style), (" ", Style.PLAIN)]

    def on_click(self, event: events.Click) -> None:
        def click() -> None:
            self.host.give_keys(self)
            if not self.placeholder and self.click_at(event.x, event.y - 1) and event.chain == 2:
                self.app.press("enter")

        self.app.attempt(click)

    def on_mouse_scroll_down(self) -> None:
        self.app.attempt(lambda: self.move_by(_WHEEL_LINES))

    def on_mouse_scroll_up(self) -> None:
        self.app.attempt(lambda: self.move_by(-_WHEEL_LINES))


class ScrollingPane(Pane):
    """A pane with the usual keys for moving up and down."""

    @property
    def page_lines(self) -> int:
        return max(1, self.size.height - 3)

    @action("down j", "down", "Move down", motion=True)
    def line_down(self) -> None:
        self.move_by(1)

    @action("up k", "up", "Move up", motion=True)
    def line_up(self) -> None:
        self.move_by(-1)

    @action("pagedown ctrl+d ctrl+f", "page down", "Move down a page", motion=True)
    def page_down(self) -> None:
        self.move_by(self.page_lines)

    @action("pageup ctrl+u ctrl+b", "page up", "Move up a page", motion=True)
    def page_up(self) -> None:
        self.move_by(-self.page_lines)

    @action("home g", "top", "Go to the top", motion=True)
    def to_top(self) -> None:
        self.move_by(-sys.maxsize)

    @action("end G", "bottom", "Go to the bottom", motion=True)
    def to_bottom(self) -> None:
        self.move_by(sys.maxsize)
