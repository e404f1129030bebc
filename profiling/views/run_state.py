"""A run's state in a few words. The list of runs needs this without loading pandas."""

from collections import Counter

from compiletui.profiling.runs.run import Run
from compiletui.profiling.runs.watching.reading import WatchedRun
from compiletui.profiling.views.watch.state import state_word


def run_state(run: Run) -> str:
    """How many cells have each status, or what became of a watched job."""
    if run.plan.watched:
        return state_word(WatchedRun(run).read(with_ranks=False))
    statuses = Counter(cell.state.status for cell in run.cells())
    return ", ".join(f"{count} {status}" for status, count in statuses.items())
