"""Which part of a run's output belongs to which cell."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path

from compiletui.profiling.output import saved
from compiletui.profiling.output.saved import OutputSpan
from compiletui.profiling.records.layout import CellFolder


@contextlib.contextmanager
def noting_span(path: Path, cells: Sequence[CellFolder]) -> Iterator[None]:
    """Tells each of these cells which part of the run's output `path` the block has printed."""

    def size() -> int:
        try:
            return saved.printed_size(path.read_bytes())
        except OSError:
            return 0

    def note(span: OutputSpan) -> None:
        for cell in cells:
            with contextlib.suppress(OSError):
                cell.output_span.write(span)

    start = size()
    note(OutputSpan(start))
    try:
        yield
    finally:
        note(OutputSpan(start, size()))
