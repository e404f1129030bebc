"""A quicker import of torch where it has no bytecode, as in many containers.

Python then spends over half of the import compiling source, on one core. Idle cores can do that
ahead of it, into a folder that lasts only as long as the import, and so can never be stale.
"""

import compileall
import contextlib
import functools
import importlib.util
import os
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from compiletui import machine
from compiletui.profiling.capture.process import processes
from compiletui.profiling.capture.process.child import ChildProcess

FOLDER_VARIABLE = "COMPILETUI_BYTECODE"
"""Gives a recorded command a folder that is removed when it ends."""
PACKAGES = ("numpy", "torch", "sympy", "mpmath", "networkx", "triton", "torchvision")
"""In the order of their import."""
_NOT_IMPORTED = {"tests", "testing", "onnx", "benchmarks"}
_MOST_HELPERS = 8
_STOP = "stop"


def helpers_for(package: str) -> int:
    """How many processes should compile it: 0 if it has bytecode, or if this import saves it."""
    spec = importlib.util.find_spec(package)
    if not (spec and spec.origin and spec.cached) or Path(spec.cached).exists():
        return 0
    if not sys.dont_write_bytecode and os.access(Path(spec.origin).parent, os.W_OK):
        return 0
    helpers = min(_MOST_HELPERS, machine.usable_cores() // 2)
    return helpers if helpers > 1 else 0


@contextlib.contextmanager
def compiled_ahead(packages: Sequence[str], helpers: int, scratch: Path) -> Iterator[None]:
    """Import `packages` inside it. The packages' own folders are left as they are."""
    with contextlib.ExitStack() as stack:
        # With no room for the folder, the import is only slower.
        with contextlib.suppress(OSError):
            if helpers:
                _start(stack, packages, helpers, scratch)
        yield


def compile_for_a_script(folder: Path, packages: Sequence[str], helpers: int) -> None:
    """Makes this process and those that it starts share their bytecode in `folder`.

    A script imports the compiler late, and its compile workers import torch again. So the helpers
    go on until `stop_helpers`. They are orphans, which no `os.wait` of the script's can meet.
    """
    sys.pycache_prefix = os.environ["PYTHONPYCACHEPREFIX"] = str(folder)
    sys.dont_write_bytecode = False
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    try:
        folder.mkdir()
    except OSError:
        return  # Another of its processes was first, or there is no room.

    def start_helpers() -> None:
        for share in range(helpers):
            processes.fork(functools.partial(_compile, packages, share, helpers))

    os.waitpid(processes.fork(start_helpers), 0)


def stop_helpers(folder: Path) -> None:
    with contextlib.suppress(OSError):
        (folder / _STOP).touch()


def _start(
    stack: contextlib.ExitStack, packages: Sequence[str], helpers: int, scratch: Path
) -> None:
    folder = tempfile.TemporaryDirectory(prefix="compiletui-bytecode-", dir=scratch)
    stack.callback(setattr, sys, "pycache_prefix", sys.pycache_prefix)
    sys.pycache_prefix = stack.enter_context(folder)
    for share in range(helpers):
        stack.enter_context(ChildProcess(functools.partial(_compile, packages, share, helpers)))


def _compile(packages: Sequence[str], share: int, shares: int) -> None:
    os.nice(19)
    for package in packages:
        for file in _source_files(package)[share::shares]:
            if Path(sys.pycache_prefix or "", _STOP).exists():
                return
            compileall.compile_file(file, quiet=2)


def _source_files(package: str) -> list[Path]:
    spec = importlib.util.find_spec(package)
    if spec is None:
        return []
    files = []
    for root in map(Path, spec.submodule_search_locations or ()):
        for file in sorted(root.rglob("*.py")):
            if _NOT_IMPORTED.isdisjoint(file.relative_to(root).parts):
                files.append(file)
    return files
