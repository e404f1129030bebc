"""Findings about what the compiler did not, or could not, take over."""

from collections.abc import Iterator

from compiletui.profiling.analysis.explain.break_changes import event_changes
from compiletui.profiling.analysis.findings import break_costs, scope
from compiletui.profiling.analysis.findings.finding import Evidence, Finding
from compiletui.profiling.analysis.findings.wording import breaks, libraries, recompiles
from compiletui.profiling.analysis.timeline import host
from compiletui.profiling.analysis.timeline.host import Task
from compiletui.profiling.records.causes.cause import CompileCause
from compiletui.profiling.records.compilation import CompileEvent, EventKind

NEEDED_VERSIONS = (CompileCause.PARAMETER_SHAPE, CompileCause.MODE, CompileCause.MODULE)
"""Recompiles that no advice avoids. Below the recompile limit they have no time at stake."""
_NUMBERS = (CompileCause.NUMBER, CompileCause.HYPERPARAMETER)


def graph_break(evidence: Evidence) -> Iterator[Finding]:
    events = _own_events(evidence, EventKind.BREAK)
    costs = break_costs.costs_us(evidence.profile)
    new_breaks = []
    if evidence.comparison.across_runs:
        new_breaks = event_changes(evidence.comparison, EventKind.BREAK).new
    for same in _by_line_and_reason(events):
        event = same[0]
        message = breaks.message(event)
        if event in new_breaks:
            message = f"This graph break is new. {message}"
        stake_us = sum(costs.get(each, 0.0) for each in same) or None
        yield Finding("graph-break", message, stake_us, breaks.advice(event), event.location)


def _by_line_and_reason(events: list[CompileEvent]) -> list[list[CompileEvent]]:
    """Each layer that is compiled by itself, and each recompile, meets the same break again."""
    found: dict[object, list[CompileEvent]] = {}
    for event in dict.fromkeys(events):
        found.setdefault((event.file, event.line, event.reason), []).append(event)
    return list(found.values())


def recompile(evidence: Evidence) -> Iterator[Finding]:
    """One finding for each kind of cause, and for each number, since each has a cure of its own."""
    by_cause: dict[object, list[CompileEvent]] = {}
    for event in _own_events(evidence, EventKind.RECOMPILE):
        number = event.changed if event.cause in _NUMBERS else ""
        by_cause.setdefault((event.cause, number, event.hidden), []).append(event)
    for events in by_cause.values():
        yield _recompile_finding(evidence, events)


def _recompile_finding(evidence: Evidence, events: list[CompileEvent]) -> Finding:
    worst = next((event for event in events if event.hit_limit), events[0])
    trace, stake = evidence.trace, None
    is_needed = worst.cause in NEEDED_VERSIONS and not worst.hit_limit
    if trace and not is_needed and not worst.hidden:
        stake = host.host_us(trace)[Task.GUARDS] * host.unprofiled_scale(trace, evidence.wall_us)
    advice, candidate, spec = recompiles.advice(worst), None, evidence.profile.backend
    if worst.cause is CompileCause.SIZE:
        candidate = evidence.with_option("dynamic", True)
        if spec and spec.options.get("dynamic") is True:
            advice = "Even with dynamic=True, some sizes stay fixed, as 0 and 1 do. Pad the input."
    message = _recompile_message(worst, events)
    return Finding("recompile", message, stake, advice, worst.location, candidate)


def _recompile_message(worst: CompileEvent, events: list[CompileEvent]) -> str:
    sentences = []
    times = sum(not event.hit_limit for event in events)
    if worst.hidden:
        sentences.append("It will compile again here, once what hides this is mended.")
    elif times:
        how_often = "once" if times == 1 else f"{times} times"
        seconds = sum(event.seconds or 0 for event in events)
        sentences.append(f"It compiled again {how_often}, for {seconds:.1f} s.")
    if worst.hit_limit:
        sentences.append(f"{recompiles.limit(worst)}.")
    return " ".join([*sentences, f"The cause: {recompiles.cause(worst)}"])


def _own_events(evidence: Evidence, kind: EventKind) -> list[CompileEvent]:
    """Leaves out the events that the finding about `generate` stands for.

    Also leaves out the break that every compiled optimizer makes on purpose.
    """
    explained = set(scope.generation_events(evidence.profile))
    events = (event for event in evidence.profile.events(kind) if event not in explained)
    return [event for event in events if not _is_optimizers_own(evidence, event)]


def _is_optimizers_own(evidence: Evidence, event: CompileEvent) -> bool:
    spec = evidence.profile.backend
    compiles_optimizer = spec is not None and spec.compiles_optimizer
    is_torchs = compiles_optimizer or libraries.library_of(event) == "torch"
    return event.cause is CompileCause.EXPLICIT and is_torchs
