"""A window of a timeline's lane as characters, and the ruler above it."""

import functools
import itertools
import math
from collections import Counter
from collections.abc import Sequence
from operator import itemgetter

from compiletui.profiling.analysis.kernels.families import Family
from compiletui.profiling.analysis.timeline.lane import (
    CRITICAL,
    MODULES,
    PASSES,
    STREAM,
    SUMMARIES,
    Lane,
    LaneEvent,
)
from compiletui.tui.toolkit.drawing.spans import Line, Span, clean, width_of
from compiletui.tui.toolkit.drawing.style import Style

_LEVELS = "▁▂▃▄▅▆▇█"
_TICK_COLUMNS = 12
_GROUP_NAMES = {"operators": "ops", "annotations": "marks", "runtime": "CUDA"}
_LABEL_COLUMNS = 4
"""An event gets its name from this width on."""
_FAMILIES: dict[str, tuple[str, Style]] = {
    Family.MATMUL: ("M", Style.BLUE),
    Family.CONVOLUTION: ("C", Style.BLUE),
    Family.ATTENTION: ("A", Style.PURPLE),
    Family.NORM: ("N", Style.GREEN),
    Family.SOFTMAX: ("S", Style.GREEN),
    Family.REDUCTION: ("R", Style.GREEN),
    Family.POOLING: ("O", Style.GREEN),
    Family.POINTWISE: ("P", Style.YELLOW),
    Family.INDEXING: ("I", Style.YELLOW),
    Family.LAYOUT: ("L", Style.GREY),
    Family.COPY: ("Y", Style.GREY),
    Family.TRANSFER: ("T", Style.GREY),
    Family.COMMUNICATION: ("X", Style.RED),
}
_OTHER_FAMILY = "Z", Style.GREY
_WAITS_FOR = {
    "GPU": ("G", Style.BLUE),
    "host": ("H", Style.YELLOW),
    "data": ("D", Style.PURPLE),
    "communication": ("X", Style.RED),
}
_PASSES = {"forward": Style.GREEN, "backward": Style.RED, "optimizer": Style.YELLOW}


def lane_name(lane: Lane, above: Lane | None) -> str:
    """Names a lane in the gutter, such as "autograd ops". One nested in the lane above has none."""
    if lane.group in SUMMARIES:
        return lane.group
    if lane.group == STREAM:
        return lane.owner
    if above and (above.title, above.group) == (lane.title, lane.group):
        return ""
    return f"{lane.owner} {_GROUP_NAMES.get(lane.group, lane.group)}"


def family_letters() -> str:
    """Explains every letter, for the help."""
    letters = (f"{letter} {family}" for family, (letter, _) in _FAMILIES.items())
    return ", ".join([*letters, f"{_OTHER_FAMILY[0]} other"])


def family_key(streams: Sequence[Lane], start: int, span: int, columns: int, width: int) -> Line:
    """Explains the letters that are on screen, commonest first, as far as `width` allows."""
    seen = Counter(
        family
        for lane in streams
        for family, busy in _main_kinds(lane, start, span, columns)
        if busy
    )
    key: Line = []
    for family, _ in seen.most_common():
        entry = [("  ", Style.PLAIN), _letter(family), (f" {family}", Style.FAINT)]
        if width_of([*key, *entry]) <= width:
            key += entry
    return key


def draw_lane(
    lane: Lane, start: int, span: int, width: int, selected: LaneEvent | None, outlined: bool
) -> Line:
    """`outlined` draws events as `[name]`, for a theme that cannot tell them apart by colour."""
    cells, joined = _window(lane, start, span, width, outlined)
    if selected and selected.lane is lane:
        first = math.floor((selected.start_ns - start) / span * width)
        last = max(
            first + 1, math.ceil((selected.start_ns + selected.dur_ns - start) / span * width)
        )
        first, last = max(first, 0), min(last, width)
        if first < last:
            text = _labelled(selected, last - first, outlined)
            return _joined([*cells[:first], (text, Style.SELECTED), *cells[last:]])
    return joined


