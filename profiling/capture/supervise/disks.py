"""Noticing a full disk. A script's processes cannot report one, since their reports are files."""

import contextlib
import errno
import tempfile
from collections.abc import Iterator
from pathlib import Path

from compiletui.profiling.scratch.layer import FOLDER_VARIABLE, ScratchLayer

_PROBE_BYTES = 2**16
_RESERVE_BYTES = 2**18


def _is_full_error(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def full_disk(run: Path, layer: ScratchLayer | None) -> str | None:
    """Says which disk has no room left, if one has none."""
    if _is_full(run):
        return _describe(run)
    if layer and _is_full(layer.path):
        return (
            f"the disk of the scratch layer, in {layer.path.parent}, is full; "
            f"set {FOLDER_VARIABLE} to a local folder with more room"
        )
    return None


def describe_error(error: OSError, run: Path) -> str:
    """One line for an error that the supervisor met. A failed write does not name its file."""
    if _is_full_error(error):
        return _describe(Path(error.filename).parent if error.filename else run)
    return ": ".join(str(part) for part in (error.filename, error.strerror or error) if part)


def _describe(run: Path) -> str:
    return f"the disk that holds {run} is full"


@contextlib.contextmanager
def reserve(folder: Path) -> Iterator[None]:
    """Takes up some room until the block ends, so that a full disk can then still be reported."""
    with tempfile.TemporaryFile(dir=folder, buffering=0) as file:
        file.write(bytes(_RESERVE_BYTES))
        yield


def _is_full(folder: Path) -> bool:
    """Only a write tells: a quota does not show in the free space."""
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(bytes(_PROBE_BYTES))
    except OSError as error:
        return _is_full_error(error)
    return False
