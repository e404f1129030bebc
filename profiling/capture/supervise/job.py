"""A job's process. It imports torch only if the job builds a workload."""

import faulthandler
import os
import shutil
import signal
import threading
import traceback
from pathlib import Path

from compiletui.errors import CompiletuiError
from compiletui.profiling import locking
from compiletui.profiling.capture.process import process_tree, processes
from compiletui.profiling.capture.supervise import caches
from compiletui.profiling.capture.supervise.command import causes
from compiletui.profiling.capture.supervise.command.launch import Launch
from compiletui.profiling.capture.supervise.deadlines import Deadlines
from compiletui.profiling.capture.tasks import table
from compiletui.profiling.masking import known
from compiletui.profiling.records.jobs.folder import COMMAND_VARIABLE, JobFolder
from compiletui.profiling.records.launch import LaunchFolder, Order, OrderedSide
from compiletui.profiling.records.layout import RunFolder


def main(cache: Path, name: str, path: str) -> None:
    job = JobFolder(Path(path))
    known.remember(job.invocation.secrets)
    faulthandler.enable()
    process_tree.adopt_orphans()
    _end_with_the_caller(runs_the_script=bool(job.invocation.arguments) and name in table.CELL_JOBS)
    with caches.in_use(cache) as use:
        _run(name, job)
        process_tree.kill_descendants()
        use.damaged = True  # Its script, or a child that timed out, may have been compiling.
    processes.leave(0)


def _run(name: str, job: JobFolder) -> None:
    """Leaves the job's result, or why it has none, in its folder."""
    try:
        if name in table.PLAIN_JOBS:
            job.finish(table.function_of(name)(job))
        elif job.order.plan.script:
            _in_the_script(name, job)
        else:
            from compiletui.profiling.capture.tasks import saved_cell

            job.finish(saved_cell.on_workload(job, table.function_of(name)))
    except CompiletuiError as error:
        job.fail(str(error))
    except (Exception, SystemExit) as error:
        from compiletui.profiling.capture import failures

        traceback.print_exc()
        job.fail(f"{job.doing or 'the job'} failed: {failures.cause(error)} (see {job.log})")


def _end_with_the_caller(runs_the_script: bool) -> None:
    """The caller holds the other end of standard input, and writes nothing to it."""

    def watch() -> None:
        while os.read(0, 1):
            pass
        if runs_the_script:
            os.kill(os.getpid(), signal.SIGTERM)  # Its launch ends, and removes its layer.
        else:
            process_tree.kill_descendants()
            os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def _in_the_script(name: str, job: JobFolder) -> None:
    """Runs the recorded command again. Its processes then run the job instead of measuring.

    The job's folder stands in for the run's, so that nothing in the run is overwritten.
    """
    order = job.order
    assert order.plan.script is not None
    folder = LaunchFolder.of(RunFolder(job.path), 0)
    shutil.rmtree(folder.path, ignore_errors=True)  # An earlier job of this folder made it.
    cell = order.cell
    side = OrderedSide(cell.id, cell.backend, cell.changed_params)
    as_job = Order(
        (side,),
        eager_cell=None,
        cache=order.cache,
        step_at=order.plan.script.step_at,
        only_evaluates=order.plan.script.only_evaluates,
        job=name,
        on_layer=job.invocation.layer is not None,
    )
    deadlines = Deadlines(folder.run, order.plan.settings.timeout_s)
    job.say("running the script up to its step")
    with locking.open_lock(folder.run.lock) as lock:
        # The script's processes end themselves once nobody holds this lock.
        locking.lock(lock)
        with Launch(job.invocation, folder, as_job, job.log, {COMMAND_VARIABLE: ""}) as launch:
            launch.watch_until(deadlines)
            result = launch.end()
    job.discarded.write(result.discarded)
    if not job.has_ended:
        raise CompiletuiError(causes.failure(result) or causes.interruption(result, folder))
