"""Where compiletui keeps things for its user."""

import os
from pathlib import Path

import platformdirs

from compiletui.paths import expanded


def home_folder() -> Path:
    """The folder for data that must be kept: saved runs, and the picker's last choice."""
    return _overridden("COMPILETUI_HOME") or platformdirs.user_data_path("compiletui")


def cache_folder() -> Path:
    """The folder for data that can be rebuilt: compiled kernels, parsed traces, device peaks."""
    return _overridden("COMPILETUI_CACHE") or platformdirs.user_cache_path("compiletui")


def _overridden(variable: str) -> Path | None:
    value = os.environ.get(variable)
    return expanded(value).absolute() if value else None
