"""The conditions under which users' commands run."""

import functools
import subprocess
import sys
from pathlib import Path

import pytest

from compiletui.folders import cache_folder
from compiletui.profiling.scratch import choosing

PROGRAMS = Path(__file__).with_name("programs")
_FORBID = "echo 0 > /proc/sys/user/max_user_namespaces"
_DROP = 'exec setpriv --bounding-set=-all --inh-caps=-all "$@"'


@functools.cache
def in_a_container():
    """The words that run a command with no capability, and with user namespaces forbidden."""
    words = ["unshare", "-Ur", "sh", "-c", f"{_FORBID}; {_DROP}", "sh"]
    # Where that is refused, the tests are in such a container already.
    return [] if subprocess.run([*words, "true"]).returncode else words


def on_layer(name):
    return [sys.executable, str(PROGRAMS / "on_layer.py"), name]


@functools.cache
def _obstacle(kind):
    return choosing.try_layer(kind, cache_folder())


def require(kind):
    """The library must work everywhere. An overlay is skipped where the kernel refuses it."""
    if "overlay" in kind and "cannot " in (obstacle := _obstacle(kind) or ""):
        pytest.skip(obstacle)
