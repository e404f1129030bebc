"""`compiletui watch`"""

import contextlib
import os
import resource
import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer
from typer import Option

from compiletui.cli import completing, options
from compiletui.cli.output import complain, json_document, print_view, say
from compiletui.errors import InputError, UsageError

if TYPE_CHECKING:
    from compiletui.profiling.runs.watching.starting import WatchRequest


def watch(
    command: options.Command = None,
    step_at: options.StepAt = None,
    out: Annotated[
        Path | None,
        Option(
            "--out",
            metavar="FOLDER",
            help="Save the run in this folder. Give all nodes and restarts of a job the same one.",
        ),
    ] = None,
    profile: Annotated[
        str | None,
        Option(
            "--profile",
            metavar="RUN",
            help="Make that watched job profile its next steps, and print their breakdown.",
            autocompletion=completing.runs,
        ),
    ] = None,
    format_name: options.Format = "table",
) -> None:
    """Run a real job to its end, and keep a history of its steps, memory and troubles."""
    from compiletui.profiling.runs.watching.starting import WatchRequest

    if profile is not None:
        if command or step_at or out:
            raise UsageError("--profile takes a job that is running, and so no command or --out")
        _print_profile(profile, format_name)
        return
    if format_name != "table":
        raise UsageError("--format goes with --profile: a watched job's output is its own")
    _exit_as_it_did(_run(WatchRequest(tuple(command or ()), step_at, out)))


def _run(request: "WatchRequest") -> int:
    from compiletui.profiling.runs.watching import starting

    with contextlib.ExitStack() as stack:
        try:
            run = stack.enter_context(starting.opened(request))
        except InputError as error:
            complain(f"{error}; the job runs unwatched")
            return starting.run_plainly(request)
        run_id = run.plan.id
        say(f"run {run_id}: `compiletui open {run_id}` shows the job live")
        status = starting.run_job(request, run)
    if status.problem:
        complain(status.problem)
    else:
        say(f"`compiletui open {run_id}` shows the job's history")
    return status.exit_code or 0


def _exit_as_it_did(code: int) -> NoReturn:
    """A shell stops a loop at Ctrl-C only if the program died of the signal."""
    json_document.is_due = False
    if code >= 0:
        raise typer.Exit(code)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(OSError):
        signal.signal(-code, signal.SIG_DFL)
    os.kill(os.getpid(), -code)
    raise typer.Exit(128 - code)


def _print_profile(name: str, format_name: str) -> None:
    from compiletui.profiling.runs import store
    from compiletui.profiling.runs.watching.asking import ask_for_profile

    run = store.require(name)
    taken = ask_for_profile(run)

    from compiletui.profiling.runs.run import Run
    from compiletui.profiling.runs.watching.reading import WatchedRun
    from compiletui.profiling.sources.runs import RunSource

    print_view(RunSource(Run(taken.path)).job_view("breakdown"), format_name)
    say(f"profile {taken.number}, from step {taken.answer.first_step:,}, is the run {taken.path}")
    say(f"`compiletui export {taken.path} -o trace.json` writes its Chrome trace")
    earlier = [each for each in WatchedRun(run).profiles() if each.number < taken.number]
    if earlier:
        say(f"`compiletui diff {earlier[-1].path} {taken.path} --view delta` compares the last two")
