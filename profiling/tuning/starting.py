"""Starts a tuning in a detached process, so that it survives a dropped connection."""

import select
import subprocess
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

from compiletui import spelling
from compiletui.errors import CompiletuiError, UsageError, unknown_name
from compiletui.profiling import shell
from compiletui.profiling.records import codec
from compiletui.profiling.runs import detached, protection, store, trust
from compiletui.profiling.runs.run import Run
from compiletui.profiling.runs.starting import follow
from compiletui.profiling.tuning.request import DEFAULT_BUDGET_S, TuneRequest


@dataclass(frozen=True)
class TunerOrder:
    """What the tuner reads from its standard input. A command's secrets are saved nowhere."""

    request: TuneRequest
    started: float
    in_place: bool = False


@dataclass(frozen=True)
class TunerAnswer:
    """The one line that the tuner prints: its run's folder, or why it could not begin."""

    folder: str = ""
    error: str | None = None


def start(request: TuneRequest) -> Run:
    """Starts or resumes a tuning, and returns once its run exists. For a workload that means
    waiting for torch's import. `Run.live` and `Run.cancel` then work as for any run."""
    started = time.time()
    request.check()
    if request.resume is not None:
        run = _to_resume(request.resume)
        without = request.without and _edits_named(request.without, run)
        if run.folder.is_being_tuned() and without is not None:
            raise UsageError("the tuning is still going; wait for it, or stop it")
        if run.folder.is_being_tuned():
            return run
        saved = run.folder.tuning.read()
        budget_s = request.budget_s or (saved.budget_s if saved else None)
        request = replace(request, resume=str(run.folder.path), budget_s=budget_s, without=without)
    elif request.command:
        shell.check_command(request.command)
    return _start_tuner(TunerOrder(request, started, protection.is_in_place()))


def _edits_named(typed: tuple[str, ...], run: Run) -> tuple[str, ...]:
    """A move's name stands for all its alternatives."""
    search = run.folder.patches.read()
    offered = search.offered if search else ()
    known = list(dict.fromkeys(name for edit in offered for name in (edit.move, edit.name)))
    names = [spelling.respell(name, known) for name in typed]
    for name in names:
        if name not in known:
            raise unknown_name("edit", name, known)
    return tuple(edit.name for edit in offered if edit.name in names or edit.move in names)


def _to_resume(name: str) -> Run:
    run = store.require(name)
    run.require_repeatable()
    if (tuning := run.folder.tuning.read()) is None:
        raise UsageError(f"{name} is not a tuning; `compiletui run --resume` goes on with a run")
    trust.require(run)
    if run.live and not run.folder.is_being_tuned():
        if tuning.stage.has_ended:
            raise UsageError("the run is still going; wait for it, or cancel it")
        # Its tuner was killed, and has left cells running that nothing would end.
        run.cancel()
        follow(run)
    return run


def _start_tuner(order: TunerOrder) -> Run:
    budget_s = order.request.budget_s or DEFAULT_BUDGET_S
    with tempfile.TemporaryFile() as errors:
        command = detached.module_command("compiletui.profiling.tuning.tuner")
        tuner = detached.start(command, records=[order], stdout=subprocess.PIPE, stderr=errors)
        assert tuner.stdout is not None
        with tuner.stdout:
            try:
                if not select.select([tuner.stdout], [], [], budget_s)[0]:
                    raise UsageError(
                        f"the budget of {budget_s:g} s ran out while torch and the workload were "
                        "being imported"
                    )
                line = tuner.stdout.readline()
            except BaseException:
                tuner.terminate()
                raise
        if not line:
            errors.seek(0)
            cause = errors.read().decode(errors="replace").strip().rpartition("\n")[2]
            raise CompiletuiError(f"the tuner stopped: {cause or 'it printed nothing'}")
    answer = codec.decode(TunerAnswer, line)
    if answer.error:
        raise UsageError(answer.error)
    return Run(Path(answer.folder))
