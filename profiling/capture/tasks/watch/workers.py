"""Sampling a loader's workers, which report to their rank.

They append lines to a deleted file that the rank holds open, which they reach through `/proc`. So
a hundred workers put no load on the run's disk, and leave nothing behind. A line is a letter, a
number and a record: `S` microseconds and a site, `M` bytes and a process id, `T` a process id and
its stack, or `G` 0 and a trace of growing memory.
"""

import contextlib
import multiprocessing
import os
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import torch

from compiletui.profiling.capture.hooks.watching import training
from compiletui.profiling.capture.targets.script.stacks import sampler, slow
from compiletui.profiling.capture.tasks.watch import readings
from compiletui.profiling.capture.tasks.watch.growth import GrowthWatch
from compiletui.profiling.capture.tasks.watch.places import frames_to
from compiletui.profiling.capture.tasks.watch.rank import LiveRank
from compiletui.profiling.records import codec
from compiletui.profiling.records.watch.events import GrowthTrace, MemoryPlace, ThreadStack
from compiletui.profiling.records.watch.stretches import SampledSite

_NAME = "compiletui-workers-"
_MOST_BYTES = 2**20
_REPORT_S = 1.0
_FIRST_REPORT_S = 0.3
_STACK_LASTS_S = 3.0


def watch(rank: LiveRank, in_worker: Callable[[], None]) -> None:
    """Call it before any worker starts. Each calls `in_worker` before its first batch."""
    watches: dict[int, _WorkerWatch] = {}

    def fetching() -> contextlib.AbstractContextManager[None]:
        if os.getpid() not in watches:
            worker = torch.utils.data.get_worker_info()
            assert worker is not None
            in_worker()
            watches[os.getpid()] = _WorkerWatch(worker.id, worker.dataset, rank)
        return watches[os.getpid()].fetching()

    training.surround_workers_fetching(fetching)


class _WorkerWatch:
    def __init__(self, number: int, dataset: object, rank: LiveRank) -> None:
        self._name, self._thread = f"worker {number}", threading.get_ident()
        self._places, self._log = rank.places, rank.log
        self._growth = GrowthWatch(MemoryPlace.WORKERS, torch.device("cpu"), rank.places, dataset)
        self._fetching_since: float | None = None
        self._times_us = Counter[sampler.SampleKey]()
        self._sites: dict[sampler.SampleKey, bytes] = {}
        self._traces: list[GrowthTrace] = []
        self._memory, self._batches = readings.WorkerMemory(), 0
        self._unseen_size: int | None = None
        self._file: int | None = None
        with self._log.guarded("workers"):
            slow.start_thread(self._run)

    @contextlib.contextmanager
    def fetching(self) -> Iterator[None]:
        size, self._unseen_size = self._unseen_size, None
        if size:
            with self._log.guarded("workers"):
                trace = self._growth.note(self._batches, size)
                if trace:
                    self._traces.append(trace)
        self._batches += 1
        self._fetching_since = time.monotonic()
        try:
            yield
        finally:
            self._fetching_since = None

    def _run(self) -> None:
        due = time.monotonic() + _FIRST_REPORT_S
        with self._log.guarded("workers"):
            for elapsed_us in slow.moments(threading.Event()):
                if self._fetching_since is not None:
                    key = sampler.key_of(slow.running_frames().get(self._thread))
                    self._times_us[key] += round(elapsed_us)
                if time.monotonic() > due:
                    due = time.monotonic() + _REPORT_S
                    self._send(b"".join(self._lines()))

    def _lines(self) -> Iterator[bytes]:
        while self._times_us:
            key, us = self._times_us.popitem()
            if key not in self._sites:
                self._sites[key] = codec.encode(self._places.site(key))
            yield b"S %d %s" % (us, self._sites[key])
        size = self._unseen_size = self._memory.read()
        yield b"M %d %d\n" % (size, os.getpid())
        now, since = time.monotonic(), self._fetching_since
        if since is not None and now - since > _REPORT_S:
            frames = frames_to(slow.running_frames().get(self._thread))
            names = [frame.f_code.co_name for frame, _ in frames]
            first = names.index("_worker_loop") if "_worker_loop" in names else 0
            stack = ThreadStack(self._name, self._places.stack(frames[first:]))
            yield b"T %d %s" % (os.getpid(), codec.encode(stack))
        while self._traces:
            yield b"G 0 " + codec.encode(self._traces.pop())

    def _send(self, lines: bytes) -> None:
        with contextlib.suppress(OSError):
            self._file = self._file or _open_ranks_file()
            if self._file and os.fstat(self._file).st_size < _MOST_BYTES:
                os.write(self._file, lines)


def _open_ranks_file() -> int | None:
    """It exists only once the rank is being saved. Other descriptors are never opened."""
    parent = multiprocessing.parent_process()
    for path in Path(f"/proc/{parent.pid if parent else os.getppid()}/fd").iterdir():
        with contextlib.suppress(OSError):
            if path.readlink().name.startswith(_NAME):
                return os.open(path, os.O_WRONLY | os.O_APPEND)
    return None


def _create_ranks_file() -> int:
    """In memory if it can be. Conda's builds of Python have no `os.memfd_create`."""
    try:
        file, name = tempfile.mkstemp(prefix=_NAME, dir="/dev/shm")
    except OSError:
        file, name = tempfile.mkstemp(prefix=_NAME)
    Path(name).unlink()
    return file


class WorkerReports:
    """The rank's end of it."""

    def __init__(self, rank: LiveRank, key_of: Callable[[SampledSite], str]) -> None:
        self._rank, self._key_of = rank, key_of
        self._file: int | None = None
        with rank.log.guarded("workers"):
            self._file = _create_ranks_file()
        self._keys: dict[bytes, str] = {}
        self._times_us: dict[str, float] = {}
        self._sizes: dict[int, int] = {}
        self._stacks: dict[int, tuple[float, ThreadStack]] = {}

    def read(self) -> None:
        """A line that comes between the reading and the emptying is lost, which is rare."""
        if self._file is None:
            return
        data = os.pread(self._file, os.fstat(self._file).st_size, 0)
        if data:
            os.ftruncate(self._file, 0)
        for line in data.splitlines():
            with contextlib.suppress(ValueError):
                kind, number, record = line.split(b" ", 2)
                self._take(kind, int(number), record)
        for pid in [pid for pid in self._sizes if not _is_alive(pid)]:
            del self._sizes[pid]
            self._stacks.pop(pid, None)

    def take_times_us(self) -> dict[str, float]:
        times_us, self._times_us = self._times_us, {}
        return times_us

    def size(self) -> int | None:
        return sum(self._sizes.values()) or None

    def stacks(self) -> tuple[ThreadStack, ...]:
        oldest = time.monotonic() - _STACK_LASTS_S
        return tuple(stack for seen, stack in self._stacks.values() if seen > oldest)

    def _take(self, kind: bytes, number: int, record: bytes) -> None:
        places = self._rank.places
        if kind == b"S":
            if record not in self._keys:
                site = codec.decode(SampledSite, record)
                self._keys[record] = self._key_of(site)
                places.note(site.own.file if site.own else "")
            key = self._keys[record]
            self._times_us[key] = self._times_us.get(key, 0.0) + number
        elif kind == b"M":
            self._sizes[int(record)] = number
        elif kind == b"T":
            self._stacks[number] = time.monotonic(), codec.decode(ThreadStack, record)
        elif kind == b"G":
            trace = codec.decode(GrowthTrace, record)
            self._rank.log.add("growth", replace(trace, first_step=self._rank.steps))


def _is_alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True
