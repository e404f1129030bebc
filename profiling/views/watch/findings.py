"""A watched job's `findings`, which also have the step at which each began."""

from dataclasses import replace

from compiletui.profiling.analysis.watch.findings import JobHealth
from compiletui.profiling.views.comparison import findings as of_a_profile
from compiletui.profiling.views.table import Column, Kind, View, location_columns
from compiletui.profiling.views.watch.headline import headline

_IN_THE_FOOTER = ("message", "advice")
COLUMNS = (
    Column("step", Kind.COUNT, "from step", "The step at which it began."),
    Column("rank", Kind.COUNT, "rank", "The rank that has the most to do with it."),
    *(replace(c, brief=False) if c.name in _IN_THE_FOOTER else c for c in of_a_profile.COLUMNS),
    Column("details", Kind.OBJECT, "evidence", "Stacks and sizes, a line each.", brief=False),
)


def findings(health: JobHealth) -> View:
    rows: list[dict[str, object]] = []
    footer: list[str] = []
    for finding in health.findings:
        rows.append(vars(finding) | location_columns(finding.location))
        footer += [f"{finding.code}: {finding.message} {finding.advice}", *finding.details]
    if not rows:
        footer = ["Nothing stands out. The `progress` view has the job's history."]
    view = View.of("findings", COLUMNS, rows, headline(health), health.warnings)
    return replace(view, footer=tuple(footer))
