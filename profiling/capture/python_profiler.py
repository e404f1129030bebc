"""Giving Python's one profile function back to a script that had set it."""

import sys
from typing import Any


def resume(profiler: Any) -> None:
    """Puts back what `sys.getprofile` gave. For cProfile that is an object, and no function."""
    sys.setprofile(profiler if callable(profiler) else None)
    if hasattr(profiler, "enable"):
        profiler.enable()
