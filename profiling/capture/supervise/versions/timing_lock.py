"""A lock that lets one comparison time its versions while the others stand still."""

import contextlib
import time
from pathlib import Path

from compiletui.profiling import locking
from compiletui.profiling.training.attempts import Waiting

_STOPPING_S = 0.5
"""How long the others get to notice, and to stop their processes."""


class TimingLock:
    """While one comparison has it, the others stop their processes. With no path it is alone."""

    def __init__(self, path: Path | None) -> None:
        self._path, self._is_ours = path, False

    @property
    def is_held_by_another(self) -> bool:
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
