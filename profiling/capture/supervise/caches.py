"""Our own compile cache, and repairing it after a compile was killed.

A killed compiler can leave half a shared library, object file or precompiled header. Inductor takes
any such file as finished, so every later compile that needs it would fail.

Other runs use the cache meanwhile, some from other machines or containers. What they are still
building looks just as unfinished, and must stay.
"""

import contextlib
import os
import struct
import uuid
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from compiletui.errors import InputError
from compiletui.profiling import locking

_ELF_SECTIONS = struct.Struct("<40xQ10xHH")
_BUILT_FILES = {"inductor": (".so", ".o", ".gch"), "tmp": (".so", ".gch")}
"""By folder. An empty object file in `tmp` is only a name that a running compiler has reserved."""


@dataclass
class CacheUse:
    """A run's use of the compile cache. Set `damaged` when a compile may have been killed."""

    cache: Path
    damaged: bool = False

    def repair_if_damaged(self) -> None:
        if self.damaged:
            self.remove_unfinished()
            self.damaged = False

    def remove_unfinished(self, doomed: Collection[int] = ()) -> None:
        """Spares what a process is still writing, unless that is one of the `doomed`."""
        suspects = {path: _identity(path) for path in self._built_files() if not _is_complete(path)}
        if not suspects:
            return
        pids = {int(name) for name in os.listdir("/proc") if name.isdigit()}  # noqa: PTH208
        open_by_others, open_by_doomed = _open_files(pids - set(doomed)), _open_files(doomed)
        for path, identity in suspects.items():
            if path in open_by_others:
                continue
            if path not in open_by_doomed and self._is_being_built(path):
                continue
            # While we looked, another run may have finished this file, or begun it anew.
            if not _is_complete(path) and _identity(path) == identity:
                path.unlink(missing_ok=True)

    def _built_files(self) -> Iterator[Path]:
        for folder, suffixes in _BUILT_FILES.items():
            # Unlike `rglob`, `os.walk` passes over a folder that another run removes meanwhile.
            for parent, _, names in os.walk((self.cache / folder).resolve()):
                yield from (Path(parent, name) for name in names if name.endswith(suffixes))

    def _is_being_built(self, path: Path) -> bool:
        """Inductor holds `KEY.lock` while it builds `KEY.main.so`, on whichever machine."""
        key = path.name.partition(".")[0]
        return locking.is_locked(self.cache / "inductor" / "locks" / f"{key}.lock")


@contextlib.contextmanager
def in_use(cache: Path) -> Iterator[CacheUse]:
    """Repairs what killed runs have left, and at the end what this one has.

    A marker is locked for as long as any fork of this process lives. It is removed only when the
    block ends normally, so a marker that nobody has locked tells the next run to repair.
    """
    markers = cache / "in-use"
    markers.mkdir(parents=True, exist_ok=True)
    use = CacheUse(cache)
    abandoned = [marker for marker in markers.glob("*.lock") if not locking.is_locked(marker)]
    if abandoned:
        use.remove_unfinished()
    for marker in abandoned:
        marker.unlink(missing_ok=True)
    draft = markers / uuid.uuid4().hex
    with locking.open_lock(draft) as file:
        # Where there are no locks, other runs only repair more often than they need to.
        with contextlib.suppress(InputError):
            locking.lock(file)
        # It gets its name once it is held, so that nobody takes it for abandoned.
        own = draft.rename(draft.with_suffix(".lock"))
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


def _open_files(pids: Iterable[int]) -> set[Path]:
    found = set()
    for pid in pids:
        with contextlib.suppress(OSError):  # It has ended, or is another user's.
            for link in Path(f"/proc/{pid}/fd").iterdir():
                # A linker closes its inputs all the time, which must not hide its output.
                with contextlib.suppress(OSError):
                    found.add(link.readlink())
    return found
