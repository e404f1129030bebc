"""A diff in colour."""

from compiletui.profiling.views.runs import diffs
from compiletui.tui.toolkit.drawing.spans import Line, line, wrap
from compiletui.tui.toolkit.drawing.style import Style

_STYLES = {diffs.ADDED: Style.GOOD, diffs.REMOVED: Style.BAD, diffs.KEPT: Style.FAINT}


def drawn(diff: str, width: int) -> list[Line]:
    """A line that is too long keeps its sign on each of its rows."""
    lines: list[Line] = []
    file = None
    for stretch in diffs.stretches(diff):
        lines.append(
            [("  …", Style.FAINT) if stretch.file == file else (stretch.file, Style.ACCENT)]
        )
        file = stretch.file
        for sign, code in stretch.lines:
            rows = wrap([(code, _STYLES[sign])], width - 2, hang=8)
            lines += [line((f"{sign} ", _STYLES[sign]), *row) for row in rows]
    return lines
