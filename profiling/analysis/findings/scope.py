"""Findings about compiling the wrong part of the code, or nothing at all."""

from collections.abc import Iterator

import numpy as np

from compiletui.errors import InputError
from compiletui.nouns import capitalized
from compiletui.profiling.analysis.attribution.model import Attribution, Unit, UnitKind
from compiletui.profiling.analysis.events import cuda_graphs
from compiletui.profiling.analysis.explain.passes import Pass, kernel_passes
from compiletui.profiling.analysis.findings.finding import WORTH_SAYING, Evidence, Finding
from compiletui.profiling.analysis.folding import enclosing_paths
from compiletui.profiling.analysis.matching.work_kinds import LIBRARY_KINDS
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.backends import AS_WRITTEN, BackendSpec, ScopeName
from compiletui.profiling.candidate import Candidate
from compiletui.profiling.records.causes.cause import CompileCause
from compiletui.profiling.records.compilation import (
    BypassedCompile,
    CompileEvent,
    EventKind,
    ModuleGroup,
)
from compiletui.profiling.records.labels import Phase, SourceLocation
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.trace.kinds import Array

_GENERATION_LOOP = "transformers/generation/"


def warnings(profile: Profile) -> Iterator[Notice]:
    """What a summary must say too, because the speed-up beside it would mislead."""
    if reason := why_nothing_compiled(profile):
        yield Notice("nothing-compiled", reason[0])
    if generation_events(profile):
        better = _with_scope(profile, _scope_for_generation(profile))
        fix = f"use -b {better.backend}" if better else "compile the model's forward instead"
        yield Notice("compiled-generate", f"it compiled the loop of generate(); {fix}")


def nothing_compiled(evidence: Evidence) -> Iterator[Finding]:
    if reason := why_nothing_compiled(evidence.profile):
        what, advice = reason
        bypassed = _bypassed_compile(evidence.profile)
        location = bypassed.location if bypassed else SourceLocation()
        at_stake_us = _compilable_us(evidence)
        yield Finding("nothing-compiled", f"{capitalized(what)}.", at_stake_us, advice, location)


def _compilable_us(evidence: Evidence) -> float | None:
    """The step without what no compiler shortens: waiting for data, and libraries' kernels."""
    if evidence.wall_us is None:
        return None
    work_us = max(evidence.wall_us - evidence.data_wait_us, 0.0)
    if evidence.trace is None:
        return work_us
    is_library = evidence.profile.families.isin(list(LIBRARY_KINDS))
    library_us, share = evidence.weigh(np.flatnonzero(is_library))
    # The profiler can stretch kernels beyond the step. Then their share is the better guide.
    return work_us - min(library_us, share * work_us)


def generation(evidence: Evidence) -> Iterator[Finding]:
    """One finding in place of the many graph breaks and recompiles, which no user can mend."""
    profile = evidence.profile
    if events := generation_events(profile):
        breaks = sum(event.kind is EventKind.BREAK for event in events)
        scope = _scope_for_generation(profile)
        yield Finding(
            "graph-break",
            "Dynamo traced the loop of generate(), which cannot be captured. Graph breaks inside "
            f"transformers: {breaks}; recompiles: {len(events) - breaks}.",
            evidence.idle_us or _compilable_us(evidence),
            f"Compile only the model that generate() calls, with +scope={scope}.",
            events[0].location,
            _with_scope(profile, scope),
        )


def generation_events(profile: Profile) -> list[CompileEvent]:
    """The breaks and recompiles in libraries' code, if Dynamo traced the loop of `generate`."""
    events = [*profile.events(EventKind.BREAK), *profile.events(EventKind.RECOMPILE)]
    if not any((event.file or "").startswith(_GENERATION_LOOP) for event in events):
        return []
    # An installed library's files are named from its package down, and the user's own in full.
    return [event for event in events if not (event.file or "").startswith("/")]


