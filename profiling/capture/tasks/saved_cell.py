"""Running a task on a saved cell, whose workload is built or whose script is started again."""

import contextlib
import os
import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from compiletui import machine
from compiletui.errors import UsageError
from compiletui.profiling.capture.engine import checking, compiling
from compiletui.profiling.capture.engine.steps import Steps, run_to_end
from compiletui.profiling.capture.engine.target import Target
from compiletui.profiling.capture.hooks import startup, switching
from compiletui.profiling.capture.model import received
from compiletui.profiling.capture.process import assignment, locks
from compiletui.profiling.capture.process.locks import LockMode
from compiletui.profiling.capture.targets.workload.target import WorkloadTarget
from compiletui.profiling.records.jobs.folder import JobFolder, JobOrder
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.state import GpuMemory, Status

CellTask = Callable[[JobFolder, Target], Steps[Any]]

_LOCK_POLL_S = 0.2


def on_workload(job: JobFolder, task: CellTask) -> Any:
    order = job.order
    _require_same_machine(order)
    # A workload's file may rely on what a cell's worker has imported, such as torch's settings.
    startup.preload_compiler()
    before = startup.settings_in_environment()
    switching.intercept()
    builder = received.builder_of(order.cell.workload, order.plan.objects, Path(order.cache))
    if startup.settings_in_environment() != before:
        # The user's file set variables that torch reads on import.
        os.execv(sys.executable, sys.orig_argv)
    host = _JobHost(job)
    host.enter("building the workload", LockMode.SHARED)
    settings, cores = order.plan.settings, machine.usable_cores()
    # Eager gets the parameters that a tuning changed too, so that only the backend differs.
    cell = replace(order.cell, baseline={})
    target = WorkloadTarget(builder, cell, None, settings, Path(order.cache), host, cores)
    return run_to_end(task(job, target))


def on_script(job: JobFolder, task: CellTask, target: Target) -> Steps[None]:
    """Every rank runs the task, so that they stay in step. Only rank 0's result counts."""
    _require_same_machine(job.order)
    if target.device.type != torch.device(job.order.cell.device).type:
        raise UsageError(
            f"this cell ran on {job.order.cell.device}, and the script now uses {target.device}"
        )
    result = yield from task(job, target)
    if target.ranks.rank == 0:
        job.finish(result)


def compile_cell(job: JobFolder, target: Target) -> Steps[None]:
    """Brings the cell's side to the point at which it was timed. The next steps run on it."""
    job.say("compiling")
    (side,) = yield from target.prepare(target.sides)
    yield from compiling.compile_side(target, side)
    if checking.has_failed(target, side):
        target.retire(side)
    target.enter("timing")
    target.switch(side)


class _JobHost:
    """A job has no cell state to write. It only keeps clear of the user's other runs on the GPU."""

    def __init__(self, job: JobFolder) -> None:
        self._job = job
        self._lock = locks.DeviceLock(
            locks.device_lock(Path(job.order.cache), job.order.cell.device)
        )

    def enter(self, phase: str, mode: LockMode) -> bool:
        while not self._lock.take(mode):
            self._job.say("waiting for another run to leave the GPU")
            time.sleep(_LOCK_POLL_S)
        if mode is not LockMode.EXCLUSIVE:
            self._job.say(phase)
        return False

    def optional(self, code: str) -> contextlib.AbstractContextManager[None]:
        return assignment.optional(code, self.warn)

    def warn(self, notice: Notice) -> None:
        print(notice.message)

    def before_compiling(self) -> None: ...

    def note_memory(self, memory: GpuMemory | None) -> None: ...

    def ran_short_of_memory(self) -> None: ...

    def finish(self, status: Status, error: str | None) -> None: ...


def _require_same_machine(order: JobOrder) -> None:
    device, then = torch.device(order.cell.device), order.environment
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UsageError(f"this cell ran on {device}, and torch sees no such GPU here")
    if then and then.torch != str(torch.__version__):
        raise UsageError(
            f"this run was made with torch {then.torch}, and here there is {torch.__version__}; "
            "start a new run"
        )
