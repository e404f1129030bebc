"""Which of the script's variables hold more than they did, and the lines that add to them.

Memory is held in three ways: a container gains items, as in `losses.append(loss)`; a tensor's graph
gains steps, as in `total += loss`; or a tensor gains rows, as in `seen = torch.cat([seen, x])`.
"""

import itertools
import re
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from compiletui.profiling.capture import sources
from compiletui.profiling.capture.hooks.breaks import syntax
from compiletui.profiling.capture.hooks.frames import next_sequence_number
from compiletui.profiling.capture.hooks.watching import memory
from compiletui.profiling.capture.recorder.known_tensors import storages
from compiletui.profiling.capture.tasks.watch import variables
from compiletui.profiling.capture.tasks.watch.places import Places
from compiletui.profiling.capture.tasks.watch.variables import CONTAINERS, Variable
from compiletui.profiling.records.host.samples import SampledPlace
from compiletui.profiling.records.watch.events import GrowingContainer

_KEPT = 3
_MEASURED_ITEMS = 500
"""The size of any further new items is taken to be the mean of these."""
_MOST_OBJECTS = 50_000
_NODE_BYTES = 600
"""Roughly what an autograd node, or a tensor without its data, takes on the host."""
_INDEXES = r"(?:\[.*\]|\.setdefault\(.*\))?"
_METHODS = r"\.(?:append|appendleft|extend|add|update|insert|setdefault)\("
_ADDS = "|".join(
    (
        r"\b{name}" + _INDEXES + _METHODS,
        r"\b{name}" + _INDEXES + r" *\+=",
        r"\b{name}\[.*\] *=(?!=)",
        r"^ *[\w.]*\b{name} *=(?!=).*\b{name} *\+",
    )
)
_JOINS = r"\b{name}" + _INDEXES + r" *=(?!=).*(?:cat|stack|concat\w*)\(.*\b{name}\b"
_SHARED = (type, ModuleType, FunctionType, nn.Module, nn.Parameter, torch.optim.Optimizer)


@dataclass(frozen=True)
class _Growth:
    """The bytes and the items that one variable has gained."""

    variable: Variable
    size: int
    items: int
    pattern: str
    """What a line that adds them looks like."""


class Census:
    """How much each variable held when this was made. It keeps nothing alive."""

    def __init__(self, root: object = None) -> None:
        self._root = root
        self._sequence = next_sequence_number()
        self._lengths = {each.path: _length(value) for each, value in variables.reachable(root)}

    def grown(self, device: torch.device, places: Places) -> tuple[GrowingContainer, ...]:
        """Those that now hold more of that device's memory, the largest first."""
        found: list[_Growth] = []
        for variable, value in variables.reachable(self._root):
            if variable.path in self._lengths:
                found += self._growth(variable, value, device)
        grown: list[GrowingContainer] = []
        for growth in sorted(found, key=lambda each: -each.size):
            if growth.size <= 0 or len(grown) == _KEPT:
                break
            place = _line_that_adds(growth.variable, growth.pattern, places)
            # A tensor that no line joins to itself is only a larger batch.
            if place or growth.pattern is not _JOINS:
                name = growth.variable.name
                grown.append(GrowingContainer(name, growth.items, growth.size, place))
        return tuple(grown)

    def _growth(self, variable: Variable, value: Any, device: torch.device) -> Iterator[_Growth]:
        added = _length(value) - self._lengths[variable.path]
        if not isinstance(value, Tensor):
            if added > 0:
                measured = _last_items(value, min(added, _MEASURED_ITEMS))
                size = self._size(measured, device) * added // max(len(measured), 1)
                yield _Growth(variable, size, added, _ADDS)
            return
        if added > 0:
            whole = sum(each.nbytes() for each in storages(value, device))
            yield _Growth(variable, whole * added // _length(value), added, _JOINS)
        nodes = memory.nodes_behind([value], self._sequence)
        halfway = (self._sequence + next_sequence_number()) // 2
        if any(memory.age_of(node) < halfway for node in nodes):
            yield _Growth(variable, self._size([value], device), len(nodes), _ADDS)

    def _size(self, items: Iterable[object], device: torch.device) -> int:
        objects = _objects_in(items)
        tensors = [each for each in objects if issubclass(type(each), Tensor)]
        nodes = memory.nodes_behind(tensors, self._sequence)
        held = [*tensors, *(each for node in nodes for each in memory.saved_by(node))]
        sizes = {each.data_ptr(): each.nbytes() for one in held for each in storages(one, device)}
        for node in nodes:
            for weight in storages(memory.weight_of(node), device):
                sizes.pop(weight.data_ptr(), None)
        if device.type != "cpu":
            return sum(sizes.values())
        overhead = _NODE_BYTES * (len(nodes) + len(tensors))
        return sum(sizes.values()) + overhead + sum(map(_own_bytes, objects))


def _length(value: Any) -> int:
    if not isinstance(value, Tensor):
        return variables.length(value)
    is_plain = type(value) is Tensor and not value.is_nested
    return value.numel() if is_plain else 0


def _last_items(container: Any, count: int) -> list[object]:
    base = variables.base_of(container)
    if base is set:
        return list(itertools.islice(set.__iter__(container), count))
    if base is dict:
        return list(itertools.islice(reversed(dict.items(container)), count))
    return list(itertools.islice(base.__reversed__(container), count))


def _objects_in(items: Iterable[object]) -> list[Any]:
    """With all that they hold, except what the whole job shares."""
    found: dict[int, object] = {}
    waiting = deque(items)
    while waiting and len(found) < _MOST_OBJECTS:
        value: Any = waiting.popleft()
        kind = type(value)
        if id(value) in found or issubclass(kind, _SHARED):
            continue
        found[id(value)] = value
        if issubclass(kind, dict):
            waiting += itertools.islice(dict.values(value), _MOST_OBJECTS)
        elif issubclass(kind, (*CONTAINERS, tuple)):
            waiting += itertools.islice(variables.base_of(value).__iter__(value), _MOST_OBJECTS)
        elif kind.__dictoffset__ and not issubclass(kind, Tensor):
            waiting += variables.attributes_of(value).values()
    return list(found.values())


def _own_bytes(value: Any) -> int:
    kind = type(value)
    if kind.__name__ == "ndarray":
        return int(value.nbytes)
    return sys.getsizeof(value) if kind.__module__ == "builtins" else kind.__basicsize__


def _line_that_adds(variable: Variable, pattern: str, places: Places) -> SampledPlace | None:
    """None unless exactly one of the user's lines fits best."""
    scope = variable.scope
    if variable.is_cache:
        if scope is None or not sources.is_users_code(scope.co_filename):
            return None
        return places.place(scope.co_filename, scope.co_firstlineno, scope.co_qualname)
    adds = re.compile(pattern.format(name=re.escape(variable.name)))
    scope_lines = {line for _, _, line in scope.co_lines()} if scope else set()
    by_fit: dict[tuple[bool, bool], list[tuple[str, int]]] = {}
    for file, source in places.own_sources().items():
        if not variable.name or variable.name not in source:
            continue
        for number, text in enumerate(source.split("\n"), 1):
            if variable.name in text and adds.search(text.partition("#")[0]):
                is_in_scope = number in scope_lines and file == scope.co_filename
                has_key = any(f"{quote}{variable.key}{quote}" in text for quote in "'\"")
                by_fit.setdefault((is_in_scope, has_key), []).append((file, number))
    best = by_fit[max(by_fit)] if by_fit else []
    if len(best) != 1:
        return None
    file, number = best[0]
    return places.place(file, number, syntax.function_name(file, number) or "<module>")
