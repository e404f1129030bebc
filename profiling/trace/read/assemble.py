"""Sorts, nests and links the columns of a whole file, to make a `Trace`.

Columns are replaced one at a time, so peak memory stays near the size of the result.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable

import numpy as np
import pandas as pd

from compiletui.profiling.trace import nesting
from compiletui.profiling.trace.damage import Damage
from compiletui.profiling.trace.decode.batch import BEGIN_HOST, BEGIN_WORK, END, OPEN, Columns
from compiletui.profiling.trace.kinds import NONE, Array, HostKind, WorkKind
from compiletui.profiling.trace.model import Trace
from compiletui.profiling.trace.read import links
from compiletui.profiling.trace.read.gather import ColumnBuilder
from compiletui.profiling.trace.read.merged import mark_ranks
from compiletui.profiling.trace.read.steps import find_steps, step_at

_HOUR_NS = 3600 * 10**9
# When two events have the same start and end, the kind that is listed first is the parent.
_OUTSIDE_IN = [
    HostKind.STEP,
    HostKind.ANNOTATION,
    HostKind.LABEL,
    HostKind.PYTHON,
    HostKind.OVERHEAD,
    HostKind.OPERATOR,
    HostKind.RUNTIME,
]


def assemble(builder: ColumnBuilder, damage: Counter[Damage]) -> Trace:
    host, work, memory = builder.take("host"), builder.take("work"), builder.take("memory")
    host_words, work_words = builder.words("host"), builder.words("work")
    _narrow_codes(host, host_words)
    _close_spans(builder.take("marks"), host, work, damage)
    _drop_untimed(host, work, damage)

    thread_names = {name: builder.words(name)["thread"] for name in ("host", "work", "memory")}
    mark_ranks({"host": host, "work": work, "memory": memory}, thread_names)
    del work["thread"], memory["thread"], memory["event"]

    tables = [table for table in (host, work, memory) if len(table["start_ns"])]
    origin = min((int(table["start_ns"].min()) for table in tables), default=0)
    for table in tables:
        table["start_ns"] -= origin

    threads = _number_threads(host, host_words.pop("thread"))
    _keep(host, _host_order(host))
    _keep(work, np.lexsort((work["dur_ns"], work["stream"], work["start_ns"])))
    _keep(memory, np.argsort(memory["start_ns"], kind="stable"))

    host["parent"] = _parents(host)
    steps = find_steps(host, host_words["name"])
    work["launch"] = links.find_launches(work, host)
    work["operator"] = links.find_operators(work["launch"], host)
    work["step"] = step_at(steps, links.launch_times(work, host))
    links.name_triton_kernels(work, work_words["name"], host, host_words["name"])
    work["occupancy"] = np.where(work["occupancy"] < 0, np.nan, work["occupancy"] / 100)
    del host["correlation"], host["external"]
    host["step"] = step_at(steps, host["start_ns"])
    host["self_ns"] = nesting.self_times(host["dur_ns"], host["parent"])
    memory["step"] = step_at(steps, memory["start_ns"])

    return Trace(
        work=_frame(work, work_words, WorkKind),
        host=_frame(host, host_words, HostKind),
        steps=steps,
        memory=pd.DataFrame(memory, copy=False),
        on_gpu=len(work["kind"]) > 0,
        threads=threads,
        origin_ns=origin,
    )


def _keep(table: Columns, rows: Array) -> None:
    # numpy would convert a mask, or narrower indices, again for each column.
    rows = np.flatnonzero(rows) if rows.dtype == bool else rows.astype(np.intp, copy=False)
    for name in table:
        table[name] = table[name].take(rows)


def _narrow_codes(table: Columns, words: dict[str, list[str]]) -> None:
    """Stores each column of string codes in the smallest integer type that fits."""
    for name, texts in words.items():
        table[name] = table[name].astype(np.min_scalar_type(-len(texts) - 2))


def _close_spans(marks: Columns, host: Columns, work: Columns, damage: Counter[Damage]) -> None:
    """Gives each `B` event the duration up to its `E`."""
    tables = {BEGIN_HOST: host, BEGIN_WORK: work}
    _keep(marks, np.argsort(marks["time_ns"], kind="stable"))
    stacks: defaultdict[int, list[tuple[int, int, int]]] = defaultdict(list)
    columns = (marks[name] for name in ("thread", "time_ns", "role", "row"))
    for thread, time, role, row in zip(*columns, strict=True):
        if role != END:
            stacks[thread].append((time, role, row))
        elif not stacks[thread]:
            damage[Damage.UNPAIRED] += 1
        else:
            start, role, row = stacks[thread].pop()
            if role in tables:
                tables[role]["dur_ns"][row] = time - start
    for table in tables.values():
        if (still_open := table["dur_ns"] == OPEN).any():
            damage[Damage.UNPAIRED] += int(still_open.sum())
            _keep(table, ~still_open)


def _drop_untimed(host: Columns, work: Columns, damage: Counter[Damage]) -> None:
    """Drops events whose start is zero, which is how CUPTI reports a missing timestamp.

    If the trace's own clock starts near zero, only GPU work with no duration is dropped.
    """
    never = np.iinfo(np.int64).max
    first = min(t["start_ns"].min(where=t["start_ns"] != 0, initial=never) for t in (host, work))
    clock_is_absolute = _HOUR_NS < first < never
    for table in (host, work):
        untimed = table["start_ns"] == 0
        if not clock_is_absolute:
            if table is host:
                continue
            untimed &= table["dur_ns"] == 0
        if untimed.any():
            damage[Damage.UNTIMED] += int(untimed.sum())
            _keep(table, ~untimed)


def _number_threads(host: Columns, names: list[str]) -> tuple[str, ...]:
    """Keeps the threads that have events, numbered by name and not by the file's order."""
    used = sorted(pd.unique(host["thread"]).tolist(), key=lambda t: (len(names[t]), names[t]))
    numbers = np.full(len(names), NONE, host["thread"].dtype)
    numbers[used] = np.arange(len(used))
    host["thread"] = numbers[host["thread"]]
    return tuple(names[thread] for thread in used)


