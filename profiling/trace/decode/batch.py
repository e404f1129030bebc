"""Converts one slice of events to arrays. This is the reader's inner loop, and needs no pandas.

Per-event work is left to numpy and to comprehensions, which read a field faster than `attrgetter`
does. All other Python code runs once per distinct name.
Strings are dictionary-encoded: three kernels named mm, relu, mm become the column [0, 1, 0] and the
words ["mm", "relu"].
"""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache
from itertools import compress, count
from typing import Any, TypeVar

import msgspec
import numpy as np

from compiletui.profiling.trace.damage import Damage
from compiletui.profiling.trace.decode.events import Args, ChromeEvent, Slice, decode_slice
from compiletui.profiling.trace.kinds import NONE, Array, HostKind, OtherKind, WorkKind, kind_of

Columns = dict[str, Array]
_Key = TypeVar("_Key", bound=Hashable)

INVALID_TIME = np.iinfo(np.int64).min
OPEN = -2
"""The placeholder duration of a `B` (begin) event until its `E` (end) event is found."""
END, BEGIN_OTHER, BEGIN_HOST, BEGIN_WORK = range(4)
"""The values of `role` in the `marks` table, which has a row for each `B` or `E` event."""

_SKIP, _HOST, _WORK, _MEMORY, _UNKNOWN, _NO_PHASE = range(6)
_KIND_CODES = {kind: code for kinds in (HostKind, WorkKind) for code, kind in enumerate(kinds)}
_FLOW_PHASES = frozenset("stf")
_LATEST_US = 4e15  # So that a difference of two times still fits in 64 bits of nanoseconds.
_LONGEST_US = 1e12
_EXACT_BELOW_US = 2.0**43  # From here on, a float64 cannot tell nanoseconds apart.


@dataclass
class Batch:
    """One slice's events as columns, in the tables `host`, `work`, `memory` and `marks`."""

    count: int
    damage: Counter[Damage]
    trailer: bytes | None
    tables: dict[str, Columns] = field(default_factory=dict)
    words: dict[tuple[str, str], Sequence[str | bytes]] = field(default_factory=dict)
    """The strings that the codes in each (table, column) stand for. Bytes are JSON text."""


def read_batch(text: bytes, last: bool, can_grow: bool) -> Batch:
    """Decodes a slice into columns. The arguments are those of `decode_slice`."""
    piece = decode_slice(text, last, can_grow)
    batch = Batch(len(piece.events), piece.damage, piece.trailer)
    # Flow events are a third of a GPU trace, and add nothing to the correlation ids.
    wanted = bytes([event.ph not in _FLOW_PHASES for event in piece.events])
    events = list(compress(piece.events, wanted))
    positions = np.flatnonzero(np.frombuffer(wanted, bool))
    if not events:
        return batch

    site, sites = _intern((e.ph, e.cat, e.name, e.pid, e.tid) for e in events)
    table, kind = np.array([_classify(*each[:4]) for each in sites], np.int8).T.take(site, axis=1)
    begins, ends = (np.array([each[0] == phase for each in sites]).take(site) for phase in "BE")
    thread, threads = _intern([f"{pid}/{tid}" for *_, pid, tid in sites])
    start = starts_ns(piece, events, positions)
    duration = _nanoseconds(_floats([event.dur for event in events]), _LONGEST_US)
    duration[duration < 0] = INVALID_TIME
    duration[begins] = OPEN

    for row in np.flatnonzero(table == _UNKNOWN):
        like_work = events[row].args.stream != NONE or events[row].args.correlation != NONE
        if like_work:
            batch.damage[Damage.FOREIGN] += 1
        table[row] = _SKIP if like_work else _HOST
    untimed = (start == INVALID_TIME) | (duration == INVALID_TIME)
    untimed &= (table == _HOST) | (table == _WORK)
    batch.damage[Damage.UNTIMED] += int(untimed.sum())
    batch.damage[Damage.LOST] += sum(
        events[row] != ChromeEvent() for row in np.flatnonzero(table == _NO_PHASE)
    )
    table[untimed | (start == INVALID_TIME)] = _SKIP

    for name, code, add_columns in (("host", _HOST, _host_columns), ("work", _WORK, _work_columns)):
        rows = np.flatnonzero(table == code)
        used, names = np.unique(site[rows], return_inverse=True)
        batch.words[name, "name"] = [sites[each][2] for each in used.tolist()]
        batch.tables[name] = {
            "name": names.astype(np.int32),
            "kind": kind[rows],
            "start_ns": start[rows],
            "dur_ns": duration[rows],
        }
        add_columns(batch, [events[row] for row in rows.tolist()])

    if len(rows := np.flatnonzero(table == _MEMORY)):
        batch.tables["memory"] = _memory_columns([events[row] for row in rows], start[rows])
    for name, code in (("host", _HOST), ("work", _WORK), ("memory", _MEMORY)):
        if name in batch.tables:
            batch.tables[name]["event"] = positions[table == code].astype(np.int32)
            batch.tables[name]["thread"] = thread[site[table == code]]
            batch.words[name, "thread"] = threads
    if (chosen := (begins | ends) & (start != INVALID_TIME)).any():
        marks = _marks(table, ends) | {"thread": thread[site], "time_ns": start}
        batch.tables["marks"] = {name: values[chosen] for name, values in marks.items()}
        batch.words["marks", "thread"] = threads
    return batch


