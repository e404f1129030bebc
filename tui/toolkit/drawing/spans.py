"""Lines of styled text, and cutting and wrapping them to a width.

Text never passes through markup, so `f32[s0, 128]` or `[/x]` in a kernel's name stays as it is.
"""

from collections.abc import Iterable, Sequence

from rich.cells import cell_len, set_cell_size

from compiletui.tui.toolkit.drawing.style import Style, same_background

Span = tuple[str, Style]
Line = list[Span]


def clean(text: str) -> str:
    """`text` without anything that could drive the terminal or move the cursor."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else " " for char in text)


def line(*parts: str | Span) -> Line:
    return [(part, Style.PLAIN) if isinstance(part, str) else part for part in parts]


def text_of(spans: Iterable[Span]) -> str:
    return "".join([text for text, _ in spans])


def width_of(spans: Iterable[Span]) -> int:
    return cell_len(clean(text_of(spans)))


def styled(spans: Iterable[Span], style: Style) -> Line:
    return [(text, own | style) for text, own in spans]


def joined(parts: Iterable[Line], between: str = " · ") -> Line:
    result: Line = []
    for part in filter(None, parts):
        result += [(between, Style.FAINT), *part] if result else part
    return result


def clip(spans: Iterable[Span], width: int) -> Line:
    """Cuts a line to at most `width` cells, with an ellipsis if anything was cut."""
    return _clip(list(spans), width)[0]


def fit(spans: Iterable[Span], width: int, right: bool = False) -> Line:
    """Cuts or pads a line to exactly `width` cells."""
    kept, size = _clip(list(spans), width)
    if size >= width:
        return kept
    gap = (" " * (width - size), Style.PLAIN)
    return [gap, *kept] if right else [*kept, gap]


def merged(spans: Iterable[Span]) -> Line:
    """Joins neighbouring spans that look the same, since each span costs bytes over SSH."""
    result: Line = []
    for text, style in spans:
        if result and (
            style is result[-1][1] or (text.isspace() and same_background(style, result[-1][1]))
        ):
            result[-1] = result[-1][0] + text, result[-1][1]
        elif text:
            result.append((text, style))
    return result


def squeeze(text: str, width: int) -> str:
    """Cuts the middle out of a long name, since generated names differ most at their ends."""
    if len(text) <= width or width < 12:
        return text
    tail = min(width * 4 // 9, 14)
    name, _, library = text.rpartition(" (")
    # Part of "(Triton)" would say nothing, so the name gets its room.
    if name and library.endswith(")") and tail <= len(library) < 14:
        return squeeze(name, width)
    return f"{text[: width - tail - 1]}…{text[-tail:]}"


def spread(left: Line, right: Line, width: int) -> Line:
    """Puts `left` and `right` at the two ends of a line. If both do not fit, `left` is cut."""
    right = clip(right, width)
    return [*fit(clip(left, width - width_of(right) - 1), width - width_of(right)), *right]


def wrap(spans: Iterable[Span], width: int, hang: int = 0) -> list[Line]:
    """Breaks at spaces where it can. Lines after the first are indented by `hang`."""
    spans = [(clean(text), style) for text, style in spans]
    whole = text_of(spans)
    width = max(width, 4)
    if cell_len(whole) <= width:
        return [spans]
    hang = min(hang, width // 2)
    lines: list[Line] = []
    start = 0
    while start < len(whole):
        indent = hang if lines else 0
        end = min(start + width - indent, len(whole))
        while cell_len(whole[start:end]) > width - indent:
            end -= 1
        space = whole.rfind(" ", start + (end - start) // 3, end + 1) if end < len(whole) else -1
        end = space if space > start else end
        lines.append([(" " * indent, Style.PLAIN), *_part(spans, start, end)])
        start = end + (end == space)
    return lines


def paragraphs(text: str, width: int, style: Style = Style.PLAIN, hang: int = 0) -> list[Line]:
    parts = text.expandtabs(4).splitlines()
    return [row for part in parts for row in wrap([(part, style)], width, hang)]


def abridged(text: str, width: int, most: int, style: Style = Style.PLAIN) -> list[Line]:
    """`paragraphs` in at most `most` lines. If words are left out, it ends in an ellipsis."""
    lines = paragraphs(text, width, style)
    if len(lines) <= most:
        return lines
    *whole, last = paragraphs(text, width - 2, style)[:most]
    return [*whole, [*last, (" …", Style.FAINT)]]


def indented(lines: Iterable[Line], by: int = 1) -> list[Line]:
    return [line(" " * by, *row) for row in lines]


def marked(spans: Line, needle: str) -> Line:
    """`spans` with each occurrence of `needle` styled as a match."""
    whole, needle = text_of(spans).lower(), needle.lower()
    result: Line = []
    start = 0
    while needle and (at := whole.find(needle, start)) >= 0:
        end = at + len(needle)
        result += _part(spans, start, at) + styled(_part(spans, at, end), Style.MATCH)
        start = end
    return result + _part(spans, start, len(whole))


def dedented(lines: Sequence[Line]) -> list[Line]:
    texts = [text_of(spans) for spans in lines]
    indent = min((len(text) - len(text.lstrip()) for text in texts if text.strip()), default=0)
    return [_part(spans, indent, len(text)) for spans, text in zip(lines, texts, strict=True)]


def beside(columns: Sequence[Sequence[Line]], width: int, gap: int = 2) -> list[Line]:
    """Blocks of lines side by side, each `width` wide."""
    return [
        [
            span
            for block in columns
            for span in fit(clip(block[y] if y < len(block) else [], width), width + gap)
        ][:-1]
        for y in range(max(map(len, columns), default=0))
    ]


def _clip(spans: Line, width: int) -> tuple[Line, int]:
    """Returns the spans that fit, and their width."""
    whole = text_of(spans)
    if not whole.isprintable():
        return _clip([(clean(text), style) for text, style in spans], width)
    size = len(whole) if whole.isascii() else cell_len(whole)
    if size <= width:
        return spans, size
    if width <= 0:
        return [], 0
    result: Line = []
    room = width - 1
    for text, style in spans:
        size = cell_len(text)
        if size > room:
            return [*result, (set_cell_size(text, room) + "…", style)], width
        result.append((text, style))
        room -= size
    return [], 0


def _part(spans: Iterable[Span], start: int, end: int) -> Line:
    result: Line = []
    for text, style in spans:
        if piece := text[max(start, 0) : max(end, 0)]:
            result.append((piece, style))
        start, end = start - len(text), end - len(text)
    return result
