"""What a launch has shown about each cell, and which cell is to blame if it was cut short."""

from dataclasses import replace

from compiletui.profiling.backends import EAGER
from compiletui.profiling.capture.supervise.cells import RunCells
from compiletui.profiling.capture.supervise.command import causes
from compiletui.profiling.capture.supervise.command.launch import LaunchResult
from compiletui.profiling.records.launch import LaunchFolder
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.plan import CellPlan
from compiletui.profiling.records.state import Status

_EAGER_WARNINGS = {
    "own-profiler",
    "no-profile",
    "no-labels",
    "gpu-shared",
    "throttled",
    "ranks-apart",
}
"""The warnings of a backend's turn that concern eager too, which was measured beside it."""


def note_finished(cells: RunCells, result: LaunchResult) -> None:
    """Ends the cells that every rank is done with, while the launch may still be going."""
    for side in result.finished:
        cell, warnings = cells.with_id(side.cell), result.warnings_of(side.cell)
        if not cells.state(cell).status.finished:
            cells.finish(cell, side.status, side.error, warnings)
            if all(rank.eager_done for rank in result.ranks):
                _finish_eager(cells, warnings)


def conclude(
    cells: RunCells, running: CellPlan, result: LaunchResult, launch: LaunchFolder
) -> bool:
    """Ends the cell whose turn it was, and every other whose fate the launch has shown.

    It returns True instead if that cell deserves a launch of its own. After other sides, a failure
    may be their doing, or the script's own at a step that the cell alone would not reach.
    """
    if result.all_ranks_done:
        return False
    ranks = result.ranks
    status, error = _outcome(result, launch)
    ended_early = causes.ran_to_its_end(result)
    has_ended = cells.state(running).status.finished
    is_late = has_ended or not all(rank.is_fresh for rank in ranks)
    if is_late and status is Status.FAILED and not result.full_disk:
        return not has_ended
    warnings, folder = result.warnings_of(running.id), cells.folder(running)
    if ended_early and folder.timing.path.exists():
        if not folder.labels.path.exists():
            warnings.append(Notice("no-profile", f"the profile is incomplete: {error}"))
        cells.finish(running, Status.OK, warnings=warnings)
        _finish_eager(cells, warnings)
        return False
    if ranks and all(rank.eager_done for rank in ranks):
        _finish_eager(cells, warnings)
    out_of_memory = any(report.out_of_memory for report in result.reports)
    if not cells.state(running).status.finished or running.backend == EAGER:
        cells.finish(running, status, error, warnings, out_of_memory, causes.raised_at(result))
    if running.backend == EAGER:
        _blame_the_script(cells, error)
    if ended_early or not _may_be_the_backend(status, result):
        cells.finish_the_rest(status, error)
    return False


def _finish_eager(cells: RunCells, warnings: list[Notice]) -> None:
    eager = cells.plan.cells[0]
    if not cells.state(eager).status.finished:
        shared = [notice for notice in warnings if notice.code in _EAGER_WARNINGS]
        cells.finish(eager, Status.OK, warnings=shared)


def _blame_the_script(cells: RunCells, error: str) -> None:
    """Eager alone has failed with `error`, so the same error elsewhere is not the backend's."""
    cause = error.partition("the script failed: ")[2]
    eagers_error = cells.state(cells.plan.cells[0]).error
    for cell in cells.plan.cells:
        state = cells.state(cell)
        if cause and (state.error or "").endswith(cause):
            cells.update(cell, replace(state, error=eagers_error))


def _outcome(result: LaunchResult, launch: LaunchFolder) -> tuple[Status, str]:
    if failure := causes.failure(result):
        unavailable = any(rank.status is Status.UNAVAILABLE for rank in result.ranks)
        return Status.UNAVAILABLE if unavailable else Status.FAILED, failure
    status = result.interruption.status if result.interruption else Status.FAILED
    return status, causes.interruption(result, launch)


def _may_be_the_backend(status: Status, result: LaunchResult) -> bool:
    """If it may, the other cells deserve another launch."""
    if result.full_disk:
        return False
    if status is Status.TIMEOUT:
        return bool(result.ranks) and all(rank.in_backend for rank in result.ranks)
    used = any(rank.used_backend for rank in result.ranks)
    return status is Status.UNAVAILABLE or (used and status is not Status.CANCELLED)
