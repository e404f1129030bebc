"""The lines around a page: breadcrumb, tabs and keys."""

from collections.abc import Callable, Sequence

from textual import events

from compiletui.tui.toolkit.actions import AvailableAction
from compiletui.tui.toolkit.drawing.glyphs import CRUMB
from compiletui.tui.toolkit.drawing.spans import (
    Line,
    fit,
    joined,
    line,
    spread,
    squeeze,
    styled,
    width_of,
)
from compiletui.tui.toolkit.drawing.style import Style
from compiletui.tui.toolkit.widgets.canvas import Canvas

Button = tuple[str, Line]
"""The key that a click presses, and how it looks."""


def breadcrumb(crumbs: Sequence[str], context: Sequence[Line], width: int) -> Line:
    """Where you are, and what is being measured.

    With little room, the later parts of `context` go first, then the earliest crumbs.
    """
    context = [part for part in context if part]
    while len(context) > 1 and len(CRUMB.join(crumbs)) + width_of(joined(context)) + 4 > width:
        context.pop()
    room = width - width_of(joined(context)) - 4
    *trail, here = crumbs
    shown = trail
    while trail and len(CRUMB.join([*shown, here])) > room:
        trail = trail[1:]
        shown = ["…", *trail]
    before = "".join(crumb + CRUMB for crumb in shown)
    left = line(" ", (before, Style.FAINT), (squeeze(here, room - len(before)), Style.STRONG))
    return styled(spread(left, line(*joined(context), " "), width), Style.BAND)


def tab_buttons(labels: Sequence[str], current: int, width: int) -> list[Button]:
    """Lays out the tabs. If room is short, padding is dropped, then the furthest tabs' names."""
    names = list(labels)
    pad = " " if sum(len(name) + 4 for name in names) <= width else ""
    for far in sorted(range(len(names)), key=lambda n: -abs(n - current))[:-1]:
        if sum(len(name) + 3 for name in names) > width:
            names[far] = ""
    buttons = []
    for index, name in enumerate(names):
        key = str(index + 1)
        if index == current:
            text = line("" if pad else " ", (f"{pad}{key} {name}{pad}", Style.SELECTED))
        else:
            text = line(" ", (key, Style.KEY), f" {name} " if pad else f" {name}".rstrip())
        buttons.append((key, text))
    return buttons


def key_buttons(available: Sequence[AvailableAction], width: int) -> list[Button]:
    """Lays out the footer: as many actions as fit, chosen by their priority."""
    texts = {
        index: line(" ", (offer.key_names[0], Style.KEY), f" {offer.action.label} ")
        for index, offer in enumerate(available)
        if offer.action.footer and offer.keys
    }
    kept = []
    for index in sorted(texts, key=lambda n: -available[n].action.footer):
        if width_of(texts[index]) <= width:
            width -= width_of(texts[index])
            kept.append(index)
    kept.sort(key=lambda n: (available[n].keys[0] != "enter", n))
    return [(available[index].keys[0], texts[index]) for index in kept]


class ButtonRow(Canvas):
    """A line of tabs or keys. A click on one presses its key."""

    def __init__(self, buttons: Callable[[int], list[Button]], style: Style = Style.PLAIN) -> None:
        super().__init__()
        self._buttons = buttons
        self._row_style = style
        self.styles.height = 1

    def draw(self, width: int, height: int) -> list[Line]:
        spans = [span for _, text in self._buttons(width) for span in text]
        return [styled(fit(spans, width), self._row_style)]

    def on_click(self, event: events.Click) -> None:
        x = event.x
        for key, text in self._buttons(self.size.width):
            if (x := x - width_of(text)) < 0:
                self.app.type_key(key)
                return