@lru_cache(maxsize=1 << 12)
def _classify(phase: str, category: str, name: str, process: int | str) -> tuple[int, int]:
    """The table that an event belongs in, and the code of its kind in that table."""
    if name == "[memory]":  # torch 2.14's Python exporter writes these as spans.
        return _MEMORY, 0
    if phase not in ("X", "B"):
        return (_SKIP if phase else _NO_PHASE), 0
    # The autograd profiler repeated each operator under this process, with no kernels.
    kind = OtherKind.IGNORED if process == "CUDA functions" else kind_of(category, name)
    if isinstance(kind, OtherKind):
        return (_UNKNOWN if kind is OtherKind.UNKNOWN else _SKIP), _KIND_CODES[HostKind.ANNOTATION]
    return (_HOST if isinstance(kind, HostKind) else _WORK), _KIND_CODES[kind]


def _host_columns(batch: Batch, events: list[ChromeEvent]) -> None:
    args = [event.args for event in events]
    host = batch.tables["host"]
    host["correlation"] = _integers([a.correlation for a in args])
    # 32 bits save memory in the longest table, and an id that wraps around still matches.
    host["external"] = _integers([a.external for a in args]).astype(np.int32)

    # Runtime calls have none of the remaining fields, so they all share one empty `Args`.
    has_args = host["kind"] != _KIND_CODES[HostKind.RUNTIME]
    args = [Args(), *compress(args, has_args.tolist())]
    source = np.where(has_args, has_args.cumsum(), 0)
    host["sequence"] = _integers([a.sequence for a in args]).astype(np.int32)
    host["forward_thread"] = _integers([a.forward_thread for a in args]).astype(np.int16)
    inputs = {
        "shapes": [a.shapes for a in args],
        "dtypes": [a.dtypes for a in args],
        "strides": [a.strides for a in args],
        "concrete": [a.concrete for a in args],
    }
    _add_json(batch, "host", inputs)
    if not any(batch.words["host", "shapes"]):
        _add_json(batch, "host", {"shapes": [a.old_shapes for a in args]})
    for column in ("sequence", "forward_thread", *inputs):
        host[column] = host[column][source]


def _work_columns(batch: Batch, events: list[ChromeEvent]) -> None:
    args = [event.args for event in events]
    batch.tables["work"] |= {
        "device": _fill_from_track(_integers([a.device for a in args]), events, "pid"),
        "stream": _fill_from_track(_integers([a.stream for a in args]), events, "tid"),
        "correlation": _integers([a.correlation for a in args]),
        "registers": _integers([a.registers for a in args]).astype(np.int32),
        "shared_bytes": _integers([a.shared_bytes for a in args]).astype(np.int32),
        "occupancy": _integers([a.occupancy for a in args]).astype(np.int16),
        "bytes": _integers([a.copied for a in args]),
    }
    _add_json(batch, "work", {"grid": [a.grid for a in args], "block": [a.block for a in args]})


