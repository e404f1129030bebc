"""What is being explored: a cell against its baseline, a cell in two runs, or trace files."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path

from compiletui.profiling.analysis.comparison import Comparison
from compiletui.profiling.analysis.profile import Profile, TraceProfile
from compiletui.profiling.profiles.run import RunProfiles
from compiletui.profiling.runs.run import Cell, Run
from compiletui.profiling.trace.export.writer import Part
from compiletui.profiling.trace.model import Trace
from compiletui.profiling.trace.select import one_kind, only_kind, only_steps, steps_by_kind
from compiletui.profiling.views import registry
from compiletui.profiling.views.cells.python import export_tracks
from compiletui.profiling.views.comparison.detail import export_arguments
from compiletui.profiling.views.table import View
from compiletui.tui.toolkit.drawing.spans import Line, line
from compiletui.tui.toolkit.drawing.style import Style


class ShownSide(Enum):
    """One of the two profiles of a comparison. A lone profile is `AFTER`."""

    BEFORE = "before"
    AFTER = "after"

    @property
    def other(self) -> "ShownSide":
        return ShownSide.AFTER if self is ShownSide.BEFORE else ShownSide.BEFORE


_BEFORE_AND_AFTER = {side: side.value for side in ShownSide}


@dataclass(frozen=True, eq=False)
class Subject:
    """A comparison, with the names that the screen uses for it.

    Views and traces are read from disk when first needed, so ask for them on a thread.
    """

    comparison: Comparison
    names: Mapping[ShownSide, str]
    """The title of each side's columns."""
    long_names: Mapping[ShownSide, str]
    """What tells the sides apart, for the breadcrumb and for the names of exported files."""
    context: Sequence[Line]
    """For the header. It starts with the clock that the times are on."""
    steps: tuple[int, ...] = ()
    """The numbers of the steps that the views are narrowed to. Empty means all."""
    kind: str = ""
    """The kind of a server's steps that the views are narrowed to, if they are."""
    all_steps: "Subject | None" = None
    """What it was narrowed from."""

    @classmethod
    def of_cell(cls, run: RunProfiles, cell: Cell, against: str) -> "Subject":
        profile = run.profile(cell)
        comparison = (
            run.comparison(cell, against)
            if run.baseline(cell, against)
            else Comparison(profile, profile)
        )
        before = {} if comparison.before is comparison.after else {ShownSide.BEFORE: against}
        names = before | {ShownSide.AFTER: cell.plan.backend}
        return cls(comparison, names, names, device_context(run.run, cell.plan.device))

    @classmethod
    def of_two_runs(cls, before: RunProfiles, after: RunProfiles, cell: Cell) -> "Subject":
        ids = {ShownSide.BEFORE: before.plan.id, ShownSide.AFTER: after.plan.id}
        context = device_context(after.run, cell.plan.device)
        return cls(after.comparison_with(before, cell), _BEFORE_AND_AFTER, ids, context)

    @classmethod
    def of_versions(cls, run: RunProfiles) -> "Subject":
        after = run.cells[-1]
        context = device_context(run.run, after.plan.device)
        return cls(run.comparison(after), _BEFORE_AND_AFTER, _BEFORE_AND_AFTER, context)

    @classmethod
    def of_traces(cls, *traces: Trace) -> "Subject":
        """Takes one trace, or two to compare."""
        comparison = _compare_traces(traces)
        comparison.require_one_clock()
        stems = dict(zip(list(ShownSide)[-len(traces) :], _distinct_stems(traces), strict=True))
        models = dict.fromkeys(trace.device.name for trace in traces if trace.device)
        context = [clock(traces[-1].on_gpu), [(" vs ".join(models), Style.FAINT)] if models else []]
        return cls(comparison, _BEFORE_AND_AFTER if traces[1:] else stems, stems, context)

    @property
    def whole(self) -> "Subject":
        return self.all_steps or self

    def narrowed(self, steps: tuple[int, ...]) -> "Subject":
        """Returns the same traces cut to these steps or, given none, whole again."""
        whole = self.whole
        if not steps:
            return whole
        traces = [only_steps(whole.trace(side), steps) for side in whole.names]
        return replace(whole._cut_to(traces, f"step {', '.join(map(str, steps))}"), steps=steps)

    def of_kind(self, kind: str | None = None) -> "Subject":
        """Returns a server's traces cut to one kind of step. Given none, it chooses one."""
        whole = self.whole
        traces = [whole.trace(side) for side in whole.names]
        if not any(map(steps_by_kind, traces)):
            return whole
        traces = [only_kind(trace, kind) for trace in traces] if kind else one_kind(*traces)
        kind = " vs ".join(dict.fromkeys(trace.step_kind or "unknown" for trace in traces))
        steps = () if traces[1:] else tuple(traces[0].steps["number"])
        return replace(whole._cut_to(traces, f"{kind} steps"), steps=steps, kind=kind)

    def _cut_to(self, traces: Sequence[Trace], what: str) -> "Subject":
        first, *rest = self.context
        context = [first, [(f"{what} only", Style.KEY)], *rest]
        return replace(self, comparison=_compare_traces(traces), context=context, all_steps=self)

    @property
    def compared(self) -> bool:
        return len(self.names) == 2

    def profile(self, side: ShownSide = ShownSide.AFTER) -> Profile:
        return self.comparison.after if side is ShownSide.AFTER else self.comparison.before

    def trace(self, side: ShownSide = ShownSide.AFTER) -> Trace:
        return self.profile(side).trace

    def views(self) -> list[str]:
        """Returns the names of the registered views that have something to show."""
        return registry.views_of(self.comparison)

    def view(self, name: str, side: ShownSide = ShownSide.AFTER) -> View:
        """`side` matters only to a view of one profile."""
        if self.kind and name == "steps":
            return self.whole.view(name, side)
        before = self.comparison.before
        return registry.fill(
            name, self.comparison if side is ShownSide.AFTER else Comparison(before, before)
        )

    def file_stem(self, sides: Sequence[ShownSide]) -> str:
        """Suggests a name for a file that is exported from these sides."""
        plan, names = self.profile().plan, "-vs-".join(self.long_names[side] for side in sides)
        if plan is None:
            return f"{names}-export"
        return f"{Path(plan.workload).name.replace('.py', '')}-{names}"

    def export_parts(self, sides: Sequence[ShownSide]) -> list[Part]:
        """Returns whole traces, with each kernel's module and source line where they are known."""
        comparison = self.whole.comparison
        parts = []
        for side in sides:
            profile, arguments = self.whole.profile(side), None
            if comparison.by_source:
                arguments = export_arguments(comparison, baseline=side is ShownSide.BEFORE)
            parts.append(Part(profile.trace, self.names[side], arguments, export_tracks(profile)))
        return parts


