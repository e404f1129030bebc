"""Saved output. Where it passed its cap, one line says how many bytes were left out.

A *position* counts bytes as they were printed, those that were left out included. So it stays valid
when the middle of the file is dropped.
"""

import re
from dataclasses import dataclass
from pathlib import Path

CAP_BYTES = 2 * 2**20
"""The most that is saved of one run of a command, or of one worker."""
KEPT_BYTES = 2**19
"""About how much of the beginning is saved of longer output, and how much at least of the end."""

_GAP = re.compile(rb"\[compiletui: ([\d,]{1,30}) bytes of output are left out here\]\n")
_SHOWN_BYTES = 2**20


@dataclass(frozen=True)
class OutputSpan:
    """The positions in the run's output between which a recorded cell's command printed."""

    start: int
    end: int | None = None
    """None while the command runs."""


def gap(size: int) -> bytes:
    """The line that stands for `size` bytes."""
    return f"[compiletui: {size:,} bytes of output are left out here]\n".encode()


def printed_size(data: bytes) -> int:
    """How many bytes `data` stands for."""
    return len(data) + sum(_size_of(found) - len(found[0]) for found in _GAP.finditer(data))


def between(data: bytes, start: int, end: int | None = None) -> bytes:
    """The part of `data` from the position `start` to the position `end`."""
    if end is None:
        end = printed_size(data)
    parts, position = [], 0
    for index, piece in enumerate(_GAP.split(data)):
        is_gap = index % 2 == 1
        size = _number(piece) if is_gap else len(piece)
        low, high = max(start - position, 0), min(end - position, size)
        if low < high:
            parts.append(gap(high - low) if is_gap else piece[low:high])
        position += size
    return b"".join(parts)


def without_middle(data: bytes, kept: int) -> bytes:
    """About `kept` bytes of each end of `data`, in whole lines where it has lines."""
    if len(data) <= 2 * kept:
        return data
    head_end = data.rfind(b"\n", kept // 2, kept) + 1 or kept
    if earlier := _GAP.search(data, 0, kept + len(gap(2**64))):
        head_end = min(head_end, earlier.start())
    tail_start = len(data) - kept
    tail_start = data.rfind(b"\n", tail_start - kept // 2, tail_start) + 1 or tail_start
    tail_start = max(tail_start, head_end)
    return data[:head_end] + gap(printed_size(data[head_end:tail_start])) + data[tail_start:]


def read(path: Path, span: OutputSpan | None = None) -> str:
    """A file's output, or a span of it, for showing: about a megabyte of its two ends."""
    try:
        with path.open("rb") as file:
            size = path.stat().st_size
            if span:
                data = between(file.read(), span.start, span.end)
            elif size <= CAP_BYTES:
                data = file.read()
            else:
                # Earlier releases had no cap, so the file may be too large to read whole.
                head = file.read(KEPT_BYTES)
                file.seek(size - KEPT_BYTES)
                return (head + gap(size - 2 * KEPT_BYTES) + file.read()).decode(errors="replace")
    except FileNotFoundError:
        return ""
    return without_middle(data, _SHOWN_BYTES // 2).decode(errors="replace")


class OutputFollower:
    """Reads what has been added to a file of output since the last time."""

    def __init__(self, path: Path) -> None:
        self._path, self._position = path, 0
        self._seen: tuple[int, int] | None = None

    def read_new(self) -> str:
        try:
            status = self._path.stat()
            if self._seen == (status.st_size, status.st_mtime_ns):
                return ""
            data = self._path.read_bytes()
        except FileNotFoundError:
            return ""
        self._seen = (status.st_size, status.st_mtime_ns)
        new = between(data, self._position)
        self._position += printed_size(new)
        return new.decode(errors="replace")


def _size_of(found: re.Match[bytes]) -> int:
    return _number(found[1])


def _number(digits: bytes) -> int:
    return int(digits.replace(b",", b"") or 0)
