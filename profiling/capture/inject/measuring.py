"""A process that finds its script's step, and then runs a task on it."""

import contextlib
import os
import time
import traceback
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from compiletui.errors import UsageError
from compiletui.profiling.capture.engine.ranks import RankGroup, is_in_a_job
from compiletui.profiling.capture.hooks import inductor, listeners
from compiletui.profiling.capture.hooks.watching import traffic
from compiletui.profiling.capture.inject.attached import AttachedProcess
from compiletui.profiling.capture.process import bytecode, pauses
from compiletui.profiling.capture.targets.script.code import made
from compiletui.profiling.capture.targets.script.stacks import workers
from compiletui.profiling.capture.targets.script.steps.finder import Callee, StepFinder
from compiletui.profiling.capture.targets.script.steps.watcher import Watcher
from compiletui.profiling.records.jobs.folder import JobFolder
from compiletui.profiling.records.launch import LAUNCH_VARIABLE, LaunchFolder, Order
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.state import Status

if TYPE_CHECKING:
    from compiletui.profiling.capture.engine.steps import Steps
    from compiletui.profiling.capture.targets.script.target import ScriptTarget

_APART = Notice(
    "ranks-apart",
    "the ranks do not take their steps together, so each was measured by itself; one that waits "
    "for another may wait for its other side",
)


