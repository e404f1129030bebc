"""A widget that draws lines, and sends the terminal only those that changed."""

from collections.abc import Callable

from rich.segment import Segment
from textual import getters
from textual.geometry import Region, Size
from textual.strip import Strip
from textual.widget import Widget

from compiletui.tui.toolkit.app import BaseApp
from compiletui.tui.toolkit.drawing.glyphs import to_ascii
from compiletui.tui.toolkit.drawing.spans import Line, fit, merged


class Canvas(Widget):
    """A widget whose subclasses draw styled lines."""

    ALLOW_SELECT = False
    app = getters.app(BaseApp)

    def __init__(self, classes: str = "") -> None:
        super().__init__(classes=classes)
        self._drawn: list[Line] = []
        self._drawn_size = (0, 0)

    def draw(self, width: int, height: int) -> list[Line]:
        raise NotImplementedError

    def redraw(self) -> None:
        old, old_size = self._drawn, self._drawn_size
        self._draw()
        if old_size != self._drawn_size:
            self.refresh()
        elif changed := [y for y, new in enumerate(self._drawn) if new != old[y]]:
            self.refresh(*(Region(0, y, self.size.width, 1) for y in changed))

    def render_line(self, y: int) -> Strip:
        if self._drawn_size != self.size:
            self._draw()
        theme, plain = self.app.colours, self.app.ascii_only
        spans = fit(self._drawn[y] if y < len(self._drawn) else [], self.size.width)
        segments = [
            Segment(to_ascii(text) if plain else text, theme.style(style))
            for text, style in merged(spans)
        ]
        return Strip(segments, self.size.width)

    def _draw(self) -> None:
        width, height = self._drawn_size = self.size
        lines = self.draw(width, height)[:height] if width and height else []
        self._drawn = lines + [[]] * (height - len(lines))


class Banner(Canvas):
    """A canvas that is as tall as its content, up to `most` lines."""

    DEFAULT_CSS = "Banner { height: auto; }"

    def __init__(self, content: Callable[[int], list[Line]], most: int = 99) -> None:
        super().__init__()
        self._content = content
        self._most = most
        self._laid_out = Size(0, 0)
        """Textual keeps this height while the banner is hidden and has no size."""

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        self._laid_out = Size(width, self._height(width))
        return self._laid_out.height

    def _height(self, width: int) -> int:
        return min(len(self._content(width)), self._most)

    def draw(self, width: int, height: int) -> list[Line]:
        return self._content(width)

    def redraw(self) -> None:
        width, height = self._laid_out
        if width and self._height(width) != height:
            self.refresh(layout=True)
        super().redraw()
