"""Flattens nested inputs or outputs to their tensors, and rebuilds them around other tensors."""

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from torch import Tensor, nn

from compiletui.profiling.capture.failures import UnavailableError
from compiletui.profiling.capture.model import traversal

Filler = Callable[[Iterator[Tensor]], Any]


def leaves(value: Any) -> list[Any]:
    """The tensors and plain values, in order. This runs in every step, so it builds no paths."""
    if isinstance(value, Tensor):
        return [value]
    children = _children(value)
    return [value] if children is None else [x for child in children for x in leaves(child)]


def tensors(value: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, Tensor)]


def filler(value: Any) -> Filler:
    """A function that rebuilds this structure around other tensors. It keeps no tensor alive."""
    if isinstance(value, Tensor):
        return next
    children = _children(value)
    if children is None:
        holds = any(isinstance(leaf, Tensor) for _, leaf in traversal.leaves(value, ""))
        if holds and not isinstance(value, nn.Module):
            raise UnavailableError(
                f"without Dynamo, tensors cannot be passed in a {type(value).__name__}",
                "use tuples, lists, dicts or dataclasses",
            )
        return lambda _: value
    make, parts = _maker(value), [filler(child) for child in children]
    return lambda supply: make([part(supply) for part in parts])


def _children(value: Any) -> list[Any] | None:
    if isinstance(value, tuple | list):
        return list(value)
    if isinstance(value, Mapping):
        return list(value.values())
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [getattr(value, field.name) for field in dataclasses.fields(value)]
    return None


def _maker(value: Any) -> Callable[[list[Any]], Any]:
    kind: Any = type(value)
    if isinstance(value, tuple | list):
        maker: Callable[[list[Any]], Any] = getattr(kind, "_make", kind)
        return maker
    if not isinstance(value, Mapping):
        return functools.partial(_instance, kind, [f.name for f in dataclasses.fields(value)])
    keys = list(value)
    if dataclasses.is_dataclass(value):
        # A transformers output is both a dict and a dataclass. Its constructor sets its keys.
        return lambda items: kind(**dict(zip(keys, items, strict=True)))
    if kind is dict or not isinstance(value, dict):
        return lambda items: dict(zip(keys, items, strict=True))
    empty = copy.copy(value)
    empty.clear()
    return lambda items: empty | dict(zip(keys, items, strict=True))


def _instance(kind: type, names: list[str], items: list[Any]) -> Any:
    # This avoids __init__, because __post_init__ has already been applied to these values.
    made: Any = object.__new__(kind)
    for name, item in zip(names, items, strict=True):
        object.__setattr__(made, name, item)
    return made
