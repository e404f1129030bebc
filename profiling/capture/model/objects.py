"""Saving and restoring the Python objects that a step can reach: caches, lists, optimizers.

Objects are restored in place, so everything that refers to them stays valid, Dynamo's guards too.
"""

import argparse
import collections
import contextlib
import functools
import inspect
import operator
import random
import sys
import types
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from compiletui.profiling.capture import sources
from compiletui.profiling.capture.hooks.tensors import hook_function, module_tables
from compiletui.profiling.capture.model import traversal

_DEEPEST = 8
"""How many references are followed from the nearest module."""
_MOST_ITEMS = 10_000
"""A longer container is taken for a data set or a vocabulary, and its items are not visited."""
_ABSENT = object()
_OPENED = (
    nn.Module,
    torch.optim.Optimizer,
    torch.optim.lr_scheduler.LRScheduler,
    torch.amp.GradScaler,
    types.SimpleNamespace,
    argparse.Namespace,
    collections.UserDict,
    collections.UserList,
)
"""The only classes of torch and the standard library whose attributes count as a step's state."""
_THREADING = {"_thread", "threading", "queue", "socket", "multiprocessing"}


@dataclass(frozen=True)
class Saved:
    """One mutable thing, such as a list or an object's attributes, and what it held."""

    name: str
    identity: int
    read: Callable[[], Any]
    write: Callable[[Any], object]
    value: Any
    same: Callable[[Any, Any], bool] = operator.eq
    table: dict[str, Any] | None = None
    """For attributes: the dictionary that holds them."""
    keys: list[str] | None = None
    """The attributes that are saved, if not all of them are."""

    @property
    def has_changed(self) -> bool:
        return not self.same(self.value, self.read())

    def restore(self) -> None:
        self.write(self.value)

    def changed_keys(self) -> list[str]:
        before, now = self.value, self.read()
        every_key = before | now
        return [k for k in every_key if not _is(before.get(k, _ABSENT), now.get(k, _ABSENT))]

    def limited_to(self, keys: list[str]) -> "Saved":
        """The same attributes, but only those named: others may belong to a compiler."""
        assert self.table is not None
        value = {key: self.value[key] for key in keys if key in self.value}
        return replace(_attributes(self.name, self.table, keys), value=value)


class ObjectSnapshot:
    """Every mutable object and every tensor that can be reached from some roots."""

    def __init__(self, roots: Mapping[str, Any], beyond: "ObjectSnapshot | None" = None) -> None:
        """What the snapshot `beyond` has reached already is left to it."""
        self.saved: list[Saved] = []
        self.tensors: dict[str, Tensor] = {}
        """By the shortest path to each, such as `input['past_key_values'].layers[0].keys`."""
        self.unsaved: set[int] = set()
        """The ids of objects whose state cannot be saved: iterators, and those with threads."""
        self._seen: dict[int, Any] = dict(beyond._seen) if beyond else {}
        seen = self._seen
        queue = collections.deque((name, root, 0) for name, root in roots.items())
        while queue:
            name, value, depth = queue.popleft()
            if id(value) in seen or isinstance(value, str | bytes | int | float | None):
                continue
            seen[id(value)] = value
            if isinstance(value, Tensor):
                if name in self.tensors:
                    name = f"{name} ({len(seen)})"
                self.tensors[name] = value
                continue
            if isinstance(value, Iterator) or _is_left_to_threads(value):
                self.unsaved.add(id(value))
            if isinstance(value, nn.Module):
                depth = 0
            self.saved += _save(name, value)
            if depth < _DEEPEST:
                for path, child in _children(name, value):
                    queue.append((path.lstrip("."), child, depth + 1))

    def holds(self, container: object) -> bool:
        """Whether what this list or dictionary holds was saved."""
        return any(saved.identity == id(container) for saved in self.saved)

    def changed(self) -> list[Saved]:
        return [saved for saved in self.saved if saved.has_changed]

    def restore(self) -> None:
        for saved in self.changed():
            saved.restore()


