"""The head of a recording's report: its job's step, the parts and the plan."""

from dataclasses import dataclass, replace

from compiletui.nouns import capitalized
from compiletui.profiling.report.tables import ReportTable, table_of
from compiletui.profiling.views import formats
from compiletui.profiling.views.runs.job import JobOverview, expectation

_PARTS_CAPTION = "The parts add up to the step. Each has the line with most of its time"
_FLOOR_CAPTION = ", and a floor is its time at the device's measured limits"


@dataclass(frozen=True)
class PlannedChange:
    """One row of the plan, in words."""

    action: str
    where: str
    reason: str
    expectation: str


@dataclass(frozen=True)
class JobPart:
    """A job's overview, ready to print."""

    overview: JobOverview
    parts: ReportTable | None
    plan: list[PlannedChange]


def job_part(job: JobOverview) -> JobPart:
    parts = None
    if not job.parts.frame.empty:
        columns = "part step_us share floor_us? where?"
        parts = table_of(job.parts, "Where the step goes", columns, bar="step_us")
        has_floor = job.parts.frame["floor_us"].notna().any()
        parts = replace(parts, caption=_PARTS_CAPTION + (_FLOOR_CAPTION if has_floor else ""))
    plan = [
        PlannedChange(capitalized(row["action"]), row["where"], row["reason"], expectation(row))
        for row in formats.records(job.plan)
    ]
    return JobPart(job, parts, plan)
