"""Values as people read them. Everything written here is ASCII, apart from names."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from compiletui.profiling.analysis.text import FINEST_US
from compiletui.profiling.analysis.text import duration as duration
from compiletui.profiling.analysis.text import size as size
from compiletui.profiling.views.table import Kind
from compiletui.workloads.parameters import spell

# C0 and C1 controls, and the marks that reorder or break a line of text.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """`text` on one line, without the control characters that could drive a terminal."""
    return _CONTROLS.sub(" ", text)


def is_unknown(value: object) -> bool:
    if isinstance(value, float):
        return not math.isfinite(value)
    return value is None or value is pd.NA


def signed_duration(micros: float) -> str:
    return ("+" if micros >= FINEST_US else "") + duration(micros)


def seconds(value: float) -> str:
    return f"{value:.1f} s" if value >= 1 else f"{value * 1e3:.0f} ms"


def rate(per_second: float, unit: str) -> str:
    if is_unknown(per_second):
        return ""
    return _with_prefix(per_second / 1e9, "GTP") + unit


def operations(count: float) -> str:
    return _with_prefix(count, ("", *"kMGTP")) + "FLOP"


def _with_prefix(value: float, prefixes: Sequence[str]) -> str:
    """Three digits and a prefix. `value` is in the unit of the first of `prefixes`."""
    for prefix in prefixes[:-1]:
        if value < 999.5:
            return f"{value:.3g} {prefix}"
        value /= 1000
    return f"{value:.3g} {prefixes[-1]}"


def assignments(values: Mapping[str, object]) -> str:
    """Parameters as they are typed after `-p`."""
    return " ".join(f"{name}={spell(value)}" for name, value in values.items())


def show(value: Any, kind: Kind) -> str:
    """One value of a column as text; unknown values are blank."""
    if is_unknown(value):
        return ""
    match kind:
        case Kind.TEXT:
            return printable(str(value))
        case Kind.OBJECT:
            return printable(assignments(value) if isinstance(value, Mapping) else str(value))
        case Kind.FLAG:
            return "yes" if value else "no"
        case Kind.COUNT:
            return f"{value:.0f}" if value == int(value) else f"{value:.1f}"
        case Kind.NUMBER:
            return f"{value:.3g}" if abs(value) < 100 else f"{value:.0f}"
        case Kind.LOSS:
            return f"{value:#.6g}"
        case Kind.MICROS:
            return duration(value)
        case Kind.DELTA_MICROS:
            return signed_duration(value)
        case Kind.SECONDS:
            return seconds(value)
        case Kind.BYTES:
            return size(value)
        case Kind.SHARE:
            return f"{value:.1%}"
        case Kind.RATIO:
            return f"{value:.2f}x"
