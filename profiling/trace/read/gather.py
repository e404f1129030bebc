"""Concatenates the batches of a file into whole columns."""

import re
from collections import defaultdict
from collections.abc import Sequence

import msgspec
import numpy as np

from compiletui.profiling.trace.decode.batch import (
    BEGIN_HOST,
    BEGIN_WORK,
    Batch,
    Columns,
    read_batch,
)
from compiletui.profiling.trace.kinds import Array

# Decoding this gives every table its columns and their types, whatever the file holds.
_ONE_OF_EACH = (
    b"""{"ph": "B", "cat": "cpu_op", "ts": 1}, {"ph": "i", "name": "[memory]", "ts": 1}"""
)
_TEXT = {
    "host": ("name", "thread", "shapes", "dtypes", "strides", "concrete"),
    "work": ("name", "thread", "grid", "block"),
    "memory": ("thread",),
    "marks": ("thread",),
}
"""The columns of each table that hold codes of strings."""
# Programs that save a trace again may write a size of 1000 as 1000.0, 1e3 or "1000".
_SIZES = ("shapes", "strides", "grid", "block")
_FLOAT = re.compile(r"(?<=[\[,])\d++(?=[.eE])(?:\.\d++)?(?:[eE][-+]?\d++)?(?=[\],])")
_QUOTED_NUMBER = re.compile(r'(?<=[\[,])"(\d++(?:\.0++)?)"(?=[\],])')


class _Vocabulary:
    """The distinct strings of a column. JSON that differs only in spelling counts as one."""

    def __init__(self, holds_sizes: bool) -> None:
        self._holds_sizes = holds_sizes
        self.texts: dict[str, int] = {}
        self._codes: dict[str | bytes, int] = {}

    def codes(self, words: Sequence[str | bytes]) -> Array:
        for word in words:
            if word not in self._codes:
                text = word if isinstance(word, str) else _compact(word)
                if self._holds_sizes:
                    text = _FLOAT.sub(_as_integer, _QUOTED_NUMBER.sub(r"\1", text))
                self._codes[word] = self.texts.setdefault(text, len(self.texts))
        return np.fromiter(map(self._codes.__getitem__, words), np.int32, len(words))


def _compact(json: bytes) -> str:
    return msgspec.json.format(json, indent=-1).decode() if json else ""


def _as_integer(number: re.Match[str]) -> str:
    value = float(number[0])
    return str(int(value)) if value.is_integer() else number[0]


class ColumnBuilder:
    """Appends batches to columns that grow in place, so that no second copy is ever needed."""

    def __init__(self) -> None:
        self._events = 0
        self._types = {
            table: {name: values.dtype for name, values in columns.items()}
            for table, columns in read_batch(_ONE_OF_EACH, False, False).tables.items()
        }
        self._bytes: defaultdict[tuple[str, str], bytearray] = defaultdict(bytearray)
        self._vocabularies = {
            (table, name): _Vocabulary(name in _SIZES) for table in _TEXT for name in _TEXT[table]
        }

    def add(self, batch: Batch) -> None:
        if marks := batch.tables.get("marks"):
            marks["row"][marks["role"] == BEGIN_HOST] += self._length("host")
            marks["row"][marks["role"] == BEGIN_WORK] += self._length("work")
        for table, columns in batch.tables.items():
            if "event" in columns:
                columns["event"] += self._events
            for name, values in columns.items():
                if (words := batch.words.get((table, name))) is not None:
                    values = self._vocabularies[table, name].codes(words).take(values)
                self._bytes[table, name] += values.data
        self._events += batch.count

    def _length(self, table: str) -> int:
        return len(self._bytes[table, "kind"])

    def take(self, table: str) -> Columns:
        """Removes and returns a table, so that each column is freed when the caller replaces it."""
        return {
            name: np.frombuffer(self._bytes.pop((table, name), bytearray()), dtype)
            for name, dtype in self._types[table].items()
        }

    def words(self, table: str) -> dict[str, list[str]]:
        """For each column of text, what its codes stand for."""
        return {name: list(self._vocabularies[table, name].texts) for name in _TEXT[table]}
