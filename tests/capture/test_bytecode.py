"""Compiling a package's source ahead of its import."""

import subprocess
import sys

import pytest

IMPORTING = """
import importlib.machinery, importlib.util, os, sys, time
from pathlib import Path
from compiletui.profiling.capture.process import bytecode

def refuse(*_, **__):
    raise AssertionError("it was compiled here")

with bytecode.compiled_ahead(["big"], 2, Path(sys.argv[1])):
    while not all(Path(importlib.util.cache_from_source(f)).exists() for f in sys.argv[2:]):
        time.sleep(0.01)
    importlib.machinery.SourceFileLoader.source_to_code = refuse
    import big.part
children = Path(f"/proc/self/task/{os.getpid()}/children").read_text()
print(big.part.answer, sys.pycache_prefix, children)
"""
COUNTING = """
from compiletui import machine
from compiletui.profiling.capture.process import bytecode
machine.usable_cores = lambda: {cores}
print(bytecode.helpers_for("big"))
"""


@pytest.fixture
def python(tmp_path, monkeypatch):
    """Runs Python in a folder that holds the package `big`, which has no bytecode."""
    for name in ("PYTHONDONTWRITEBYTECODE", "PYTHONPYCACHEPREFIX"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "big").mkdir()
    (tmp_path / "big" / "__init__.py").write_text("")
    (tmp_path / "big" / "part.py").write_text("answer = 42")
    (tmp_path / "big" / "broken.py").write_text("def")

    def python(*arguments):
        command = [sys.executable, *map(str, arguments)]
        return subprocess.check_output(command, cwd=tmp_path, text=True, timeout=120).split()

    return python


def test_the_import_uses_what_the_helpers_compiled_and_nothing_is_left(python, tmp_path):
    before = set(tmp_path.rglob("*"))
    files = (tmp_path / "big" / name for name in ("__init__.py", "part.py"))
    assert python("-B", "-c", IMPORTING, tmp_path, *files) == ["42", "None"]
    assert set(tmp_path.rglob("*")) == before


def test_the_import_goes_on_where_the_folder_cannot_be_made(python, tmp_path):
    script = IMPORTING.replace("= refuse", "")
    assert python("-B", "-c", script, tmp_path / "missing") == ["42", "None"]


def test_a_script_shares_bytecode_with_its_children_and_gains_no_child(python, tmp_path):
    script = """
import importlib.util, os, subprocess, sys, time
from pathlib import Path
from compiletui.profiling.capture.process import bytecode
bytecode.compile_for_a_script(Path(sys.argv[1]), ["big"], 2)
print(Path(f"/proc/self/task/{os.getpid()}/children").read_text() or None, flush=True)
while not Path(importlib.util.cache_from_source(os.path.abspath("big/part.py"))).exists():
    time.sleep(0.01)
subprocess.run([sys.executable, "-c", "import big.part; print(big.part.__cached__)"])
"""
    children, cached = python("-B", "-c", script, tmp_path / "shared")
    assert (children, cached.startswith(f"{tmp_path}/shared/")) == ("None", True)
    assert not list((tmp_path / "big").rglob("*.pyc"))


def test_helpers_start_only_where_they_would_help(python):
    assert python("-B", "-c", COUNTING.format(cores=8)) == ["4"]
    assert python("-B", "-c", COUNTING.format(cores=2)) == ["0"]
    assert python("-c", COUNTING.format(cores=8)) == ["0"]
    python("-c", "import big")
    assert python("-B", "-c", COUNTING.format(cores=8)) == ["0"]