def _host_order(host: Columns) -> Array:
    """The row order by thread and start. Only the few rows that tie are sorted by more keys."""
    order = np.lexsort((host["start_ns"], host["thread"])).astype(np.int32)
    start, thread = host["start_ns"][order], host["thread"][order]
    same = (start[1:] == start[:-1]) & (thread[1:] == thread[:-1])
    tied = np.flatnonzero(np.append(same, False) | np.append(False, same))
    rows = order[tied]
    rank = np.array([_OUTSIDE_IN.index(kind) for kind in HostKind])[host["kind"][rows]]
    keys = (host["external"][rows], rank, -host["dur_ns"][rows], start[tied], thread[tied])
    order[tied] = rows[np.lexsort(keys)]
    return order


def _parents(host: Columns) -> Array:
    end = host["start_ns"] + host["dur_ns"]
    # Runtime calls are timed by another clock and may seem to outlast the operator that made them,
    # so only their start has to be inside their parent.
    reach = end.copy()
    calls = np.flatnonzero(links.is_kind(host, HostKind.RUNTIME))
    reach[calls] = np.minimum(end[calls], host["start_ns"][calls] + 1)
    return nesting.enclosing(host["thread"], end, reach)


def _frame(table: Columns, words: dict[str, list[str]], kinds: Iterable[str]) -> pd.DataFrame:
    texts = words | {"kind": [str(kind) for kind in kinds]}
    columns = {
        name: categorical(values, texts[name]) if name in texts else values
        for name, values in table.items()
    }
    return pd.DataFrame(columns, copy=False)


def categorical(codes: Array, texts: list[str]) -> "pd.Categorical[str]":
    return pd.Categorical.from_codes(codes, pd.Index(texts, dtype=str), validate=False)
