"""Reads through a trace file slice by slice. Both the reader and export use it."""

from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import partial
from io import BufferedReader
from pathlib import Path
from typing import Protocol, TypeVar

import msgspec

from compiletui.errors import InputError
from compiletui.profiling.trace import limits
from compiletui.profiling.trace.damage import Damage
from compiletui.profiling.trace.decode.content import Content
from compiletui.profiling.trace.decode.events import as_utf8, split_object
from compiletui.profiling.trace.decode.slices import Text, cut, cut_in_place, open_events
from compiletui.profiling.trace.patterns import PHASE
from compiletui.profiling.trace.repair.event_list import EndsInsideEvent
from compiletui.profiling.trace.repair.json_object import repair_object

SLICE_BYTES = 2 * limits.MIB

Progress = Callable[[float], None]
"""Called with the fraction done, on the caller's thread. Raising from it cancels the job."""


def part_of(progress: Progress | None, index: int, count: int) -> Progress | None:
    """Scales the progress of job `index` into the overall progress of `count` equal jobs."""
    return (lambda done: progress((index + done) / count)) if progress else None


class Decoded(Protocol):
    """What a `Scan` needs to know about each slice that its caller decodes."""

    @property
    def damage(self) -> Counter[Damage]: ...
    @property
    def trailer(self) -> bytes | None: ...


_Result = TypeVar("_Result", bound=Decoded)


class Scan:
    """One pass over a trace file, which yields its slices and collects its metadata and damage."""

    def __init__(self, file: BufferedReader, progress: Progress | None, slice_bytes: int) -> None:
        self.damage: Counter[Damage] = Counter()
        self._content = Content(file, self.damage)
        self._progress = progress
        blocks = self._content.blocks()
        try:
            self._header, beginning = open_events(blocks)
        except InputError:
            if self.damage:
                raise InputError("its compressed data is cut short or damaged") from None
            raise
        self.descriptor = file.fileno()
        rest = self._content.rest(beginning)
        self._slices: Iterator[tuple[Text, bool]] = (
            cut_in_place(rest, slice_bytes) if rest else cut(beginning, blocks, slice_bytes)
        )
        self._trailer: bytes | None = None

    @property
    def compressed(self) -> bool:
        return self._content.compressed

    def results(
        self,
        decode: Callable[[bytes, bool, bool], _Result],
        submit: Callable[[Text, bool], Future[_Result]] | None = None,
        ahead: int = 0,
    ) -> Iterator[_Result]:
        """Yields each decoded slice, in the file's order.

        With `submit`, slices are decoded by other processes, up to `ahead` slices in advance. A
        slice that ends inside an event is joined with the next one and decoded here.
        """
        unfinished = b""
        for text, last, result in self._started(decode, submit, ahead):
            if self._progress:
                self._progress(self._content.fraction_read(text))
            if self._trailer is not None and not PHASE.search(bytes(text)):
                self._trailer += b"," + bytes(text)
                if len(self._trailer) > limits.EVENT_BYTES:
                    raise limits.event_too_large()
                continue
            if self._trailer is not None:
                self.damage[Damage.LOST] += 1  # Damage that looked like the end of the list.
            if unfinished:
                text = unfinished + b"," + bytes(text)
                result = partial(decode, text, last, not last and len(text) < limits.EVENT_BYTES)
            try:
                decoded = result()
            except EndsInsideEvent:
                unfinished = bytes(text)
                continue
            unfinished = b""
            self._trailer = decoded.trailer
            self.damage.update(decoded.damage)
            yield decoded
        if self._trailer is None and self._header is not None:
            self.damage[Damage.CUT] += 1

    def _started(
        self,
        decode: Callable[[bytes, bool, bool], _Result],
        submit: Callable[[Text, bool], Future[_Result]] | None,
        ahead: int,
    ) -> Iterator[tuple[Text, bool, Callable[[], _Result]]]:
        waiting: deque[tuple[Text, bool, Callable[[], _Result]]] = deque()
        for text, last in self._slices:
            if submit:
                result: Callable[[], _Result] = submit(text, last).result
            else:
                result = partial(decode, bytes(text), last, not last)
            waiting.append((text, last, result))
            while sum(len(each[0]) for each in waiting) > ahead * SLICE_BYTES:
                yield waiting.popleft()
        yield from waiting

    def header(self) -> dict[str, msgspec.Raw]:
        """The top-level fields before the events."""
        return self._fields((self._header or b"{").rstrip(b", \t\r\n") + b"}")

    def trailer(self) -> dict[str, msgspec.Raw]:
        """The top-level fields after the events, once those have been read."""
        if self._header is None or self._trailer is None:
            return {}
        return self._fields(b"{" + self._trailer.lstrip(b", \t\r\n"))

    def _fields(self, text: bytes) -> dict[str, msgspec.Raw]:
        text = as_utf8(text, self.damage).strip()
        try:
            return split_object(text)
        except RecursionError:
            raise limits.too_deep() from None
        except msgspec.DecodeError:
            self.damage[Damage.METADATA] += 1
            return split_object(repair_object(text, 0, min(len(text), limits.MIB)).text)


@contextmanager
def scanning(
    path: Path, progress: Progress | None = None, slice_bytes: int = SLICE_BYTES
) -> Iterator[Scan]:
    """Opens a trace. Any reason why it cannot be read becomes an InputError that names the file."""
    try:
        file = path.open("rb")
    except OSError as error:
        raise InputError(f"{path}: {(error.strerror or 'cannot be read').lower()}") from None
    with file:
        try:
            yield Scan(file, progress, slice_bytes)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
