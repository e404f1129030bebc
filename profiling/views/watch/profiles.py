"""The profiles that a watched job was asked for."""

from compiletui.profiling.analysis.watch.findings import JobHealth
from compiletui.profiling.views.table import Column, Kind, View

COLUMNS = (
    Column("profile", Kind.COUNT, "profile", "Its number, which `-p profile=` takes."),
    Column("step", Kind.COUNT, "step", "The first step that it has."),
    Column("steps", Kind.COUNT, "steps", "How many it has."),
    Column("error", Kind.TEXT, "error", "Why it could not be taken."),
    Column("path", Kind.TEXT, "folder", "It is a run, which `open`, `report` and `diff` take."),
)


def profiles(health: JobHealth) -> View:
    rows: list[dict[str, object]] = [
        {
            "profile": each.number,
            "step": each.answer.first_step,
            "steps": each.answer.steps,
            "error": each.answer.error,
            "path": str(each.path),
        }
        for each in health.job.profiles
    ]
    return View.of("profiles", COLUMNS, rows, "Profiles of this job, oldest first")
