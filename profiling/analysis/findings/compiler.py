"""Findings about what the compiler did not, or could not, take over."""

import re
from collections.abc import Iterator
from enum import Enum, auto

from compiletui.profiling.analysis.explain.break_changes import event_changes
from compiletui.profiling.analysis.findings import break_costs, scope
from compiletui.profiling.analysis.findings.finding import Evidence, Finding
from compiletui.profiling.analysis.timeline import host
from compiletui.profiling.analysis.timeline.host import Task
from compiletui.profiling.records.compilation import CompileEvent, EventKind

_BREAK_ADVICE = {
    ("item", "branch", "data-dependent", "data dependent"): (
        "Keep the value in a tensor: torch.where or torch.cond can replace the branch."
    ),
    ("compiler.disable",): "What this line calls is left uncompiled, by +skip or by its author.",
    ("sparse tensor",): "Dynamo captures no sparse tensor. Compile only code that never sees one.",
    ("rnn, gru, or lstm",): "Leave the recurrent layer eager, and compile the modules around it.",
    ("print", "logg"): "Move the printing out of the compiled function.",
    ("dynamic shape", "nonzero", "output shape"): (
        "Use a mask of fixed shape, or set torch._dynamo.config.capture_dynamic_output_shape_ops."
    ),
}


class GuardKind(Enum):
    """What changed, so that a guard failed and Dynamo compiled again."""

    WEIGHT_SHAPE = auto()
    SIZE = auto()
    SIZE_RANGE = auto()
    DTYPE = auto()
    STRIDE = auto()
    RANK = auto()
    MODE = auto()
    MODULE = auto()
    LENGTH = auto()
    NUMBER = auto()
    OTHER = auto()


_GUARD_PATTERNS = {
    GuardKind.WEIGHT_SHAPE: r"(weight|bias)' size mismatch",
    GuardKind.SIZE: r"size mismatch",
    GuardKind.SIZE_RANGE: r"\.size\(\)\[",
    GuardKind.DTYPE: r"dtype mismatch",
    GuardKind.STRIDE: r"stride mismatch",
    GuardKind.RANK: r"rank mismatch",
    GuardKind.MODE: r"(requires_grad|dispatch key set) mismatch|GLOBAL_STATE changed|\.training ==",
    GuardKind.MODULE: r"\._modules\b",
    GuardKind.LENGTH: r"\blen\(",
    GuardKind.NUMBER: r" == \(?-?\d[\d.e+-]*\)?$",
}
"""The first pattern that matches Dynamo's description of the guard applies."""
_GUARD_MEANINGS = {
    GuardKind.WEIGHT_SHAPE: "another module's weights have other shapes",
    GuardKind.SIZE: "a tensor's size changed",
    GuardKind.SIZE_RANGE: "a size left the range that was compiled for",
    GuardKind.DTYPE: "a tensor's dtype changed",
    GuardKind.STRIDE: "a tensor's memory layout changed",
    GuardKind.RANK: "a tensor's number of dimensions changed",
    GuardKind.MODE: "the mode of autograd, autocast or train() changed",
    GuardKind.MODULE: "another module has other layers",
    GuardKind.LENGTH: "a container's length changed",
    GuardKind.NUMBER: "a Python number changed",
    GuardKind.OTHER: "something that the graph relies on changed",
}
_CARRIED_OVER = "___stack"
"""How Dynamo names a value that has no variable, and that it carries across a graph break."""
_NEEDED_VERSIONS = (GuardKind.WEIGHT_SHAPE, GuardKind.MODE, GuardKind.MODULE)
"""The advice for these changes nothing, so no time is at stake."""
RECOMPILE_ADVICE = {
    GuardKind.WEIGHT_SHAPE: (
        "Modules with weights of different shapes each need a graph, even with dynamic=True."
    ),
    GuardKind.SIZE: "Compile for any size from the start, with dynamic=True or mark_dynamic.",
    GuardKind.SIZE_RANGE: (
        "Sizes left the range that was compiled for. Pad them to a few fixed ones."
    ),
    GuardKind.DTYPE: (
        "Each dtype needs a graph of its own. Under autocast, one block may get float32 and "
        "another a lower precision; compiling the module around them avoids that."
    ),
    GuardKind.STRIDE: "Pass the tensor in one memory layout, such as with .contiguous().",
    GuardKind.RANK: "Pass the tensor with the same number of dimensions in every call.",
    GuardKind.MODE: (
        "Each mode of autograd, autocast or train() needs a graph of its own, which compiles once."
    ),
    GuardKind.MODULE: (
        "Modules with different layers share this code. Each needs a graph, which compiles once."
    ),
    GuardKind.LENGTH: "Each length needs a graph of its own. Stack the items into one tensor.",
    GuardKind.NUMBER: "Pass the changing number as a tensor, or keep it out of the function.",
    GuardKind.OTHER: "Keep what that guard tests the same, or out of the compiled function.",
}


