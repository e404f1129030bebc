"""Each side's wall time as a bar, solid where the device was busy."""

from collections.abc import Sequence
from dataclasses import dataclass

from compiletui.profiling.views import units
from compiletui.profiling.views.column_units import column_format
from compiletui.profiling.views.table import Kind
from compiletui.tui.toolkit.drawing import charts
from compiletui.tui.toolkit.drawing.names import shorten_all
from compiletui.tui.toolkit.drawing.spans import Line, fit, line, width_of
from compiletui.tui.toolkit.drawing.style import Style

_NUMBERS = "{:>10}{:>10}{:>8}  "


@dataclass(frozen=True)
class StepBar:
    """The figures of one backend's step."""

    name: str
    wall_us: float | None
    busy_us: float | None
    kernels: float | None
    verdict: Line
    style: Style
    """The colour of its bar. `FAINT` marks a backend that is not one of the two sides."""
    note: str = ""
    """What the verdict is measured against, if that is not the baseline's bar."""


def step_bars(bars: Sequence[StepBar], on_gpu: bool, width: int) -> list[Line]:
    column = min(max(len("per step"), *(len(bar.name) for bar in bars)), width // 4)
    names = shorten_all(tuple(bar.name for bar in bars), column)
    verdicts = max(width_of(bar.verdict) for bar in bars) + 2
    room = width - column - len(_NUMBERS.format("", "", "")) - verdicts
    longest = max(bar.wall_us or 0 for bar in bars)
    times = [time for bar in bars for time in (bar.wall_us, bar.busy_us)]
    show = column_format(Kind.MICROS, times)
    titles = ("GPU busy", "kernels") if on_gpu else ("CPU time", "ops")
    head = "per step".ljust(column) + _NUMBERS.format("wall", *titles) + " " * verdicts
    key = [("█", Style.AFTER), (" busy ", Style.FAINT), ("░", Style.FAINT), (" idle", Style.FAINT)]
    lines = [[(head, Style.FAINT), *key]]
    for bar in bars:
        style = {Style.AFTER: Style.STRONG, Style.BEFORE: Style.PLAIN}.get(bar.style, Style.FAINT)
        count = units.show(bar.kernels, Kind.COUNT)
        drawn: Line = []
        if bar.busy_us is not None:
            drawn = charts.busy_bar(bar.busy_us, bar.wall_us or 0, longest, room, bar.style)
        if bar.note:
            fits = width_of(drawn) + len(bar.note) < room
            drawn = line(*(line(*drawn, " ") if fits else []), (bar.note, Style.FAINT))
        lines.append(
            line(
                *fit([(names[bar.name], style)], column),
                (_NUMBERS.format(show(bar.wall_us), show(bar.busy_us), count), style),
                *fit(bar.verdict, verdicts),
                *drawn,
            )
        )
    return lines
