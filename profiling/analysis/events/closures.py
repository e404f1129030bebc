"""An optimizer that is given a closure, as in Lightning, runs both passes inside its own step."""

import numpy as np

from compiletui.profiling.analysis.events.ranges import named
from compiletui.profiling.trace.kinds import AUTOGRAD_NODE, OPTIMIZER_STEP, Array
from compiletui.profiling.trace.model import Trace


def time_in_closure_ns(trace: Trace) -> Array:
    """By row of `host`: from the start of such a step to the end of its last autograd node.

    It is 0 for any other row. On a GPU the nodes run on another thread, so times must tell.
    """
    starts = trace.host["start_ns"].to_numpy()
    ends = starts + trace.host["dur_ns"].to_numpy()
    node_ends = np.sort(ends[named(trace, AUTOGRAD_NODE)])
    found = np.zeros_like(starts)
    for row in np.flatnonzero(named(trace, OPTIMIZER_STEP)):
        ended_nodes = np.searchsorted(node_ends, ends[row], side="right")
        if ended_nodes:
            found[row] = max(node_ends[ended_nodes - 1] - starts[row], 0)
    return found
