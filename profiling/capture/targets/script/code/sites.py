"""Where a frame of the user's own code stands."""

import functools
import itertools
from pathlib import Path
from types import CodeType, FrameType

from compiletui.profiling.capture import sources
from compiletui.profiling.records.patches.code import CodeSite


@functools.cache
def own_path(filename: str) -> str | None:
    """Its whole path, unless it is a library's."""
    if not sources.is_model_code(filename) or sources.is_installed(filename):
        return None
    return str(Path(filename).absolute())


def site_of(frame: FrameType) -> CodeSite:
    line, end_line, _, end_column = _position(frame.f_code, frame.f_lasti)
    return CodeSite(own_path(frame.f_code.co_filename) or "", line, end_line, end_column)


@functools.cache
def _position(code: CodeType, instruction: int) -> tuple[int, ...]:
    found = next(itertools.islice(code.co_positions(), instruction // 2, None))
    return tuple(number or 0 for number in found)


def own_frames(frame: FrameType | None) -> list[FrameType]:
    """The innermost first."""
    found = []
    while frame:
        if own_path(frame.f_code.co_filename):
            found.append(frame)
        frame = frame.f_back
    return found


def sites_of(frames: list[FrameType]) -> tuple[CodeSite, ...]:
    return tuple(map(site_of, frames))
