"""How each ink looks on a dark, a light and a 16-colour terminal."""

import functools
from collections.abc import Mapping
from dataclasses import dataclass

from rich.style import Style

from compiletui.tui.drawing.ink import Ink

# Numbered colours are the same on every 256-colour terminal, and half the bytes of RGB ones.
# Columns: dark, light, terminal, mono.
_INKS: dict[Ink, tuple[str, str, str, str]] = {
    Ink.PLAIN: ("color(252) on color(234)", "color(235) on color(231)", "none", "none"),
    Ink.FAINT: ("color(246)", "color(242)", "dim", "dim"),
    Ink.RULE: ("color(240)", "color(249)", "dim", "dim"),
    Ink.STRONG: ("bold color(231)", "bold color(16)", "bold", "bold"),
    Ink.ACCENT: ("color(75)", "color(25)", "cyan", "none"),
    Ink.KEY: ("bold color(215)", "bold color(130)", "bold cyan", "bold"),
    Ink.GOOD: ("color(114)", "color(28)", "green", "none"),
    Ink.BAD: ("color(210)", "color(160)", "red", "none"),
    Ink.WARN: ("color(221)", "color(130)", "yellow", "bold"),
    Ink.BEFORE: ("color(180)", "color(94)", "yellow", "none"),
    Ink.AFTER: ("color(74)", "color(31)", "cyan", "none"),
    Ink.KEYWORD: ("color(176)", "color(90)", "magenta", "bold"),
    Ink.LITERAL: ("color(150)", "color(28)", "green", "none"),
    Ink.FUNCTION: ("color(111)", "color(26)", "cyan", "none"),
    Ink.BAND: ("on color(236)", "on color(254)", "none", "none"),
    Ink.HOST_EVEN: ("color(253) on color(239)", "color(235) on color(252)", "reverse", "none"),
    Ink.HOST_ODD: ("color(253) on color(60)", "color(235) on color(189)", "white on blue", "none"),
    Ink.WORK_EVEN: ("color(16) on color(74)", "color(231) on color(31)", "black on cyan", "none"),
    Ink.WORK_ODD: ("color(16) on color(116)", "color(231) on color(24)", "black on green", "none"),
    Ink.MUCH_SLOWER: ("color(231) on color(124)", "color(16) on color(210)", "reverse red", "none"),
    Ink.SLOWER: ("color(231) on color(52)", "color(16) on color(224)", "red", "none"),
    Ink.FASTER: ("color(231) on color(22)", "color(16) on color(194)", "green", "none"),
    Ink.MUCH_FASTER: ("color(231) on color(28)", "color(16) on color(157)", "bold green", "bold"),
    Ink.FAR_FASTER: ("color(16) on color(77)", "color(16) on color(77)", "reverse green", "bold"),
    Ink.MATCH: ("color(16) on color(221)", "color(16) on color(222)", "reverse yellow", "u"),
    Ink.RESTING: ("on color(236)", "on color(255)", "none", "none"),
    Ink.CURSOR: ("on color(238)", "on color(153)", "reverse not dim default", "reverse not dim"),
    Ink.SELECTED: (
        "bold color(16) on color(215)",
        "bold color(231) on color(166)",
        "bold reverse not dim default on default",
        "bold reverse not dim",
    ),
}


@dataclass(frozen=True)
class Theme:
    name: str
    description: str
    column: int

    def style(self, ink: Ink) -> Style:
        return _style(self.column, ink)


THEMES = {
    theme.name: theme
    for theme in (
        Theme("dark", "Light text on dark grey", 0),
        Theme("light", "Dark text on white", 1),
        Theme("terminal", "Your terminal's own background and 16 colours", 2),
        Theme("mono", "No colour: bold, dim and reverse only", 3),
    )
}


def choose_theme(environ: Mapping[str, str], colours: str | None, wanted: str | None) -> Theme:
    """The theme that was asked for, if the terminal can show it. `colours` is Rich's name."""
    if environ.get("NO_COLOR") or colours is None:
        return THEMES["mono"]
    if colours == "standard" and wanted != "mono":
        return THEMES["terminal"]
    on_white = environ.get("COLORFGBG", "").rpartition(";")[2] in ("7", "15")
    return THEMES.get(wanted or "") or THEMES["light" if on_white else "dark"]


@functools.cache
def _style(column: int, ink: Ink) -> Style:
    return Style.chain(*(Style.parse(_INKS[part][column]) for part in (Ink.PLAIN, *ink)))
