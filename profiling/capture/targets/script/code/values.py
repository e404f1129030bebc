"""Describing a script's objects without running any of their code."""

import re
from collections import UserDict
from dataclasses import replace
from types import FrameType, FunctionType, ModuleType
from typing import Any

import torch
from torch import nn

from compiletui.profiling.records.patches.code import SeenValue, ValueKind

_MOST_ITEMS = 16
_DEVICE = re.compile(r"(cpu|cuda|mps|xpu)(:\d+)?")
_KINDS = (
    (torch.optim.Optimizer, ValueKind.OPTIMIZER),
    (torch.optim.lr_scheduler.LRScheduler, ValueKind.SCHEDULER),
    (torch.utils.data.DataLoader, ValueKind.LOADER),
    (type(None), ValueKind.NONE),
)


def describe(value: Any, depth: int = 2) -> SeenValue:
    classes = tuple(f"{each.__module__}.{each.__qualname__}" for each in type(value).__mro__[:-1])
    seen = SeenValue(ValueKind.OTHER, classes, id(value))
    try:
        return _with_details(seen, value, depth)
    except (AttributeError, RuntimeError):
        # Its constructor has yet to run, or it is a lazy weight that has no shape yet.
        return seen


def _with_details(seen: SeenValue, value: Any, depth: int) -> SeenValue:
    kind = type(value)
    if issubclass(kind, torch.Tensor):
        return _tensor(seen, value)
    if issubclass(kind, nn.Module):
        first = next(nn.Module.parameters(value), None)
        weight = _tensor(seen, first) if first is not None else seen
        return replace(weight, kind=ValueKind.MODULE, shape=())
    if kind is bool:
        return replace(seen, kind=ValueKind.NUMBER, number=value)
    if issubclass(kind, int | float):
        number = float(value) if issubclass(kind, float) else int(value)
        return replace(seen, kind=ValueKind.NUMBER, number=number)
    if kind is torch.device or (kind is str and _DEVICE.fullmatch(value)):
        return replace(seen, kind=ValueKind.DEVICE, device=str(value).partition(":")[0])
    if issubclass(kind, list | tuple):
        items = dict(enumerate(value[: _MOST_ITEMS + 1]))
        return replace(seen, kind=ValueKind.SEQUENCE, items=_items(items, depth))
    if issubclass(kind, dict | UserDict):
        items = value.data if issubclass(kind, UserDict) else value
        return replace(seen, kind=ValueKind.MAPPING, items=_items(items, depth))
    for base, value_kind in _KINDS:
        if issubclass(kind, base):
            return replace(seen, kind=value_kind)
    return seen


def variables(frame: FrameType) -> dict[str, SeenValue]:
    """The frame's locals, the globals that its code names, and two levels of their attributes."""
    names = set(frame.f_code.co_names)
    level = {name: frame.f_globals[name] for name in names if name in frame.f_globals}
    level |= {name: value for name, value in frame.f_locals.items() if not name.startswith("__")}
    found = dict(level)
    for _ in range(2):
        level = {
            f"{owner}.{name}": attribute
            for owner, value in level.items()
            for name, attribute in _attributes(value).items()
            if name in names
        }
        found |= level
    return {name: describe(value) for name, value in found.items() if _is_data(value)}


def merged(earlier: SeenValue, later: SeenValue) -> SeenValue:
    """The later one, which notes whether it differs."""
    differs = earlier.varies or _outline(earlier) != _outline(later)
    return replace(later, varies=differs)


def _outline(value: SeenValue) -> object:
    return value.kind, value.number, value.shape, {k: _outline(v) for k, v in value.items.items()}


def _tensor(seen: SeenValue, tensor: torch.Tensor) -> SeenValue:
    return replace(
        seen,
        kind=ValueKind.TENSOR,
        shape=() if tensor.is_nested else tuple(tensor.shape),
        dtype=str(tensor.dtype).removeprefix("torch."),
        device=tensor.device.type,
        requires_grad=tensor.requires_grad,
    )


def _items(items: dict[Any, Any], depth: int) -> dict[str, SeenValue]:
    """A key is kept only beside a tensor, since any other may be the user's data."""
    if not depth or len(items) > _MOST_ITEMS:
        return {}
    return {
        key if _is_name(key, item) else str(position): describe(item, depth - 1)
        for position, (key, item) in enumerate(items.items())
    }


def _is_name(key: object, item: object) -> bool:
    return type(key) is str and key.isidentifier() and issubclass(type(item), torch.Tensor)


def _attributes(value: Any) -> dict[str, Any]:
    if not _is_data(value):
        return {}
    try:
        found = dict(object.__getattribute__(value, "__dict__"))
        if issubclass(type(value), nn.Module):
            found |= nn.Module.named_children(value)
            found |= nn.Module.named_parameters(value, recurse=False)
            found |= nn.Module.named_buffers(value, recurse=False)
    except AttributeError:
        return {}
    return found


def _is_data(value: Any) -> bool:
    return not issubclass(type(value), ModuleType | type | FunctionType)
