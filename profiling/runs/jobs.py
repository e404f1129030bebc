"""Running a job beside a saved cell, with that run's interpreter, directory and launcher.

`run_job` is the only place where such a job starts. `capture/supervise/job.py` has the other side.
"""

import contextlib
import os
import shutil
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from compiletui.errors import CompiletuiError, InputError, UsageError
from compiletui.folders import cache_folder
from compiletui.profiling.masking import known, text
from compiletui.profiling.output import saved
from compiletui.profiling.records import codec
from compiletui.profiling.records.jobs.folder import COMMAND_VARIABLE, JobFolder, JobOrder
from compiletui.profiling.records.scratch import Discarded
from compiletui.profiling.runs import detached, kept_commands, links, recording, trust
from compiletui.profiling.runs.run import Cell, Run, require_directory
from compiletui.profiling.scratch import choosing

T = TypeVar("T")
Relay = Callable[[str], None]
"""Is told what a job is doing, several times a second. It may raise to cancel the job."""

_POLL_S = 0.1
_STOP_S = 5.0


def run_job(
    run: Run,
    cell: Cell,
    name: str,
    request: object,
    result: type[T],
    relay: Relay = lambda _: None,
    saved_code: Sequence[str] = (),
) -> T:
    """Gives the record `request` to the job of this name, and waits for its record `result`.

    `saved_code` describes any code that `request` takes from the run's files, to ask for consent.
    """
    plan = run.plan
    run.require_repeatable()
    if run.live:
        raise UsageError("the run is still going; wait for it, or cancel it")
    require_directory(plan)
    trust.require(run, also=saved_code)
    variables = dict(os.environ) | kept_commands.variables_of(run)
    known.remember(kept_commands.parameters_of(run).values())
    if plan.script:
        invocation = recording.invocation_to_run_again(run)
        if plan.script.needs_overlay:
            layer = choosing.overlay_instead(invocation.layer, cache_folder())
            invocation = replace(invocation, layer=layer)
        known.remember(invocation.secrets)
        variables[COMMAND_VARIABLE] = codec.encode(invocation).decode()
    folder = _new_folder()
    folder.order_file.write(JobOrder(plan, cell.plan, run.environment, str(cache_folder())))
    folder.ask(request)
    launcher = links.launcher_words(kept_commands.launcher_of(run) or "")
    with folder.log.open("ab") as log:
        process = detached.start(
            [*launcher, *detached.boot_command(plan.python, "job", name, str(folder.path))],
            cwd=plan.directory,
            env=variables,
            stdin=subprocess.PIPE,
            stdout=log,
            stderr=log,
        )
    try:
        _wait(process, folder, relay)
        found = folder.take_result(result)
        for notice in (folder.discarded.read() or Discarded()).notices:
            relay(notice.message)
    finally:
        _keep_only_the_log(folder)
    if found is None:
        printed = folder.log.read_text(errors="replace").strip().rpartition("\n")[2]
        cause = printed or f"it exited with code {process.returncode}"
        raise CompiletuiError(f"the job stopped: {cause} (its log is {folder.log})")
    shutil.rmtree(folder.path, ignore_errors=True)
    return found


def _new_folder() -> JobFolder:
    jobs = cache_folder() / "jobs"
    try:
        jobs.mkdir(parents=True, exist_ok=True)
        return JobFolder(Path(tempfile.mkdtemp(prefix="", dir=jobs)))
    except OSError as error:
        raise InputError(f"cannot write to {jobs}: {error.strerror}") from error


def _wait(process: "subprocess.Popen[bytes]", folder: JobFolder, relay: Relay) -> None:
    """The job ends when its standard input closes, as it does however this process ends."""
    assert process.stdin is not None
    try:
        while process.returncode is None:
            relay(folder.doing or "starting")
            time.sleep(_POLL_S)
    finally:
        process.stdin.close()
        try:
            process.wait(_STOP_S)
        except subprocess.TimeoutExpired:
            process.terminate()  # A launcher whose job is still in the queue.


def _keep_only_the_log(folder: JobFolder) -> None:
    """Its other files can hold the user's data. The log is capped and masked, as a cell's is."""
    with contextlib.suppress(OSError):
        for path in list(folder.path.iterdir()):
            if path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            elif path != folder.log:
                path.unlink()
        log = text.masked(saved.read(folder.log))
        codec.write_atomically(folder.log, log.encode())
