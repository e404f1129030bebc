"""Which files count as the model's code, what they are called, and what they held."""

import functools
import importlib.util
import inspect
import linecache
import os
import re
import sys
import sysconfig
import traceback
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from compiletui import workloads
from compiletui.profiling.masking import code
from compiletui.profiling.records.labels import SourceLocation

_OUR_FOLDERS = {
    Path(sys.modules["compiletui"].__path__[0]): "compiletui",
    Path(__file__).parents[1]: "compiletui/profiling",
    Path(workloads.__file__).parent: "compiletui/workloads",
}
"""Where our own code is, in a checkout or installed, and what each folder is called in a run."""
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/")
_STANDARD_LIBRARY = sysconfig.get_path("stdlib") + "/"
_MACHINERY = ("torch/", "triton/", "functorch/", "sympy/", "typing_extensions.py")
_FRAME = re.compile(r'File "(.+?)", line (\d+)')
_remembered: dict[str, str] = {}


@functools.cache
def is_model_code(filename: str) -> bool:
    """Everything but torch, the standard library, generated code and our own harness.

    Model libraries such as torchvision count: their lines are the model's.
    """
    if not filename.lower().endswith(".py") or filename.startswith("<"):
        return False
    if filename.startswith(_STANDARD_LIBRARY) and not is_installed(filename):
        return False
    name = public_name(filename)
    if name.startswith("compiletui/"):
        return name.startswith("compiletui/workloads/builders/")
    if is_installed(filename):
        return not name.startswith(_MACHINERY)
    torch_folder = Path(sys.modules["torch"].__path__[0])
    folders = (torch_folder, os.getenv("TORCHINDUCTOR_CACHE_DIR"))
    return not any(Path(filename).is_relative_to(folder) for folder in folders if folder)


def is_users_code(filename: str) -> bool:
    """The model's code, without that of installed libraries."""
    return is_model_code(filename) and not is_installed(filename)


@functools.cache
def is_installed(filename: str) -> bool:
    """In a `site-packages`, or in any folder that pip has installed it to, as with `--target`."""
    if _INSTALLED.match(filename):
        return True
    path = Path(filename)
    if not path.is_absolute():
        return False
    return any(path.relative_to(each).parts[0] in _installed_in(each) for each in path.parents)


@functools.cache
def _installed_in(folder: Path) -> frozenset[str]:
    """The files and folders there that a package's list of files names."""
    if str(folder) not in sys.path:
        return frozenset()
    lines = (line for record in folder.glob("*.dist-info/RECORD") for line in _lines_of(record))
    return frozenset(re.split("[/,]", line)[0] for line in lines)


def _lines_of(path: Path) -> list[str]:
    return read_text(str(path)).splitlines()


@functools.cache
def public_name(filename: str) -> str:
    """A library's file from its package down; the user's own by its whole path."""
    for folder, name in _OUR_FOLDERS.items():
        if Path(filename).is_relative_to(folder):
            return f"{name}/{Path(filename).relative_to(folder)}"
    return _INSTALLED.sub("", filename)


@functools.lru_cache(maxsize=4096)
def innermost_line(stack_trace: str) -> tuple[str, int] | None:
    """The last frame of model code in a formatted stack."""
    frames = [(file, int(line)) for file, line in _FRAME.findall(stack_trace)]
    return next((frame for frame in reversed(frames) if is_model_code(frame[0])), None)


def calling_line() -> SourceLocation:
    """The innermost line of the user's own code on this thread's stack, or else of a library."""
    stack = traceback.walk_stack(inspect.currentframe())
    lines = [(frame.f_code.co_filename, line) for frame, line in stack]
    theirs = [each for each in lines if is_model_code(each[0])]
    own = [each for each in theirs if not is_installed(each[0])] or theirs
    return SourceLocation("", public_name(own[0][0]), own[0][1]) if own else SourceLocation()


def own_definition(function: Any) -> SourceLocation | None:
    """Where a function, a partial one or a callable object begins, if it is the user's own."""
    while isinstance(function, functools.partial):
        function = function.func
    if callable(function) and not inspect.isroutine(function):
        function = type(function).__call__
    defined = getattr(inspect.unwrap(function), "__code__", None)
    if defined is None or is_installed(defined.co_filename):
        return None
    if not is_model_code(defined.co_filename):
        return None
    return SourceLocation("", public_name(defined.co_filename), defined.co_firstlineno)


def own_files() -> list[str]:
    """The files of model code that have been imported, and belong to no installed package."""
    modules = list(sys.modules.values())
    loaded = (vars(module).get("__file__") for module in modules if hasattr(module, "__dict__"))
    own = (file for file in loaded if isinstance(file, str) and not is_installed(file))
    return list(filter(is_model_code, own))


class SourceFiles:
    """The text of the user's files, read early so that a later edit cannot shift the lines."""

    def __init__(self) -> None:
        self._early = {file: read_text(file) for file in own_files()}

    def texts(self, filenames: Iterable[str]) -> dict[str, str]:
        """As they are to be saved."""
        found = {}
        for file in filenames:
            text = saved_text(file, self._early.get(file) or read_text(file))
            if text:
                found[public_name(file)] = text
        return found


def saved_text(file: str, text: str) -> str:
    """Secrets in the user's own files are masked."""
    return text if is_installed(file) else code.masked_python(code.without_opening_docstring(text))


def remember(texts: Mapping[str, str]) -> None:
    """Lets sources that have no file, such as a notebook's cells, be read as if they had."""
    _remembered.update(texts)
    for name, text in texts.items():
        # With no time of modification, `linecache` never looks for the file.
        linecache.cache[name] = (len(text), None, text.splitlines(keepends=True), name)


def read_text(filename: str) -> str:
    if filename in _remembered:
        return _remembered[filename]
    try:
        return importlib.util.decode_source(Path(filename).read_bytes())
    except (OSError, SyntaxError, UnicodeError):
        return ""
