"""The cures with which `record` ends, on the command line and in Python."""

from collections.abc import Callable

from compiletui.errors import CompiletuiError
from compiletui.interrupts import sigterm_as_ctrl_c
from compiletui.profiling.runs.run import Run
from compiletui.profiling.tuning.cures.cells import may_have_cures

USUAL_LIMIT_S = 300.0


def try_all(
    run: Run,
    limit_s: float,
    relay: Callable[[str], None],
    on_start: Callable[[], None] = lambda: None,
) -> str | None:
    """Returns why it stopped early, if it did. That is no error, since the recording is whole."""
    try:
        for cell in run.cells():
            if not may_have_cures(run, cell):
                continue
            from compiletui.profiling.tuning.cures import script, trying  # LibCST is slow to load.

            offers = script.cures_for(run, cell)
            if offers.edits:
                on_start()
                with sigterm_as_ctrl_c():
                    trying.try_cures(run, cell, offers, relay, limit_s)
    except CompiletuiError as error:
        return str(error)
    return None
