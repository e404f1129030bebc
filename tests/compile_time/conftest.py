import subprocess
from pathlib import Path

import pytest

from compiletui.profiling.analysis.findings.compile_time.cache_miss import LOAD_CACHE, SAVE_CACHE

PLANTED = Path(__file__).with_name("planted.py")


@pytest.fixture(scope="session")
def planted(warm_python, tmp_path_factory):
    """The folder in which `planted.py` has saved its runs."""
    out = tmp_path_factory.mktemp("planted")
    subprocess.run([warm_python.path, PLANTED, out, SAVE_CACHE, LOAD_CACHE], check=True, cwd=out)
    return out
