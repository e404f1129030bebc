"""Where a series that was level began to rise.

Two shapes are fitted at every point, by least squares, and the best fit of all wins:

    a jump    3 3 3 3 7 7 7 7    begins at the first 7
    a climb   3 3 3 3 4 5 6 7    begins at the last 3

This only says where a rise would have begun. Whether there is one is for the caller to judge.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from compiletui.profiling.trace.kinds import Array


@dataclass(frozen=True)
class Onset:
    """Indices into the series. It is level from `start` to `index`, and higher from there on."""

    start: int
    index: int
    is_gradual: bool


def onsets(steps: Array, values: Array, least_before: int, least_after: int) -> Iterator[Onset]:
    """The best onset in the whole series, then in its later half, its last quarter and so on.

    A warm-up or an earlier episode spoils the fit of the whole, but not that of a later part.
    """
    start = 0
    while len(values) - start >= least_before + least_after:
        indices = np.arange(start + least_before, len(values) - least_after + 1)
        since = (steps[start:] - steps[indices, None]).astype(float)
        jumps = _fits((since >= 0).astype(float), values[start:])
        climbs = _fits(np.maximum(since, 0), values[start:])
        is_gradual = bool(climbs.max() > jumps.max())
        best = climbs.argmax() if is_gradual else jumps.argmax()
        yield Onset(start, int(indices[best]), is_gradual)
        start = (start + len(values)) // 2


def _fits(shapes: Array, values: Array) -> Array:
    """For each row, a number that rises with its correlation with the values."""
    centred = shapes - shapes.mean(axis=1, keepdims=True)
    lengths = np.sqrt((centred**2).sum(axis=1))
    fits: Array = (centred * (values - values.mean())).sum(axis=1) / np.maximum(lengths, 1e-12)
    return fits
