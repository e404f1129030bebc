"""A saved cell, built again: a workload in this process, or the step of a live script.

A script runs its own steps, so a job is a generator in which each `yield` lets it run one. On a
workload the same generator runs straight through:

    def job(folder: JobFolder, cell: RebuiltCell) -> Steps[Result]:
        yield from cell.compile()
        with something_that_watches():
            yield from cell.step()
        return Result(...)
"""

import os
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from compiletui import machine
from compiletui.errors import UsageError
from compiletui.profiling.backends import BackendSpec
from compiletui.profiling.capture.backends import dispatch
from compiletui.profiling.capture.hooks import inductor, startup, switching
from compiletui.profiling.capture.model import workload
from compiletui.profiling.capture.model.step import Step
from compiletui.profiling.capture.model.warmup import StartingState
from compiletui.profiling.capture.process import locks
from compiletui.profiling.capture.process.locks import LockMode
from compiletui.profiling.capture.recorder.recorder import Recorder
from compiletui.profiling.capture.script.live_steps import LiveSteps, Steps
from compiletui.profiling.capture.script.steps.watcher import Watcher
from compiletui.profiling.capture.stages.compile import settle
from compiletui.profiling.capture.tasks import table
from compiletui.profiling.records.jobs.folder import JobFolder, JobOrder
from compiletui.workloads.loader import Builder

_LOCK_POLL_S = 0.2


class RebuiltCell(ABC):
    """What a job can do with a cell, whether it is of a workload or of a script."""

    device: torch.device
    rank = 0

    @abstractmethod
    def compile(self) -> Steps[None]:
        """Applies the cell's backend, and runs it until it has stopped compiling."""

    @abstractmethod
    def step(self) -> Steps[None]:
        """Runs one compiled step on each input, and waits for the device."""


class RebuiltWorkload(RebuiltCell):
    """A workload that has been built and has run in eager. Nothing is compiled until asked for."""

    def __init__(self, job: JobFolder, builder: Builder) -> None:
        self._job, order, self.builder = job, job.order, builder
        self.choice = BackendSpec.parse(order.cell.backend)
        self.device = device = torch.device(order.cell.device)
        dispatch.require(self.choice, device)
        if device.type == "cuda":
            torch.cuda.set_device(device)
        self._lock = locks.DeviceLock(locks.device_lock(Path(order.cache), order.cell.device))
        self.take_device(LockMode.SHARED)
        job.say("building the workload")
        self.subject = built = workload.build(builder, order.cell.params, device)
        self.eager = self.backend = Step(built, built.function)
        self.recorder = Recorder()
        switching.forget_own_compiles()
        self.start = StartingState(self.eager, lambda: self.eager.run(len(built.calls)))
        inductor.configure(device, machine.usable_cores(), order.plan.settings.compiles_for_profile)

    def take_device(self, mode: LockMode) -> None:
        """Waits until the user's other runs on this GPU allow it."""
        while not self._lock.take(mode):
            self._job.say("waiting for another run to leave the GPU")
            time.sleep(_LOCK_POLL_S)

    def compile(self) -> Steps[None]:
        self._job.say("compiling")
        # With the settings of the cell itself, the compiler generates the same code.
        if self._job.order.plan.settings.compiles_for_profile:
            self.recorder.follow_provenance()
        self.start.restore()
        self.backend = dispatch.apply(self.choice, self.subject).step(self.subject)
        self.start.restore()
        settle(self.backend, self.recorder.compile_log.compiles)
        inductor.stop_compile_workers()
        self.take_device(LockMode.EXCLUSIVE)
        yield from ()

    def step(self) -> Steps[None]:
        self.backend.run(len(self.subject.calls))
        self.backend.synchronize()
        yield from ()


class RebuiltScript(RebuiltCell):
    """A live script whose step has just been found."""

    def __init__(
        self,
        job: JobFolder,
        steps: LiveSteps,
        watcher: Watcher,
        prepare: Callable[[], Steps[None]],
    ) -> None:
        """`prepare` applies, compiles and checks the backend, as a recording does."""
        self._job, self._prepare = job, prepare
        self.steps, self.watcher = steps, watcher
        self.device, self.rank = steps.device, steps.ranks.rank

    def compile(self) -> Steps[None]:
        self._job.say("compiling")
        yield from self._prepare()

    def step(self) -> Steps[None]:
        self.steps.switch(compiled=True)
        yield from self.steps.one()
        self.steps.synchronize()


def on_workload(job: JobFolder, function: Callable[..., Steps[Any]]) -> Any:
    _require_same_machine(job.order)
    # A workload's file may rely on what a cell's worker has imported, such as torch's settings.
    startup.preload_compiler()
    before = startup.settings_in_environment()
    switching.intercept()
    builder = Builder(job.order.cell.workload)
    if startup.settings_in_environment() != before:
        # The user's file set variables that torch reads on import.
        os.execv(sys.executable, sys.orig_argv)
    steps = function(job, RebuiltWorkload(job, builder))
    try:
        while True:
            next(steps)
    except StopIteration as end:
        return end.value


def on_script(
    job: JobFolder,
    name: str,
    steps: LiveSteps,
    watcher: Watcher,
    prepare: Callable[[], Steps[None]],
) -> Steps[None]:
    """Every rank runs the job, so that they stay in step. Only rank 0's result counts."""
    _require_same_machine(job.order)
    if steps.device.type != torch.device(job.order.cell.device).type:
        raise UsageError(
            f"this cell ran on {job.order.cell.device}, and the script now uses {steps.device}"
        )
    cell = RebuiltScript(job, steps, watcher, prepare)
    result = yield from table.function_of(name)(job, cell)
    if cell.rank == 0:
        job.finish(result)


def _require_same_machine(order: JobOrder) -> None:
    device, then = torch.device(order.cell.device), order.environment
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UsageError(f"this cell ran on {device}, and torch sees no such GPU here")
    if then and then.torch != str(torch.__version__):
        raise UsageError(
            f"this run was made with torch {then.torch}, and here there is {torch.__version__}; "
            "start a new run"
        )
