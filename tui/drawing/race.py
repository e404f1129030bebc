"""Each backend's wall time as a bar, solid where the device was busy."""

from compiletui.profiling.records.state import Status
from compiletui.profiling.runs.run import Cell
from compiletui.tui.drawing import cells, charts
from compiletui.tui.drawing.ink import Ink
from compiletui.tui.drawing.spans import Line, fit, line, squeeze
from compiletui.tui.state.board import Board


def race(board: Board, cell: Cell, most: int, width: int) -> list[Line]:
    """The baseline, this cell, and as many other measured backends as make `most`."""
    siblings = board.siblings(cell)
    main = dict.fromkeys([board.against, cell.plan.backend])
    others = [name for name, other in siblings.items() if other.state.status is Status.OK]
    wanted = list(dict.fromkeys([*main, *others]))[:most]
    shown = {
        name: board.figures[other.plan.id] for name, other in siblings.items() if name in wanted
    }
    on_cpu = cell.plan.device == "cpu"
    name_width = min(max(map(len, shown)) + 1, width // 4)
    room = width - name_width - 43
    longest = max(figures["wall_us"] or 0 for figures in shown.values())

    def row(
        name: Line, wall: str, busy: str, kernels: str, gain: Line, bar: Line, ink: Ink
    ) -> Line:
        numbers = (f"{wall:>10}{busy:>10}{kernels:>8} ", ink)
        return [*fit(name, name_width), numbers, *fit(line(" ", *gain), 14), *bar]

    key = [("█", Ink.AFTER), (" busy ", Ink.FAINT), ("░", Ink.RULE), (" idle", Ink.FAINT)]
    titles = ("CPU time", "ops") if on_cpu else ("GPU busy", "kernels")
    lines = [row([("per step", Ink.FAINT)], "wall", *titles, [], key, Ink.FAINT)]
    for name, figures in shown.items():
        here, state = name == cell.plan.backend, siblings[name].state
        if state.status is not Status.OK:
            gain = cells.status(state)
        elif name == board.against:
            gain = [("baseline", Ink.FAINT)]
        else:
            gain = cells.speedup(figures, interval=False)
        ink = Ink.AFTER if here else Ink.BEFORE if name == board.against else Ink.FAINT
        wall = figures["wall_us"] or 0
        bar = charts.busy_bar(figures["busy_us"] or 0, wall, longest, room, ink)
        text = Ink.STRONG if here else Ink.PLAIN if name in main else Ink.FAINT
        numbers = (cells.figure(figures, n) for n in ("wall_us", "busy_us", "kernels"))
        wall_text, busy_text, kernels_text = numbers
        lines.append(
            row(
                [(squeeze(name, name_width), text)],
                wall_text,
                busy_text,
                kernels_text,
                gain,
                bar,
                text,
            )
        )
    return lines
