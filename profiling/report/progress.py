"""What a notebook shows of a run that is still going."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from compiletui.nouns import counted
from compiletui.profiling.profiles.selection import short_titles
from compiletui.profiling.records.state import Status
from compiletui.profiling.records.tuning import TuningStage
from compiletui.profiling.runs.run import Cell, Run
from compiletui.profiling.views.runs import compile_progress
from compiletui.profiling.views.runs.so_far import figures_so_far

_MOST_LINES = 12


@dataclass(frozen=True)
class ProgressPart:
    """A sentence, a bar, and a line for each of the latest cells."""

    doing: str
    share: float | None = None
    """How much is done, if that is known."""
    lines: Sequence[tuple[str, str]] = ()


def of_run(run: Run, cells: Sequence[Cell]) -> ProgressPart:
    titles = short_titles(cells)
    titles |= {cell: f"trying an edit: {cell.title}" for cell in run.cells_of_trials()}
    begun = [cell for cell in titles if cell.state.status is not Status.QUEUED]
    # Those that are running come last, so that they are never left out.
    latest = sorted(begun, key=lambda cell: not cell.state.status.finished)[-_MOST_LINES:]
    lines = [(titles[cell], _news(cell)) for cell in begun if cell in latest]
    tuning = run.folder.tuning.read() if run.folder.is_being_tuned() else None
    if tuning is None:
        done = sum(cell.state.status.finished for cell in cells)
        doing = f"Measuring: {done} of {len(cells)} done"
        return ProgressPart(doing, done / len(cells) if cells else None, lines)
    doing = f"Tuning for up to {tuning.budget_s:g} s: {counted(len(begun), 'candidate')} so far"
    if tuning.stage is TuningStage.CONFIRMING:
        doing += ", now timing the best again"
    return ProgressPart(doing, min((time.time() - tuning.started) / tuning.budget_s, 1), lines)


def _news(cell: Cell) -> str:
    state, compiling = cell.state, cell.compile_progress()
    if state.status.finished:
        now = ": ".join(filter(None, (state.status, state.error)))
    elif compiling:
        now = compile_progress.current_work(compiling, time.time()) or state.phase
    else:
        now = state.phase
    news = [now, *figures_so_far(cell).values()]
    if compiling and compiling.recompiling:
        news.append(compile_progress.recompile_warning(compiling.recompiling))
    return "; ".join(news)
