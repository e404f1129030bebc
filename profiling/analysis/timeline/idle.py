"""Why the GPU had nothing to do. The profiler slows the host, so these gaps are upper bounds."""

from enum import StrEnum

import numpy as np
import pandas as pd

from compiletui.profiling.analysis.events import intervals
from compiletui.profiling.analysis.events.intervals import Intervals
from compiletui.profiling.analysis.events.operators import host_text
from compiletui.profiling.analysis.events.ranges import named, of_kind, outermost
from compiletui.profiling.trace.kinds import DATA_LOADER, Array
from compiletui.profiling.trace.model import NONE, HostKind, Trace
from compiletui.profiling.trace.nesting import look_up, nearest


class Cause(StrEnum):
    """Why the GPU was idle between two kernels."""

    COMPILING = "compiling"
    DATA = "data loading"
    ALLOCATION = "memory allocation"
    SYNC = "synchronization"
    HOST = "host too slow"
    LAUNCH = "launch latency"
    QUEUED = "between queued kernels"
    UNKNOWN = "unknown"


MEANINGS = {
    Cause.COMPILING: "The host was compiling or autotuning.",
    Cause.DATA: "The host was waiting for a DataLoader.",
    Cause.ALLOCATION: "The host was in the driver, allocating or freeing memory.",
    Cause.SYNC: "The host had waited for the GPU to finish, so nothing was queued.",
    Cause.HOST: "The host was still in Python or dispatch, and had not launched the next kernel.",
    Cause.LAUNCH: "The next kernel's launch had begun.",
    Cause.QUEUED: "The next kernel was queued, but was starting up or waiting on an event.",
    Cause.UNKNOWN: "The trace does not show why. The GPU may have run work from before the "
    "recording or from another process, or a server may have had no request.",
}
COMPILING = r"(?!CUDAGraph|CompiledFxGraph).* \(dynamo_timed\)$"
# Where two of these overlap, the first gets the time.
_ACTIVITIES = {
    Cause.COMPILING: COMPILING,
    Cause.DATA: DATA_LOADER,
    Cause.ALLOCATION: r"(cuda|hip)(Malloc|Free|HostAlloc|HostMalloc|HostFree|HostRegister)",
}
_BLOCKING = r"(cuda|cu|hip)((Device|Ctx|Stream|Event)Synchronize|Memcpy(WithStream|DtoH)?(_v\d+)?$)"
LONGEST_START_NS = 10**6
"""A kernel that has been launched starts within microseconds, unless something holds the GPU."""
_LONGEST_SCHEDULING_NS = 50 * 10**6
_NO_NEXT_STEP_NS = 2**61
_LIBRARY_FRAME = r"<|nn\.Module: |(.*/)?torch/"


def gaps(trace: Trace) -> pd.DataFrame:
    """A row per pause between a device's kernels.

    Its columns are device, start_ns, dur_ns, `next` (the row of `work` that ended it), `sync` (the
    row of `host` that let the queue run dry, or `NONE`), and for each `Cause` its part of `dur_ns`.
    """
    pauses = intervals.pauses(trace.work)
    start, end = pauses["start_ns"].to_numpy(), (pauses["start_ns"] + pauses["dur_ns"]).to_numpy()
    launch = trace.work["launch"].to_numpy()[pauses["next"]]
    launch_start = look_up(trace.host["start_ns"].to_numpy(), launch)
    launch_end = launch_start + look_up(trace.host["dur_ns"].to_numpy(), launch)
    is_known = (launch != NONE) & (end - np.maximum(launch_end, start) <= LONGEST_START_NS)
    is_known &= 2 * _long_waits_between_steps(trace).within(start, end) < end - start
    launched = np.where(is_known, launch_start.clip(start, end), start)
    queued = is_known & (launch_end <= start)

    parts = {}
    explained = np.zeros(len(pauses), np.int64)
    so_far = np.zeros(len(trace.host), bool)
    for cause, pattern in _ACTIVITIES.items():
        so_far |= named(trace, pattern)
        activities = Intervals.covering(trace.host.loc[so_far, ["start_ns", "dur_ns"]])
        parts[cause] = activities.within(start, launched) - explained
        explained = explained + parts[cause]
    sync = _sync_ending_in(trace, start, launched)
    late = launched - start - explained
    parts[Cause.SYNC], parts[Cause.HOST] = late * (sync != NONE), late * (sync == NONE)
    parts[Cause.LAUNCH] = (end - launched) * (is_known & ~queued)
    parts[Cause.QUEUED] = (end - start) * queued
    parts[Cause.UNKNOWN] = (end - start) * ~is_known
    return pauses.assign(sync=sync, **{cause.value: part for cause, part in parts.items()})


