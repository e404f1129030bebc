"""Starting the TUI, and leaving the terminal as it was found."""

import asyncio
import os
import signal
import sys
import traceback

from compiletui.errors import UsageError
from compiletui.tui.app import Compiletui


def launch(source: str | None = None, *, demo: bool = False) -> int:
    """Opens the picker, a source or the recorded runs. Returns the exit code."""
    _require_terminal()
    app = Compiletui([] if source is None else [source], demo)
    try:
        asyncio.run(_run(app))
    finally:
        app.session.close()
    for run in app.session.live_runs():
        if not (run.folder.cancel.exists() or run.folder.stop_tuning.exists()):
            print(f"The run goes on. To watch it: compiletui open {run.plan.id}", file=sys.stderr)
    for fault in app.jobs.faults:
        traceback.print_exception(fault)
    return app.return_code or (1 if app.jobs.faults else 0)


def _require_terminal() -> None:
    # Textual draws on stderr.
    if not all(stream and stream.isatty() for stream in (sys.stdin, sys.stdout, sys.stderr)):
        raise UsageError(
            "the TUI needs a terminal (with ssh, add -t); `compiletui run` and `report` need none"
        )
    if os.environ.get("TERM") == "dumb":
        raise UsageError("the TUI cannot draw with TERM=dumb; use `compiletui run` and `report`")


async def _run(app: Compiletui) -> None:
    loop = asyncio.get_running_loop()
    for number in (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
        loop.add_signal_handler(number, _end, app, number)
    await app.run_async()


def _end(app: Compiletui, number: int) -> None:
    # Not `sys.stderr`: Textual's stand-in for it always claims to be a terminal.
    if not os.isatty(2):
        # The line has dropped. Textual's writer would die of that, and the exit wait for it.
        nowhere = os.open(os.devnull, os.O_WRONLY)
        for stream in (1, 2):
            os.dup2(nowhere, stream)
    if number in (signal.SIGINT, signal.SIGTERM):
        app.session.cancel_started()
    app.exit(return_code=128 + number)
