"""Cuts a trace's text into slices of whole events, without parsing it.

After about 2 MB, the cut is made at the next `}, {` that is followed by an event's key. Each slice
is then put in brackets and decoded on its own. That guess can be wrong:

    {"ph": "X", "args": {"in": [{"id": 1}, {"id": 2}]}}, {"ph": "X"}
                                          A             B

Both A and B look like boundaries, but only B is one. A slice that was cut at A is unfinished JSON,
so decoding it raises `EndsInsideEvent`, and `Scan` joins it with the next slice.
"""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass

from compiletui.errors import InputError
from compiletui.profiling.trace import limits
from compiletui.profiling.trace.decode.identify import not_a_trace
from compiletui.profiling.trace.patterns import BOUNDARY, PHASE

_ANY_BOUNDARY = re.compile(rb'\}\s*+,\s*+(?=\{\s*+")')
_LIST_OF_EVENTS = re.compile(rb'"traceEvents"\s*+:\s*+\[')
_JSON_START = re.compile(rb"\s*+([\[{]|\Z)")
_NEAR_THE_END = 1 << 13


@dataclass(frozen=True)
class FileRange:
    """A slice that is still in the file. A worker reads it there, which spares several copies."""

    descriptor: int
    start: int
    end: int

    def __len__(self) -> int:
        return self.end - self.start

    def __bytes__(self) -> bytes:
        try:
            return os.pread(self.descriptor, len(self), self.start)
        except OSError as error:
            raise InputError(f"cannot be read: {error.strerror}") from None


Text = bytes | FileRange


def open_events(blocks: Iterator[bytes]) -> tuple[bytes | None, bytes]:
    """Reads up to the first event.

    Returns the text before the list of events, or None where the file is a bare list, and what
    has been read of the list.
    """
    text = b""
    for block in blocks:
        searched = max(len(text) - _NEAR_THE_END, 0)
        text += block
        start = _JSON_START.match(text)
        if start is None or len(text) > limits.EVENT_BYTES:
            break
        if start[1] == b"{" and (found := _LIST_OF_EVENTS.search(text, searched)):
            return text[: found.start()], text[found.end() :]
        if phase := PHASE.search(text, searched):
            if start[1] == b"[":
                return None, text[start.end() :]
            # One event to a line, or a damaged header.
            first = text.rfind(b"{", 0, phase.start())
            if first == start.start(1) or text[:first].rstrip().endswith(b"["):
                return text[:first] or None, text[first:]
            if PHASE.search(text, phase.end()):
                return b"{", text  # The damage took the start of the list, and some events with it.
    if len(text) > limits.EVENT_BYTES and PHASE.search(text):
        raise limits.event_too_large()
    raise not_a_trace(text)


def cut(text: bytes, blocks: Iterator[bytes], size: int) -> Iterator[tuple[bytes, bool]]:
    """Yields `text` and then `blocks` as (slice of about `size` bytes, whether it is the last)."""
    searched = size
    for block in blocks:
        text += block
        if len(text) < size + _NEAR_THE_END:
            continue
        start = 0
        while found := _boundary(text, searched):
            yield text[start : found.start() + 1], False
            start = found.end()
            searched = start + size
        text = text[start:]
        searched = max(size, len(text) - _NEAR_THE_END)
        if len(text) > size + limits.EVENT_BYTES:
            raise limits.event_too_large()
    start = 0
    while found := _boundary(text, start + size):
        yield text[start : found.start() + 1], False
        start = found.end()
    yield text[start:], True


def cut_in_place(rest: FileRange, size: int) -> Iterator[tuple[Text, bool]]:
    """As `cut`, but it reads only the text around each cut."""
    start, window = rest.start, _NEAR_THE_END
    while (searched := start + size) < rest.end:
        around = FileRange(rest.descriptor, searched, min(searched + window, rest.end))
        if found := _boundary(bytes(around), 0):
            yield FileRange(rest.descriptor, start, searched + found.start() + 1), False
            start, window = searched + found.end(), _NEAR_THE_END
        elif len(around) > limits.EVENT_BYTES:
            raise limits.event_too_large()
        elif around.end == rest.end:
            break
        else:
            window = min(4 * window, limits.EVENT_BYTES + 1)
    yield FileRange(rest.descriptor, start, rest.end), True


def _boundary(text: bytes, position: int) -> re.Match[bytes] | None:
    found = BOUNDARY.search(text, position)
    if found is None and len(text) - position > limits.MIB:
        return _ANY_BOUNDARY.search(text, position)
    return found
