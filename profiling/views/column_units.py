"""One unit and one precision for a whole column, so that its values can be compared by eye."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from compiletui.profiling.trace.kinds import Array
from compiletui.profiling.views import units
from compiletui.profiling.views.table import Kind

# A unit's name, its size, and the largest value of a column from which it is used.
_TIME = (("s", 1e6, 1e7), ("ms", 1e3, 1e4), ("us", 1, 0))
_UNITS: dict[Kind, Sequence[tuple[str, float, float]]] = {
    Kind.MICROS: _TIME,
    Kind.DELTA_MICROS: _TIME,
    Kind.SECONDS: (("s", 1, 1), ("ms", 1e-3, 0)),
    Kind.BYTES: (("GiB", 2**30, 2**30), ("MiB", 2**20, 2**20), ("KiB", 2**10, 2**10), ("B", 1, 0)),
}
_ROUNDING_ERROR = 1e-6


@dataclass(frozen=True)
class ColumnUnit:
    """The unit and the precision in which one column's values are written."""

    name: str
    size: float
    decimals: int

    @classmethod
    def of(cls, kind: Kind, values: Sequence[float | None] | Array) -> "ColumnUnit":
        """The unit that suits the largest value.

        It has one decimal, or two if a quarter of the values are below one unit. So 31,300, 1,999
        and 260 microseconds become 31.30 ms, 2.00 ms and 0.26 ms, and 3 would become <0.01 ms.
        GiB give way to MiB where they would leave a quarter of the values a single digit or none.
        """
        sizes = np.abs(np.asarray(values, float))
        sizes = sizes[np.isfinite(sizes) & (sizes > _ROUNDING_ERROR)]
        largest = sizes.max(initial=0)
        name, size = next((name, size) for name, size, start in _UNITS[kind] if largest >= start)
        if name == "B" or not len(sizes):
            return cls(name, size, 0 if name == "B" else 1)
        quartile = np.quantile(sizes, 0.25, method="lower")
        if name == "GiB" and quartile < size / 10:
            name, size = "MiB", 2**20
        return cls(name, size, 1 + int(quartile < size))

    def sign(self, value: float | None) -> int:
        """1 or -1, or 0 if the value is unknown or is written as zero."""
        if value is None or units.is_unknown(value):
            return 0
        return int(np.sign(round(float(value) / self.size, self.decimals)))

    def number(self, value: float, signed: bool = False) -> str:
        """The value without the unit's name."""
        digits = f"{value / self.size:z.{self.decimals}f}"
        if signed:
            return f"+{digits}" if self.sign(value) > 0 else digits
        if value > _ROUNDING_ERROR and self.sign(value) == 0:
            return f"<{10.0**-self.decimals:.{self.decimals}f}"
        return digits

    def show(self, value: Any, signed: bool = False) -> str:
        return "" if units.is_unknown(value) else f"{self.number(value, signed)} {self.name}"


def column_format(
    kind: Kind, values: Sequence[float | None] | Array, signed: bool = False
) -> Callable[[Any], str]:
    """Returns a function that writes any of `values`, all in one unit."""
    if kind not in _UNITS:
        return partial(units.show, kind=kind)
    return partial(ColumnUnit.of(kind, values).show, signed=signed or kind is Kind.DELTA_MICROS)
