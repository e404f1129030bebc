"""Times, sizes and source lines as they are written in sentences."""

from pathlib import PurePosixPath

from compiletui.profiling.records.labels import SourceLocation

FINEST_US = 0.005
ROOT = "(model)"
"""The name of the outermost module, whose path is empty."""


def duration(micros: float) -> str:
    size = abs(micros)
    if size >= 1e6:
        return f"{micros / 1e6:.2f} s"
    if size >= 1e3:
        return f"{micros / 1e3:.{1 if size >= 1e4 else 2}f} ms"
    return f"{micros:z.1f} us" if size >= 1 or size < FINEST_US else f"{micros:.2f} us"


def elapsed(seconds: float) -> str:
    """A time of up to weeks, such as `45 s`, `3 h 12 min` or `9 d 4 h`."""
    minutes, hours = int(seconds // 60), int(seconds // 3600)
    if minutes < 2:
        return f"{seconds:.0f} s"
    if not hours:
        return f"{minutes} min"
    if hours < 48:
        return f"{hours} h {minutes % 60} min"
    return f"{hours // 24} d {hours % 24} h"


def size(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if abs(count) < 1024:
            return f"{count:.0f} B" if unit == "B" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.1f} TiB"


def file_and_line(location: SourceLocation) -> str:
    """Such as `model.py:12`, or "" if the line is unknown."""
    return f"{PurePosixPath(location.file).name}:{location.line}" if location.file else ""
