"""What a piece of text means. The theme decides how that looks."""

from enum import IntFlag, auto


class Style(IntFlag):
    """The role of a piece of text. Styles combine, and a later one overrides an earlier one."""

    PLAIN = 0
    FAINT = auto()
    RULE = auto()
    STRONG = auto()
    ACCENT = auto()
    KEY = auto()
    GOOD = auto()
    BAD = auto()
    WARN = auto()
    BEFORE = auto()
    AFTER = auto()
    KEYWORD = auto()
    LITERAL = auto()
    FUNCTION = auto()
    BAND = auto()
    """The background of the header and the footer."""
    HOST_EVEN = auto()
    HOST_ODD = auto()
    BLUE = auto()
    """This and the next five are backgrounds that tell categories apart."""
    PURPLE = auto()
    GREEN = auto()
    YELLOW = auto()
    RED = auto()
    GREY = auto()
    MUCH_SLOWER = auto()
    SLOWER = auto()
    FASTER = auto()
    MUCH_FASTER = auto()
    FAR_FASTER = auto()
    MATCH = auto()
    RESTING = auto()
    """The cursor of a pane that does not have the keys."""
    CURSOR = auto()
    SELECTED = auto()


def same_background(one: Style, other: Style) -> bool:
    """Says whether a space looks the same in both. Only styles from `BAND` on colour one."""
    return int(one) // _FIRST_BACKGROUND == int(other) // _FIRST_BACKGROUND


_FIRST_BACKGROUND = int(Style.BAND)


def of_delta(delta: float) -> Style:
    """Returns the style of a change in time, where less is good."""
    if delta < 0:
        return Style.GOOD
    return Style.BAD if delta > 0 else Style.FAINT
