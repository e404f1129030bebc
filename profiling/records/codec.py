"""Saves dataclasses as JSON files and loads them again, using only the standard library.

Unknown keys are ignored and missing ones take their defaults, so a field with a default can be
added without a new format version.
"""

import dataclasses
import enum
import functools
import gzip
import json
import os
import threading
import types
import typing
import zlib
from pathlib import Path
from typing import Any, TypeVar

from compiletui.errors import InputError
from compiletui.profiling.masking import free_text

T = TypeVar("T")


def write_atomically(path: Path, data: bytes) -> None:
    """Replaces the file in one step, so that a reader never sees it half written."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.{threading.get_native_id()}")
    try:
        # Whatever has that name already may be a link, which must not be written through.
        partial.unlink(missing_ok=True)
        with partial.open("xb") as file:
            file.write(data)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def encode(record: Any) -> bytes:
    return json.dumps(record, separators=(",", ":"), default=_as_dict).encode() + b"\n"


def _as_dict(record: Any) -> dict[str, Any]:
    """Unlike `dataclasses.asdict`, it copies no value. Raises TypeError if it is no dataclass."""
    return {each.name: getattr(record, each.name) for each in dataclasses.fields(record)}


def decode(kind: type[T], data: bytes) -> T:
    """Raises ValueError when `data` is not a `kind`."""
    try:
        return typing.cast(T, _build(kind, json.loads(data)))
    except (TypeError, RecursionError) as error:
        raise ValueError(str(error)) from error


def save(path: Path, record: Any) -> None:
    """Secrets in the record's free text are masked."""
    data = encode(free_text.masked(record))
    write_atomically(path, gzip.compress(data, 6, mtime=0) if path.suffix == ".gz" else data)


def load(path: Path, kind: type[T]) -> T | None:
    """The record in `path`, or None when it has not been written."""
    try:
        data = path.read_bytes()
        return decode(kind, gzip.decompress(data) if path.suffix == ".gz" else data)
    except FileNotFoundError:
        return None
    except (ValueError, EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise InputError(f"{path} is damaged: {error}") from error
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from error


@functools.cache
def _fields(kind: type) -> dict[str, Any]:
    return typing.get_type_hints(kind)


def _build(kind: Any, value: Any) -> Any:
    """Converts parsed JSON to the annotated type `kind`. Raises TypeError if it does not fit."""
    if type(value) is kind:  # Most values are plain, and a large model's labels hold many.
        return value
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        return _build_union(arguments, value)
    if origin is tuple:
        return tuple(_build(arguments[0], item) for item in _expect(list, value))
    if origin is dict:
        return {key: _build(arguments[1], item) for key, item in _expect(dict, value).items()}
    if issubclass(kind, enum.Enum):
        return kind(value)
    if hasattr(kind, "__dataclass_fields__"):
        given = _expect(dict, value)
        hints = _fields(kind)
        return kind(**{name: _build(hints[name], given[name]) for name in hints if name in given})
    if kind is float and type(value) is int:
        return float(value)
    return _expect(kind, value)


def _build_union(kinds: tuple[Any, ...], value: Any) -> Any:
    if type(value) in kinds:
        return value
    *others, last = (kind for kind in kinds if kind is not types.NoneType)
    for kind in others:
        try:
            return _build(kind, value)
        except TypeError:
            continue
    return _build(last, value)


def _expect(kind: type, value: Any) -> Any:
    if type(value) is not kind:
        raise TypeError(f"expected {kind.__name__}, found {type(value).__name__}")
    return value