def idle_by_cause(trace: Trace) -> pd.DataFrame:
    """A row per device and cause, longest first: device, cause, gaps, total_ns, longest_ns."""
    found = gaps(trace)
    rows = []
    for device, pauses in found.groupby("device"):
        for cause in Cause:
            part = pauses[cause.value]
            if part.any():
                count = int((part > 0).sum())
                rows.append((device, cause.value, count, int(part.sum()), int(part.max())))
    table = pd.DataFrame(rows, columns=["device", "cause", "gaps", "total_ns", "longest_ns"])
    return table.sort_values(["device", "total_ns"], ascending=[True, False], ignore_index=True)


def synchronizations(trace: Trace) -> pd.DataFrame:
    """A row per call in which the host waited for the GPU.

    Its columns are row (of `host`), name, step, `operator` (the outermost around it, such as
    `aten::item`; "" for an explicit synchronize), `frame` (the innermost Python frame outside
    PyTorch, where stacks were recorded), wait_ns, and idle_ns: the GPU's idle time that followed.
    """
    rows = blocking_calls(trace)
    parent = trace.host["parent"].to_numpy()
    operator = outermost(trace, of_kind(trace, HostKind.OPERATOR), rows)
    users = of_kind(trace, HostKind.PYTHON) & ~named(trace, _LIBRARY_FRAME)
    idle = gaps(trace).groupby("sync")[Cause.SYNC.value].sum()
    return pd.DataFrame(
        {
            "row": rows,
            "name": host_text(trace, "name", rows),
            "step": trace.host["step"].to_numpy()[rows],
            "operator": host_text(trace, "name", operator),
            "frame": host_text(trace, "name", nearest(parent, users, rows)),
            "wait_ns": trace.host["dur_ns"].to_numpy()[rows],
            "idle_ns": idle.reindex(rows, fill_value=0).to_numpy(),
        }
    )


def _long_waits_between_steps(trace: Trace) -> Intervals:
    """When a server may have had no request to work on."""
    steps = trace.steps[trace.steps["by_server"]]
    end = steps["start_ns"] + steps["dur_ns"]
    waits = pd.DataFrame({"start_ns": end, "dur_ns": steps["until_ns"] - end})
    is_last = waits["dur_ns"] > _NO_NEXT_STEP_NS
    return Intervals.covering(waits[(waits["dur_ns"] > _LONGEST_SCHEDULING_NS) & ~is_last])


def blocking_calls(trace: Trace) -> Array:
    """The rows of `host` in which it waits for the GPU."""
    blocking = named(trace, _BLOCKING) & of_kind(trace, HostKind.RUNTIME)
    rows = np.flatnonzero(blocking)
    # A runtime call and the driver call inside it are one wait.
    return np.delete(rows, look_up(blocking, trace.host["parent"].to_numpy()[rows], False))


def _sync_ending_in(trace: Trace, start: Array, end: Array) -> Array:
    """For each window, the first blocking call that returned during it."""
    rows = blocking_calls(trace)
    returned = (trace.host["start_ns"].to_numpy()[rows]) + trace.host["dur_ns"].to_numpy()[rows]
    order = np.argsort(returned, kind="stable")
    first = np.searchsorted(returned[order], start)
    inside = first < np.searchsorted(returned[order], end, side="right")
    return look_up(rows[order], np.where(inside, first, NONE))
