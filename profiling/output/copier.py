"""Copying what a process prints into a file: once, under a cap, and with its secrets masked."""

import collections
import contextlib
import fcntl
import os
import re
import threading
import time
from pathlib import Path

from compiletui.errors import InputError
from compiletui.profiling import locking, nofollow
from compiletui.profiling.masking import text
from compiletui.profiling.output import saved
from compiletui.profiling.output.saved import CAP_BYTES, KEPT_BYTES

_OUR_NOISE = b"] Memory block of unknown size was "
"""What torch prints when we begin to follow allocations in the middle of a script."""
_NOISY_LINE = re.compile(rb"(\[rank\d+\]:)?\[W[^\]]*" + re.escape(_OUR_NOISE) + rb".*\n")
_PIPE_BYTES = 2**20
_TAIL_BYTES = 2**16
_LONGEST_SECRET = 2**12
"""So much is given up, or held back, where a long line is cut and a secret may lie on the cut."""
_SAVE_EVERY_S = 0.1
_MOST_BUSY = 0.02
"""The share of a core that saving may take from the job. A flood is saved less often for that."""
_LAST_OUTPUT_S = 5.0


class OutputCopier:
    """Drains a pipe on one thread and saves on another, so that the printer never waits for us.

    What the cap would drop from the file is dropped in memory, before it costs any work.
    """

    def __init__(self, pipe: int, path: Path) -> None:
        """Appends to `path`, which other nodes may append to as well. The caller closes `pipe`."""
        self._pipe, self._file = os.dup(pipe), _CappedFile(path)
        with contextlib.suppress(OSError, AttributeError):
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        self._backlog = _Backlog()
        self._arrived, self._closed = threading.Event(), threading.Event()
        self._unfinished_line = self._tail = b""
        self._reading = threading.Thread(target=self._read, daemon=True)
        self._saving = threading.Thread(target=self._save_until_closed, daemon=True)
        self._reading.start()
        self._saving.start()

    @property
    def tail(self) -> str:
        """The end of what has been saved."""
        return self._tail.decode(errors="replace")

    def finish(self, timeout_s: float | None = _LAST_OUTPUT_S) -> None:
        """Waits for the pipe to close, and saves the rest."""
        self._reading.join(timeout_s)
        self._close()
        self._saving.join(timeout_s)

    def _read(self) -> None:
        while chunk := os.read(self._pipe, _PIPE_BYTES):
            self._backlog.add(chunk)
            self._arrived.set()
        os.close(self._pipe)
        self._close()

    def _close(self) -> None:
        self._closed.set()
        self._arrived.set()

    def _save_until_closed(self) -> None:
        while not self._closed.is_set():
            self._arrived.wait()
            self._arrived.clear()
            began = time.thread_time()
            self._save_backlog()
            self._closed.wait(max(_SAVE_EVERY_S, (time.thread_time() - began) / _MOST_BUSY))
        self._save_backlog()
        if self._unfinished_line:
            self._save(text.masked_bytes(self._unfinished_line) + b"\n")

    def _save_backlog(self) -> None:
        first, dropped, last = self._backlog.take()
        data, self._unfinished_line = self._unfinished_line + first, b""
        ready = b""
        if dropped:
            before, after = _whole_lines_before(data), _whole_lines_after(last)
            ready = before + saved.gap(dropped + len(data + last) - len(before + after))
            data = after
        else:
            data += last
        # Only whole lines are saved, so that no secret is split between two writes.
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1
        if len(data) - end > _TAIL_BYTES:
            data = text.masked_bytes(data)
            end = max(0, len(data) - _LONGEST_SECRET)
        self._unfinished_line = data[end:]
        if ready or end:
            self._save(text.masked_bytes(ready + data[:end]))

    def _save(self, data: bytes) -> None:
        if _OUR_NOISE in data:
            data = _NOISY_LINE.sub(b"", data)
        self._tail = (self._tail + data)[-_TAIL_BYTES:]
        # On a full disk the output is lost, but the script must not block on its pipe.
        with contextlib.suppress(OSError, InputError):
            self._file.append(data)


def _whole_lines_before(data: bytes) -> bytes:
    """`data` up to its last newline. In one long line, a secret cut short is what must go."""
    if end := data.rfind(b"\n", -_TAIL_BYTES) + 1:
        return data[:end]
    return text.masked_bytes(data)[:-_LONGEST_SECRET]


def _whole_lines_after(data: bytes) -> bytes:
    if start := data.find(b"\n", 0, _TAIL_BYTES) + 1:
        return data[start:]
    return text.masked_bytes(data)[_LONGEST_SECRET:]


class _Backlog:
    """What has been read and not yet saved. Past the cap it holds only the two ends."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._first = b""
        self._last: collections.deque[bytes] = collections.deque()
        self._last_size = self._dropped = self._total = 0

    def add(self, chunk: bytes) -> None:
        with self._lock:
            room = max(0, KEPT_BYTES - self._total)
            self._total += len(chunk)
            if room:
                self._first += chunk[:room]
                chunk = chunk[room:]
            self._last.append(chunk)
            self._last_size += len(chunk)
            if self._total > CAP_BYTES:
                self._drop(self._last_size - KEPT_BYTES - _TAIL_BYTES)

    def take(self) -> tuple[bytes, int, bytes]:
        """The bytes before those that were dropped, how many were, and the bytes after them."""
        with self._lock:
            first, dropped, last = self._first, self._dropped, self._last
            self._first, self._last = b"", collections.deque()
            self._last_size = self._dropped = 0
        return first, dropped, b"".join(last)

    def _drop(self, size: int) -> None:
        while size > 0:
            oldest = self._last.popleft()
            if len(oldest) > size:
                self._last.appendleft(oldest[size:])
            dropped = min(size, len(oldest))
            self._dropped += dropped
            self._last_size -= dropped
            size -= dropped


class _CappedFile:
    """The part of a file from its present end on, which is kept under the cap."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._start = path.stat().st_size if path.exists() else 0

    def append(self, data: bytes) -> None:
        with nofollow.open_log(self._path) as file, locking.open_lock(self._path) as lock:
            with contextlib.suppress(OSError, InputError):  # Only several nodes need the lock.
                locking.lock(lock)
            if os.fstat(file.fileno()).st_size + len(data) - self._start > CAP_BYTES:
                with self._path.open("rb") as reading:
                    reading.seek(self._start)
                    earlier = reading.read()
                data = saved.without_middle(earlier + data, KEPT_BYTES)
                # The beginning stays where it is, so that a full disk cannot take it away.
                same = KEPT_BYTES // 2
                if earlier[:same] != data[:same]:
                    same = 0
                file.truncate(self._start + same)
                data = data[same:]
            file.write(data)
            file.flush()
