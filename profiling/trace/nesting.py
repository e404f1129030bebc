"""Works out which CPU event is nested in which, with numpy, for millions of events at once."""

import numpy as np

from compiletui.profiling.trace.kinds import NONE, Array


def enclosing(thread: Array, end: Array, reach: Array) -> Array:
    """The parent of each event, given rows that are sorted by thread and then by start.

    A row's parent is the last earlier row of its thread whose `end` is at or after this row's
    `reach`, which is normally its own end. Each row first guesses the row before it. If that guess
    ends too soon, the row takes over the guess's own guess. This pointer jumping crosses a long run
    of siblings in a logarithmic number of rounds. For example:

        row  event   span   first guess  parent
        0    linear  0-10   none         none
        1    t       1-2    0            0
        2    addmm   3-9    1            0       row 1 ends before 9, so take its guess
        3    copy_   4-5    2            2
    """
    parent = np.arange(-1, len(end) - 1, dtype=np.int32)
    parent[1:][thread[1:] != thread[:-1]] = NONE
    rows = np.flatnonzero((end[:-1] < reach[1:]) & (parent[1:] != NONE)) + 1
    guess, reach = parent.take(rows), reach.take(rows)
    while len(rows):
        guess = parent[rows] = parent.take(guess)
        unsettled = np.flatnonzero((guess != NONE) & (end.take(guess) < reach))
        rows, guess, reach = rows.take(unsettled), guess.take(unsettled), reach.take(unsettled)
    return parent


def depths(parent: Array) -> Array:
    """The number of ancestors of each row, also found by pointer jumping."""
    depth: Array = (parent != NONE).astype(np.int32)
    above = parent.copy()
    rows = np.flatnonzero(depth).astype(np.int32)
    while len(rows):
        reached = above[rows]
        depth[rows] += depth[reached]
        above[rows] = above[reached]
        rows = rows[above[rows] != NONE]
    return depth


def nearest(parent: Array, wanted: Array, rows: Array) -> Array:
    """For each of `rows`, the row itself or its innermost ancestor that is `wanted`, or `NONE`."""
    found = rows.astype(np.int32)
    active = np.flatnonzero(found != NONE)
    while len(active):
        active = active[~wanted[found[active]]]
        found[active] = parent[found[active]]
        active = active[found[active] != NONE]
    return found


def ancestors(parent: Array, rows: Array) -> Array:
    """A mask of the rows that enclose any of `rows`."""
    found = np.zeros(len(parent), bool)
    while len(rows):
        above = parent[rows]
        rows = np.unique(above[above != NONE])
        found[rows] = True
    return found


def positions_in(rows: Array, wanted: Array) -> Array:
    """Where each of `wanted` stands in `rows`, which are sorted. `NONE` stays `NONE`."""
    return np.where(wanted == NONE, NONE, np.searchsorted(rows, wanted))


def self_times(duration: Array, parent: Array) -> Array:
    """Each row's duration minus its children's, clamped at zero if they outlast it."""
    own: Array = np.append(duration, 0)  # Roots (parent -1) subtract from this extra element.
    np.subtract.at(own, parent, duration)
    np.maximum(own, 0, out=own)
    return own[:-1]


def look_up(values: Array, rows: Array, missing: object = NONE) -> Array:
    """`values[rows]`, with `missing` where the row is `NONE`."""
    found = np.full(len(rows), missing, values.dtype)
    known = rows != NONE
    found[known] = values[rows[known]]
    return found
