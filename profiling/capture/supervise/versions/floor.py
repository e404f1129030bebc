"""The right to time things, among comparisons that run side by side."""

import contextlib
import time
from pathlib import Path

from compiletui.profiling import locking
from compiletui.profiling.training.attempts import Waiting

_STOPPING_S = 0.5
"""How long the others get to notice, and to stop their processes."""


class Floor:
    """While one comparison has it, the others stop their processes. With no path it is alone."""

    def __init__(self, path: Path | None) -> None:
        self._path, self._is_ours = path, False

    @property
    def is_anothers(self) -> bool:
        return self._path is not None and not self._is_ours and locking.is_locked(self._path)

    def take(self, stack: contextlib.ExitStack) -> Waiting[None]:
        """It is held until `stack` is closed."""
        if self._path is None:
            return
        lock = stack.enter_context(locking.open_lock(self._path))
        while not locking.try_lock(lock):
            yield
        self._is_ours = True
        stack.callback(setattr, self, "_is_ours", False)
        time.sleep(_STOPPING_S)
