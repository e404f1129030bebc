"""Rewrites events for an export. Anything that need not change is copied byte for byte."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import msgspec
import numpy as np
import pandas as pd
from msgspec import Raw

from compiletui.profiling.trace.decode.batch import INVALID_TIME, starts_ns
from compiletui.profiling.trace.decode.events import ChromeEvent, Slice, split_list, split_object
from compiletui.profiling.trace.export.placement import Placement
from compiletui.profiling.trace.kinds import Array
from compiletui.profiling.trace.model import NONE, Trace

Fields = dict[str, Any]

_IDS = (
    "correlation",
    "External id",
    "external id",
    "Sequence number",
    "Python id",
    "Python parent id",
    "wait_on_cuda_event_record_corr_id",
)
_ID_STRIDE = 10**10  # CUPTI's ids have 32 bits.
_PROCESS_STRIDE = 1000
_PROCESS_METADATA = ("process_name", "process_labels", "process_sort_index")
# Events of these categories may span steps, so they stretch over the gaps that aligning adds.
_STRETCHED = ("python_function", "user_annotation", "Trace")


class Separation:
    """Renumbers one trace's processes and ids, so that they cannot clash with another's."""

    def __init__(self, trace: Trace, name: str, index: int) -> None:
        self._name = name or (trace.path.name if trace.path else str(index))
        self._index = index
        self._hosts = {thread.rpartition("/")[0] for thread in trace.threads}
        self._pids: dict[str, int] = {}
        self._with_events: set[str] = set()
        self._with_work: set[str] = set()

    def apply(self, event: ChromeEvent, fields: Fields, args: Fields, is_work: bool) -> None:
        process = str(event.pid)
        first = (self._index + 1) * _PROCESS_STRIDE
        fields["pid"] = self._pids.setdefault(process, first + len(self._pids))
        if event.ph != "M":
            self._with_events.add(process)
        if is_work:
            self._with_work.add(process)
        for holder, keys in ((fields, ("id", "bind_id")), (args, _IDS)):
            for key in holder.keys() & keys:
                holder[key] = self._own_id(holder[key])

    def _own_id(self, value: Raw) -> object:
        text = bytes(value)
        if text.isdigit() and len(text) < 30:
            return int(text) + self._index * _ID_STRIDE
        return Raw(b'"%d:%b' % (self._index, text[1:])) if text.startswith(b'"') else value

    def process_names(self) -> Iterator[Fields]:
        """Metadata events that name and order the processes: CPU, GPUs, and last the profiler's."""
        for process in sorted(self._with_events):
            if process in self._hosts:
                what, order = "CPU", 2 * self._index
            elif process in self._with_work:
                what, order = f"GPU {process}", 2 * self._index + 1
            else:
                what, order = "profiler", _PROCESS_STRIDE + self._index
            metadata = {"ph": "M", "pid": self._pids[process], "tid": 0}
            yield metadata | {"name": "process_name", "args": {"name": f"{self._name}: {what}"}}
            yield metadata | {"name": "process_sort_index", "args": {"sort_index": order}}


class Rewriter:
    """Filters, shifts and annotates one trace's events. Call `events` with each slice in order."""

    def __init__(
        self, placement: Placement, arguments: pd.DataFrame | None, separation: Separation | None
    ) -> None:
        trace = placement.trace
        if arguments is not None and len(arguments) != len(trace.timed):
            raise ValueError("arguments need a row for each row of the timed work")
        self._placement = placement
        self._separation = separation
        is_whole_file = placement.is_whole and not trace.is_part_of_file
        self._copy_unchanged = is_whole_file and arguments is None and separation is None
        self._work = _RowsByEvent(trace.work)
        self._timed = _RowsByEvent(trace.work.iloc[:0] if arguments is None else trace.timed)
        self._arguments = {} if arguments is None else _as_lists(arguments)
        self._open: defaultdict[str, list[int | None]] = defaultdict(list)
        self._seen = 0

    def events(self, piece: Slice) -> bytes:
        if self._copy_unchanged:
            return piece.text[1:-1].strip()
        span = self._seen, self._seen + len(piece.events)
        self._seen = span[1]
        starts = starts_ns(piece, piece.events, np.arange(len(piece.events)))
        columns = (starts.tolist(), self._work.within(*span), self._timed.within(*span))
        rewritten = map(self._event, split_list(piece.text), piece.events, *columns)
        return b",\n".join(text for text in rewritten if text is not None)

    def _event(
        self, text: Raw, event: ChromeEvent, stamp: int, work: int, timed: int
    ) -> bytes | None:
        if self._separation and event.ph == "M" and event.name in _PROCESS_METADATA:
            return None
        if self._placement.is_of_other_rank(event, work):
            return None
        shift = self._shift(event, stamp, work)
        if shift is None:
            return None
        if self._separation is None and timed == NONE:
            return bytes(text)

        fields: Fields = split_object(text)
        args: Fields = split_object(fields["args"]) if "args" in fields else {}
        if self._separation:
            self._separation.apply(event, fields, args, work != NONE)
            self._move(event, fields, stamp, shift)
        if timed != NONE:
            added = ((name, values[timed]) for name, values in self._arguments.items())
            args |= {name: value for name, value in added if value is not None}
        return msgspec.json.encode(fields | {"args": args} if args else fields)

    def _shift(self, event: ChromeEvent, stamp: int, work: int) -> int | None:
        placement = self._placement
        if event.ph == "M":
            return placement.shifts[0]
        if stamp == INVALID_TIME or (stamp == 0 and placement.trace.origin_ns > 0):
            return 0 if placement.is_whole else None  # Moving it would make it look timed.
        track = f"{event.pid}/{event.tid}"
        if event.ph == "E" and self._open[track]:
            return self._open[track].pop()
        shift = placement.place(event, stamp - placement.trace.origin_ns, work)
        if event.ph == "B":
            self._open[track].append(shift)
        return shift

    def _move(self, event: ChromeEvent, fields: Fields, stamp: int, shift: int) -> None:
        if stamp == INVALID_TIME or not (shift or event.cat in _STRETCHED):
            return
        fields["ts"] = microseconds(stamp + shift)
        if event.cat in _STRETCHED and 0 < event.dur < 1e12:
            duration = round(event.dur * 1000)
            end = stamp + duration - 1 - self._placement.trace.origin_ns
            if (added := self._placement.shift_at(end) - shift) > 0:
                fields["dur"] = microseconds(duration + added)


class _RowsByEvent:
    """Finds a frame's rows by their position in the file."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self._order: Array = np.argsort(frame["event"].to_numpy())
        self._events: Array = frame["event"].to_numpy()[self._order]

    def within(self, first: int, stop: int) -> list[int]:
        found = slice(*np.searchsorted(self._events, [first, stop]))
        rows = np.full(stop - first, NONE)
        rows[self._events[found] - first] = self._order[found]
        return list(rows.tolist())


def _as_lists(frame: pd.DataFrame) -> dict[str, list[object]]:
    return {
        str(name): column.astype(object).where(column.notna(), None).tolist()
        for name, column in frame.items()
    }


def microseconds(nanoseconds: int) -> Raw:
    whole, fraction = divmod(abs(nanoseconds), 1000)
    return Raw(b"%b%d.%03d" % (b"-" if nanoseconds < 0 else b"", whole, fraction))