def graph_break(evidence: Evidence) -> Iterator[Finding]:
    events = _own_events(evidence, EventKind.BREAK)
    costs = break_costs.costs_us(evidence.profile)
    new_breaks = (
        event_changes(evidence.comparison, EventKind.BREAK).new
        if evidence.comparison.across_runs
        else []
    )
    for same in _by_line_and_reason(events):
        event = same[0]
        reason = event.reason.lower()
        fitting = (text for words, text in _BREAK_ADVICE.items() if any(w in reason for w in words))
        usual = (
            "Rewrite the line or move it out of the compiled function. The log has Dynamo's hints."
        )
        rest = " The function around it runs uncompiled." if event.gave_up else ""
        message = f"Dynamo stops capturing here: {event.reason.rstrip('.')}.{rest}"
        if event in new_breaks:
            message = f"This graph break is new. {message}"
        stake_us = sum(costs.get(each, 0.0) for each in same) or None
        yield Finding("graph-break", message, stake_us, next(fitting, usual), event.location)


def _by_line_and_reason(events: list[CompileEvent]) -> list[list[CompileEvent]]:
    """Each layer that is compiled by itself, and each recompile, meets the same break again."""
    found: dict[object, list[CompileEvent]] = {}
    for event in dict.fromkeys(events):
        found.setdefault((event.file, event.line, event.reason), []).append(event)
    return list(found.values())


def recompile(evidence: Evidence) -> Iterator[Finding]:
    """One finding for each kind of cause, since each has a cure of its own."""
    by_kind: dict[GuardKind, list[CompileEvent]] = {}
    for event in _own_events(evidence, EventKind.RECOMPILE):
        by_kind.setdefault(guard_kind(event.reason), []).append(event)
    for kind, events in by_kind.items():
        yield _recompile_finding(evidence, kind, events)


def _recompile_finding(evidence: Evidence, kind: GuardKind, events: list[CompileEvent]) -> Finding:
    trace, stake = evidence.trace, None
    if trace and kind not in _NEEDED_VERSIONS:
        stake = host.host_us(trace)[Task.GUARDS] * host.unprofiled_scale(trace, evidence.wall_us)
    worst = next((event for event in events if event.gave_up), events[0])
    times = sum(not event.gave_up for event in events)
    seconds = sum(event.seconds or 0 for event in events)
    message = f"Dynamo {worst.reason}"
    if times:
        message = (
            f"It compiled again {'once' if times == 1 else f'{times} times'}, for {seconds:.1f} s. "
            f"The cause: {recompile_cause(worst)}"
        )
    advice, candidate, spec = RECOMPILE_ADVICE[kind], None, evidence.profile.backend
    if kind is GuardKind.SIZE:
        candidate = evidence.with_option("dynamic", True)
        if spec and spec.options.get("dynamic") is True:
            advice = "Even with dynamic=True, some sizes stay fixed, as 0 and 1 do. Pad the input."
    return Finding("recompile", message, stake, advice, worst.location, candidate)


def recompile_cause(event: CompileEvent) -> str:
    """In plain words, and then in Dynamo's, unless its names are none of the user's."""
    if event.gave_up:
        return event.reason
    meaning = _GUARD_MEANINGS[guard_kind(event.reason)]
    if _CARRIED_OVER in event.reason:
        return f"{meaning}, in the result of the call at which the graph breaks"
    return f"{meaning}: {event.reason}"


def guard_kind(guard: str) -> GuardKind:
    """Classifies a failed guard, given in Dynamo's words."""
    for kind, pattern in _GUARD_PATTERNS.items():
        if re.search(pattern, guard):
            return kind
    return GuardKind.OTHER


def _own_events(evidence: Evidence, kind: EventKind) -> list[CompileEvent]:
    """Leaves out the events that the finding about `generate` stands for.

    Also leaves out the break that every compiled optimizer makes on purpose.
    """
    explained, spec = set(scope.generation_events(evidence.profile)), evidence.profile.backend
    compiles_optimizer = spec is not None and spec.compiles_optimizer
    return [
        event
        for event in evidence.profile.events(kind)
        if event not in explained and not (compiles_optimizer and "graph_break()" in event.reason)
    ]
