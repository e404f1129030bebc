"""Reading a PyTorch profiler trace."""

from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from compiletui.errors import InputError
from compiletui.profiling.trace import limits
from compiletui.profiling.trace.damage import describe
from compiletui.profiling.trace.decode.batch import read_batch
from compiletui.profiling.trace.decode.pool import Pool, useful_size
from compiletui.profiling.trace.decode.scan import SLICE_BYTES, Progress, scanning
from compiletui.profiling.trace.model import Trace
from compiletui.profiling.trace.read import cache, checks, metadata
from compiletui.profiling.trace.read.assemble import assemble
from compiletui.profiling.trace.read.fingerprint import fingerprint
from compiletui.profiling.trace.read.gather import ColumnBuilder

# Below this, starting workers takes longer than they save.
_PARALLEL_BYTES = 48 * limits.MIB
_USUAL_EXPANSION = 16
_SLICES_PER_WORKER = 3


def read_trace(path: Path | str, progress: Progress | None = None) -> Trace:
    """Reads a plain or compressed trace, repairing it if necessary. Raises `InputError`."""
    path = Path(path)
    before = fingerprint(path)
    if before and before.worth_caching and (cached := cache.load(before.digest)):
        return replace(cached, path=path)
    trace = decode_trace(path, progress)
    after = fingerprint(path)
    if before is None or after is None or before.digest != after.digest:
        return trace
    trace = replace(trace, fingerprint=before.digest)
    if before.worth_caching:
        cache.store(trace)
    return trace


def cache_ahead(path: Path) -> None:
    """Makes a later `read_trace` of a large file quick, and leaves any error to that call."""
    if (found := fingerprint(path)) and found.worth_caching:
        with suppress(InputError):
            read_trace(path)


def peek_rank(path: Path) -> int | None:
    """The rank that a trace's header records. Raises `InputError` if the file is not a trace."""
    with scanning(path) as scan:
        return metadata.rank(scan.header())


def decode_trace(
    path: Path,
    progress: Progress | None = None,
    *,
    slice_bytes: int = SLICE_BYTES,
    workers: int | None = None,
) -> Trace:
    """Decodes the file without the cache. By default its size decides the number of `workers`."""
    builder = ColumnBuilder()
    with scanning(path, progress, slice_bytes) as scan, ExitStack() as stack:
        if workers is None:
            expanded = path.stat().st_size * (_USUAL_EXPANSION if scan.compressed else 1)
            workers = useful_size() if expanded > _PARALLEL_BYTES else 1
        submit = stack.enter_context(Pool(workers, scan.descriptor)).submit if workers > 1 else None
        for batch in scan.results(read_batch, submit, ahead=(workers - 1) * 2 * _SLICES_PER_WORKER):
            builder.add(batch)
        fields = scan.header() | scan.trailer()

    trace = assemble(builder, scan.damage)
    trace = replace(
        trace,
        on_gpu=trace.on_gpu or len(checks.launch_calls(trace)) > 0,
        devices=metadata.devices(fields),
        rank=None if trace.merged_ranks else metadata.rank(fields),
        path=path,
    )
    return replace(trace, warnings=(*describe(scan.damage), *checks.check(trace)))