def _memory_columns(events: list[ChromeEvent], start: Array) -> Columns:
    args = [event.args for event in events]
    on_host = _integers([a.memory_device_type for a in args]) == 0
    device = _integers([a.memory_device for a in args])
    return {
        "start_ns": start,
        "device": np.where(on_host, NONE, device).astype(np.int32),
        "bytes": _integers([a.memory_bytes for a in args]),
        "allocated": _integers([a.allocated for a in args]),
        "reserved": _integers([a.reserved for a in args]),
    }


def _marks(table: Array, ends: Array) -> Columns:
    """The columns needed to pair `B` with `E` events. Files are unsorted, so pairing comes last."""
    on_host, is_work = table == _HOST, table == _WORK
    role = np.select([ends, on_host, is_work], [END, BEGIN_HOST, BEGIN_WORK], BEGIN_OTHER)
    row = np.where(on_host, on_host.cumsum(), is_work.cumsum()) - 1
    return {"role": role.astype(np.int8), "row": row}


def _intern(keys: Iterable[_Key]) -> tuple[Array, list[_Key]]:
    """Dictionary-encodes `keys`: returns a code for each, and the distinct keys in code order."""
    codes: defaultdict[_Key, int] = defaultdict(count().__next__)
    return np.fromiter(map(codes.__getitem__, keys), np.int32), list(codes)


def _add_json(batch: Batch, table: str, columns: dict[str, list[msgspec.Raw]]) -> None:
    """Dictionary-encodes several columns of JSON at once, since they repeat together.

    Joining and splitting is far faster than converting each value to bytes. JSON holds neither of
    the two separators.
    """
    width, length = 2 * len(columns), len(next(iter(columns.values())))
    parts: list[bytes | msgspec.Raw] = [b"\1"] * (width * length)
    for place, texts in enumerate(columns.values()):
        parts[2 * place :: width] = texts
    parts[width - 1 :: width] = [b"\0"] * length
    codes, rows = _intern(b"".join(parts).split(b"\0")[:-1])
    values = [row.split(b"\1") for row in rows]
    for place, column in enumerate(columns):
        batch.tables[table][column] = codes
        batch.words[table, column] = [row[place] for row in values]


def _integers(values: list[Any]) -> Array:
    try:
        return np.fromiter(values, np.int64, len(values))
    except (TypeError, ValueError, OverflowError):
        return np.fromiter(map(_integer, values), np.int64, len(values))


def _integer(value: Any) -> int:
    try:
        number = int(value)
    except (TypeError, ValueError, OverflowError):
        return NONE
    return number if abs(number) < 2**63 else NONE


def _fill_from_track(values: Array, events: list[ChromeEvent], attribute: str) -> Array:
    """Fills missing `values` with the number in the event's pid or tid, as in "stream 7"."""
    for row in np.flatnonzero(values == NONE):
        if digits := re.search(r"\d{1,9}", str(getattr(events[row], attribute))):
            values[row] = int(digits[0])
    return values.astype(np.int32)


def _floats(values: list[float]) -> Array:
    try:
        return np.fromiter(values, np.float64, len(values))
    except OverflowError:
        return np.array([min(max(value, -1e300), 1e300) for value in values])


def _nanoseconds(micros: Array, limit: float) -> Array:
    valid = np.abs(micros) < limit
    fraction, whole = np.modf(np.where(valid, micros, 0))
    nanos = whole.astype(np.int64) * 1000 + np.rint(fraction * 1000).astype(np.int64)
    return np.where(valid, nanos, INVALID_TIME)


class _ExactStart(msgspec.Struct, gc=False):
    ts: Decimal = Decimal(0)


def starts_ns(piece: Slice, events: Sequence[ChromeEvent], positions: Array) -> Array:
    """The exact timestamps of the events at these positions of the slice, or `INVALID_TIME`."""
    micros = _floats([event.ts for event in events])
    nanos = _nanoseconds(micros, _LATEST_US)
    large = np.flatnonzero((np.abs(micros) >= _EXACT_BELOW_US) & (nanos != INVALID_TIME)).tolist()
    if rounded := [row for row in large if isinstance(events[row].ts, float)]:
        exact = msgspec.json.decode(piece.text, type=list[_ExactStart])
        nanos[rounded] = [round(exact[positions[row]].ts * 1000) for row in rounded]
    return nanos
