"""Times and source lines as they are written in sentences."""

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


def file_and_line(location: SourceLocation) -> str:
    """Such as `model.py:12`, or "" if the line is unknown."""
    return f"{PurePosixPath(location.file).name}:{location.line}" if location.file else ""
