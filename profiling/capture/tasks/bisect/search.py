"""The search for the shortest stretch of a sequence that still shows a fault.

Say that of eight operators, 3 and 4 go wrong only when they are fused. Neither half, 0-3 or 4-7,
fails alone, so the fault lies across the middle. The end is then drawn in for as long as the fault
stays, to 0-4, and after it the start, to 3-4. A fault inside one half is found by halving alone.
Either way the number of trials grows with the logarithm of the length, and a stretch is kept only
after it has been seen to fail.
"""

import bisect
from collections.abc import Callable


def narrow(whole: range, fails: Callable[[range], bool], last_first: bool = False) -> range:
    """`whole` is known to fail. Of several faults it finds the first, or else the last."""
    span = whole
    while len(span) > 1:
        halves = span[: len(span) // 2], span[len(span) // 2 :]
        failing = next(filter(fails, reversed(halves) if last_first else halves), None)
        if failing is None:
            return _draw_in(span, halves[1].start, fails)
        span = failing
    return span


def _draw_in(span: range, middle: int, fails: Callable[[range], bool]) -> range:
    stop = _first(range(middle + 1, span.stop + 1), lambda end: fails(range(span.start, end)))
    start = _first(range(middle - 1, span.start - 1, -1), lambda begin: fails(range(begin, stop)))
    return range(start, stop)


def _first(candidates: range, holds: Callable[[int], bool]) -> int:
    """The first candidate for which it holds. It is known to hold for the last."""
    return candidates[bisect.bisect_left(candidates[:-1], True, key=holds)]
