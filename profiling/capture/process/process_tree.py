"""A process's descendants, whatever process groups and sessions they have moved to."""

import contextlib
import ctypes
import os
import signal
import time
from collections import defaultdict
from collections.abc import Collection, Iterable
from pathlib import Path

_PR_SET_CHILD_SUBREAPER = 36
_STAT_BYTES = 1024
_SRUN_S = 10
_LONGEST_WAIT_S = 30
"""A process frees its GPU memory as it exits, which can take seconds."""


def adopt_orphans() -> None:
    """Makes a descendant whose parent exits our own child, so that `descendants` still finds it."""
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)


def is_alive(pid: int) -> bool:
    """Whether the process still runs. A zombie does not."""
    return _stat(pid)[0] not in "ZX"


def descendants(root: int, spared: Collection[int] = ()) -> list[int]:
    """Parents come first. The `spared` processes are left out, with all that is below them."""
    children = defaultdict(list)
    for pid in [int(entry.name) for entry in os.scandir("/proc") if entry.name.isdigit()]:
        if pid not in spared:
            children[_stat(pid)[1]].append(pid)
    found = children[root]
    for pid in found:
        found += children[pid]
    return found


def stopped_holders(prefix: str) -> set[int]:
    """The stopped processes that have opened a file whose path begins so, and not inherited it."""
    parents = {}
    for process in Path("/proc").glob("[0-9]*"):
        state, parent = _stat(int(process.name))
        with contextlib.suppress(OSError):
            files = (str(each.readlink()) for each in (process / "fd").iterdir())
            if state == "T" and any(file.startswith(prefix) for file in files):
                parents[int(process.name)] = parent
    return {pid for pid, parent in parents.items() if parent not in parents}


def freeze(root: int, spared: Collection[int] = ()) -> list[int]:
    """Stops the descendants, and any that they start meanwhile. Returns them, parents first."""
    frozen: list[int] = []
    while True:
        running = [pid for pid in descendants(root, spared) if pid not in frozen]
        if not running:
            return frozen
        send(running, signal.SIGSTOP)
        frozen += running


def kill_descendants(spared: Collection[int] = ()) -> None:
    """Freezes all of ours before killing any, so that none can react to another's end."""
    frozen = freeze(os.getpid(), spared)
    sruns = list(filter(_is_srun, frozen))
    if sruns:
        _end_slurm_steps(sruns)
        frozen = freeze(os.getpid(), spared)
    send(frozen, signal.SIGKILL)
    deadline = time.monotonic() + _LONGEST_WAIT_S
    for pid in frozen:
        while not _has_gone(pid) and time.monotonic() < deadline:
            time.sleep(0.002)


def proportional_bytes(pid: int) -> int:
    """Its memory, with each shared page divided among the processes that share it."""
    with contextlib.suppress(OSError):
        for line in Path(f"/proc/{pid}/smaps_rollup").read_text().splitlines():
            if line.startswith("Pss:"):
                return int(line.split()[1]) * 1024
    return 0


def send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


def _is_srun(pid: int) -> bool:
    """It may also be a script of that name, as some clusters wrap it in."""
    try:
        words = Path(f"/proc/{pid}/cmdline").read_bytes().split(b"\0")
        name = Path(f"/proc/{pid}/comm").read_bytes().strip()
    except OSError:
        return False
    is_script = len(words) > 1 and words[1].endswith(b"/srun")
    return name == b"srun" or is_script


def _end_slurm_steps(sruns: Collection[int]) -> None:
    """A step's tasks are Slurm's children, and only srun can have them killed.

    It does so on SIGTERM. On SIGKILL it relies on a helper, which we would have killed with it.
    """
    send(sruns, signal.SIGTERM)
    for srun in sruns:
        send([*descendants(srun), srun], signal.SIGCONT)
    deadline = time.monotonic() + _SRUN_S
    while any(map(is_alive, sruns)) and time.monotonic() < deadline:
        time.sleep(0.01)


def _has_gone(pid: int) -> bool:
    """A child of ours is reaped, which is possible only once its last thread has ended."""
    try:
        return os.waitpid(pid, os.WNOHANG)[0] != 0
    except ChildProcessError:
        return not is_alive(pid)


def _stat(pid: int) -> tuple[str, int]:
    """The process's state letter and its parent. A pause reads this twice for every process."""
    try:
        descriptor = os.open(f"/proc/{pid}/stat", os.O_RDONLY)
        try:
            line = os.read(descriptor, _STAT_BYTES)
        finally:
            os.close(descriptor)
        state, parent, _ = line.rpartition(b")")[2].split(maxsplit=2)
    except (OSError, ValueError):
        return "X", 0
    return state.decode(), int(parent)
