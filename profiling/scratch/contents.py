"""Reading a layer, to tell the user what is thrown away with it."""

import json
import os
import re
import stat
from collections.abc import Iterator, Set
from dataclasses import dataclass
from pathlib import Path

from compiletui.profiling.records.scratch import Discarded, LayerKind

_CACHE = re.compile(r"/(__pycache__|torchinductor_[^/]+)/|\.pyc$")
"""Python and Inductor write there by themselves, whatever their cache folders are set to."""
_MOST_NAMED = 3
_ONLY_READS = {"ldconfig", "ldconfig.real"}
"""Triton and ctypes run this statically linked program, to list the system's libraries."""


@dataclass(frozen=True)
class _Change:
    path: Path
    size: int | None
    """None if the path was removed."""


def summarize(layer: Path, kind: LayerKind, directory: Path, given: Set[Path]) -> Discarded:
    """Paths in the working folder `directory` are named relative to it."""
    found = _in_shadows(layer) if kind is LayerKind.LIBRARY else _in_overlays(layer)
    changes = [c for c in found if c.path not in given and not _CACHE.search(str(c.path))]
    changes.sort(key=lambda c: (not c.path.is_relative_to(directory), -(c.size or 0), c.path))
    written = [change for change in changes if change.size is not None]
    removed = [change for change in changes if change.size is None]

    def names(some: list[_Change]) -> tuple[str, ...]:
        prefix = f"{directory}{os.sep}"
        return tuple(str(change.path).removeprefix(prefix) for change in some[:_MOST_NAMED])

    return Discarded(
        len(written),
        names(written),
        len(removed),
        names(removed),
        _static_programs(layer),
    )


def _entries(top: Path) -> Iterator[tuple[Path, os.stat_result]]:
    for parent, folders, files in os.walk(top):
        for name in (*folders, *files):
            try:
                yield Path(parent, name), Path(parent, name).lstat()
            except OSError:
                continue


def _in_overlays(layer: Path) -> Iterator[_Change]:
    covered = layer / "covered.json"
    if not covered.exists():
        return
    for number, folder in enumerate(json.loads(covered.read_bytes())):
        upper = layer / "upper" / str(number)
        for path, status in _entries(upper):
            shown = folder / path.relative_to(upper)
            if stat.S_ISREG(status.st_mode):
                yield _Change(shown, status.st_size)
            elif stat.S_ISCHR(status.st_mode):  # This is how an overlay marks a deleted name.
                yield _Change(shown, None)


def _in_shadows(layer: Path) -> Iterator[_Change]:
    """`native/layer.h` describes this layout."""
    root = layer / "root"
    if not root.exists():
        return
    yield from _missing_from(root, layer)
    for path, status in _entries(root):
        if stat.S_ISREG(status.st_mode):
            yield _Change("/" / path.relative_to(root), status.st_size)
        elif stat.S_ISDIR(status.st_mode):
            yield from _missing_from(path, layer)


def _missing_from(shadow: Path, layer: Path) -> Iterator[_Change]:
    """The names of a filled shadow's origin that the command has taken away."""
    inode = str(shadow.lstat().st_ino)
    if not (layer / "filled" / inode).is_symlink():
        return
    filled_ns = (layer / "filled" / inode).lstat().st_ctime_ns
    origin = (layer / "origins" / inode).readlink()
    try:
        names = {path.name for path in shadow.iterdir()}
        missing = [path for path in origin.iterdir() if path.name not in names]
        # What others have added since was never in the shadow.
        older = [path for path in missing if path.lstat().st_ctime_ns < filled_ns]
    except OSError:
        return
    yield from (_Change(path, None) for path in older if path != layer)


def _static_programs(layer: Path) -> tuple[str, ...]:
    listed = layer / "static"
    paths = os.fsdecode(listed.read_bytes()).split("\0") if listed.exists() else []
    return tuple(sorted({Path(path).name for path in paths if path} - _ONLY_READS))