def outside_scope(evidence: Evidence) -> Iterator[Finding]:
    """Work that the backend's scope leaves to eager on purpose."""
    side, spec = evidence.attribution, evidence.profile.backend
    if side is None or spec is None or evidence.ran_no_graph:
        return
    units = [unit for unit in side.units if side.kernels[unit] and is_left_out(evidence, unit)]
    rows = side.rows_of(units)
    # No scope can take in a DataLoader's work.
    rows = rows[kernel_passes(evidence.profile)[rows] != Pass.DATA]
    micros, share = evidence.weigh(rows)
    if share > WORTH_SAYING:
        units = [side.units[index] for index in dict.fromkeys(side.unit[rows].tolist())]
        trains = any(key.phase is Phase.BACKWARD for unit in units for key in unit.keys)
        wider = None
        if spec.scopes == (ScopeName.BLOCKS,):
            wider = ScopeName.BLOCKS_AND_LOSS if trains else ScopeName.MODEL
        advice = f"Compile more, with +scope={wider}." if wider else "Compile more of the step."
        better = _with_scope(evidence.profile, wider) if wider else None
        yield Finding(
            "eager-fallback",
            f"{share:.0%} of the {side.trace.clock} is in work that could be fused but lies "
            f"outside the compiled scope, {largest_part(side, rows)}.",
            micros,
            advice,
            evidence.location_of(rows),
            Candidate(BackendSpec("inductor")) if spec.name == AS_WRITTEN else better,
        )


def largest_part(side: Attribution, rows: Array) -> str:
    """Such as "mostly in `aten::sum`", for the operator that takes longest in these rows."""
    names = np.array([_operator_name(side.units[index]) for index in side.unit[rows]])
    times = side.trace.timed["dur_ns"].iloc[rows].groupby(names).sum()
    if 2 * times.max() > times.sum():
        return f"mostly in `{times.idxmax()}`"
    return f"with the largest part in `{times.idxmax()}`"


def _operator_name(unit: Unit) -> str:
    """A unit drops the namespace of ATen's operators."""
    name = unit.name.removeprefix("torch.ops.")
    is_atens = unit.kind is UnitKind.OPERATOR and name.isidentifier()
    return f"aten::{name}" if is_atens else name


def is_left_out(evidence: Evidence, unit: Unit) -> bool:
    """Whether it is an operator that could be fused, but that the scope does not cover."""
    if unit.kind is not UnitKind.OPERATOR or unit.keys[0].phase is Phase.OPTIMIZER:
        return False
    return not unit.library and not is_in_scope(evidence, unit)


def is_in_scope(evidence: Evidence, unit: Unit) -> bool:
    """Whether the backend was asked to compile the module that this work belongs to."""
    compilation = evidence.profile.compilation
    scope = compilation.scope if compilation else None
    module = unit.keys[0].location.module
    if scope and _holds(scope.skipped, module):
        return False
    if event_behind(evidence.profile, unit):
        return True
    if compilation is None or scope is None:
        # What `as-written` leaves uncompiled, its author has left so.
        return not _is_as_written(evidence.profile)
    if scope.modules and not module:
        # The code around the model has this empty path too: a loader, a loss, a sampler. The
        # model's own lines can run outside a graph only in a file where Dynamo stopped.
        stops = (e for e in compilation.events if e.kind is EventKind.BREAK or e.gave_up)
        if unit.keys[0].location.file not in {event.file for event in stops}:
            return False
    return not scope.modules or _holds(scope.modules, module)


def event_behind(profile: Profile, unit: Unit) -> CompileEvent | None:
    """The break or recompile limit that keeps this work's line out of the graphs."""
    location = unit.keys[0].location
    events = profile.compilation.events if profile.compilation else ()
    for event in events:
        if any(code.holds(location) for code in event.uncompiled):
            return event
    for event in profile.events(EventKind.BREAK):
        is_at_line = event.file and (event.file, event.line) == (location.file, location.line)
        if is_at_line and not event.hidden and event.cause is not CompileCause.DISABLED:
            return event
    return None


def _is_as_written(profile: Profile) -> bool:
    return profile.plan is not None and profile.plan.backend == AS_WRITTEN


