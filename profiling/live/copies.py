"""How long a copy of live objects lasts: until this process sends others, or ends in any way."""

import atexit
import contextlib
import os
import secrets
import shutil
import subprocess
import time
from collections.abc import Iterator

from compiletui.errors import InputError
from compiletui.folders import cache_folder
from compiletui.profiling import locking
from compiletui.profiling.records.live.folder import ObjectsFolder, all_copies

_REMOVE_WHEN_INPUT_ENDS = 'read -r _; rm -rf -- "$1"'
_TIME_TO_LOCK_S = 60.0


class Copy:
    """A private folder, with a process that removes it even if this one is killed."""

    def __init__(self) -> None:
        self.folder = ObjectsFolder(cache_folder(), secrets.token_hex(16))
        self._owner = os.getpid()
        self.folder.path.mkdir(parents=True, mode=0o700)
        self._lock = locking.open_lock(self.folder.lock)
        locking.lock(self._lock)
        self._remover = subprocess.Popen(
            ["/bin/sh", "-c", _REMOVE_WHEN_INPUT_ENDS, "sh", str(self.folder.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        atexit.register(self.remove)

    def remove(self) -> None:
        if os.getpid() != self._owner:
            return  # A forked child is ending.
        atexit.unregister(self.remove)
        self._lock.close()
        # A line, since forked children such as a loader's workers hold the pipe open too.
        self._remover.communicate(b"\n")
        shutil.rmtree(self.folder.path, ignore_errors=True)


_kept: list[Copy] = []
"""The copies whose calls have returned. One whose call goes on in another thread is not here."""


@contextlib.contextmanager
def new_copy() -> Iterator[Copy]:
    """A copy to fill. It replaces the earlier ones, unless that fails."""
    copy = None
    try:
        _remove_abandoned()
        copy = Copy()
        yield copy
    except BaseException as error:
        if copy:
            copy.remove()
        if isinstance(error, OSError):
            where = all_copies(cache_folder())
            raise InputError(f"cannot copy the objects to {where}: {error.strerror}") from error
        raise
    while _kept:
        _kept.pop().remove()


def keep(copy: Copy) -> None:
    """Leaves it for `bisect`, `inspect` and `resume`, until the next copy is made."""
    _kept.append(copy)


def _remove_abandoned() -> None:
    """Those whose machine or container was stopped with all its processes."""
    for path in all_copies(cache_folder()).glob("*"):
        with contextlib.suppress(OSError):
            status = path.stat()
            is_old = time.time() - status.st_mtime > _TIME_TO_LOCK_S
            if status.st_uid == os.geteuid() and is_old and not locking.is_locked(path / ".lock"):
                shutil.rmtree(path)
