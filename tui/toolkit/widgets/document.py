"""Text to read: details, code, a log."""

from collections.abc import Callable

from compiletui.tui.toolkit.actions import action
from compiletui.tui.toolkit.drawing.spans import Line, line, marked, text_of
from compiletui.tui.toolkit.drawing.style import Style
from compiletui.tui.toolkit.widgets.pane import ScrollingPane

Content = Callable[[int], list[Line]]
"""The lines for a given width."""


class Document(ScrollingPane):
    """A pane of wrapped text that can be scrolled, searched and copied."""

    def __init__(self, heading: str = "", classes: str = "") -> None:
        super().__init__(heading, classes)
        self.top = 0
        self.raw: str | None = None
        """What `y` copies, where that is not simply the lines."""
        self.terms: list[tuple[str, str]] = []
        """What the help explains, such as the columns of a table in the text."""
        self._content: Content = lambda width: []
        self._wrapped: tuple[int, list[Line]] | None = None
        self._needle = ""
        self._found = -1

    def show(self, content: Content, raw: str | None = None, top: int = 0) -> None:
        self._content, self._wrapped, self.placeholder = content, None, None
        self.raw, self.top = raw, top

    def legend(self) -> list[tuple[str, str]]:
        return self.terms

    def lines_at(self, width: int) -> list[Line]:
        if self._wrapped is None or self._wrapped[0] != width:
            self._wrapped = width, self._content(max(width - 2, 8))
        return self._wrapped[1]

    @property
    def at_end(self) -> bool:
        return self.top >= self._last_top()

    @property
    def search_text(self) -> str:
        return self._needle

    def search(self, text: str) -> None:
        self._needle, self._found = text, self.top - 1
        self._find(1)

    def move_by(self, lines: int) -> None:
        self.top = max(0, min(self.top + lines, self._last_top()))

    def title_note(self) -> Line:
        count = len(self.lines_at(self.size.width))
        if self._needle:
            return line((f"/{self._needle}", Style.KEY), "  not found" if self._found < 0 else "")
        if count < self.size.height:
            return []
        below = self._last_top() - self.top
        return [(f"{below:,} more ↓" if below else "end", Style.FAINT)]

    def body(self, width: int, height: int) -> list[Line]:
        self.move_by(0)
        shown = self.lines_at(width)[self.top : self.top + height]
        return [line(" ", *(marked(row, self._needle) if self._needle else row)) for row in shown]

    def _last_top(self) -> int:
        return max(0, len(self.lines_at(self.size.width)) - self.size.height + 1)

    def _find(self, step: int) -> None:
        lines, needle = self.lines_at(self.size.width), self._needle.lower()
        ring = ((self._found + step * n) % len(lines) for n in range(1, len(lines) + 1))
        self._found = next((y for y in ring if needle in text_of(lines[y]).lower()), -1)
        if needle and self._found >= 0:
            self.top = max(0, self._found - 2)

    @action("/", "search", "Search the text", footer=3)
    def start_search(self) -> None:
        self.host.start_search(self)

    @action(
        "n",
        "next",
        "Go to the next match",
        footer=7,
        when=lambda pane: pane.search_text,
        why_not="Press / to search first.",
    )
    def next_match(self) -> None:
        self._find(1)

    @action(
        "N",
        "previous",
        "Go to the previous match",
        when=lambda pane: pane.search_text,
        why_not="Press / to search first.",
    )
    def previous_match(self) -> None:
        self._find(-1)

    @action("escape", "clear", "Clear the search", when=lambda pane: pane.search_text)
    def clear_search(self) -> None:
        self._needle = ""

    @action("y", "copy", "Copy this text", footer=2, when=lambda pane: not pane.placeholder)
    def copy(self) -> None:
        lines = (text_of(row).rstrip() for row in self.lines_at(self.size.width))
        self.app.copy(self.raw or "\n".join(lines))
