"""The fields of records that can quote the user's program, and so are masked when saved."""

import dataclasses
import functools
import typing
from typing import Annotated, Any, TypeVar

from compiletui.profiling.masking import text

T = TypeVar("T")

FreeText = Annotated[str, "masked when saved"]
"""The type of an error, a reason or a line of source. Names, paths and ids are plain `str`."""


def masked(record: T) -> T:
    """A copy of the record with no secret in any `FreeText`, however deep."""
    names = _fields_to_mask(typing.cast(type, type(record)))
    changes = {name: _masked_value(getattr(record, name)) for name in names}
    return dataclasses.replace(record, **changes) if changes else record  # type: ignore[type-var]


def _masked_value(value: Any) -> Any:
    if isinstance(value, str) and value:
        return text.masked(value)
    if isinstance(value, tuple | list):
        return tuple(map(_masked_value, value))
    if isinstance(value, dict):
        return {key: _masked_value(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value):
        return masked(value)
    return value


@functools.cache
def _fields_to_mask(kind: type) -> list[str]:
    hints = typing.get_type_hints(kind, include_extras=True)
    return [name for name, hint in hints.items() if _has_free_text(hint)]


def _has_free_text(hint: Any, outer: tuple[type, ...] = ()) -> bool:
    """`outer` has the records around it, since a record may hold others of its own kind."""
    if hint == FreeText:
        return True
    if isinstance(hint, type) and dataclasses.is_dataclass(hint):
        fields = () if hint in outer else typing.get_type_hints(hint, include_extras=True).values()
        return any(_has_free_text(each, (*outer, hint)) for each in fields)
    return any(_has_free_text(each, outer) for each in typing.get_args(hint))
