"""Time by the ranges around it: annotations, modules and Python frames."""

import numpy as np
import pandas as pd

from compiletui.profiling.analysis.events.operators import host_text
from compiletui.profiling.trace.kinds import AUTOGRAD_NODE, Array
from compiletui.profiling.trace.model import NONE, HostKind, Trace
from compiletui.profiling.trace.nesting import depths, look_up, nearest, positions_in, self_times

MODULE_PREFIX = "nn.Module: "


def launch_order(trace: Trace) -> Array:
    """The rows of `timed` in the order in which the host launched them, whatever their stream."""
    timed = trace.timed
    launch, start = timed["launch"].to_numpy(), timed["start_ns"].to_numpy()
    issued = np.where(launch == NONE, start, look_up(trace.host["start_ns"].to_numpy(), launch))
    return np.lexsort((start, issued))


def of_kind(trace: Trace, *kinds: HostKind) -> Array:
    """A mask over `host`."""
    return trace.host["kind"].isin(kinds).to_numpy(bool)


def named(trace: Trace, pattern: str) -> Array:
    """A mask over `host` of the names that begin with a match of `pattern`."""
    names = trace.host["name"].cat
    return np.asarray(names.categories.str.match(pattern), bool)[names.codes.to_numpy()]


def outermost(trace: Trace, wanted: Array, rows: Array) -> Array:
    """For each of these rows of `host`, the outermost event around it that is `wanted`."""
    parent = trace.host["parent"].to_numpy()
    found, above = np.full(len(rows), NONE), nearest(parent, wanted, rows)
    while (above != NONE).any():
        found = np.where(above == NONE, found, above)
        above = nearest(parent, wanted, look_up(parent, above))
    return found


def open_at(trace: Trace, wanted: Array, times: Array) -> Array:
    """For each time, the `wanted` row of `host` that was entered last and not yet left."""
    host = trace.host
    start, thread, parent = (host[name].to_numpy() for name in ("start_ns", "thread", "parent"))
    duration = host["dur_ns"].to_numpy()
    candidates = np.flatnonzero(wanted)
    best = np.full(len(times), NONE, np.int32)
    for rows in np.split(candidates, np.flatnonzero(np.diff(thread[candidates])) + 1):
        found = look_up(rows, np.searchsorted(start[rows], times, side="right") - 1)
        active = np.flatnonzero(found != NONE)
        while len(active):
            # An event that had ended by then gives way to the one around it.
            end = start[found[active]] + duration[found[active]]
            active = active[end < times[active]]
            found[active] = nearest(parent, wanted, parent[found[active]])
            active = active[found[active] != NONE]
        best = np.where(look_up(start, found) > look_up(start, best), found, best)
    return best


def annotations(trace: Trace) -> pd.DataFrame:
    return _by_range(trace, of_kind(trace, HostKind.ANNOTATION), follow_forward=False)


def frames(trace: Trace) -> pd.DataFrame:
    return _by_range(trace, of_kind(trace, HostKind.PYTHON), follow_forward=False)


def modules(trace: Trace) -> pd.DataFrame:
    """A module also gets the backward work of the operators that it called."""
    rows = _by_range(trace, named(trace, MODULE_PREFIX), follow_forward=True)
    for column in ("name", "inside"):
        rows[column] = [text.removeprefix(MODULE_PREFIX) for text in rows[column]]
    return rows


def _by_range(trace: Trace, wanted: Array, *, follow_forward: bool) -> pd.DataFrame:
    """A row per name: inside, calls, host_ns, own_host_ns, and of timed work total_ns and own_ns.

    Totals include the ranges inside, and count a range that nests in itself only once.
    """
    rows = np.flatnonzero(wanted)
    parent = trace.host["parent"].to_numpy()
    outer_row = nearest(parent, wanted, parent[rows])
    outer = positions_in(rows, outer_row)
    owner = positions_in(rows, owners(trace, wanted, follow_forward))

    own = np.zeros(len(rows) + 1, np.int64)  # The extra last entry takes work outside any range.
    np.add.at(own, owner, trace.timed["dur_ns"].to_numpy())
    total = own.copy()
    depth = depths(outer)
    order = np.argsort(depth, kind="stable")
    for level in reversed(np.split(order, np.flatnonzero(np.diff(depth[order])) + 1)):
        np.add.at(total, outer[level], total[level])

    name = host_text(trace, "name", rows)
    duration = trace.host["dur_ns"].to_numpy()[rows]
    counted = ~_inside_same_name(np.asarray(name.codes), outer)
    ranges = pd.DataFrame(
        {
            "name": name,
            "inside": host_text(trace, "name", outer_row),
            "host_ns": duration * counted,
            "own_host_ns": self_times(duration, outer),
            "total_ns": total[:-1] * counted,
            "own_ns": own[:-1],
        }
    )
    sums = {column: (column, "sum") for column in ranges.columns[2:]}
    table = ranges.groupby("name", observed=True, as_index=False).agg(
        inside=("inside", "first"), calls=("host_ns", "size"), **sums
    )
    table = table.astype({"name": str, "inside": str})
    return table.sort_values(["total_ns", "host_ns"], ascending=False, ignore_index=True)


def owners(trace: Trace, wanted: Array, follow_forward: bool) -> Array:
    """For each row of `timed`, the innermost `wanted` row of `host` that caused it."""
    host = trace.host
    parent, launch = host["parent"].to_numpy(), trace.timed["launch"].to_numpy()
    owner = nearest(parent, wanted, launch)
    node = nearest(parent, named(trace, AUTOGRAD_NODE), launch)
    backward = np.flatnonzero((node != NONE) & (owner == NONE))
    if follow_forward:
        owner[backward] = nearest(parent, wanted, _forward_operators(trace, node[backward]))
    else:
        # Autograd's thread works for the thread that is waiting inside `backward()`.
        callers = _threads_running_forward(trace)
        started = host["start_ns"].to_numpy()[launch[backward]]
        owner[backward] = open_at(trace, wanted & host["thread"].isin(callers).to_numpy(), started)
    return owner


def _is_forward(trace: Trace) -> Array:
    return ((trace.host["sequence"] != NONE) & (trace.host["forward_thread"] <= 0)).to_numpy()


def _threads_running_forward(trace: Trace) -> Array:
    return np.asarray(
        trace.host["thread"][_is_forward(trace) | of_kind(trace, HostKind.STEP)].unique()
    )


def _forward_operators(trace: Trace, nodes: Array) -> Array:
    """The forward operator of each autograd node: the last one with its sequence number."""
    sequence = trace.host["sequence"].to_numpy()
    forward = np.flatnonzero(_is_forward(trace))
    makers = pd.Series(forward, sequence[forward]).groupby(level=0).last()
    return makers.reindex(sequence[nodes], fill_value=NONE).to_numpy(np.int32)


def _inside_same_name(name: Array, outer: Array) -> Array:
    found = np.zeros(len(name), bool)
    active = np.flatnonzero(outer != NONE)
    ancestor = outer[active]
    while len(active):
        same = name[ancestor] == name[active]
        found[active[same]] = True
        ancestor = outer[ancestor]
        going_on = ~same & (ancestor != NONE)
        active, ancestor = active[going_on], ancestor[going_on]
    return found
