"""Saying where an object lies, as its owner would write it: `model.blocks[0].lock`."""

import collections
import contextlib
import functools
import inspect
from collections.abc import Iterator, Mapping
from types import FunctionType, MethodType, ModuleType
from typing import Any

from torch import nn

from compiletui.profiling.capture.hooks.tensors import module_tables
from compiletui.profiling.capture.model.traversal import global_names
from compiletui.profiling.live import libraries

_Place = tuple[str, str]
"""An expression, and what must be said of its first name, such as that it is a global."""


def place_of(wanted: object, roots: Mapping[str, Any]) -> str | None:
    """The shortest way to it from these variables. None if pickling itself made the object."""
    queue = collections.deque(((name, ""), value) for name, value in roots.items())
    seen: dict[int, object] = {}
    while queue:
        (path, remark), value = queue.popleft()
        if value is wanted:
            return f"`{path}`{remark}"
        if id(value) not in seen and not isinstance(value, str | bytes | int | float | ModuleType):
            seen[id(value)] = value
            queue += _parts(path, remark, value)
    return None


def _parts(path: str, remark: str, value: Any) -> Iterator[tuple[_Place, Any]]:
    if isinstance(value, FunctionType):
        yield from _variables(value)
    elif isinstance(value, MethodType):
        yield (path, remark), value.__func__
    elif isinstance(value, type):
        if not libraries.is_callers(value):
            return
        path, remark = value.__qualname__, ""
        yield from (((path, remark), base) for base in value.__bases__)
    else:
        yield (path, remark), type(value)
    for step, part in _steps(value):
        yield (path + step, remark), part


def _steps(value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict):
        for number, (key, item) in enumerate(list(value.items())):
            shown = key if isinstance(key, int | str) else number
            yield f"[{shown!r}]", item
    elif isinstance(value, list | tuple | set | frozenset | collections.deque):
        yield from ((f"[{number}]", item) for number, item in enumerate(value))
    elif isinstance(value, functools.partial):
        yield from ((".func", value.func), (".args", value.args), (".keywords", value.keywords))
    elif isinstance(value, MethodType):
        yield ".__self__", value.__self__
        return
    elif isinstance(value, property):
        yield "", value.fget
    tables = module_tables(value) if isinstance(value, nn.Module) else []
    with contextlib.suppress(TypeError):
        tables.append(vars(value))
    for table in tables:
        for name, item in list(table.items()):
            yield f"[{name}]" if str(name).isdigit() else f".{name}", item


def _variables(function: FunctionType) -> Iterator[tuple[_Place, Any]]:
    code, user = function.__code__, function.__qualname__
    if libraries.is_callers(function):
        for name in sorted(global_names(code) & function.__globals__.keys()):
            yield (name, f" (`{name}` is a global that {user} uses)"), function.__globals__[name]
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):
            yield (name, f" (`{name}` is in the closure of {user})"), cell.cell_contents
    for name, parameter in inspect.signature(function, follow_wrapped=False).parameters.items():
        yield (name, f" (`{name}` is a default argument of {user})"), parameter.default
