"""Our thread in a rank's process. It samples the job, and writes all the rank's files.

So a disk that is slow, hangs or is full holds up this thread alone.
"""

import contextlib
import os
import threading
import time
from collections import Counter
from dataclasses import replace
from typing import BinaryIO

from compiletui import machine
from compiletui.errors import InputError
from compiletui.profiling import locking
from compiletui.profiling.capture import failures
from compiletui.profiling.capture.device.environment import environment, gpus
from compiletui.profiling.capture.device.nvml import Monitor
from compiletui.profiling.capture.targets.script.stacks import sampler, slow
from compiletui.profiling.capture.tasks.watch.rank import EndedSteps, KnownStep, LiveRank
from compiletui.profiling.capture.tasks.watch.standstills import StandstillWatch
from compiletui.profiling.capture.tasks.watch.workers import WorkerReports
from compiletui.profiling.records import codec
from compiletui.profiling.records.compilation import StackFrame
from compiletui.profiling.records.labels import Texts
from compiletui.profiling.records.watch.events import RankEvents
from compiletui.profiling.records.watch.folder import NODE_VARIABLE
from compiletui.profiling.records.watch.history import HistoryWriter
from compiletui.profiling.records.watch.status import RankStatus
from compiletui.profiling.records.watch.stretches import stretch_of

_BEAT_S = 1.0
_SLOW_FIGURES_S = 5.0
_CLAIM_S = 2.0
_LAST_WRITE_S = 10.0


class RankObserver:
    """It starts at once. Only one process saves each rank, and any other waits for it."""

    def __init__(self, rank: LiveRank) -> None:
        self._rank, self._started = rank, time.time()
        self._stopped = threading.Event()
        self._lock: BinaryIO | None = None
        self.error: tuple[str, tuple[StackFrame, ...]] | None = None
        self._thread = slow.start_thread(self._run)

    def stop(self) -> None:
        self._stopped.set()
        self._thread.join(_LAST_WRITE_S)

    def drop_in_child(self) -> None:
        """A forked child must not keep the rank locked after the rank has ended."""
        if self._lock:
            self._lock.close()

    def _run(self) -> None:
        try:
            self._observe()
        except Exception as error:
            # Nothing of ours may appear in the job's output.
            with contextlib.suppress(OSError):
                problem = f"the job could not be watched: {failures.cause(error)}\n"
                codec.write_atomically(self._rank.folder.problem, problem.encode())

    def _observe(self) -> None:
        rank = self._rank
        rank.places.read_own_files()
        while not self._claim():
            if self._stopped.wait(_CLAIM_S):
                return
        files = _RankWriter(rank, self._started)
        with rank.log.guarded("history"):
            files.save()
        for elapsed_us in slow.moments(self._stopped):
            try:
                files.sample(elapsed_us)
            except Exception as error:
                rank.log.note_failure(error, "stacks")
            if files.is_due():
                with rank.log.guarded("history"):
                    files.save()
        files.finish(self.error)

    def _claim(self) -> bool:
        folder = self._rank.folder.rank(self._rank.number)
        with contextlib.suppress(OSError, InputError):
            folder.path.parent.mkdir(exist_ok=True)
            folder.path.mkdir(exist_ok=True)
            self._lock = locking.open_lock(folder.lock)
            if locking.try_lock(self._lock):
                return True
            self._lock.close()
        return False


