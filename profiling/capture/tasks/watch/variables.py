"""The containers and tensors that the script's variables lead to. None of its code is run."""

import functools
import gc
import inspect
import itertools
import sys
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from types import FrameType, FunctionType, ModuleType
from typing import Any

from torch import Tensor

from compiletui.profiling.capture import sources
from compiletui.profiling.capture.tasks.watch.places import frames_to

CONTAINERS = (dict, list, deque, set)
_MOST_OBJECTS = 30_000
_MOST_ITEMS = 300
"""Of a longer container, only the first few items are searched."""
_FIRST_ITEMS = 4
_CACHE = type(functools.cache(len))


@dataclass(frozen=True)
class Variable:
    """One way to reach an object, as in `self.history["loss"]`."""

    path: str
    """It is the same at the next search, even if the object has been replaced."""
    name: str
    """The last variable or attribute on the way: `history`."""
    key: str = ""
    """The last key after that, if it is text: `loss`."""
    scope: Any = None
    """The code of the function that has the variable, or of the one whose cache it is."""
    is_cache: bool = False


def reachable(root: object = None) -> Iterator[tuple[Variable, Any]]:
    """Each container and tensor by its shortest way, as far as a search of some 50 ms gets."""
    waiting = deque(_variables(root))
    seen: set[int] = set()
    while waiting and len(seen) < _MOST_OBJECTS:
        variable, value = waiting.popleft()
        kind = type(value)
        if id(value) in seen:
            continue
        seen.add(id(value))
        if issubclass(kind, (*CONTAINERS, Tensor)):
            yield variable, value
        if not issubclass(kind, Tensor):
            waiting += (each for each in _parts(variable, value) if _may_hold(each[1]))


def length(container: Any) -> int:
    """A subclass's own `__len__` is passed over."""
    return int(base_of(container).__len__(container))


def base_of(container: object) -> Any:
    return next(kind for kind in (*CONTAINERS, tuple) if issubclass(type(container), kind))


def _variables(root: object) -> Iterator[tuple[Variable, Any]]:
    yield Variable("root", ""), root
    frames = [frame for frame, _ in frames_to(sys._getframe())]
    theirs = [frame for frame in frames if sources.is_model_code(frame.f_code.co_filename)]
    theirs.sort(key=lambda frame: not sources.is_users_code(frame.f_code.co_filename))
    for frame in theirs:
        code = frame.f_code
        if code.co_flags & inspect.CO_OPTIMIZED:
            for name, value in _locals_of(frame).items():
                yield Variable(f"{code.co_qualname}:{name}", name, scope=code), value
    for name, module in list(sys.modules.items()):
        if type(module) is ModuleType and _is_own_module(module):
            yield from _attributes(Variable(name, ""), vars(module))


def _locals_of(frame: FrameType) -> dict[str, Any]:
    """Before Python 3.13 the frame keeps its copy of them, which would keep tensors alive."""
    held = frame.f_locals
    found = dict(held)
    # The frame, `held` and the argument. Any more, and the script has called `locals()`.
    if type(held) is dict and sys.getrefcount(held) <= 3:
        held.clear()
    return found


def _is_own_module(module: ModuleType) -> bool:
    file = vars(module).get("__file__")
    return isinstance(file, str) and sources.is_users_code(file)


def _may_hold(value: object) -> bool:
    kind = type(value)
    if issubclass(kind, (*CONTAINERS, tuple)):
        return length(value) > 0
    return gc.is_tracked(value) and not issubclass(kind, ModuleType)


def _parts(variable: Variable, value: Any) -> Iterator[tuple[Variable, Any]]:
    kind = type(value)
    if issubclass(kind, (dict, list, deque, tuple)):
        yield from _items(variable, value)
    elif kind is _CACHE:
        code = getattr(value.__wrapped__, "__code__", None)
        tables = [each for each in gc.get_referents(value) if type(each) is dict]
        for table in tables:
            if table is not vars(value):
                yield Variable(variable.path, variable.name, scope=code, is_cache=True), table
    elif kind is FunctionType:
        if sources.is_users_code(value.__code__.co_filename):
            cells = zip(value.__code__.co_freevars, value.__closure__ or (), strict=True)
            closed = {name: each for name, cell in cells for each in gc.get_referents(cell)}
            yield from _attributes(variable, closed)
    elif issubclass(kind, type):
        module = sys.modules.get(vars(value).get("__module__", ""))
        if type(module) is ModuleType and _is_own_module(module):
            yield from _attributes(variable, dict(vars(value)))
    elif kind.__dictoffset__ and not issubclass(kind, ModuleType):
        yield from _attributes(variable, attributes_of(value))


def attributes_of(value: object) -> dict[str, Any]:
    try:
        found = object.__getattribute__(value, "__dict__")
    except (AttributeError, TypeError):
        return {}
    return found if type(found) is dict else {}


def _attributes(owner: Variable, values: dict[str, Any]) -> Iterator[tuple[Variable, Any]]:
    for name, value in list(values.items()):
        if type(name) is str and not name.startswith("__"):
            yield Variable(f"{owner.path}.{name}", name), value


def _items(owner: Variable, container: Any) -> Iterator[tuple[Variable, Any]]:
    base = base_of(container)
    count = _MOST_ITEMS if length(container) <= _MOST_ITEMS else _FIRST_ITEMS
    pairs = dict.items(container) if base is dict else enumerate(base.__iter__(container))
    for position, (key, value) in enumerate(list(itertools.islice(pairs, count))):
        text = key if type(key) is str else ""
        yield Variable(f"{owner.path}[{text or position}]", owner.name, text, owner.scope), value
