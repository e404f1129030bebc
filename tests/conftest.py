import os
import tempfile
from pathlib import Path

import pytest


def pytest_configure(config):
    """Keeps the tests out of the user's own folders.

    All processes of one test session share a compile cache, since Inductor's first C++ build
    takes half a minute. Set COMPILETUI_CACHE to keep one between sessions too.
    """
    folder = tempfile.TemporaryDirectory(prefix="compiletui-")
    config.add_cleanup(folder.cleanup)
    os.environ.setdefault("COMPILETUI_CACHE", str(Path(folder.name) / "cache"))
    os.environ["COMPILETUI_HOME"] = str(Path(folder.name) / "home")


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """An empty history for each test."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("COMPILETUI_HOME", str(folder))
    return folder
