"""Which cells cures can be tried on. It is apart from them, since LibCST is slow to import."""

from compiletui.profiling.backends import AS_WRITTEN
from compiletui.profiling.runs.run import Cell, Run


def may_have_cures(run: Run, cell: Cell) -> bool:
    """A cure is a patch, so the script must do its own compiling."""
    is_recording = run.plan.script is not None and run.plan.versions is None
    if not (is_recording and cell.plan.backend == AS_WRITTEN and cell.compilation):
        return False
    return cell.state.status.finished and any(event.cause for event in cell.compilation.events)
