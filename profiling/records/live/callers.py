"""The callers that hold a GPU, and do nothing on it while they wait for a run.

A notebook that has used CUDA stays on the driver's list of processes. Without this, each of its
runs would be doubted for having shared the GPU.
"""

import contextlib
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from compiletui.errors import InputError
from compiletui.profiling import locking


@contextlib.contextmanager
def waiting(cache: Path) -> Iterator[None]:
    """Lists this process. If that cannot be done, the run only gets a needless warning."""
    folder = cache / "waiting"
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, InputError):
            folder.mkdir(parents=True, exist_ok=True)
            mark = stack.enter_context(tempfile.NamedTemporaryFile(dir=folder, prefix=_prefix()))
            locking.lock(stack.enter_context(locking.open_lock(Path(mark.name))))
        yield


def waiting_processes(cache: Path) -> set[int]:
    """Those on this machine. One that was killed has left its file, but no lock."""
    marks = (cache / "waiting").glob(f"*@{os.uname().nodename}@*")
    return {int(mark.name.partition("@")[0]) for mark in marks if locking.is_locked(mark)}


def _prefix() -> str:
    return f"{os.getpid()}@{os.uname().nodename}@"
