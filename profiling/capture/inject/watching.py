"""A process of a watched job. Whatever goes wrong in here, the job goes on."""

import atexit
import contextlib
import os
import sys
import threading
from pathlib import Path
from types import TracebackType
from typing import Any

import torch
import torch.distributed as dist

from compiletui.profiling.capture import failures, sources
from compiletui.profiling.capture.engine.ranks import is_in_a_job
from compiletui.profiling.capture.engine.steps import Steps
from compiletui.profiling.capture.hooks import live
from compiletui.profiling.capture.targets.script.steps.finder import Callee
from compiletui.profiling.capture.targets.script.steps.lasting import LastingWatcher
from compiletui.profiling.capture.tasks.watch import places, readings, workers
from compiletui.profiling.capture.tasks.watch.failure import FailureLog
from compiletui.profiling.capture.tasks.watch.observer import RankObserver
from compiletui.profiling.capture.tasks.watch.rank import KnownStep, LiveRank
from compiletui.profiling.capture.tasks.watch.steps import StepWatch
from compiletui.profiling.records.layout import RunFolder
from compiletui.profiling.records.measurements import LoaderSettings
from compiletui.profiling.records.watch.folder import RUN_VARIABLE, WatchFolder


def attach() -> None:
    """Call it just after torch is imported."""
    run = RunFolder(Path(os.environ[RUN_VARIABLE]))
    plan = run.plan.read()
    if plan and plan.watched:
        WatchedProcess(WatchFolder(run), plan.watched.step_at).install()


class WatchedProcess:
    """Listens to one process's watcher, and runs the task once the step is known."""

    def __init__(self, folder: WatchFolder, step_at: str | None) -> None:
        self._rank = LiveRank(folder)
        self._watcher = LastingWatcher(step_at, self)
        self._failures = FailureLog(self._rank)
        self._observer: RankObserver | None = None
        self._steps: StepWatch | None = None
        self._task: Steps[None] | None = None
        self._left = False

    def install(self) -> None:
        self._watcher.install()
        self._rank.compiler.install()
        with self._rank.log.guarded("workers"):
            workers.watch(self._rank, self._leave)
        os.register_at_fork(after_in_child=self._after_fork)
        atexit.register(self._at_exit)
        show_error = sys.excepthook

        def note_and_show(
            kind: type[BaseException], error: BaseException, stack: TracebackType | None
        ) -> None:
            try:
                self._note_error(error, is_fatal=True)
            finally:
                show_error(kind, error, stack)

        sys.excepthook = note_and_show

    def progressed(self) -> None:
        self._rank.progress += 1
        if self._task is None:
            with self._rank.log.guarded("steps"):
                self._while_searching()

    def step_ended(self) -> None:
        rank = self._rank
        rank.steps += 1
        rank.progress += 1
        try:
            if not self._watcher.settle():
                self._end_series()
                rank.steps = self._steps_so_far()
            elif self._task is None:
                self._begin_series()
            elif next(self._task, False) is False and self._steps:
                # An exception has passed through it, such as a Ctrl-C that the script caught.
                self._task = self._steps.run()
                next(self._task)
        except Exception as error:
            rank.log.note_failure(error, "steps")

    def called(self, callee: Callee, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._rank.calls += 1
        self._rank.progress += 1
        try:
            self._failures.note_call(callee, args, kwargs)
        except Exception as error:
            self._rank.log.note_failure(error, "shapes")

    def loading(self, iterator: Any) -> contextlib.AbstractContextManager[object]:
        if threading.get_ident() == self._rank.thread:
            self.progressed()
        return contextlib.nullcontext()

    def loaded(self, iterator: Any, wait_ns: int) -> None:
        rank = self._rank
        if threading.get_ident() != rank.thread:
            return
        rank.wait_ns += wait_ns
        rank.progress += 1
        if self._steps and self._steps.profile:
            with rank.log.guarded("the loader"):
                state, line = live.loader_state(iterator), sources.calling_line()
                rank.places.note(line.file or "")
                rank.loader = LoaderSettings(state.workers, state.pin_memory, line.file, line.line)

    def failed(self, error: BaseException) -> None:
        self._note_error(error, is_fatal=False)

    def profiler_starting(self) -> None:
        if self._steps and self._steps.profile:
            with self._rank.log.guarded("profiles"), self._watcher.paused():
                self._steps.profile.give_way()

    def capture_starting(self) -> None:
        self.profiler_starting()

    def _while_searching(self) -> None:
        if torch.utils.data.get_worker_info() is not None:
            self._leave()
            return
        self._failures.observe_allocator()
        if is_in_a_job():
            self._start_observer()
        if self._watcher.finder.misses_step_at:
            name = self._watcher.finder.step_at
            message = f"the script trains but has never called {name}, so --step-at is ignored"
            self._rank.log.warn("step-at-unused", message)
            self._watcher.forget_step_at()

    def _begin_series(self) -> None:
        rank, watcher = self._rank, self._watcher
        series = rank.step.series + 1 if rank.step else 0
        description = watcher.finder.describe(watcher.backward_passes)
        rank.note_stepping_thread()
        rank.steps = self._steps_so_far()
        rank.step = KnownStep(series, description, watcher.trains, readings.busiest_device())
        self._start_observer()
        self._steps = StepWatch(rank, rank.step, watcher, self._failures)
        self._task = self._steps.run()
        next(self._task)

    def _steps_so_far(self) -> int:
        """An optimizer ends a step, while a call begins one."""
        finder = self._watcher.finder
        return finder.steps - (not isinstance(finder.trigger, torch.optim.Optimizer))

    def _end_series(self) -> None:
        steps, task = self._steps, self._task
        self._steps = self._task = None
        if steps and task:
            with self._watcher.paused():
                task.close()
            steps.end_stretch()

    def _start_observer(self) -> None:
        if self._observer or self._left:
            return
        if is_in_a_job():
            self._rank.number, self._rank.size = dist.get_rank(), dist.get_world_size()
        self._observer = RankObserver(self._rank)

    def _note_error(self, error: BaseException, is_fatal: bool) -> None:
        if self._left:
            return
        with self._rank.log.guarded("errors"):
            if self._failures.note_error(error, is_fatal):
                self._start_observer()
            if is_fatal and self._observer:
                stack = self._rank.places.stack(places.frames_of(error))
                self._observer.error = failures.cause(error), stack

    def _leave(self) -> None:
        self._left = True
        self._watcher.leave()

    def _after_fork(self) -> None:
        """A child that is forked before any step may be a rank. A later one is a helper."""
        self._rank.note_stepping_thread()
        if self._observer:
            self._observer.drop_in_child()
            self._leave()

    def _at_exit(self) -> None:
        if self._left or self._observer is None:
            return
        with self._rank.log.guarded("steps"):
            self._failures.note_exit()
            self._end_series()
        self._leave()
        self._observer.stop()
