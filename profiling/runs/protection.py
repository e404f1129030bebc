"""Whether a command that is about to start gets a scratch layer.

It does, unless the front end has wrapped its call in `in_place`. No saved run can change that.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from compiletui.folders import cache_folder
from compiletui.profiling.records.scratch import LayerKind
from compiletui.profiling.scratch import choosing

_in_place: ContextVar[bool] = ContextVar("in_place", default=False)


@contextmanager
def in_place(wanted: bool) -> Iterator[None]:
    """It holds in this thread only, until the block ends."""
    token = _in_place.set(wanted)
    try:
        yield
    finally:
        _in_place.reset(token)


def is_in_place() -> bool:
    return _in_place.get()


def layer_for(command: Sequence[str], directory: Path) -> LayerKind | None:
    """None if its writes are to go through. Raises if they are not, and nothing can hold them."""
    return None if is_in_place() else choosing.choose(command, directory, cache_folder())
