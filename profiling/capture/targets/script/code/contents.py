"""What a data set or a batch holds, found without running any of its code."""

import contextlib
import functools
import itertools
import logging
from collections import deque
from collections.abc import Iterable
from types import FunctionType, MethodType, ModuleType
from typing import Any

import torch

_MOST_OBJECTS = 5000
_MOST_ITEMS = 64
"""Of one container. A data set may list millions of samples, which are all alike."""


def reachable(*roots: object) -> list[Any]:
    """The roots and their items and attributes, the nearest first."""
    found: dict[int, object] = {}
    waiting = deque(roots)
    while waiting and len(found) < _MOST_OBJECTS:
        value = waiting.popleft()
        if id(value) not in found:
            found[id(value)] = value
            waiting.extend(itertools.islice(_parts(value), _MOST_ITEMS))
    return list(found.values())


def tensors(objects: Iterable[Any]) -> list[torch.Tensor]:
    return [each for each in objects if issubclass(type(each), torch.Tensor)]


def any_on_device(objects: Iterable[Any]) -> bool:
    return any(tensor.device.type != "cpu" for tensor in tensors(objects))


def _parts(value: Any) -> Iterable[object]:
    kind = type(value)
    if issubclass(kind, torch.Tensor | ModuleType | FunctionType | type | logging.Logger):
        return ()
    if issubclass(kind, dict):
        return dict.values(value)
    for sequence in (list, tuple, deque):
        if issubclass(kind, sequence):
            return sequence.__iter__(value)
    if kind is MethodType:
        return (value.__self__,)
    if kind is functools.partial:
        return value.func, value.args, value.keywords
    with contextlib.suppress(AttributeError, TypeError):
        return list(object.__getattribute__(value, "__dict__").values())
    return ()