class _RankWriter:
    def __init__(self, rank: LiveRank, started: float) -> None:
        self._rank, self._folder = rank, rank.folder.rank(rank.number)
        self._history = HistoryWriter(self._folder.history)
        earlier = self._history.stretches
        self._first_series = earlier[-1].series + 1 if earlier else 0
        self._earlier_texts, self._earlier_events = Texts(), RankEvents()
        with contextlib.suppress(InputError):
            self._earlier_texts = self._folder.texts.read() or Texts()
            self._earlier_events = self._folder.events.read() or RankEvents()
        self._workers = WorkerReports(rank, self._history.key_of)
        self._standstills = StandstillWatch(rank, self._workers)
        node = os.environ.get(NODE_VARIABLE, "")
        self._status = RankStatus(
            rank.number, rank.size, started, started, node=node, pid=os.getpid()
        )
        self._samples = Counter[tuple[int, sampler.SampleKey]]()
        """Microseconds, by the step's number."""
        self._keys: dict[sampler.SampleKey, str] = {}
        self._step: KnownStep | None = None
        self._monitor: Monitor | None = None
        self._host_available: int | None = None
        self._next_beat = self._next_figures = 0.0
        self._saved_changes, self._saved_files, self._asked = -1, 0, 0

    def sample(self, elapsed_us: float) -> None:
        rank = self._rank
        if rank.step and not rank.is_our_turn:
            key = sampler.key_of(slow.running_frames().get(rank.thread))
            self._samples[rank.steps, key] += round(elapsed_us)
        self._standstills.look(elapsed_us / 1e6)

    def is_due(self) -> bool:
        return bool(self._rank.ended_steps) or time.monotonic() > self._next_beat

    def save(self) -> None:
        rank = self._rank
        # Stretches end a second apart, and each brings a beat with it.
        self._next_beat = time.monotonic() + 1.3 * _BEAT_S
        if rank.step and rank.step is not self._step:
            self._begin_series(rank.step)
        if time.monotonic() > self._next_figures:
            self._read_slow_figures()
        self._workers.read()
        open_steps = rank.open_steps
        while rank.ended_steps:
            ended = rank.ended_steps.popleft()
            self._add(ended, ended.ended)
        if self._standstills.open:
            self._add(open_steps, self._standstills.open.since)
        self._status = replace(self._status, beat=time.time(), steps=rank.steps)
        for write in (self._history.save, self._save_texts, self._save_events, self._save_status):
            with contextlib.suppress(OSError, InputError):
                write()
        with contextlib.suppress(OSError, InputError):
            self._hear_request()

    def finish(self, error: tuple[str, tuple[StackFrame, ...]] | None) -> None:
        self._status = replace(self._status, ended=time.time())
        if error:
            self._status = replace(self._status, error=error[0], error_stack=error[1])
        else:
            self._standstills.end()
        self.save()

    def _begin_series(self, step: KnownStep) -> None:
        self._step = step
        self._status = replace(self._status, description=step.description, device=str(step.device))
        with self._rank.log.guarded("devices"):
            self._monitor = Monitor(step.device, "")
            if self._rank.number == 0:
                found = environment(gpus() if step.device.type == "cuda" else [])
                self._rank.folder.run.environment.write(found)

    def _read_slow_figures(self) -> None:
        self._next_figures = time.monotonic() + _SLOW_FIGURES_S
        self._host_available = machine.free_memory()
        if self._monitor:
            self._status = replace(self._status, gpu_busy=self._monitor.busy_share())

    def _add(self, ended: EndedSteps, ended_at: float) -> None:
        new = slice(ended.taken, len(ended.times_us))
        steps = range(ended.first_step + new.start, ended.first_step + new.stop)
        if not steps:
            return
        ended.taken = new.stop
        main_us, sites = self._take_samples(steps)
        memory = replace(
            ended.memory, workers=self._workers.size(), host_available=self._host_available
        )
        columns = ended.times_us[new], ended.waits_us[new], ended.calls[new]
        timed = stretch_of(steps.start, ended_at, *columns, sites)
        stretch = replace(
            timed,
            memory=memory,
            least_memory=memory,
            recompiles=ended.recompiles,
            compile_us=ended.compile_us,
            queued_us=ended.queued_us,
            main_us=main_us,
            workers_us=self._workers.take_times_us(),
            disturbed=ended.disturbed,
            series=self._first_series + ended.series,
        )
        self._history.add(stretch)
        self._standstills.usual_step_s = min(ended.times_us) / 1e6
        self._status = replace(self._status, stepped=ended_at)

    def _take_samples(self, steps: range) -> tuple[dict[str, float], dict[int, str]]:
        """The time at each site in these steps, and each step's main site."""
        main_us: dict[str, float] = {}
        sites: dict[int, str] = {}
        for (step, key), us in reversed(self._samples.most_common()):
            if step in steps:
                name = sites[step] = self._key_of(key)
                main_us[name] = main_us.get(name, 0.0) + us
            if not steps.stop <= step <= self._rank.steps:
                del self._samples[step, key]
        return main_us, sites

    def _key_of(self, key: sampler.SampleKey) -> str:
        if key not in self._keys:
            self._keys[key] = self._history.key_of(self._rank.places.site(key))
        return self._keys[key]

    def _save_status(self) -> None:
        self._folder.status.write(self._status)

    def _save_events(self) -> None:
        log = self._rank.log
        changes = log.changes
        if changes != self._saved_changes:
            # Of a process before this one, only how it ran out of memory still matters.
            events = log.events
            failed = (*self._earlier_events.memory_failures[-1:], *events.memory_failures)
            self._folder.events.write(replace(events, memory_failures=failed))
            self._saved_changes = changes

    def _save_texts(self) -> None:
        places = self._rank.places
        count = len(places.named)
        if count != self._saved_files:
            self._folder.texts.write(Texts(self._earlier_texts.sources | places.texts().sources))
            self._saved_files = count

    def _hear_request(self) -> None:
        rank, file = self._rank, self._rank.folder.request
        if file.path.lstat().st_uid != rank.folder.run.path.stat().st_uid:
            return
        request = file.read()
        if request and request.number > self._asked:
            self._asked = request.number
            if not rank.folder.answer(request.number, rank.number).path.exists():
                rank.request = request
