"""What a result draws in a notebook: the head of its report, with one cell in detail."""

from dataclasses import replace

from compiletui.nouns import capitalized
from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.report import contents
from compiletui.profiling.report.contents import Report
from compiletui.profiling.report.section import section_of
from compiletui.profiling.report.tables import table_of
from compiletui.profiling.sources.opening import Source
from compiletui.profiling.sources.pairs import RunPair, TracePair
from compiletui.profiling.views.table import View

_BARS = {"breakdown": "step_us", "why": "delta_us"}


def of_result(source: Source | RunPair | TracePair, answer: View | None) -> Report:
    """`answer` is the view that the result was made for, if it was made for one."""
    if answer and answer.name != "versions":
        return _of_view(answer)
    if isinstance(source, TracePair):
        return contents.of_comparison(source.comparison(Selection()), ("before", "after"))
    if isinstance(source, RunPair):
        return _of_two_runs(source)
    return contents.of_source(source, Selection(), most_sections=1)


def _of_view(view: View) -> Report:
    table = table_of(view, capitalized(view.name), bar=_BARS.get(view.name, ""))
    return Report(
        "",
        overviews=[replace(table, caption="")],
        verdict=f"{capitalized(view.caption).rstrip('.')}.",
        warnings=[notice.message for notice in view.warnings],
    )


def _of_two_runs(pair: RunPair) -> Report:
    """If they share only one compiled cell, its chart follows."""
    report = _of_view(pair.view(pair.default_view, Selection()))
    before = pair.before.profiles()
    shared = [cell for cell in pair.after.profiles().cells if before.find(cell.key)]
    compiled = [cell for cell in shared if not cell.plan.is_control]
    if len(compiled) == 1 and not pair.are_watched_profiles:
        report.sections.append(section_of(pair.comparison(compiled[0]), ("before", "after")))
    return report
