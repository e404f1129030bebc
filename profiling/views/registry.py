"""Every view by name, with what it is computed from and what it needs.

To add a view, write one function and add one entry to `VIEWS`. The commands, Python and the TUI
all take their lists from here.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, Flag, auto

from compiletui import spelling
from compiletui.errors import UsageError
from compiletui.profiling.analysis import checks, wall_time
from compiletui.profiling.analysis.comparison import Comparison
from compiletui.profiling.analysis.events.ranges import MODULE_PREFIX, named, of_kind
from compiletui.profiling.analysis.explain import mismatch
from compiletui.profiling.analysis.kernels.families import Family
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.trace.model import HostKind
from compiletui.profiling.trace.select import only_steps
from compiletui.profiling.views.cells import (
    breakdown,
    check,
    compiling,
    divergence,
    headroom,
    inputs,
    inside,
    python,
    snippet,
)
from compiletui.profiling.views.comparison import (
    delta,
    families,
    findings,
    host,
    passes,
    peak,
    places,
    why,
)
from compiletui.profiling.views.runs import advice, changes, matrix, patch, summary, tuning
from compiletui.profiling.views.table import View
from compiletui.profiling.views.traces import (
    communication,
    critical,
    idle,
    kernels,
    memory,
    operators,
    ranges,
    ranks,
    steps,
    totals,
)
from compiletui.profiling.views.versions import answer, trajectory
from compiletui.profiling.views.watch import profiles, progress


class Takes(Enum):
    """The argument of a view's function."""

    TRACE = auto()
    """One `Trace`. Only such a view can be narrowed to some steps."""
    PROFILE = auto()
    COMPARISON = auto()
    RUN = auto()
    """`RunProfiles` and a `Selection`."""
    JOB = auto()
    """`RunProfiles` and one `Cell`, by default that of the job as its author runs it."""
    TUNING = auto()
    """As `RUN`, for a run that `compiletui tune` made."""
    VERSIONS = auto()
    """The `VersionsResult` of a run that `compiletui compare` made."""
    WATCHED = auto()
    """The `JobHealth` of a job that `compiletui watch` ran."""
    TWO_RUNS = auto()
    RANKS = auto()


class Need(Flag):
    """A fact without which a view cannot be filled."""

    NOTHING = 0
    TRACE = auto()
    BASELINE = auto()
    """A second profile to compare with."""
    LABELS = auto()
    TIMING = auto()
    COMPILATION = auto()
    PLAN = auto()
    CHECK = auto()


@dataclass(frozen=True)
class ViewEntry:
    """How to compute one view, and from what."""

    function: Callable[..., View]
    takes: Takes
    needs: Need = Need.NOTHING
    has_rows: Callable[[Profile], object] = lambda _: True
    """Whether there is anything to show. The TUI hides an empty view; commands say why it is."""


def _of_trace(
    function: Callable[..., View], has_rows: Callable[[Profile], object] = lambda _: True
) -> ViewEntry:
    return ViewEntry(function, Takes.TRACE, Need.TRACE, has_rows)


_TWO_TRACES = Need.TRACE | Need.BASELINE

