"""Decodes slices on several cores.

The workers are plain subprocesses: `multiprocessing` fails inside a Textual app, and would import
the caller's main module again. Run as a module, this file is one worker.
"""

import fcntl
import gc
import os
import pickle
import subprocess
import sys
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import SimpleQueue
from typing import Self

from compiletui import machine
from compiletui.errors import InputError
from compiletui.profiling.trace.decode.batch import Batch, read_batch
from compiletui.profiling.trace.decode.slices import Text
from compiletui.profiling.trace.repair.event_list import EndsInsideEvent

_MAX_WORKERS = 12  # With more, the time is mostly in joining their results.
_PIPE_BYTES = 1 << 20
# By default glibc returns each slice's memory to the OS, and the next slice page-faults it back.
_WORKER_ENVIRONMENT = {
    "OPENBLAS_NUM_THREADS": "1",
    "MALLOC_TRIM_THRESHOLD_": str(64 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(16 << 20),
}


def useful_size() -> int:
    return min(machine.usable_cores(), _MAX_WORKERS)


class Pool:
    """A set of decoder processes, each fed by a thread of this process."""

    def __init__(self, size: int, descriptor: int) -> None:
        """The workers inherit the open trace file, `descriptor`."""
        self._threads = ThreadPoolExecutor(size, thread_name_prefix="trace-reader")
        self._workers = [_DecoderProcess(descriptor) for _ in range(size)]
        self._idle: SimpleQueue[_DecoderProcess] = SimpleQueue()
        for worker in self._workers:
            self._idle.put(worker)

    def submit(self, text: Text, last: bool) -> Future[Batch]:
        return self._threads.submit(self._read, text, last)

    def _read(self, text: Text, last: bool) -> Batch:
        worker = self._idle.get()
        try:
            return worker.read(text, last)
        finally:
            self._idle.put(worker)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(cancel_futures=True)
        for worker in self._workers:
            worker.close()


class _DecoderProcess:
    """One decoder process. If it cannot start, or dies, its slices are decoded in this process."""

    def __init__(self, descriptor: int) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        with suppress(OSError):
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                pass_fds=[descriptor],
                env=os.environ | {"PYTHONPATH": _import_root(), **_WORKER_ENVIRONMENT},
                start_new_session=True,  # Keeps Ctrl+C from it. It exits when its pipe closes.
            )
            if sys.platform == "linux" and self._process.stdin:
                fcntl.fcntl(self._process.stdin, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)

    def read(self, text: Text, last: bool) -> Batch:
        if self._process and self._process.stdin and self._process.stdout:
            try:
                pickle.dump((text, last), self._process.stdin, pickle.HIGHEST_PROTOCOL)
                self._process.stdin.flush()
                answer: Batch | Exception = pickle.load(self._process.stdout)
            except (OSError, EOFError, pickle.UnpicklingError):
                self.close()
            else:
                if isinstance(answer, Exception):
                    raise answer
                return answer
        return read_batch(bytes(text), last, not last)

    def close(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(OSError), process:
                process.kill()


def _import_root() -> str:
    """A PYTHONPATH under which a worker imports the same copy of this package as we did."""
    package = sys.modules[__name__.partition(".")[0]].__path__[0]
    roots = [package.rpartition(os.sep)[0], os.environ.get("PYTHONPATH", "")]
    return os.pathsep.join(filter(None, roots))


def _serve() -> None:
    gc.freeze()  # Collections then skip all that was imported.
    while True:
        try:
            text, last = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        answer: Batch | Exception
        try:
            answer = read_batch(bytes(text), last, not last)
        except (EndsInsideEvent, InputError) as error:
            answer = error
        pickle.dump(answer, sys.stdout.buffer, pickle.HIGHEST_PROTOCOL)
        sys.stdout.buffer.flush()


if __name__ == "__main__":
    _serve()
