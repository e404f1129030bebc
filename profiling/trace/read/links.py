"""Links each GPU kernel to its launch call and its operator, and so to its step.

A kernel and its launch share a correlation id. The operator is the innermost one around the launch,
and the step is the one during which the launch happened. For example:

    CPU   ProfilerStep#3            0-100
    CPU     aten::linear            10-40
    CPU       aten::addmm           15-38
    CPU         cudaLaunchKernel    20-25      correlation 7
    GPU   sgemm                     110-150    correlation 7

Here sgemm belongs to aten::addmm and to step 3, although it ran after that step had ended.
"""

import numpy as np
import pandas as pd

from compiletui.profiling.trace.decode.batch import Columns
from compiletui.profiling.trace.kinds import NONE, UNNAMED_TRITON, Array, HostKind
from compiletui.profiling.trace.nesting import look_up, nearest


def is_kind(host: Columns, kind: HostKind) -> Array:
    return np.asarray(host["kind"] == list(HostKind).index(kind))


def find_launches(work: Columns, host: Columns) -> Array:
    """The row of `host` that launched each kernel, found by correlation id.

    Flow events are not used because they are often unpaired, nor is `External id`, which older
    profilers got wrong.
    """
    calls = np.flatnonzero(is_kind(host, HostKind.RUNTIME) & (host["correlation"] != NONE))
    ids, wanted = _ids(host, "correlation", calls), _ids(work, "correlation", slice(None))
    launch = _row_with(ids, calls, wanted)
    # Recordings that were joined repeat ids. Take the last launch before the kernel.
    repeated = np.flatnonzero(np.isin(wanted, ids[pd.Index(ids).duplicated()]))
    if len(repeated):
        launches = pd.DataFrame({"at": host["start_ns"][calls], "id": ids, "row": calls})
        kernels = pd.DataFrame({"at": work["start_ns"], "id": wanted}).iloc[repeated]
        before = pd.merge_asof(kernels, launches.sort_values("at"), on="at", by="id")["row"]
        launch[repeated] = np.where(before.isna(), launch[repeated], before)
    return launch


def find_operators(launch: Array, host: Columns) -> Array:
    """The row of the innermost operator around each launch, or `NONE`."""
    is_operator = is_kind(host, HostKind.OPERATOR)
    operator = nearest(host["parent"], is_operator, launch)
    # Some builds put runtime calls on separate thread ids. Then only `External id` links them.
    lost = np.flatnonzero((operator == NONE) & (launch != NONE))
    lost = lost[~np.isin(host["thread"][launch[lost]], host["thread"][is_operator])]
    if len(lost):
        rows = np.flatnonzero(is_operator & (host["external"] > 0))
        ids, wanted = _ids(host, "external", rows), _ids(host, "external", launch[lost])
        operator[lost] = _row_with(ids, rows, wanted)
    return operator


def launch_times(work: Columns, host: Columns) -> Array:
    """When each kernel was launched or, if its launch is missing, when it ran.

    It is negative for a kernel that was launched before the recording.
    """
    linked = work["launch"] != NONE
    times = np.where(linked, look_up(host["start_ns"], work["launch"]), work["start_ns"])
    if linked.any():
        # Ids increase, so such a kernel has an id below that of every call.
        first = host["correlation"][host["correlation"] != NONE].min()
        times[(work["correlation"] != NONE) & (work["correlation"] < first)] = -1
    return times


def name_triton_kernels(
    work: Columns, names: list[str], host: Columns, host_names: list[str]
) -> None:
    """Gives each kernel called `triton_` the name of its CPU-side range, extending `names`."""
    unnamed = [code for code, name in enumerate(names) if UNNAMED_TRITON.fullmatch(name)]
    rows = np.flatnonzero(np.isin(work["name"], unnamed) & (work["operator"] != NONE))
    if not len(rows):
        return
    operators, which = np.unique(host["name"][work["operator"][rows]], return_inverse=True)
    codes = {name: code for code, name in enumerate(names)}
    new_codes = np.full(len(operators), NONE)
    for position, operator in enumerate(operators):
        name = host_names[operator]
        if name.startswith("triton_"):
            new_codes[position] = codes.setdefault(name, len(codes))
    new = new_codes[which]
    work["name"][rows] = np.where(new == NONE, work["name"][rows], new)
    names[:] = codes


def _ids(table: Columns, column: str, rows: Array | slice) -> Array:
    """The ids in these rows. Where ranks were merged, each rank's are made its own."""
    ids = table[column][rows]
    return ids + (table["rank"][rows].astype(np.int64) << 48) if "rank" in table else ids


def _row_with(ids: Array, rows: Array, wanted: Array) -> Array:
    """For each of `wanted`, the first of `rows` with that id, or `NONE`."""
    if not len(ids):
        return np.full(len(wanted), NONE, np.int32)
    order = np.argsort(ids, kind="stable")
    place = order[np.searchsorted(ids[order], wanted).clip(max=len(ids) - 1)]
    return np.where(ids[place] == wanted, rows[place], NONE).astype(np.int32)
