"""What a report says of a wrong or failed cell: the code at fault, and what to do next."""

from dataclasses import dataclass, field

from compiletui.profiling.analysis.comparison import Comparison
from compiletui.profiling.profiles.cell import CellProfile
from compiletui.profiling.records.jobs.bisection import Bisection
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.records.state import Status
from compiletui.profiling.report import commands, source
from compiletui.profiling.views.cells import divergence


@dataclass(frozen=True)
class Fault:
    """What bisecting found or, until it has run, the command that runs it."""

    found: list[str] = field(default_factory=list)
    command: str = ""
    excerpt: source.Excerpt | None = None


def fault_of(comparison: Comparison) -> Fault | None:
    profile = comparison.after
    if not isinstance(profile, CellProfile) or profile.run is None or profile.version:
        return None
    if bisection := profile.bisection:
        return Fault(divergence.sentences(bisection), excerpt=_culprit(bisection, comparison))
    if profile.state.status is not Status.WRONG:
        return None
    place = profile.check.defined_at if profile.check else None
    return Fault(
        command=commands.to_bisect(profile.run.plan, profile.cell.plan),
        excerpt=source.fault_excerpt(place, True, comparison.sources) if place else None,
    )


def _culprit(bisection: Bisection, comparison: Comparison) -> source.Excerpt | None:
    culprit = bisection.culprit
    if culprit is None:
        return None
    needed = [each.line for each in bisection.needed if each.line and each.file == culprit.file]
    place = SourceLocation("", culprit.file, culprit.line)
    return source.fault_excerpt(place, False, comparison.sources, needed)
