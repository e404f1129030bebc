"""What is wrong or worth trying, the most time at stake first."""

from compiletui.profiling.analysis.comparison import Comparison
from compiletui.profiling.analysis.findings import find
from compiletui.profiling.analysis.findings.finding import Evidence
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.candidate import Candidate
from compiletui.profiling.views.cells import snippet
from compiletui.profiling.views.table import Column, Kind, View, location_columns

COLUMNS = (
    Column("at_stake_us", Kind.MICROS, "at stake", "Per step, the most that a fix could gain."),
    Column("code", Kind.TEXT, "code", "The kind of finding."),
    Column("where", Kind.TEXT, "where", "The line that has the most to do with it."),
    Column("message", Kind.TEXT, "finding", "What was seen, with its evidence."),
    Column("advice", Kind.TEXT, "next step", "What to try."),
    Column("file", Kind.TEXT, "file", "The file.", brief=False),
    Column("line", Kind.COUNT, "line", "The line's number.", brief=False),
    Column("try_backend", Kind.TEXT, "try", "The backend that tests the advice.", brief=False),
    Column("try_params", Kind.OBJECT, "with", "The parameters to change for it.", brief=False),
    Column("try_code", Kind.TEXT, "code", "Python that follows the advice.", brief=False),
)


def findings(comparison: Comparison) -> View:
    evidence = Evidence(comparison)
    rows: list[dict[str, object]] = []
    for finding in find(evidence):
        place = location_columns(finding.location)
        rows.append(vars(finding) | place | _trial_columns(comparison.after, finding.candidate))
    trace = evidence.trace
    caption = "Stakes overlap, so they do not add up"
    if not rows:
        caption = "Nothing stands out" if trace else "With no profile, most causes cannot be seen"
    if trace and not trace.on_gpu:
        caption = f"CPU time. {caption}"
    return View.of("findings", COLUMNS, rows, caption, trace.warnings if trace else ())


def _trial_columns(profile: Profile, candidate: Candidate | None) -> dict[str, object]:
    if candidate is None:
        return {"try_backend": None, "try_params": None, "try_code": None}
    return {
        "try_backend": str(candidate.backend),
        "try_params": dict(candidate.params) or None,
        "try_code": snippet.of_advice(profile, candidate),
    }