def _save(name: str, value: Any) -> Iterator[Saved]:
    def saved(read: Any, write: Any, same: Any = operator.eq) -> Saved:
        return Saved(name, id(value), read, write, read(), same)

    numpy = sys.modules.get("numpy")
    if isinstance(value, dict):
        # An OrderedDict keeps its order apart from that of the dictionary under it.
        kind: Any = collections.OrderedDict if isinstance(value, collections.OrderedDict) else dict
        yield saved(lambda: dict(kind.items(value)), functools.partial(_refill, value), _same_items)
    elif isinstance(value, list | set | collections.deque):
        yield saved(lambda: list(value), functools.partial(_refill, value), _same_elements)
    elif isinstance(value, types.CellType):
        with contextlib.suppress(ValueError):
            yield saved(*_accessors(value, "cell_contents"), _is)
    elif isinstance(value, torch.Generator):
        yield saved(value.get_state, value.set_state, torch.equal)
    elif isinstance(value, random.Random) and not isinstance(value, random.SystemRandom):
        yield saved(value.getstate, value.setstate)
    elif numpy and isinstance(value, numpy.random.Generator):
        yield saved(*_accessors(value.bit_generator, "state"), _same_text)
    elif numpy and isinstance(value, numpy.random.RandomState):
        yield saved(value.get_state, value.set_state, _same_text)
    elif numpy and type(value) is numpy.ndarray and value.flags.writeable:
        if value.size <= 100 * _MOST_ITEMS:
            yield saved(value.copy, functools.partial(numpy.copyto, value), _same_bytes)
    elif inspect.isfunction(value) and _is_users(value):
        yield from _save_globals(value)
    for key in _class_variables(value):
        yield _class_variable(value, key)
    if _is_opened(value):
        yield from _save_attributes(name, value)


def _save_globals(function: types.FunctionType) -> Iterator[Saved]:
    """Only those that the function names."""
    names = sorted(traversal.global_names(function.__code__))
    yield replace(_attributes("", function.__globals__, names), identity=id(function))
    for owner in _namespaces_used(function):
        attributes = _attributes(owner.__name__, vars(owner), names)
        yield replace(attributes, identity=hash((id(function), id(owner))))


def _save_attributes(name: str, value: Any) -> Iterator[Saved]:
    if isinstance(value, nn.Module):
        for table in module_tables(value):
            yield _attributes(name, table)
    if hasattr(value, "__dict__"):
        yield _attributes(name, vars(value))
    for slot in _slots(value):
        read, write = _accessors(value, slot.__name__)
        identity = hash((id(value), slot))
        yield Saved(f"{name}.{slot.__name__}", identity, read, write, read(), _is)


