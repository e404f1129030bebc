"""How the caller's modules differ from those that a worker will import.

Imported code is sent by name. A worker would silently measure something else if the caller has
patched that code, set one of its switches, or edited its file since the import.
"""

import sys
from collections.abc import Collection, Iterator
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from compiletui.errors import UsageError
from compiletui.profiling.capture import sources

Assignment = tuple[Any, str, Any]
"""A module or a class, the name of an attribute, and its value."""

_PLAIN = (bool, int, float, str, type(None))


def is_callers(value: object) -> bool:
    """Whether it is a function or a class that was defined in a cell or in the script."""
    if type(value) in (staticmethod, classmethod):
        value = value.__func__  # type: ignore[attr-defined]
    if type(value) is FunctionType:
        return value.__globals__.get("__name__") == "__main__"
    return issubclass(type(value), type) and vars(value).get("__module__") == "__main__"


def patches(used: Collection[str]) -> Iterator[Assignment]:
    """The caller's functions and classes that have been put into the packages of these modules."""
    packages = {name.partition(".")[0] for name in used} - {"__main__", *sys.stdlib_module_names}
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] in packages and isinstance(module, ModuleType):
            yield from _patches_of(module)


def _patches_of(module: ModuleType) -> Iterator[Assignment]:
    for owner in (module, *_classes_of(module)):
        for name, value in list(vars(owner).items()):
            if is_callers(value):
                yield owner, name, value


def switches(used: Collection[str]) -> Iterator[Assignment]:
    """The plain globals of the user's own modules, as after `config.USE_FLASH = True`."""
    for module in _own_modules(used):
        for name, value in list(vars(module).items()):
            if type(value) in _PLAIN and not name.startswith("_"):
                yield module, name, value


def require_unedited(used: Collection[str]) -> None:
    """Raises if a function of the user's own modules is no longer in its file as it was."""
    for module in _own_modules(used):
        file = str(module.__file__)
        # An import hook, as pytest's, may have changed the code on its way in.
        if type(module.__loader__) is not SourceFileLoader:
            continue
        try:
            saved = set(_nested(compile(Path(file).read_bytes(), file, "exec", dont_inherit=True)))
        except (OSError, SyntaxError, ValueError):
            saved = set()
        for function in _functions_of(module):
            if function.__code__.co_filename == file and function.__code__ not in saved:
                raise UsageError(
                    f"{file} has changed since it was imported, so a worker would run another "
                    f"{function.__qualname__} than yours; reload {module.__name__}, and make the "
                    "model again"
                )


def _own_modules(used: Collection[str]) -> Iterator[ModuleType]:
    for name in used:
        module = sys.modules.get(name)
        if name == "__main__" or not isinstance(module, ModuleType):
            continue
        file = vars(module).get("__file__")
        if isinstance(file, str) and sources.is_users_code(file):
            yield module


def _classes_of(module: ModuleType) -> list[type]:
    """`isinstance` would run the code of lazy and deprecated attributes."""
    classes = (value for value in list(vars(module).values()) if issubclass(type(value), type))
    return [kind for kind in classes if vars(kind).get("__module__") == module.__name__]


def _functions_of(module: ModuleType) -> Iterator[FunctionType]:
    for owner in (module, *_classes_of(module)):
        for value in list(vars(owner).values()):
            while type(value) in (FunctionType, staticmethod, classmethod):
                if type(value) is FunctionType:
                    yield value
                value = getattr(value, "__wrapped__", None)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
