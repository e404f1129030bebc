"""Narrowing a fault down to the smallest part of the step that still shows it."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from torch import nn

from compiletui.nouns import counted
from compiletui.profiling.capture.hooks import switching
from compiletui.profiling.capture.hooks.bisecting import controls
from compiletui.profiling.capture.model.step import Step
from compiletui.profiling.capture.scopes import selection
from compiletui.profiling.capture.scopes.program import children
from compiletui.profiling.capture.scopes.variant import Variant
from compiletui.profiling.capture.tasks.bisect import search, values
from compiletui.profiling.capture.tasks.bisect.graphs import TracedOperator, place_of
from compiletui.profiling.capture.tasks.bisect.trials import TrialOutcome, Trials, compiling
from compiletui.profiling.records.jobs.bisection import ClearedPart, CodePlace
from compiletui.profiling.records.labels import Phase

_NO_RECOMPILE_LIMIT = {"dynamo.recompile_limit": 4096, "dynamo.accumulated_recompile_limit": 4096}
"""Modules of one class share a limit, past which they would run eagerly and hide the fault."""


@dataclass
class Located:
    """The smallest part that was seen to fail."""

    trial: TrialOutcome
    culprit: CodePlace | None = None
    operators: Sequence[TracedOperator] = ()
    """Empty if it could not be narrowed, or if the fault is Dynamo's and so needs no backend."""
    is_dynamos: bool = False
    span: tuple[int, int, int] | None = None
    cleared: list[ClearedPart] = field(default_factory=list)
    limits: list[str] = field(default_factory=list)


def among_operators(
    trials: Trials, fault: TrialOutcome, hint: tuple[int, int, int] | None
) -> Located:
    """Compiles ever shorter stretches of Dynamo's graphs. `hint` is an earlier search's span."""
    operators = list(trials.operators)
    whole = range(len(operators))
    tried: dict[range, TrialOutcome] = {}

    def fails(span: range) -> bool:
        what = f"compiling operators {span.start + 1} to {span.stop} of {len(operators)}"
        tried[span] = trials.with_graphs(what, compiling(operators[span.start : span.stop]))
        return tried[span].repeats(fault)

    span = None
    if hint:
        start, stop, length = hint
        if length == len(whole) and fails(range(start, stop)):
            span = range(start, stop)
    if span is None:
        span = search.narrow(whole, fails, last_first=fault.phase is Phase.BACKWARD)
    if span not in tried and not fails(span):
        limit = (
            "It cannot be narrowed: no part showed the fault when it was compiled by itself. It "
            "may lie in what needs Dynamo's graphs whole, such as frozen weights or CUDA graphs."
        )
        return Located(fault, limits=[limit])
    places = [operator.place for operator in operators]
    found = Located(
        tried[span],
        places[span[-1]],
        operators[span.start : span.stop],
        span=(span.start, span.stop, len(whole)),
        cleared=_cleared(places, tried, span),
    )
    lines = {(each.place.module, each.place.file, each.place.line) for each in found.operators}
    if len(lines) > 1:
        found.limits.append(
            f"It cannot be narrowed to one line: it needs {counted(len(span), 'operator')} "
            "compiled together, and was not seen without the first or the last. The last is named."
        )
    return found


def among_modules(trials: Trials, fault: TrialOutcome) -> Located:
    """For a fault of Dynamo's: traces ever fewer modules, and then compares values for the line."""
    names = trials.suspect.names
    found, step, module = Located(fault, is_dynamos=True), trials.backend, None
    inner = {child for parent in names for child in children(parent)}
    level = [root for root in names if root not in inner]
    if level == [step.subject.function]:
        # Tracing only the model would repeat the trial that brought us here.
        module, level = level[0], children(level[0])
    while level := [part for each in level for part in selection.callable_parts(each)]:
        narrowed = _narrow_level(trials, fault, level, found)
        if narrowed is None:
            break
        module, step = narrowed
        level = children(module)
    line = found.trial.raised_at
    if not fault.raised:
        trials.suspect.say("Comparing each value with eager's")
        departure = values.departure(trials, step, module, fault.phase)
        if isinstance(departure, CodePlace):
            found.culprit = departure
            return found
        line = departure
    if line or module is not None:
        found.culprit = place_of(module, names, line)
    if line is None:
        found.limits.append("No single line could be named: the fault is in how Python is traced.")
    return found


def _narrow_level(
    trials: Trials, fault: TrialOutcome, level: list[nn.Module], found: Located
) -> tuple[nn.Module, Step] | None:
    """The one of these siblings that fails when it alone is traced, if there is one."""
    places = [place_of(module, trials.suspect.names, None) for module in level]
    tried: dict[range, TrialOutcome] = {}
    steps: dict[range, Step] = {}

    def fails(span: range) -> bool:
        ends = dict.fromkeys(places[index].module or "the model" for index in (span[0], span[-1]))
        steps[span] = _tracing_only(trials, level[span.start : span.stop])
        what = f"tracing only {' to '.join(ends)}"
        tried[span] = trials.with_graphs(what, compiling(()), steps[span])
        return tried[span].repeats(fault)

    whole = range(len(level))
    if not fails(whole):
        return None
    span = search.narrow(whole, fails, last_first=fault.phase is Phase.BACKWARD)
    if len(span) > 1:
        return None
    found.trial = tried[span]
    at = sum(part.before_fault for part in found.cleared)
    found.cleared[at:at] = _cleared(places, tried, span)
    return level[span.start], steps[span]


def _tracing_only(trials: Trials, modules: list[nn.Module]) -> Step:
    eager, own = trials.suspect.eager, trials.backend.variant
    variant = Variant(changes=[*own.changes, lambda: controls.patched(_NO_RECOMPILE_LIMIT)])
    arguments = trials.suspect.choice.dynamo_options | {"backend": "eager"}
    for module in modules:
        compiler = functools.partial(switching.compile_ours, **arguments)
        switching.compile_in_place(module, variant.position, compiler)
    return eager.under(variant)


def _cleared(
    places: list[CodePlace], tried: dict[range, TrialOutcome], kept: range
) -> list[ClearedPart]:
    """The trials that lie wholly outside what was kept, in the step's order."""
    outside = [span for span in tried if span.stop <= kept.start or span.start >= kept.stop]
    return [
        ClearedPart(
            replace(places[span[0]], operator=None),
            replace(places[span[-1]], operator=None),
            tried[span].error,
            tried[span].passed,
            before_fault=span.stop <= kept.start,
        )
        for span in sorted(outside, key=lambda span: span.start)
    ]