def _holds(groups: tuple[ModuleGroup, ...], module: str) -> bool:
    return any(path in group.full_paths for path in enclosing_paths(module) for group in groups)


def _bypassed_compile(profile: Profile) -> BypassedCompile | None:
    """Another backend takes the place of the script's compile calls, so they do not matter."""
    if not _is_as_written(profile) or profile.compilation is None:
        return None
    return next(iter(profile.compilation.bypassed_compiles), None)


def _describe_bypass(bypassed: BypassedCompile) -> tuple[str, str]:
    place = f"{bypassed.file.rpartition('/')[2]}:{bypassed.line}"
    if bypassed.in_place:
        return (
            f"the compile() at {place} never takes effect, since the script goes around the "
            "module's call, as calling its forward() does",
            "Call the module itself, as in model(x). Or compile the method that you call: "
            "model.forward = torch.compile(model.forward).",
        )
    return (
        f"the wrapper that torch.compile returns at {place} is never called, and its other "
        "methods, such as generate(), run the uncompiled module",
        "Compile the module in place, with model.compile(). Or compile its forward: "
        "model.forward = torch.compile(model.forward).",
    )


def why_nothing_compiled(profile: Profile) -> tuple[str, str] | None:
    """What happened and what to do, if the cell ran just as eager does."""
    compilation, spec = profile.compilation, profile.backend
    if compilation is None or spec is None:
        return None
    bypassed = _bypassed_compile(profile)
    if bypassed:
        return _describe_bypass(bypassed)
    if compilation.dynamo and not profile.events(EventKind.GRAPH):
        if spec.name == AS_WRITTEN and not compilation.own_compiles:
            return (
                "the step runs nothing that its code compiles, so all of it ran eager",
                "Choose a backend, such as inductor.",
            )
        what = "Dynamo captured no graph, so the whole step ran eager"
        if breaks := profile.events(EventKind.BREAK):
            reason = breaks[0].reason.rstrip(".")
            return what, f"Fix the graph breaks. Dynamo first stopped with: {reason}."
        return (
            what,
            "See that nothing disables the compiler. If the model is made of torch.nn classes "
            "alone, call its .compile() inside "
            "`with torch._dynamo.config.patch(wrap_top_frame=True)`.",
        )
    has_said_so = any(notice.code == "no-fuser" for notice in profile.state.warnings)
    if spec.backend.fuses and not has_said_so and _launches_eagers_kernels(profile):
        if any(event.hit_limit for event in compilation.events):
            what = f"past the recompile limit, {spec.name} launched exactly eager's kernels"
            return what, "Fix the recompiles."
        return (
            f"{spec.name} launched exactly the kernels that eager does, so it fused nothing",
            "Either the step has nothing to fuse, or the backend lacks its code generator or fell "
            "back to eager. The cell's log may say which.",
        )
    return None


def _launches_eagers_kernels(profile: Profile) -> bool:
    eager = profile.eager
    if eager is None or not (profile.has_trace and eager.has_trace):
        return False
    try:
        if not 0 < profile.totals.kernels == eager.totals.kernels:
            return False
    except InputError:
        # The cell whose trace is damaged has a warning of its own.
        return False
    # Replaying eager's kernels as a CUDA graph is a gain of its own.
    if cuda_graphs.replayed(profile.trace).any():
        return False
    ours, theirs = (
        (side.trace.timed["name"].astype(str).value_counts() / side.trace.step_count).to_dict()
        for side in (profile, eager)
    )
    return ours == theirs


def _scope_for_generation(profile: Profile) -> str:
    """If the outermost module is the one that calls `generate`, the scope must go deeper."""
    spec = profile.backend
    return ScopeName.BLOCKS if spec and ScopeName.MODEL in spec.scopes else ScopeName.MODEL


def _with_scope(profile: Profile, scope: str) -> Candidate | None:
    spec = profile.backend
    if spec is None or spec.backend.dynamo is None:
        return None
    return Candidate(spec.with_option("scope", str(scope)))
