"""Decodes a slice of JSON into typed events, skipping the fields that are never used."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal

import msgspec
from msgspec import Raw, Struct, field

from compiletui.profiling.trace import limits
from compiletui.profiling.trace.damage import Damage
from compiletui.profiling.trace.kinds import NONE
from compiletui.profiling.trace.repair.event_list import repair

_ABSENT = Raw(b"")
UNTIMED = float("nan")


class Args(Struct, frozen=True, gc=False):
    """The fields of an event's `args` that are read.

    Numbers are `Any` because writers disagree: ROCm's `stream` is a pointer in quotes. The fields
    are in the order that Kineto writes them, in which msgspec finds them fastest.
    """

    external: Any = field(default=NONE, name="External id")
    sequence: Any = field(default=NONE, name="Sequence number")
    forward_thread: Any = field(default=NONE, name="Fwd thread id")
    concrete: Raw = field(default=_ABSENT, name="Concrete Inputs")
    dtypes: Raw = field(default=_ABSENT, name="Input type")
    strides: Raw = field(default=_ABSENT, name="Input Strides")
    shapes: Raw = field(default=_ABSENT, name="Input Dims")
    device: Any = NONE
    stream: Any = NONE
    correlation: Any = NONE
    registers: Any = field(default=NONE, name="registers per thread")
    shared_bytes: Any = field(default=NONE, name="shared memory")
    grid: Raw = _ABSENT
    block: Raw = _ABSENT
    occupancy: Any = field(default=NONE, name="est. achieved occupancy %")
    old_shapes: Raw = field(default=_ABSENT, name="Input dims")
    copied: Any = field(default=NONE, name="bytes")
    memory_bytes: Any = field(default=0, name="Bytes")
    memory_device_type: Any = field(default=0, name="Device Type")
    memory_device: Any = field(default=NONE, name="Device Id")
    allocated: Any = field(default=NONE, name="Total Allocated")
    reserved: Any = field(default=NONE, name="Total Reserved")


class ChromeEvent(Struct, gc=False):
    """One event in the Chrome trace format, with that format's field names. Times are in us."""

    ph: str = ""
    cat: str = ""
    name: str = ""
    pid: int | str = ""
    tid: int | str = ""
    ts: int | float = UNTIMED
    dur: int | float = UNTIMED
    args: Args = Args()


class _KinetoEvent(ChromeEvent, gc=False):
    """An event with one of Kineto's usual phases and categories, which need no new strings."""

    ph: Literal["X", "M", "i", "s", "f"]
    cat: Literal[
        "",
        "ac2g",
        "cpu_instant_event",
        "cpu_op",
        "cuda_driver",
        "cuda_runtime",
        "cuda_sync",
        "fwdbwd",
        "gpu_memcpy",
        "gpu_memset",
        "gpu_user_annotation",
        "kernel",
        "overhead",
        "python_function",
        "Trace",
        "user_annotation",
    ] = ""


@dataclass(frozen=True)
class Slice:
    """A decoded slice of the file: its events, their JSON text, and any damage found."""

    text: bytes
    """A valid JSON list, with an item for each of `events`."""
    events: Sequence[ChromeEvent]
    damage: Counter[Damage]
    trailer: bytes | None
    """The text after the list of events, if the list ends in this slice."""


# Not strict, so that numbers in quotes are read as numbers.
_decode_events = msgspec.json.Decoder(list[ChromeEvent], strict=False).decode
_decode_kineto_events = msgspec.json.Decoder(list[_KinetoEvent], strict=False).decode
_decode_event = msgspec.json.Decoder(ChromeEvent, strict=False).decode
_encode = msgspec.json.encode
split_list = msgspec.json.Decoder(list[Raw]).decode
split_object = msgspec.json.Decoder(dict[str, Raw]).decode


def decode_slice(text: bytes, last: bool, can_grow: bool) -> Slice:
    """Decodes comma-separated events, doing no more work than their damage requires.

    It tries the text as it is, then with its JSON repaired, then without fields of the wrong type.
    `last` says that this is the file's last slice. If `can_grow` is set and the slice ends inside
    an event, it raises `EndsInsideEvent`.
    """
    damage: Counter[Damage] = Counter()
    text = as_utf8(text, damage)
    try:
        listed = b"[%b]" % text
        for decode in (_decode_kineto_events, _decode_events):
            with suppress(msgspec.DecodeError):
                return Slice(listed, decode(listed), damage, None)
        repaired = repair(text, last=last, can_grow=can_grow)
        damage += repaired.damage
        listed = b"[%b]" % b",\n".join(repaired.events)
        try:
            return Slice(listed, _decode_events(listed), damage, repaired.trailer)
        except msgspec.ValidationError:
            items = [item for raw in split_list(listed) if (item := _well_typed(raw, damage))]
        listed = b"[%b]" % b",\n".join(items)
        return Slice(listed, _decode_events(listed), damage, repaired.trailer)
    except RecursionError:
        raise limits.too_deep() from None


def as_utf8(text: bytes, damage: Counter[Damage]) -> bytes:
    if text.isascii():
        return text
    valid = text.decode(errors="replace").encode()
    if valid != text:
        damage[Damage.ENCODING] += 1
    return valid


def _well_typed(item: Raw, damage: Counter[Damage]) -> bytes | None:
    """The event without its fields of the wrong type, or None if the item is not an object."""
    if _is_event(item):
        return bytes(item)
    try:
        fields = split_object(item)
    except msgspec.ValidationError:
        damage[Damage.LOST] += 1
        return None
    kept = {key: value for key, value in fields.items() if _is_event(_encode({key: value}))}
    if any(bytes(fields[key]) != b"null" for key in fields.keys() - kept.keys()):
        damage[Damage.VALUE] += 1
    return _encode(kept)


def _is_event(text: bytes | Raw) -> bool:
    try:
        _decode_event(text)
    except msgspec.ValidationError:
        return False
    return True
