"""Stretches of a text that are to be masked."""

from collections.abc import Iterable

from compiletui.profiling.masking import MASK

Span = tuple[int, int]
"""Where a stretch starts, and where it stops."""


def merged(spans: Iterable[Span]) -> list[Span]:
    """In order, with those that overlap or touch made one."""
    result: list[Span] = []
    for start, end in sorted(spans):
        if result and start <= result[-1][1]:
            result[-1] = (result[-1][0], max(end, result[-1][1]))
        else:
            result.append((start, end))
    return result


def replaced(data: bytes, spans: Iterable[Span]) -> bytes:
    """Each span becomes the mask. Its newlines stay, so that line numbers still hold."""
    parts, position = [], 0
    for start, end in merged(spans):
        parts += [data[position:start], MASK.encode(), b"\n" * data.count(b"\n", start, end)]
        position = end
    return b"".join([*parts, data[position:]])
