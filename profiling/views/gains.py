"""A speed-up as a view's columns, and as people read it: 0.68 is "1.47x slower".

It leaves pandas out, since a running cell's progress is worded while others are being timed.
"""

from collections.abc import Mapping
from typing import Any

from compiletui.profiling.speedup import Speedup, Verdict

COLUMN_NAMES = ("speedup", "speedup_low", "speedup_high", "verdict")


def columns(gain: Speedup) -> dict[str, object]:
    values = gain.value, gain.low, gain.high, gain.verdict.value
    return dict(zip(COLUMN_NAMES, values, strict=True))


def of_row(row: Mapping[str, Any]) -> Speedup | None:
    if row.get("speedup") is None:
        return None
    return Speedup(row["speedup"], row["speedup_low"], row["speedup_high"])


def factor(gain: Speedup) -> float:
    """How many times faster or, if it is slower, how many times slower."""
    return 1 / gain.value if gain.verdict is Verdict.SLOWER else gain.value


def bounds(gain: Speedup) -> tuple[float, float]:
    """The 95% interval of `factor`."""
    if gain.verdict is Verdict.SLOWER:
        return 1 / gain.high, 1 / gain.low
    return gain.low, gain.high


def in_words(gain: Speedup, if_noise: str = "") -> str:
    """Such as "1.47x slower". Without `if_noise`, no clear change is "1.01x noise"."""
    if if_noise and gain.verdict is Verdict.NOISE:
        return if_noise
    return f"{factor(gain):.2f}x {gain.verdict}"


def interval(gain: Speedup) -> str:
    """Such as "1.43x to 1.51x", with enough digits to tell the ends apart."""
    low, high = bounds(gain)
    digits = 3 if high - low < 0.01 else 2
    return f"{low:.{digits}f}x to {high:.{digits}f}x"