class MeasuringProcess(AttachedProcess):
    """Listens to one process's `Watcher`, and runs the ordered task once the step is known."""

    def __init__(self, launch: LaunchFolder, order: Order) -> None:
        super().__init__(launch)
        self._order = order
        only_evaluates = not order.turns.has_optimizer if order.turns else order.only_evaluates
        # A graph keeps what runs while it is captured, so nothing can be switched on later.
        has_own_graph = order.turns is not None and order.turns.has_own_graph
        finder = StepFinder(order.step_at, only_evaluates)
        self._watcher = Watcher(finder, self, runs_as_written=has_own_graph)
        self._target: ScriptTarget | None = None
        self._task: Steps[None] | None = None
        self._trigger: object = None
        self._ranks: RankGroup | None = None
        self._traffic: int | None = None
        """How much this rank had communicated when its last step ended."""

    def install(self) -> None:
        self._watcher.install()
        if self._order.watches_code:
            made.watch()
        with contextlib.suppress(AttributeError):
            workers.watch(self._launch)
        if self._order.turns:
            pauses.follow(self._launch.path)
            listeners.before(torch, "compile", _time_compiles_without_pauses)
        super().install()

    def progressed(self) -> None:
        if torch.utils.data.get_worker_info() is not None:
            self._leave()
        if not self._left:
            self._reporter.progressed()
            self._enter_the_job()
            finder = self._watcher.finder
            if finder.awaits_training != self._reporter.report.awaits_training:
                self._reporter.update(awaits_training=finder.awaits_training)
            if finder.misses_step_at:
                name = self._order.step_at
                self._give_up(UsageError(f"the script trains, but has never called {name}"))

    def step_ended(self) -> None:
        if self._target:
            self._target.steps.script_pauses()
        self._reporter.steps += 1
        paused_s = time.monotonic()
        try:
            with self._watcher.paused():
                self._advance()
        except Exception as error:
            self._give_up(error)
        if self._left:
            self._watcher.leave()
        if self._ranks and self._ranks.own_work:
            self._ranks.own_work.note_pause(time.monotonic() - paused_s)
        if self._target:
            self._target.steps.script_resumes()

    def called(self, callee: Callee, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if self._target:
            self._target.steps.note_call(callee, args, kwargs)

    def loading(self, iterator: Any) -> contextlib.AbstractContextManager[object]:
        steps = self._target and self._target.steps
        return steps.loading(iterator) if steps else contextlib.nullcontext()

    def failed(self, error: BaseException) -> None:
        """A failure that the backend may have caused must not reach the script's `finally`."""
        if self._reporter.stopping:
            self._reporter.park()
        if self._is_compiled and isinstance(error, Exception):
            traceback.print_exception(error)
            self._report_uncaught(error)

    def profiler_starting(self) -> None:
        if self._target:
            self._target.steps.profiler_starting()

    def capture_starting(self) -> None:
        """No backend and no profiler of ours may get into the script's graph."""
        with self._watcher.paused():
            self._abandon_task()

    @property
    def _is_compiled(self) -> bool:
        return self._target is not None and self._target.steps.runs_backend

    def _is_in_backend(self) -> bool:
        return self._is_compiled and self._watcher.is_in_model

    def _report_uncaught(self, error: BaseException) -> None:
        target = self._target
        if not (target and target.turn and self._is_compiled):
            super()._report_uncaught(error)
            return
        target.note_failure()
        self._reporter.fail(error, f"the script failed while it ran {target.turn.backend}: ")
        self._reporter.park()

    @property
    def _has_found_the_step(self) -> bool:
        """A version's trajectory has shown what to wait for, however long it evaluates first."""
        finder, turns = self._watcher.finder, self._order.turns
        if turns and turns.has_optimizer and not finder.stepped:
            return False
        if turns and turns.has_own_graph and not self._watcher.has_own_graph:
            return False
        return finder.is_settled and not finder.awaits_training

    def _advance(self) -> None:
        finder = self._watcher.finder
        if self._target and (finder.trigger is not self._trigger or finder.awaits_training):
            # What looked like the step was not: say, an evaluation before the training began.
            self._abandon_task()
        if self._target is None:
            self._enter_the_job()
            communicates = self._has_communicated()
            if not self._has_found_the_step or not self._claim_rank():
                return
            assert self._ranks is not None
            self._ranks.join(self._watcher.trains, communicates)
            self._start_task()
        assert self._task is not None
        assert self._ranks is not None
        if self._ranks.are_apart:
            self._reporter.warn(_APART)
        try:
            next(self._task)
        except StopIteration:
            self._finish(self._ranks)

    def _finish(self, ranks: RankGroup) -> None:
        """A rank leaves its script only if no other can still need it."""
        assert self._target is not None
        self._target.retire(self._target.eager)
        ranks.gather(None)
        self._reporter.update(status=Status.OK)
        if not ranks.are_apart:
            self._reporter.park()
        self._task = _run_on()

    def _abandon_task(self) -> None:
        if self._target is None or self._ranks is None:
            return
        self._ranks.leave()
        self._reporter.update(status=Status.RUNNING, finished=(), eager_done=False, warnings={})
        self._close_task()
        self._target.abandon()
        self._target = self._traffic = None
        self._watcher.search()

    def _enter_the_job(self) -> None:
        """From then on, this rank can tell the others not to wait for it."""
        if self._ranks is None and is_in_a_job():
            self._ranks = RankGroup(give_up=self._give_up)

    def _has_communicated(self) -> bool:
        """Whether the step that has just ended did. If torch does not say, it is taken to."""
        counts = traffic.counts() if is_in_a_job() else None
        if counts is None:
            return True
        before, self._traffic = self._traffic, sum(counts.values())
        return self._traffic != before

    def _start_task(self) -> None:
        # These import the compiler, which takes seconds and reads the environment.
        from compiletui.profiling.capture.targets.script.target import ScriptTarget
        from compiletui.profiling.capture.tasks import saved_cell, table
        from compiletui.profiling.capture.tasks.measure import measure
        from compiletui.profiling.capture.tasks.take_turns import take_turns

        assert self._ranks is not None
        launch, order = self._launch, self._order
        if folder := os.environ.get(bytecode.FOLDER_VARIABLE):
            bytecode.stop_helpers(Path(folder))
        self._trigger = self._watcher.finder.trigger
        self._target = ScriptTarget(launch, order, self._watcher, self._reporter, self._ranks)
        if order.job:
            job = JobFolder(launch.run.path)
            self._task = saved_cell.on_script(job, table.function_of(order.job), self._target)
        elif order.turns:
            self._task = take_turns(self._target, order.turns)
        else:
            self._task = measure(self._target)

    def _close_task(self) -> None:
        """Stops a profiler that is still running."""
        if self._task:
            self._task.close()

    def _claim_rank(self) -> bool:
        if self._claim is None:
            ranks = self._ranks or RankGroup()
            if not self._claims(ranks.rank):
                return False
            self._ranks = ranks
            os.environ.pop(LAUNCH_VARIABLE, None)
            self._reporter.update(rank=ranks.rank, ranks=ranks.size)
        return True

    def _leave(self) -> None:
        self._left, self._target = True, None
        self._watcher.leave()

    def _after_fork(self) -> None:
        self._ranks = None
        super()._after_fork()

    def _at_exit(self) -> None:
        super()._at_exit()
        if self._target:
            self._target.note_exit()
            self._close_task()
        if self._ranks:
            self._ranks.close()


def _run_on() -> "Steps[None]":
    """The task of a rank that has measured everything, while the others have not."""
    while True:
        yield


def _time_compiles_without_pauses(*_: Any, **__: Any) -> None:
    """This imports Dynamo, so it waits for `torch.compile`: a script may set variables first."""
    inductor.time_compiles_with(pauses.working_ns)
