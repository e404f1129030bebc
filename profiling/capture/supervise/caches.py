"""Our own compile cache, and repairing it after a compile was killed.

A killed compiler can leave half a shared library or precompiled header. Inductor takes any such
file as finished, so every later compile that needs it would fail.
"""

import contextlib
import os
import socket
import struct
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

_ELF_SECTIONS = struct.Struct("<40xQ10xHH")


@dataclass
class CacheUse:
    """A run's use of the compile cache. Set `damaged` when a compile was killed."""

    cache: Path
    damaged: bool = False

    def repair_if_damaged(self) -> None:
        if self.damaged:
            self.remove_unfinished()
            self.damaged = False

    def remove_unfinished(self, doomed: Collection[int] = ()) -> None:
        """Spares what a process is still writing, unless that is one of the `doomed`."""
        # Unlike `rglob`, `os.walk` passes over a folder that another run removes meanwhile.
        built = (
            Path(parent, name)
            for folder in ("inductor", "tmp")
            for parent, _, names in os.walk(self.cache / folder)
            for name in names
            if name.endswith((".so", ".gch"))
        )
        suspects = {path.resolve(): _identity(path) for path in built if not _is_complete(path)}
        being_written = _open_files(doomed) if suspects else set()
        for path in suspects.keys() - being_written:
            # While we looked, another run may have finished this file, or begun it anew.
            if not _is_complete(path) and _identity(path) == suspects[path]:
                path.unlink(missing_ok=True)


@contextlib.contextmanager
def in_use(cache: Path) -> Iterator[CacheUse]:
    """Leaves a marker while the sweep runs. A marker whose process is gone means a hard kill."""
    markers = cache / "sweeps" / socket.gethostname()
    markers.mkdir(parents=True, exist_ok=True)
    use = CacheUse(cache)
    if stale := [marker for marker in markers.iterdir() if not _is_running(marker.name)]:
        use.damaged = True
        use.repair_if_damaged()
        for marker in stale:
            marker.unlink(missing_ok=True)
    own = markers / str(os.getpid())
    own.touch()
    yield use
    use.repair_if_damaged()
    own.unlink(missing_ok=True)


def _is_complete(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            head, size = file.read(_ELF_SECTIONS.size), path.stat().st_size
    except OSError:
        return True
    if head.startswith(b"\x7fELF") and len(head) == _ELF_SECTIONS.size:
        offset, entry_size, entries = _ELF_SECTIONS.unpack(head)
        return bool(0 < offset + entry_size * entries <= size)
    # GCC starts a header with "gpcWrite" and corrects that last; linkers leave zeros until the end.
    return bool(head.strip(b"\0")) and not head.startswith((b"gpcWrite", b"\x7fELF"))


def _identity(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns


def _open_files(left_out: Collection[int]) -> set[Path]:
    """What any process has open, such as a compiler of another run that is still writing."""
    found = set()
    for process in Path("/proc").glob("[0-9]*"):
        if int(process.name) in left_out:
            continue
        with contextlib.suppress(OSError):
            found |= {Path(os.path.realpath(link)) for link in (process / "fd").iterdir()}
    return found


def _is_running(pid: str) -> bool:
    try:
        os.kill(int(pid), 0)
    except (OSError, ValueError):
        return False
    return True
