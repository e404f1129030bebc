"""A process that records its trajectory, so that it can be compared with another version's."""

import time
from collections.abc import Callable
from dataclasses import replace

import torch
import torch.distributed as dist

from compiletui.profiling.capture.engine.ranks import is_in_a_job
from compiletui.profiling.capture.inject.attached import AttachedProcess
from compiletui.profiling.capture.targets.script.trajectory.observing import TrajectoryHooks
from compiletui.profiling.capture.targets.script.trajectory.recording import TrajectoryRecorder
from compiletui.profiling.records.compilation import CompileEvent
from compiletui.profiling.records.launch import LaunchFolder
from compiletui.profiling.records.state import Status
from compiletui.profiling.records.versions.trajectory import TrajectoryOrder

_Events = Callable[[], tuple[CompileEvent, ...]]


class ComparingProcess(AttachedProcess):
    """It never waits for another rank. Once done, it runs on until the supervisor stops the job."""

    def __init__(self, launch: LaunchFolder, order: TrajectoryOrder) -> None:
        super().__init__(launch)
        self._recorder = TrajectoryRecorder(order)
        self._watches_compiler = order.watches_compiler
        self._compile_events: _Events | None = None

    def install(self) -> None:
        TrajectoryHooks(self._recorder, self._pass_on).install()
        super().install()

    def _pass_on(self, event: Callable[[], None]) -> None:
        if torch.utils.data.get_worker_info() is not None:
            self._leave()
        if self._left:
            return
        self._reporter.progressed()
        if self._reporter.report.status is Status.OK:
            return
        try:
            self._report_rank()
            if self._watches_compiler and self._compile_events is None:
                self._compile_events = _watch_compiler()
            event()
            self._reporter.steps = self._recorder.steps
            if self._recorder.is_complete and self._save(has_ended=False):
                self._reporter.update(status=Status.OK)
        except Exception as error:
            self._give_up(error)

    def _report_rank(self) -> None:
        report = self._reporter.report
        if is_in_a_job() and report.ranks != dist.get_world_size():
            self._reporter.update(rank=dist.get_rank(), ranks=dist.get_world_size())
        if self._reporter.report.rank is None and self._recorder.steps:
            self._reporter.update(rank=0)
        if not report.phase:
            self._reporter.update(phase="checking")

    def _save(self, has_ended: bool) -> bool:
        rank = self._reporter.report.rank or 0
        if not self._claims(rank):
            return False
        trajectory = self._recorder.trajectory(has_ended)
        if self._compile_events:
            trajectory = replace(trajectory, compile_events=self._compile_events())
        self._launch.trajectory(rank).write(trajectory)
        self._reporter.update(rank=rank)
        return True

    def _leave(self) -> None:
        self._left = True

    def _after_fork(self) -> None:
        if self._recorder.steps:
            self._leave()
        super()._after_fork()

    def _at_exit(self) -> None:
        report = self._reporter.report
        if not self._left and report.phase and report.status is Status.RUNNING:
            self._save(has_ended=True)
        super()._at_exit()


def _watch_compiler() -> _Events:
    # These import the compiler, which takes seconds and reads the environment.
    from compiletui.profiling.capture.hooks.compile_events import CompileLog
    from compiletui.profiling.capture.recorder.recorder import as_saved

    log = CompileLog(quiet=True, clock=time.monotonic)
    return lambda: tuple(map(as_saved, log.events()))
