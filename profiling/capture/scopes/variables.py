"""What a running script calls its models and optimizers, so that a snippet can use those names."""

import inspect
import itertools
import traceback
from collections.abc import Iterator, Mapping
from types import FrameType, FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from compiletui.profiling.capture import sources
from compiletui.profiling.capture.hooks.tensors import uncompiled
from compiletui.profiling.capture.scopes.program import Program
from compiletui.profiling.records.compilation import Variables

_DEEPEST = 2
"""How many attributes or items may follow a variable, as in `trainer.models["actor"]`."""
_MOST_ITEMS = 100
"""Of a longer list or dict, which may be a data set, only the first are looked at."""


def variables_of(program: Program) -> Variables:
    """The names in the outermost of the user's frames that reaches the most of them."""
    wanted = {id(each) for each in (*program.roots.values(), *program.optimizers)}
    names: dict[int, str] = {}
    function, has_torch = None, False
    for frame in reversed(list(_users_frames())):
        visible = _variables_in(frame)
        found = _expressions(visible, wanted)
        if len(found) > len(names):
            names, has_torch = found, visible.get("torch") is torch
            function = None if frame.f_code.co_name == "<module>" else frame.f_code.co_name
        if len(names) == len(wanted):
            break
    roots = {name: names[id(root)] for name, root in program.roots.items() if id(root) in names}
    optimizers = tuple(names[id(each)] for each in program.optimizers if id(each) in names)
    return Variables(roots, optimizers, function, has_torch)


def _users_frames() -> Iterator[FrameType]:
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        file = frame.f_code.co_filename
        if sources.is_users_code(file):
            yield frame


def _variables_in(frame: FrameType) -> dict[str, Any]:
    own = frame.f_locals
    found = {**frame.f_globals, **own}
    if frame.f_code.co_flags & inspect.CO_OPTIMIZED and isinstance(own, dict):
        # Before Python 3.13 this is a copy that stays with the frame, and would keep tensors alive.
        for name in [name for name, value in own.items() if issubclass(type(value), Tensor)]:
            del own[name]
    return {name: value for name, value in found.items() if not name.startswith("__")}


def _expressions(variables: Mapping[str, Any], wanted: set[int]) -> dict[int, str]:
    """The shortest expression for each wanted object, by its id."""
    found: dict[int, str] = {}
    level = list(variables.items())
    for depth in range(_DEEPEST + 1):
        if depth:
            level = [
                (name + suffix, part) for name, value in level for suffix, part in _parts(value)
            ]
        for name, value in level:
            plain = uncompiled(value) if issubclass(type(value), nn.Module) else value
            if id(plain) in wanted:
                found.setdefault(id(plain), name)
        if len(found) == len(wanted):
            break
    return found


def _parts(value: Any) -> Iterator[tuple[str, Any]]:
    """Its items or attributes, each with the code that gets it. None of the user's code runs."""
    kind = type(value)
    if kind in (list, tuple, nn.ModuleList):
        yield from ((f"[{n}]", item) for n, item in enumerate(itertools.islice(value, _MOST_ITEMS)))
    elif kind in (dict, nn.ModuleDict):
        items = list(itertools.islice(value.items(), _MOST_ITEMS))
        yield from ((f'["{key}"]', item) for key, item in items if _is_name(key))
    elif not issubclass(kind, Tensor | ModuleType | FunctionType | type):
        try:
            attributes = dict(object.__getattribute__(value, "__dict__"))
        except (AttributeError, TypeError):
            return
        if issubclass(kind, nn.Module):
            attributes |= attributes.pop("_modules", {})
        yield from ((f".{name}", part) for name, part in attributes.items() if _is_name(name))


def _is_name(key: object) -> bool:
    return isinstance(key, str) and key.isidentifier()
