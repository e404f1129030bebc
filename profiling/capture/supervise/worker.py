"""One cell's process: it sets itself up, measures the cell, and reports how that ended."""

import faulthandler
import os
import socket
import sys
import traceback
from dataclasses import replace
from pathlib import Path

from compiletui.errors import CompiletuiError
from compiletui.profiling.backends import BackendSpec
from compiletui.profiling.capture import failures
from compiletui.profiling.capture.engine.steps import run_to_end
from compiletui.profiling.capture.hooks import compile_events, inductor, startup, switching
from compiletui.profiling.capture.model import received
from compiletui.profiling.capture.process import pauses, processes
from compiletui.profiling.capture.process.assignment import Assignment, Progress
from compiletui.profiling.capture.process.locks import LockMode
from compiletui.profiling.capture.targets.workload.target import WorkloadTarget
from compiletui.profiling.capture.tasks.measure import measure
from compiletui.profiling.records import codec
from compiletui.profiling.records.layout import RunFolder
from compiletui.profiling.records.state import Status

_FAILED_WHILE = {"building": "the workload failed", "compiling": "compiling failed"}


def main(assignment: Assignment, fresh: bool = False) -> None:
    """`fresh` says that this interpreter was started for the cell, and not forked."""
    connection = socket.socket(fileno=assignment.connection)
    folder = RunFolder(Path(assignment.run)).cell(assignment.cell.id)
    processes.print_to_descriptor(1)  # A fresh interpreter would not print line by line.
    processes.name_worker()
    faulthandler.enable()
    progress = Progress(connection)
    scratch = Path(assignment.scratch)
    pauses.follow(scratch)
    inductor.time_compiles_with(pauses.working_ns)
    inductor.before_each_compile(progress.before_compiling)
    if assignment.settings.cold:
        os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(scratch / "inductor")
        os.environ["TRITON_CACHE_DIR"] = str(scratch / "triton")
    try:
        progress.enter("building", LockMode.SHARED)
        before = startup.settings_in_environment()
        switching.intercept()
        cache = Path(assignment.cache)
        builder = received.builder_of(assignment.cell.workload, assignment.objects, cache)
        if not (fresh or builder.built_in) and startup.settings_in_environment() != before:
            _restart_interpreter(assignment)
        target = WorkloadTarget(
            builder,
            assignment.cell,
            folder,
            assignment.settings,
            cache,
            progress,
            assignment.compile_threads,
            assignment.compiles_alone,
        )
        run_to_end(measure(target))
    except failures.UnavailableError as error:
        progress.finish(Status.UNAVAILABLE, str(error))
    except (Exception, SystemExit) as error:
        traceback.print_exc()
        cause, phase = failures.cause(error), progress.state.phase
        if not isinstance(error, CompiletuiError):
            cause = f"{_FAILED_WHILE.get(phase, f'{phase} failed')}: {cause}"
        out_of_memory = failures.is_out_of_memory(error)
        if out_of_memory:
            progress.ran_short_of_memory()
        elif phase == "compiling" and _failed_with_dynamic_shapes(assignment.cell.backend):
            progress.state = replace(progress.state, failed_with_dynamic_shapes=True)
            cause += "; Dynamo had turned to dynamic shapes, which +dynamic=false prevents"
        progress.finish(Status.FAILED, cause, out_of_memory)


def _failed_with_dynamic_shapes(backend: str) -> bool:
    spec = BackendSpec.parse(backend)
    # The code's own compile calls take no options from us.
    is_automatic = spec.backend.dynamo and "dynamic" not in spec.options
    return bool(is_automatic) and compile_events.failed_with_dynamic_shapes()


def _restart_interpreter(assignment: Assignment) -> None:
    """The user's file set variables that torch reads on import, so torch is imported anew."""
    os.set_inheritable(assignment.connection, True)
    boot = str(Path(__file__).with_name("boot.py"))
    work = codec.encode(assignment).decode()
    os.execv(sys.executable, [sys.executable, boot, assignment.cache, "worker", work])