def _children(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(value, dict) and len(value) <= _MOST_ITEMS:
        for index, (key, item) in enumerate(dict.items(value)):
            # An optimizer's state is keyed by tensors, which must not be printed.
            shown = key if isinstance(key, int | str) else index
            yield f"{name}[{shown!r}]", item
    elif isinstance(value, list | tuple | collections.deque) and len(value) <= _MOST_ITEMS:
        yield from ((f"{name}[{index}]", item) for index, item in enumerate(value))
    elif isinstance(value, types.CellType):
        with contextlib.suppress(ValueError):
            yield name, value.cell_contents
    elif isinstance(value, functools.partial):
        yield from [(name, value.func), ("args", value.args), *value.keywords.items()]
    elif inspect.ismethod(value):
        yield from [(name, value.__self__), (name, value.__func__)]
    elif inspect.isfunction(value):
        yield from _children_of_function(value)
    elif isinstance(value, type):
        for key, item in _class_variables(value).items():
            yield f"{value.__name__}.{key}", item
    elif callable(value) and hook_function(value) is not value:
        yield name, hook_function(value)
    if _is_opened(value):
        yield from _children_of_object(name, value)


def _children_of_function(function: types.FunctionType) -> Iterator[tuple[str, Any]]:
    """Its closure and, if it is the user's own, its defaults and the globals that it names."""
    yield from zip(function.__code__.co_freevars, function.__closure__ or (), strict=True)
    if not _is_users(function):
        return
    names = traversal.global_names(function.__code__)
    yield from ((key, item) for key, item in function.__globals__.items() if key in names)
    yield "defaults", function.__defaults__
    yield from (function.__kwdefaults__ or {}).items()
    for owner in _namespaces_used(function):
        for key in sorted(names & vars(owner).keys()):
            yield f"{owner.__name__}.{key}", vars(owner)[key]


def _children_of_object(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Its attributes but for hooks, its classes, and their methods, which may use globals."""
    tables = module_tables(value) if isinstance(value, nn.Module) else []
    own = {key: item for key, item in getattr(value, "__dict__", {}).items() if "hooks" not in key}
    own |= {slot.__name__: slot.__get__(value) for slot in _slots(value)}
    for table in (*tables, own):
        for key, item in table.items():
            if not any(item is other for other in tables):
                yield f"{name}.{key}", item
    classes = type(value).__mro__
    yield from ((name, kind) for kind in classes)
    for kind in classes:
        for item in vars(kind).values():
            if inspect.isfunction(item) and _is_users(item):
                yield name, item


def _namespaces_used(function: types.FunctionType) -> Iterator[Any]:
    """The user's own Python modules and functions that a function refers to by name.

    Their attributes serve as global variables, as in `stats.calls += 1`.
    """
    names = sorted(traversal.global_names(function.__code__))
    values = [function.__globals__.get(name) for name in names]
    for cell in function.__closure__ or ():
        with contextlib.suppress(ValueError):
            values.append(cell.cell_contents)
    for value in values:
        if _is_users_module(value) or (inspect.isfunction(value) and _is_users(value)):
            yield value


def _class_variables(value: Any) -> dict[str, Any]:
    """If it is a class of the user's own, the attributes that hold data."""
    if not (isinstance(value, type) and _is_users_module(sys.modules.get(value.__module__))):
        return {}
    return {
        key: item
        for key, item in vars(value).items()
        if not key.startswith("__") and not hasattr(type(item), "__get__")
    }


def _class_variable(kind: type, key: str) -> Saved:
    read = functools.partial(vars(kind).get, key)
    write = functools.partial(setattr, kind, key)
    return Saved(f"{kind.__name__}.{key}", hash((id(kind), key)), read, write, read(), _is)


def _is_opened(value: Any) -> bool:
    """Whether an object's attributes are saved. Those that other threads may be using are not."""
    return isinstance(value, _OPENED) or (_may_hold_state(value) and not _has_threads(value))


def _is_left_to_threads(value: Any) -> bool:
    return _may_hold_state(value) and not _is_opened(value)


def _may_hold_state(value: Any) -> bool:
    """Whether it is an object of the user's or of a library's, and no source of data."""
    if isinstance(value, type | torch.utils.data.Dataset | torch.utils.data.DataLoader):
        return False
    package = _package(value)
    if package in sys.stdlib_module_names and package != "__main__":
        return False
    is_ours = str(type(value).__module__).startswith("compiletui.profiling")
    return not is_ours and package not in ("torch", "triton", "numpy")


def _has_threads(value: Any) -> bool:
    return any(_package(item) in _THREADING for item in getattr(value, "__dict__", {}).values())


def _package(value: Any) -> str:
    return str(type(value).__module__).partition(".")[0]


def _is_users(function: types.FunctionType) -> bool:
    return sources.is_users_code(function.__code__.co_filename)


def _is_users_module(value: Any) -> bool:
    return isinstance(value, types.ModuleType) and sources.is_users_code(
        vars(value).get("__file__") or ""
    )


def _slots(value: Any) -> list[Any]:
    classes = (kind for kind in type(value).__mro__ if "__slots__" in vars(kind))
    slots = (item for kind in classes for item in vars(kind).values())
    return [s for s in slots if inspect.ismemberdescriptor(s) and hasattr(value, s.__name__)]


def _attributes(name: str, table: dict[str, Any], keys: list[str] | None = None) -> Saved:
    def read() -> dict[str, Any]:
        return {key: table[key] for key in (table if keys is None else keys) if key in table}

    def write(values: dict[str, Any]) -> None:
        for key in read().keys() - values.keys():
            del table[key]
        for key, item in values.items():
            if table.get(key, _ABSENT) is not item:
                table[key] = item

    return Saved(name, id(table), read, write, read(), _same_items, table, keys)


def _accessors(owner: Any, attribute: str) -> tuple[Callable[[], Any], Callable[[Any], None]]:
    read = functools.partial(getattr, owner, attribute)
    # This setter also works on frozen dataclasses.
    write = functools.partial(object.__setattr__, owner, attribute)
    return read, write


def _refill(container: Any, items: Any) -> None:
    container.clear()
    if isinstance(container, dict):
        for key, item in items.items():
            container[key] = item
    elif isinstance(container, set):
        container.update(items)
    else:
        container.extend(items)


def _is(one: Any, other: Any) -> bool:
    """Identity, or equality for plain values. A tensor's `==` would compare its elements."""
    plain = type(one) is type(other) and type(one) in (int, float, str, torch.Size)
    return one is other or (plain and one == other)


def _same_elements(one: Any, other: Any) -> bool:
    return len(one) == len(other) and all(map(_is, one, other))


def _same_items(one: dict[Any, Any], other: dict[Any, Any]) -> bool:
    return _same_elements(one, other) and _same_elements(one.values(), other.values())


def _same_text(one: Any, other: Any) -> bool:
    return repr(one) == repr(other)


def _same_bytes(one: Any, other: Any) -> bool:
    return bool(one.tobytes() == other.tobytes())