def _joined(cells: Line) -> Line:
    groups = itertools.groupby(cells, key=itemgetter(1))
    return [("".join([char for char, _ in group]), style) for style, group in groups]


def ruler(start: int, span: int, width: int) -> Line:
    """Ticks at round times, each labelled with as many digits as tell it from the next."""
    reach = max(abs(start), abs(start + span))
    unit, name = next(
        (u, n) for u, n in ((1e9, "s"), (1e6, "ms"), (1e3, "us")) if reach >= 2 * u or n == "us"
    )
    least = span * _TICK_COLUMNS / max(width, 1)
    power = 10 ** math.floor(math.log10(max(least, 1)))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least)
    digits = max(0, -math.floor(math.log10(step / unit)))
    text = ""
    for tick in range(-(-start // step) * step, start + span, step):
        column, label = int((tick - start) / span * width), f"▏{tick / unit:.{digits}f} {name}"
        if len(text) <= column <= width - len(label):
            text = text.ljust(column) + label
    return [(text, Style.FAINT)]


@functools.lru_cache(maxsize=32)
def _main_kinds(lane: Lane, start: int, span: int, width: int) -> list[tuple[str, float]]:
    return lane.main_kinds(start, start + span, width)


def _letter(family: str) -> Span:
    return _WAITS_FOR.get(family) or _FAMILIES.get(family, _OTHER_FAMILY)


@functools.lru_cache(maxsize=128)
def _window(lane: Lane, start: int, span: int, width: int, outlined: bool) -> tuple[Line, Line]:
    """Returns one span for each column, and the same with neighbours of one style joined."""
    cells: Line = [(" ", Style.PLAIN)] * width
    for each in lane.window(start, start + span, width):
        columns = slice(each.column, each.column + each.width)
        if each.width >= _LABEL_COLUMNS or lane.group in (PASSES, MODULES):
            event = each.event
            style = _style_of(event)
            cells[columns] = [(char, style) for char in _labelled(event, each.width, outlined)]
        elif lane.group in (STREAM, CRITICAL):
            cells[columns] = itertools.starmap(
                _small_kernels, _main_kinds(lane, start, span, width)[columns]
            )
        else:
            level = _LEVELS[max(0, min(7, round(each.busy * 8) - 1))]
            cells[columns] = [(level, Style.RULE)] * each.width
    return cells, _joined(cells)


def _small_kernels(family: str, busy: float) -> Span:
    """A column in which the GPU is mostly idle gets a small letter, and no shade."""
    if not busy:
        return "·", Style.FAINT
    letter, style = _letter(family)
    return (letter, style) if busy >= 0.5 else (letter.lower(), Style.FAINT)


def _style_of(event: LaneEvent) -> Style:
    if event.lane.group in (STREAM, CRITICAL):
        return _letter(event.kind)[1]
    if event.lane.group == PASSES:
        return _PASSES.get(event.name, Style.GREY)
    return Style.HOST_ODD if event.index % 2 else Style.HOST_EVEN


def _labelled(event: LaneEvent, width: int, outlined: bool) -> str:
    """Returns exactly `width` characters: the event's left edge, and as much name as fits."""
    room = width - (2 if outlined else 1)
    if room < 2:
        return "▏".ljust(width)
    label = _path_end(event.label, room) if event.lane.group == MODULES else event.label
    name = clean(label.removeprefix("aten::")[:room]).encode("ascii", "replace").decode()
    return f"[{name.ljust(room, '-')}]" if outlined else f"▏{name.ljust(room)}"


def _path_end(path: str, width: int) -> str:
    """Drops a module path's outer parts until it fits, since its end says the most."""
    parts = path.split(".")
    forms = [".".join(parts[start:]) for start in range(len(parts))]
    if len(parts) > 1 and parts[-1].isdigit():
        # A bare number says little, so `layer3.1` first becomes `l3.1`.
        forms.insert(-1, f"{parts[-2][0]}{''.join(filter(str.isdigit, parts[-2][1:]))}.{parts[-1]}")
    return next((form for form in forms if len(form) <= width), parts[-1])
