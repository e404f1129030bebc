"""Writing traces as one valid Chrome trace, for Perfetto or any other viewer.

The events are streamed from their own files, so they keep the fields that we do not read.
"""

import gzip
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path

import msgspec
import pandas as pd

from compiletui.errors import InputError, UsageError
from compiletui.profiling.trace.decode.events import decode_slice
from compiletui.profiling.trace.decode.scan import Progress, part_of, scanning
from compiletui.profiling.trace.export import mean_step
from compiletui.profiling.trace.export.placement import Placement, align
from compiletui.profiling.trace.export.rewrite import Rewriter, Separation
from compiletui.profiling.trace.model import Trace
from compiletui.profiling.trace.output import writing
from compiletui.profiling.trace.read.fingerprint import fingerprint

_GZIP_LEVEL = 4  # Higher levels take twice as long to save a tenth.


@dataclass(frozen=True, eq=False)
class Part:
    """One of the traces that go into an exported file."""

    trace: Trace
    """The whole trace as it was read, not narrowed to steps."""
    name: str = ""
    """The prefix of its processes' names, used when the file has several parts."""
    arguments: pd.DataFrame | None = None
    """A row for each of `trace.timed`. Its values are added to that event's arguments."""
    sampled: Mapping[str, Sequence[mean_step.SampledSpan]] = field(default_factory=dict)
    """The Python of a mean step, by the name of its track."""


def export_trace(
    parts: Sequence[Part],
    target: Path,
    *,
    steps: Sequence[int] = (),
    force: bool = False,
    progress: Progress | None = None,
) -> None:
    """Writes the parts to `target`, which is compressed if its name ends in `.gz`.

    Several parts become named processes, with aligned steps and distinct ids. `steps` are the
    numbers of the steps to keep; by default all are kept.
    """
    traces = [part.trace for part in parts]
    placements = align(traces, steps) if len(parts) > 1 else [Placement(traces[0], steps)]
    with writing(target, force=force) as file, ExitStack() as stack:
        write = file.write
        if target.suffix.lower() == ".gz":
            write = stack.enter_context(gzip.GzipFile("", "wb", _GZIP_LEVEL, file, mtime=0)).write
        for text in _document(parts, placements, progress):
            write(text)


def _document(
    parts: Sequence[Part], placements: Sequence[Placement], progress: Progress | None
) -> Iterator[bytes]:
    separator = b""
    trailer: dict[str, msgspec.Raw] = {}
    for index, (part, placement) in enumerate(zip(parts, placements, strict=True)):
        separation = Separation(part.trace, part.name, index) if len(parts) > 1 else None
        rewriter = Rewriter(placement, part.arguments, separation)
        with scanning(_unchanged_path(part.trace), part_of(progress, index, len(parts))) as scan:
            if index == 0:
                yield b"{\n" + b"".join(b"  %b,\n" % each for each in _fields(scan.header()))
                yield b'  "traceEvents": [\n'
            rewritten = map(rewriter.events, scan.results(decode_slice))
            for events in chain(rewritten, _added_events(part, index, placement, separation)):
                if events:
                    yield separator + events
                    separator = b",\n"
            if index == 0:
                trailer = scan.trailer()
        _unchanged_path(part.trace)
    yield b"\n  ]" + b"".join(b",\n  %b" % each for each in _fields(trailer)) + b"\n}\n"


def _added_events(
    part: Part, index: int, placement: Placement, separation: Separation | None
) -> Iterator[bytes]:
    """They follow the trace's own, from which `separation` learns its processes."""
    prefix = ""
    if separation:
        prefix = f"{part.name}: "
        yield from map(msgspec.json.encode, separation.process_names())
    start_ns = part.trace.origin_ns + placement.starts[0] + placement.shifts[0]
    yield from map(msgspec.json.encode, mean_step.events(part.sampled, prefix, index, start_ns))


def _fields(fields: Mapping[str, msgspec.Raw]) -> Iterator[bytes]:
    for name, value in fields.items():
        if name != "traceEvents":
            yield b"%b: %b" % (msgspec.json.encode(name), bytes(value))


def _unchanged_path(trace: Trace) -> Path:
    if trace.path is None or (now := fingerprint(trace.path)) is None:
        raise UsageError(f"{trace.path}: only a trace that is still in a file can be exported")
    if now.digest != trace.fingerprint:
        raise InputError(f"{trace.path} has changed since it was read; open it again")
    return trace.path