VIEWS: dict[str, ViewEntry] = {
    "summary": ViewEntry(summary.summary, Takes.RUN),
    "matrix": ViewEntry(matrix.matrix, Takes.RUN),
    "advice": ViewEntry(advice.advice, Takes.JOB),
    "tuning": ViewEntry(tuning.tuning, Takes.TUNING),
    "patch": ViewEntry(patch.patch, Takes.TUNING),
    "versions": ViewEntry(answer.versions, Takes.VERSIONS),
    "trajectory": ViewEntry(trajectory.trajectory, Takes.VERSIONS),
    "progress": ViewEntry(progress.progress, Takes.WATCHED),
    "profiles": ViewEntry(profiles.profiles, Takes.WATCHED),
    "changes": ViewEntry(changes.changes, Takes.TWO_RUNS),
    "ranks": ViewEntry(ranks.ranks, Takes.RANKS),
    "why": ViewEntry(why.why, Takes.COMPARISON, _TWO_TRACES | Need.TIMING),
    "host": ViewEntry(host.host_time, Takes.COMPARISON, _TWO_TRACES, lambda p: len(p.trace.steps)),
    "delta": ViewEntry(delta.delta, Takes.COMPARISON, _TWO_TRACES),
    "folded": ViewEntry(delta.folded, Takes.COMPARISON, _TWO_TRACES | Need.LABELS),
    "passes": ViewEntry(passes.passes, Takes.COMPARISON, _TWO_TRACES),
    "families": ViewEntry(families.families, Takes.COMPARISON, _TWO_TRACES),
    "layers": ViewEntry(places.layers, Takes.COMPARISON, _TWO_TRACES | Need.LABELS),
    "lines": ViewEntry(places.lines, Takes.COMPARISON, _TWO_TRACES | Need.LABELS),
    "peak": ViewEntry(peak.peak, Takes.COMPARISON, Need.LABELS, lambda p: p.has_allocations),
    "breakdown": ViewEntry(breakdown.breakdown, Takes.PROFILE, Need.TRACE | Need.TIMING),
    "python": ViewEntry(python.python, Takes.PROFILE, Need.TIMING, lambda p: p.python_samples),
    "headroom": ViewEntry(headroom.headroom, Takes.PROFILE, Need.TRACE | Need.LABELS),
    "compile": ViewEntry(compiling.events, Takes.PROFILE, Need.COMPILATION),
    "phases": ViewEntry(compiling.phases, Takes.PROFILE, Need.COMPILATION),
    "check": ViewEntry(check.check, Takes.PROFILE, Need.CHECK, lambda p: p.check and p.check.rows),
    "divergence": ViewEntry(divergence.divergence, Takes.PROFILE, Need.PLAN, lambda p: p.bisection),
    "inputs": ViewEntry(inputs.inputs, Takes.PROFILE, Need.TIMING, checks.by_input),
    "counters": ViewEntry(
        inside.counters, Takes.PROFILE, Need.TRACE | Need.PLAN, lambda p: p.has_counters
    ),
    "kernels": _of_trace(kernels.kernels),
    "operators": _of_trace(operators.operators),
    "steps": _of_trace(steps.steps, lambda p: len(p.trace.steps)),
    "idle": _of_trace(idle.idle, lambda p: len(p.trace.work)),
    "critical": _of_trace(critical.critical, lambda p: len(p.trace.host) or len(p.trace.work)),
    "communication": _of_trace(
        communication.communication,
        lambda p: len(p.trace.work) and (p.families == Family.COMMUNICATION).any(),
    ),
    "annotations": _of_trace(
        ranges.annotations, lambda p: of_kind(p.trace, HostKind.ANNOTATION).any()
    ),
    "modules": _of_trace(ranges.modules, lambda p: named(p.trace, MODULE_PREFIX).any()),
    "frames": _of_trace(ranges.frames, lambda p: of_kind(p.trace, HostKind.PYTHON).any()),
    "memory": _of_trace(memory.memory, lambda p: len(p.trace.memory)),
    "findings": ViewEntry(findings.findings, Takes.COMPARISON),
    "totals": _of_trace(totals.totals, lambda p: p.trace.on_gpu),
    "snippet": ViewEntry(snippet.of_profile, Takes.PROFILE, Need.PLAN),
}

OF_PROFILES = (Takes.TRACE, Takes.PROFILE, Takes.COMPARISON)
"""The kinds of view that `fill` computes."""
OF_BACKENDS = ("matrix", "check", "divergence", "inputs", "counters", "snippet")
"""The views that say nothing of two versions of a job."""


def names(*takes: Takes, given: Need = ~Need.NOTHING) -> list[str]:
    """The views of these kinds that the `given` facts are enough for."""
    return [name for name, entry in VIEWS.items() if entry.takes in takes and entry.needs in given]


def respell(typed: str) -> str:
    """The view that a typed name stands for. A source refuses a name that is none."""
    return spelling.respell(typed, VIEWS)


def views_of(comparison: Comparison) -> list[str]:
    """The views that this comparison can fill, and has rows for. It reads the traces."""

    def can_fill(entry: ViewEntry) -> bool:
        known = _facts(comparison.after)
        if entry.takes is Takes.COMPARISON and comparison.before is not comparison.after:
            known = known & _facts(comparison.before) | Need.BASELINE
        return entry.needs in known and bool(entry.has_rows(comparison.after))

    left_out = OF_BACKENDS if comparison.after.version else ()
    return [name for name in names(*OF_PROFILES) if name not in left_out and can_fill(VIEWS[name])]


def require_of_versions(name: str) -> None:
    if name in OF_BACKENDS:
        raise UsageError(
            f"this run compares two versions of a job, so it has no {name} view; "
            "`versions` has its verdict, and `trajectory` each compared step"
        )


def fill(name: str, comparison: Comparison, step_numbers: tuple[int, ...] = ()) -> View:
    """The view of a comparison, or of its second side, with that side's warnings."""
    entry, profile = VIEWS[name], comparison.after
    if profile.version:
        require_of_versions(name)
    if entry.takes is Takes.TRACE:
        view = entry.function(only_steps(profile.trace, step_numbers))
    else:
        view = entry.function(profile if entry.takes is Takes.PROFILE else comparison)
    if entry.needs is Need.PLAN:  # It shows no measurement for a warning to be about.
        return view
    warnings = (*wall_time.notices(profile), *view.warnings)
    if comparison.of_versions and Need.BASELINE in entry.needs:
        for notice in wall_time.profile_warnings(comparison.before):
            message = f"in {comparison.before.title}, {notice.message}"
            warnings = (*warnings, replace(notice, message=message))
    if unlike := mismatch.between_runs(comparison):
        warnings = (unlike, *warnings)
    return replace(view, warnings=tuple(dict.fromkeys(warnings)))


def _facts(profile: Profile) -> Need:
    present = {
        Need.TRACE: profile.has_trace,
        Need.LABELS: profile.has_attribution,
        Need.TIMING: profile.timing,
        Need.COMPILATION: profile.compilation,
        Need.PLAN: profile.plan,
        Need.CHECK: profile.check,
    }
    return Need(sum(need.value for need, fact in present.items() if fact))
