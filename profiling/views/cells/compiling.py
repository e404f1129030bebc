"""What the compiler did with a cell, and what that took."""

from compiletui.errors import UsageError
from compiletui.nouns import capitalized, counted
from compiletui.profiling.analysis import wall_time
from compiletui.profiling.analysis.findings import break_costs
from compiletui.profiling.analysis.findings.finding import WORTH_SAYING
from compiletui.profiling.analysis.findings.wording import breaks, recompiles
from compiletui.profiling.analysis.profile import Profile
from compiletui.profiling.analysis.text import file_and_line
from compiletui.profiling.analysis.timeline import host
from compiletui.profiling.records.compilation import Compilation, CompileEvent, EventKind
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.patches.cures import TriedCures
from compiletui.profiling.records.versions.request import BEFORE
from compiletui.profiling.views import units
from compiletui.profiling.views.table import Column, Kind, View

_ORDER = (
    EventKind.BREAK,
    EventKind.SKIP,
    EventKind.PARTITION,
    EventKind.RECOMPILE,
    EventKind.GRAPH,
)

COLUMNS = (
    Column(
        "kind", Kind.TEXT, "kind", "graph, break, recompile; of CUDA graphs, skip or partition."
    ),
    Column("cost_us", Kind.MICROS, "cost", "A break's host time per step, between its graphs."),
    Column("graph_s", Kind.SECONDS, "compile", "The time that this graph took to compile."),
    Column("compile_s", Kind.SECONDS, "frame", "The same, also on a recompile's row.", brief=False),
    Column("where", Kind.TEXT, "where", "The file's name and the line."),
    Column("description", Kind.TEXT, "what", "A graph's function, or the reason for the event."),
    Column("cure", Kind.TEXT, "cure", "An edit that took it away, and passed the check."),
    Column("cure_diff", Kind.TEXT, "diff", "That edit, with secrets masked.", brief=False),
    Column("reason", Kind.TEXT, "reason", "The same, but a recompile's bare guard.", brief=False),
    Column("file", Kind.TEXT, "file", "The file.", brief=False),
    Column("line", Kind.COUNT, "line", "The line's number.", brief=False),
    Column("cause", Kind.TEXT, "cause", "The kind of break or recompile.", brief=False),
    Column("hidden", Kind.FLAG, "hidden", "Whether it will be met only later.", brief=False),
    Column("stack", Kind.TEXT, "stack", "The calls from your code down to it.", brief=False),
    Column("hint", Kind.TEXT, "hint", "PyTorch's own advice.", brief=False),
    Column("region", Kind.TEXT, "region", "Dynamo's id, as in the trace.", brief=False),
)
PHASE_COLUMNS = (
    Column("seconds", Kind.SECONDS, "time", "Its part of the compile time. The parts add up."),
    Column("share", Kind.SHARE, "share", "The same as a fraction."),
    Column("phase", Kind.TEXT, "phase", "A stage of compiling."),
)


def events(profile: Profile) -> View:
    """Breaks come first, the costliest on top."""
    compilation, costs = _compilation(profile), break_costs.costs_us(profile)
    times_s = _times_s(compilation)
    cures = (profile.cures or TriedCures()).by_event(compilation.events)
    ordered = sorted(
        compilation.events, key=lambda e: (_ORDER.index(e.kind), e.hidden, -costs.get(e, 0))
    )
    rows: list[dict[str, object]] = [
        {
            "kind": event.kind.value,
            "cost_us": costs.get(event),
            "graph_s": times_s.get(event),
            "compile_s": event.seconds,
            "where": file_and_line(event.location),
            "description": _description(event),
            "cure": cures[event].title if event in cures else None,
            "cure_diff": cures[event].diff if event in cures else None,
            "reason": event.reason,
            "file": event.file,
            "line": event.line,
            "cause": event.cause.value if event.cause else None,
            "hidden": event.hidden,
            "stack": _stack(event),
            "hint": event.hint or None,
            "region": event.region,
        }
        for event in ordered
    ]
    caption = _caption(profile) + _beyond_rows(compilation.compile_s, sum(times_s.values()))
    return View.of("compile", COLUMNS, rows, caption, _notices(compilation))


