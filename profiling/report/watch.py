"""The report of a watched job: its headline, its findings and its history."""

from dataclasses import dataclass
from typing import Any

from compiletui.profiling.analysis.watch.findings import JobHealth
from compiletui.profiling.report.tables import ReportTable, table_of
from compiletui.profiling.views import formats
from compiletui.profiling.views.watch.charts import HistoryChart, charts
from compiletui.profiling.views.watch.findings import findings
from compiletui.profiling.views.watch.profiles import profiles

_LEVELS = "▁▂▃▄▅▆▇█"
_TEXT_WIDTH = 72


@dataclass(frozen=True)
class WatchPart:
    """What the templates print of a watched job."""

    headline: str
    tone: str
    findings: list[dict[str, Any]]
    """The rows of its `findings` view."""
    charts: list[HistoryChart]
    profiles: ReportTable | None

    @property
    def text_charts(self) -> str:
        """For Markdown, since a pull request shows no inline picture."""
        lines = []
        for chart in self.charts:
            heights = chart.heights(_TEXT_WIDTH)
            scale = (len(_LEVELS) - 1) / (max(heights) or 1)
            lines.append(f"{chart.title}: {chart.note}")
            lines.append("".join(_LEVELS[round(height * scale)] for height in heights))
        return "\n".join([*lines, self.charts[0].axis(_TEXT_WIDTH)])


def watch_part(health: JobHealth) -> WatchPart:
    view, table = findings(health), None
    if health.job.profiles:
        table = table_of(profiles(health), "Profiles", "profile step steps error?")
    tone = "bad" if health.findings or health.job.exit_code else ""
    return WatchPart(view.caption, tone, formats.records(view), charts(health), table)
