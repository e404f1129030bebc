"""The processes that a job starts: another job, or a script that must work without compiletui."""

import os
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from compiletui.errors import CompiletuiError
from compiletui.profiling.capture.process.child import ChildProcess, executing
from compiletui.profiling.records.jobs.folder import JobFolder

_BOOT = Path(__file__).parents[1] / "supervise" / "boot.py"


def run_job(
    job: JobFolder,
    name: str,
    wrapper: Sequence[str] = (),
    variables: Mapping[str, str] | None = None,
) -> str:
    """Runs another job on the same folder, under the command `wrapper`, and returns its output.

    It has given all its memory back by then. `job.take_result` has its result.
    """
    command = [*wrapper, sys.executable, str(_BOOT), job.order.cache, "job", name, str(job.path)]
    # A job ends when its standard input closes, so this process keeps the other end open.
    lifeline, alive = os.pipe()
    try:
        ended = _run(job, command, stdin=lifeline, variables=variables or {})
    finally:
        os.close(lifeline)
        os.close(alive)
    return ended.stdout


def run_alone(job: JobFolder, script: str) -> "subprocess.CompletedProcess[str]":
    """Runs a script as its reader will: by itself, in a folder that has none of the user's code."""
    (folder := job.path / "alone").mkdir(exist_ok=True)
    (folder / "reproducer.py").write_text(script, encoding="utf-8")
    return _run(job, [sys.executable, "reproducer.py"], None, {}, folder)


def _run(
    job: JobFolder,
    command: Sequence[str],
    stdin: int | None,
    variables: Mapping[str, str],
    directory: Path | None = None,
) -> "subprocess.CompletedProcess[str]":
    timeout_s = job.order.plan.settings.timeout_s
    environment = {**os.environ, **variables}
    # The output is parsed, so it must be neither masked nor capped, as a log is.
    with (job.path / "output.txt").open("w+", errors="replace") as output:
        function = executing(command, environment, directory, stdin, output.fileno())
        with ChildProcess(function) as child:
            code = child.wait(timeout_s)
        if code is None:
            raise CompiletuiError(f"no result after {timeout_s:g} s, while {job.doing}")
        output.seek(0)
        printed = output.read()
    print(printed, flush=True)
    return subprocess.CompletedProcess(command, code, printed)
