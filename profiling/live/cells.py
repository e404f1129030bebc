"""The source of code that has no file, such as a notebook's cells.

Jupyter names a cell's code by a hash of its text and by the kernel's process. We name it by what it
defines first, as in `cell-Block.py`. Its lines then match in two runs, with an edit between them.
"""

import ast
import inspect
import linecache
from pathlib import Path
from types import CodeType

from compiletui.profiling.capture import sources

_ALL_CELLS = "cells.py"


class CellSources:
    """Collects the text behind the code that is sent."""

    def __init__(self) -> None:
        self.texts: dict[str, str] = {}
        """By the file name that the sent code has."""
        self._names: dict[str, str] = {}

    def relocated(self, code: CodeType) -> CodeType:
        """The same code, under the name of its cell."""
        constants = tuple(self.relocated(c) if inspect.iscode(c) else c for c in code.co_consts)
        return code.replace(co_filename=self._name_of(code.co_filename), co_consts=constants)

    def add_function(self, code: CodeType) -> None:
        """Code from `python -c`, a prompt or a cell magic has no text, but is the user's too."""
        file = code.co_filename
        is_from_dataclass = code.co_qualname.startswith("__create_fn__")
        if file.startswith("<") and file not in self._names and not is_from_dataclass:
            self._names[file] = self._add_cell(file)

    def add_class(self, name: str) -> None:
        """A class with no methods has no code that would lead to its cell."""
        for file in reversed(list(linecache.cache)):
            if _is_cell(file) and name in _definitions(_text_of(file)):
                self._name_of(file)
                return

    def main_file(self, script: str | None) -> str:
        """The file in which `__main__`'s definitions are looked up: the script, or all cells."""
        if script and not _is_cell(script):
            self.texts[script] = _text_of(script)
            return script
        in_order = [self._names[file] for file in list(linecache.cache) if file in self._names]
        self.texts[_ALL_CELLS] = "\n".join(self.texts.get(name, "") for name in in_order)
        return _ALL_CELLS

    def _name_of(self, file: str) -> str:
        if file not in self._names:
            self._names[file] = self._add_cell(file) if _is_cell(file) else file
        return self._names[file]

    def _add_cell(self, file: str) -> str:
        text = _text_of(file)
        stem = "-".join(["cell", *_definitions(text)[:1]])
        name, number = f"{stem}.py", 1
        while name in self.texts:
            number += 1
            name = f"{stem}-{number}.py"
        self.texts[name] = text
        return name


def _is_cell(file: str) -> bool:
    """A shell puts its cells into `linecache`, with no time of modification."""
    entry = linecache.cache.get(file, ())
    is_registered = len(entry) == 4 and entry[1] is None
    is_generated = file.startswith(("<eval_with_key>", "<string>"))
    return is_registered and not is_generated and not sources.is_installed(file)


def _text_of(file: str) -> str:
    if _is_cell(file):
        return "".join(linecache.getlines(file))
    return sources.read_text(file) if Path(file).is_file() else ""


def _definitions(text: str) -> list[str]:
    try:
        statements = ast.parse(text).body
    except (SyntaxError, ValueError):
        return []
    return [node.name for node in statements if isinstance(node, ast.ClassDef | ast.FunctionDef)]
