"""The task itself: timing every step, and now and then running a profile or tracing memory."""

import time
from collections import deque

from compiletui.profiling.capture.engine.steps import Steps
from compiletui.profiling.capture.targets.script.stacks.sampler import time_queued_ns
from compiletui.profiling.capture.targets.script.steps.watcher import Watcher
from compiletui.profiling.capture.tasks.watch.failure import FailureLog
from compiletui.profiling.capture.tasks.watch.growth import GrowthWatch
from compiletui.profiling.capture.tasks.watch.profile import AskedProfile
from compiletui.profiling.capture.tasks.watch.rank import EndedSteps, KnownStep, LiveRank
from compiletui.profiling.capture.tasks.watch.readings import MemoryMeter
from compiletui.profiling.records.watch.events import MemoryPlace

_STRETCH_NS = 10**9
_TIMED_STRETCHES = 5
"""A profile's step time is that of the last few stretches, which ran without the profiler."""
_FEWEST_TIMED_STEPS = 4


class StepWatch:
    """Follows one series of steps."""

    def __init__(
        self, rank: LiveRank, step: KnownStep, watcher: Watcher, failures: FailureLog
    ) -> None:
        self._rank, self._step, self._watcher, self._failures = rank, step, watcher, failures
        self._meter = MemoryMeter(step.device)
        self._on_gpu = GrowthWatch(MemoryPlace.GPU, step.device, rank.places)
        self._on_host = GrowthWatch(MemoryPlace.HOST, step.device, rank.places)
        self._timed: deque[EndedSteps] = deque(maxlen=_TIMED_STRETCHES)
        rank.open_steps = EndedSteps(step.series, rank.steps)
        self._queued_ns = time_queued_ns()
        self._began_ns = time.perf_counter_ns()
        self.profile: AskedProfile | None = None
        rank.wait_ns = rank.calls = rank.recompiles = 0
        rank.compile_s = 0.0
        failures.note_good_step()

    def run(self) -> Steps[None]:
        """Resume it at the end of each step. If it has raised, it can be begun again."""
        rank = self._rank
        self.end_stretch()
        rank.open_steps = EndedSteps(self._step.series, rank.steps)
        self._began_ns = time.perf_counter_ns()
        while True:
            due_ns = self._began_ns + _STRETCH_NS
            while True:
                yield
                self._count_step()
                if self._began_ns >= due_ns or (rank.request and self._is_profile_due()):
                    break
            ended = self.end_stretch()
            if rank.request and self._is_profile_due():
                self.profile = AskedProfile(rank, rank.request, self._watcher, list(self._timed))
                rank.request = None
                yield from self._disturbing(self.profile.take())
                self.profile = None
            elif ended:
                yield from self._look_for_growth(ended)

    def end_stretch(self) -> EndedSteps | None:
        """Hands the steps so far to our thread."""
        rank, ended = self._rank, self._rank.open_steps
        if not ended.times_us:
            return None
        rank.open_steps = EndedSteps(ended.series, ended.first_step + len(ended.times_us))
        ended.ended = time.time() - (time.perf_counter_ns() - self._began_ns) / 1e9
        ended.recompiles, rank.recompiles = rank.recompiles, 0
        ended.compile_us, rank.compile_s = rank.compile_s * 1e6, 0.0
        before_ns, self._queued_ns = self._queued_ns, time_queued_ns()
        ended.queued_us = max(self._queued_ns - before_ns, 0) / 1e3
        with rank.log.guarded("memory"):
            ended.memory = self._meter.read()
        if not (ended.disturbed or ended.compile_us):
            self._timed.append(ended)
        self._failures.note_good_step()
        rank.ended_steps.append(ended)
        return ended

    def _count_step(self) -> None:
        rank, steps, now_ns = self._rank, self._rank.open_steps, time.perf_counter_ns()
        steps.waits_us.append(rank.wait_ns / 1e3)
        steps.calls.append(rank.calls)
        steps.times_us.append((now_ns - self._began_ns) / 1e3)
        self._began_ns, rank.wait_ns, rank.calls = now_ns, 0, 0

    def _is_profile_due(self) -> bool:
        request = self._rank.request
        is_timed = sum(len(each.times_us) for each in self._timed) >= _FEWEST_TIMED_STEPS
        return is_timed and request is not None and self._rank.steps >= request.first_step

    def _look_for_growth(self, ended: EndedSteps) -> Steps[None]:
        rank = self._rank
        with rank.log.guarded("memory growth"):
            for watch, size in (
                (self._on_host, ended.memory.host),
                (self._on_gpu, ended.memory.allocated),
            ):
                if size is None:
                    continue
                trace = watch.note(rank.steps, size)
                if trace:
                    rank.log.add("growth", trace)
                if watch.wants_stacks:
                    yield from self._disturbing(watch.trace_allocations())

    def _disturbing(self, work: Steps[None]) -> Steps[None]:
        """Runs it over some steps. Its last part falls in the step after those."""
        try:
            is_working = True
            while is_working:
                self._rank.open_steps.disturbed = True
                is_working = self._resume(work)
                yield
                self._count_step()
        finally:
            work.close()
        self.end_stretch()

    def _resume(self, work: Steps[None]) -> bool:
        self._rank.is_our_turn = True
        try:
            with self._watcher.paused():
                return next(work, False) is None
        finally:
            self._rank.is_our_turn = False