class ShowsSubject:
    """A tab whose page replaces its subject when the backend, baseline or step changes."""

    subject: Subject


def clock(on_gpu: bool) -> Line:
    return [("GPU time", Style.FAINT)] if on_gpu else [("CPU time", Style.WARN)]


def device_context(run: Run, name: str) -> list[Line]:
    if not name:  # A recorded script has not taken its first step yet.
        return []
    environment = run.environment
    device = environment.device(name) if environment else None
    return [
        clock(name != "cpu"),
        line((device.model, Style.FAINT)) if device else [],
        line((f"torch {environment.torch}", Style.FAINT)) if environment else [],
    ]


def _compare_traces(traces: Sequence[Trace]) -> Comparison:
    profiles = [TraceProfile(trace) for trace in traces]
    return Comparison(profiles[0], profiles[-1])


def _distinct_stems(traces: Sequence[Trace]) -> Sequence[str]:
    """Returns the files' names or, where those are the same, the folders that tell them apart."""
    paths = [(trace.path or Path("trace")).absolute() for trace in traces]
    if len(set(paths)) == 1 and all(trace.is_part_of_file for trace in traces):
        return [f"rank{trace.rank}" for trace in traces]
    stems = [re.sub(r"(?i)(\.json)?(\.(gz|zstd?|xz|bz2))?$", "", path.name) for path in paths]
    folders = zip(*(reversed(path.parent.parts) for path in paths), strict=False)
    return next((names for names in (stems, *folders) if len(set(names)) == len(names)), stems)
