"""Repairs a slice of events that is not valid JSON, one event at a time.

Intact events are copied, broken ones are rewritten by `repair_object`, and the rest are counted as
lost. For example:

    {"ph": "X", "name": "a"},           valid, so it is copied
    {"ph": "X", "name": "say "hi""},    its quotes are escaped: Damage.TEXT
    {"ph": "X", "name": "b", "dur": 1   the file ends here, so it is dropped: Damage.CUT
"""

import re
from collections import Counter
from dataclasses import dataclass, field

import msgspec

from compiletui.profiling.trace import limits
from compiletui.profiling.trace.damage import Damage
from compiletui.profiling.trace.patterns import AFTER_EVENT, BOUNDARY, PHASE
from compiletui.profiling.trace.repair.json_object import repair_object

_GAP = re.compile(rb"[\s,]*+")
_END_OF_LIST = re.compile(rb'\](?=\s*+(?:\Z|\}|,\s*+(?:["}]|\Z)))')
_AFTER_EVENT = re.compile(AFTER_EVENT)
# A run of NUL bytes, which a file system leaves where a block was never written.
_HOLE = re.compile(rb"\0{4,}+")
_FAULT_POSITION = re.compile(r"trailing characters \(byte (\d+)\)")
_MALFORMED = 0
_UNFINISHED = -1
_MAX_FALSE_BOUNDARIES = 64
_MAX_REPAIRED_BYTES = limits.MIB

_validate = msgspec.json.Decoder(msgspec.Raw).decode


class EndsInsideEvent(Exception):
    """The slice ends in the middle of an event, and must be joined with the next slice."""


@dataclass
class RepairedEvents:
    """The events recovered from a slice, as valid JSON, and the damage that was found."""

    events: list[bytes] = field(default_factory=list)
    damage: Counter[Damage] = field(default_factory=Counter)
    trailer: bytes | None = None
    """The text after the list of events, if the list ends in this slice."""


def repair(text: bytes, *, last: bool, can_grow: bool) -> RepairedEvents:
    """Recovers the events of `text`, which must be valid UTF-8.

    `last` says that this is the file's last slice. If `can_grow` is set, a slice that is merely
    unfinished raises `EndsInsideEvent` instead of being repaired.
    """
    length = _valid_length(b"[" + text + b"]")
    if length == _UNFINISHED and can_grow:
        raise EndsInsideEvent
    if 0 < length <= len(text) + 1 and _ends_list(text, length - 2):
        events = text[: length - 2].strip()
        return RepairedEvents([events] if events else [], trailer=text[length - 1 :])

    repaired = RepairedEvents()
    position = stop = 0
    while (position := _skip_gap(text, position)) < len(text):
        if _ends_list(text, position):
            repaired.trailer = text[position + 1 :]
            break
        if stop <= position:
            stop = _next_boundary(text, position)
        hole = _HOLE.search(text, position, stop)
        limit = hole.start() if hole else stop
        end = _intact_until(text, position, limit, ends_there=bool(hole))
        if end:
            repaired.events.append(text[position:end])
            position = end
        elif hole:
            repaired.damage[Damage.LOST] += 1
            position = hole.end()
        elif stop - position > _MAX_REPAIRED_BYTES:
            repaired.damage[Damage.CUT if last and stop == len(text) else Damage.LOST] += 1
            position = stop
        else:
            position = _repair_event(text, position, stop, last, repaired)
    return repaired


def _repair_event(text: bytes, position: int, stop: int, last: bool, into: RepairedEvents) -> int:
    """Adds the broken event at `position` to `into`, and returns where to continue."""
    if (joined := text.find(b'"traceEvents"', position, stop)) >= 0 and text[position] != ord("{"):
        into.damage[Damage.JOINED] += 1
        return text.find(b"[", joined, stop) + 1 or stop
    event = repair_object(text, position, stop)
    if last and not event.closed and event.end == len(text):
        into.damage[Damage.CUT] += 1  # Its last number may be missing digits.
    elif PHASE.search(event.text):
        into.events.append(event.text)
        into.damage.update(event.damage)
        # A string that lost its last quote may have swallowed the next event.
        into.damage[Damage.LOST] += len(PHASE.findall(text, position, event.end)[1:])
    else:
        into.damage[Damage.LOST] += 1
    return event.end


def _valid_length(text: bytes) -> int:
    """The length of the JSON value at the start of `text`, or `_MALFORMED` or `_UNFINISHED`."""
    try:
        _validate(text)
    except msgspec.DecodeError as error:
        if trailing := _FAULT_POSITION.search(str(error)):
            return len(text[: int(trailing[1]) - 1].rstrip())
        return _UNFINISHED if "truncated" in str(error) else _MALFORMED
    return len(text)


def _intact_until(text: bytes, position: int, stop: int, *, ends_there: bool) -> int | None:
    """The end of the event at `position` if it is valid JSON, or else None.

    `stop` may be a false boundary inside the event, so later boundaries are tried too.
    """
    if text[position] != ord("{"):
        return None
    for _ in range(_MAX_FALSE_BOUNDARIES):
        length = _valid_length(text[position:stop])
        if length > 0:
            follows = _AFTER_EVENT.match(text, position + length, stop)
            return position + length if follows else None
        if length == _MALFORMED or ends_there or stop == len(text):
            break
        stop = _next_boundary(text, stop)
    return None


def _ends_list(text: bytes, position: int) -> bool:
    return bool(_END_OF_LIST.match(text, position)) and not PHASE.search(text, position)


def _next_boundary(text: bytes, position: int) -> int:
    found = BOUNDARY.search(text, position)
    return found.start() + 1 if found else len(text)


def _skip_gap(text: bytes, position: int) -> int:
    found = _GAP.match(text, position)
    return found.end() if found else position
