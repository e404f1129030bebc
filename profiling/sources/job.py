"""Gathers the views that a recording opens on."""

import contextlib

from compiletui.errors import CompiletuiError, InputError
from compiletui.profiling.analysis.findings import scope
from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.records.state import Status
from compiletui.profiling.runs.run import Cell
from compiletui.profiling.sources.runs import RunSource
from compiletui.profiling.views import formats
from compiletui.profiling.views.runs import job
from compiletui.profiling.views.runs.job import JobOverview
from compiletui.profiling.views.table import View


def job_overview(source: RunSource) -> JobOverview:
    """It reads traces, which would disturb a timing. So call it once the recording has ended."""
    profiles = source.profiles()
    summary = formats.records(source.view("summary", Selection()))
    rows = dict(zip(profiles.cells, summary, strict=False))
    cell = Selection(backends=(profiles.own_backend,)).matching(profiles.cells)[0]
    if cell.state.status is Status.OK:
        parts = _view_or_reason(source, "breakdown", "Where the step goes is unknown")
        plan = _view_or_reason(source, "advice", "There is no plan")
    else:
        status = cell.state.status
        reason = "its results are wrong" if status is Status.WRONG else cell.state.cause
        parts = _no_rows("breakdown", f"Where the step goes is unknown: {reason}")
        plan = _no_rows("advice", "There is no plan until the script has a valid result")
    on_gpu = not parts.frame.empty and profiles.profile(cell).totals.on_gpu
    next_step = ""
    if any(each.state.status is Status.WRONG for each in profiles.cells):
        command = f"`compiletui bisect {profiles.plan.id}`"
        next_step = f"{command} finds the line that goes wrong, and a cure."
    return JobOverview(
        job.headline(rows[cell], parts, on_gpu),
        job.compiling_results(rows, _uncompiled(source)),
        job.in_the_steps_unit(job.parts_in_words(parts), rows[cell]),
        job.in_the_steps_unit(plan, rows[cell]),
        next_step,
    )


def _uncompiled(source: RunSource) -> dict[Cell, tuple[str, str]]:
    profiles, found = source.profiles(), {}
    for cell in profiles.cells:
        # The summary has warned of a damaged file.
        with contextlib.suppress(InputError):
            if reason := scope.why_nothing_compiled(profiles.profile(cell)):
                found[cell] = reason
    return found


def _view_or_reason(source: RunSource, name: str, lead: str) -> View:
    try:
        return source.job_view(name)
    except CompiletuiError as error:
        return _no_rows(name, f"{lead}: {error}")


def _no_rows(name: str, reason: str) -> View:
    return View.of(name, (), [], reason.rstrip("."))
