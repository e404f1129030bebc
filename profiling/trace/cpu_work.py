"""In a CPU-only trace, operators take the place of GPU kernels."""

import numpy as np
import pandas as pd

from compiletui.profiling.trace.kinds import NONE, HostKind, WorkKind
from compiletui.profiling.trace.nesting import nearest, positions_in, self_times


def timed_work(host: pd.DataFrame, like: pd.DataFrame) -> pd.DataFrame:
    """One row per operator, with the same columns as `like`.

    Its `dur_ns` is the operator's self time: its duration minus that of the operators it called.
    """
    is_operator = (host["kind"] == HostKind.OPERATOR).to_numpy()
    rows = np.flatnonzero(is_operator)
    parent = host["parent"].to_numpy()
    outer = nearest(parent, is_operator, parent[rows])
    position = positions_in(rows, outer)
    self_ns = self_times(host["dur_ns"].to_numpy()[rows], position)

    order = np.argsort(host["start_ns"].to_numpy()[rows], kind="stable")
    rows = rows[order]
    zeros = np.zeros(len(rows), np.int8)
    blank = pd.Categorical.from_codes(zeros, pd.Index([""]))
    known = {
        "name": pd.Categorical(host["name"].array.take(rows)).remove_unused_categories(),
        "kind": pd.Categorical.from_codes(zeros, pd.Index([kind.value for kind in WorkKind])),
        "start_ns": host["start_ns"].to_numpy()[rows],
        "dur_ns": self_ns[order],
        "stream": host["thread"].to_numpy()[rows],
        "launch": rows,
        "operator": rows,
        "step": host["step"].to_numpy()[rows],
        "event": host["event"].to_numpy()[rows],
        "grid": blank,
        "block": blank,
        "occupancy": np.full(len(rows), np.nan, np.float32),
    }
    unknown = np.full(len(rows), NONE, np.int8)
    return pd.DataFrame({name: known.get(name, unknown) for name in like.columns})
