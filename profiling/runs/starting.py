"""Starts one run and waits for it. The CLI and Python use this; the TUI keeps a `Runner`."""

import time
from collections.abc import Callable

from compiletui.errors import UsageError
from compiletui.interrupts import sigterm_as_ctrl_c
from compiletui.profiling.runs import kept_commands, planning, recording, store, trust
from compiletui.profiling.runs.request import Request
from compiletui.profiling.runs.run import Cell, Run, require_directory
from compiletui.profiling.runs.runner import Runner

_POLL_S = 0.2


def start(
    request: Request,
    resume: str | None = None,
    relay: Callable[[str], None] = lambda _: None,
    meanwhile: Callable[[], object] = lambda: None,
) -> Run:
    """Starts a new run, or resumes the one named.

    `relay` gets each line that a launcher prints. `meanwhile` is called while a new run's runner
    imports torch.
    """
    if resume is None:
        planning.check(request)
        with Runner(request.python, request.launcher, relay) as runner:
            meanwhile()
            return runner.start(request)
    if request != Request(launcher=request.launcher):
        raise UsageError("--resume uses the run's saved plan, so it takes no other choices")
    run = store.require(resume)
    run.require_repeatable()
    if not run.live and not all(cell.state.status.measured for cell in run.cells()):
        _resume(run, request.launcher, relay)
    return run


def _resume(run: Run, launcher: str | None, relay: Callable[[str], None]) -> None:
    plan = run.plan
    if plan.script:
        recording.extend(run)
        return
    uses_saved_launcher = not launcher or launcher == plan.launcher
    launcher = launcher or kept_commands.launcher_of(run)
    # Making the runner already starts the launcher and the interpreter.
    trust.require(run, uses_launcher=uses_saved_launcher)
    require_directory(plan)
    with Runner(plan.python, launcher, relay) as runner:
        runner.resume(run)


def follow(run: Run, report: Callable[[list[Cell]], None] = lambda _: None) -> None:
    """Waits for the run to end. Ctrl-C and SIGTERM cancel it, but a dropped connection does not."""
    try:
        with sigterm_as_ctrl_c():
            while run.live:
                report(run.cells())
                time.sleep(_POLL_S)
    except KeyboardInterrupt:
        run.cancel()
        while run.live:
            time.sleep(_POLL_S / 4)
        raise
    report(run.cells())