def _description(event: CompileEvent) -> str:
    text = recompiles.cause(event) if event.kind is EventKind.RECOMPILE else event.reason
    if event.hidden:
        return f"hidden for now: {text}"
    if event.hit_limit:
        return f"{text}; {recompiles.limit(event)}"
    if event.uncompiled:
        return f"{text.rstrip('.')}; {breaks.runs_uncompiled(event.uncompiled)}"
    return text


def _stack(event: CompileEvent) -> str | None:
    calls = (f"{frame.function} ({file_and_line(frame.location)})" for frame in event.stack)
    return " > ".join(calls) or None


def _times_s(compilation: Compilation) -> dict[CompileEvent, float]:
    """A recompile and the graph that it made have one time, which only the graph's row shows."""
    graphs = {event.region for event in compilation.events if event.kind is EventKind.GRAPH}
    own = [e for e in compilation.events if e.kind is EventKind.GRAPH or e.region not in graphs]
    return {event: event.seconds for event in own if event.seconds is not None}


def _beyond_rows(total_s: float | None, rows_s: float) -> str:
    """Why the rows do not add up to the total, if they do not."""
    if not (total_s and rows_s) or abs(total_s - rows_s) < WORTH_SAYING * total_s:
        return ""
    if rows_s > total_s:
        return f"; the rows have {units.seconds(rows_s)}, with what compiled after the warm-up"
    return (
        f"; the rows have {units.seconds(rows_s)}, and the other {units.seconds(total_s - rows_s)} "
        "went to the first run, in which any backward graphs compile"
    )


def phases(profile: Profile) -> View:
    compilation = _compilation(profile)
    parts = compilation.phases_s
    if not parts and compilation.compile_s:
        parts = {"all of it": compilation.compile_s}
    rows: list[dict[str, object]] = [
        {"phase": phase, "seconds": seconds, "share": seconds / sum(parts.values())}
        for phase, seconds in parts.items()
    ]
    return View.of("phases", PHASE_COLUMNS, rows, _caption(profile), _notices(compilation))


def _compilation(profile: Profile) -> Compilation:
    if profile.compilation is None:
        raise UsageError(f"{profile.title} was not compiled: {profile.state.cause}")
    return profile.compilation


def _caption(profile: Profile) -> str:
    compilation = _compilation(profile)
    if compilation.compile_s is None:
        return f"{capitalized(profile.title) if profile.version else 'Eager'} compiles nothing"
    cache = "an empty" if compilation.cache == "cold" else "your"
    parts = [f"Compiled in {units.seconds(compilation.compile_s)} with {cache} kernel cache"]
    if compilation.cached_graphs:
        loaded = counted(compilation.cached_graphs, "graph")
        parts.append(f"{loaded} came from the cache, so a first compile takes longer (--cold)")
    if steps := wall_time.break_even_steps(profile):
        parts.append(f"breaks even after {counted(steps, 'step')}")
    elif wall_time.speedup_of(profile) and profile.version != BEFORE:
        parts.append("no measurable gain to repay it")
    spec = profile.backend
    if profile.has_trace and spec and (spec.cuda_graphs or spec.captures_step):
        share = host.replayed_share(profile.trace)
        parts.append(f"CUDA graphs hold {share:.0%} of the kernels")
    return "; ".join(parts)


def _notices(compilation: Compilation) -> tuple[Notice, ...]:
    if compilation.alone or compilation.compile_s is None:
        return ()
    message = "Other cells compiled at the same time; --jobs 1 --cold gives a clean compile time."
    return (Notice("compiled-side-by-side", message),)
