"""A call's inputs as the profiler recorded them, and the work that they imply."""

import json
import math
from dataclasses import dataclass
from typing import Any

from compiletui.profiling.trace.model import Trace

_TYPES = {
    "double": ("float64", 8),
    "float": ("float32", 4),
    "c10::Half": ("float16", 2),
    "c10::BFloat16": ("bfloat16", 2),
    "long int": ("int64", 8),
    "long": ("int64", 8),
    "int": ("int32", 4),
    "short int": ("int16", 2),
    "signed char": ("int8", 1),
    "unsigned char": ("uint8", 1),
    "bool": ("bool", 1),
    "c10::Float8_e4m3fn": ("float8", 1),
    "c10::Float8_e5m2": ("float8", 1),
}


@dataclass(frozen=True)
class Tensor:
    """The shape, strides and dtype that the profiler recorded for one argument."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: str
    itemsize: int

    @property
    def elements(self) -> int:
        """The number of elements in memory. An expanded dimension counts as one."""
        strides = self.strides or (1,) * len(self.shape)
        return math.prod(
            n for n, stride in zip(self.shape, strides, strict=False) if stride or not n
        )


@dataclass(frozen=True)
class OperatorCall:
    """One call of an operator, with its recorded arguments."""

    name: str
    arguments: tuple[Tensor | str, ...]
    """An argument that is not a tensor is the text of its value, or ""."""

    @classmethod
    def at(cls, trace: Trace, row: int) -> "OperatorCall":
        event = trace.host.iloc[row]
        shapes, dtypes, strides, values = (
            json.loads(event[column] or "[]")
            for column in ("shapes", "dtypes", "strides", "concrete")
        )
        padding: list[Any] = [""] * len(shapes)
        columns = zip(shapes, dtypes, strides or padding, values or padding, strict=False)
        arguments: list[Tensor | str] = []
        for shape, dtype, stride, value in columns:
            if dtype in _TYPES:
                arguments.append(Tensor(tuple(shape), tuple(stride), *_TYPES[dtype]))
            else:
                arguments.append(str(value))
        return cls(str(event["name"]).removeprefix("aten::"), tuple(arguments))

    @property
    def tensors(self) -> list[Tensor]:
        return [argument for argument in self.arguments if isinstance(argument, Tensor)]

    def value(self, position: int) -> Any:
        """A number, flag or list among the arguments. Raises ValueError if it was not recorded."""
        return json.loads(str(self.arguments[position]).lower())


@dataclass(frozen=True)
class Work:
    """The least that one call must do."""

    bytes: int
    flops: float
    formula: str
    dtype: str = "float32"
    tensor_cores: bool = False
    """Whether it is a matmul of some kind, which runs on tensor cores."""


def traffic(sizes: list[tuple[int, int]]) -> tuple[int, str]:
    """The bytes of (elements, item size) pairs, and their sum written out."""
    counts = {size: sizes.count(size) for size in sizes if size[0]}
    terms = []
    for (elements, itemsize), times in sorted(counts.items(), reverse=True):
        term = f"{_power(elements)} x {itemsize}"
        terms.append(f"{times} x {term}" if times > 1 else term)
    total = sum(elements * itemsize for elements, itemsize in sizes)
    return total, f"{' + '.join(terms) or 0} bytes"


def _power(count: int) -> str:
    return f"2^{count.bit_length() - 1}" if count > 4096 and count.bit_count() == 1 else str(count)
