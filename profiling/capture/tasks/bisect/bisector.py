"""Bisecting one step: the place of its fault, the stage, and a cure.

Every trial is the ordinary check, on the whole step with only a part of it compiled. No value
inside that part is watched, since that would change what is fused. And an error that merely flows
through a part does not make it fail, because its inputs come from eager.
"""

from dataclasses import replace
from pathlib import Path

from compiletui.profiling.backends import AS_WRITTEN
from compiletui.profiling.capture.tasks.bisect import cures, locate, stages
from compiletui.profiling.capture.tasks.bisect.reproducer import writing
from compiletui.profiling.capture.tasks.bisect.trials import Suspect, Trials, compiling
from compiletui.profiling.records.jobs.bisection import (
    Bisection,
    BisectRequest,
    BisectResult,
    CodePlace,
    Stage,
)


def bisect(suspect: Suspect, request: BisectRequest) -> BisectResult:
    trials, choice = Trials(suspect), suspect.choice
    fault = trials.whole(f"the whole step on {choice}", lambda: trials.backend)
    if fault.symptom is None:
        return BisectResult(Bisection(None, compiles=trials.count))
    result = Bisection(fault.symptom, fault.raised is not None, fault.phase)
    if choice.captures_step:
        limit = "A replay cannot be narrowed. To look into a compiler, run it without graph=step."
        return _not_narrowed(result, limit, "the whole step is one CUDA graph")
    if not (choice.backend.dynamo or choice.name == AS_WRITTEN):
        limit = f"{choice.name} does not go through torch.compile, so it cannot be narrowed."
        return _not_narrowed(result, limit, f"{choice.name} does not use torch.compile")
    known = request.known
    traced = trials.with_graphs("Dynamo's graphs, with nothing compiled", compiling(()))
    if traced.repeats(fault):
        found = locate.among_modules(trials, fault)
    else:
        found = locate.among_operators(trials, fault, known.span if known else None)
    if known and (known.culprit, known.span) == (found.culprit, found.span):
        result = known
    else:
        result = _with_stage_and_cures(result, trials, found)
    if request.reproducer is None:
        return BisectResult(result)
    try:
        return BisectResult(result, writing.write(trials, found, result, Path(request.reproducer)))
    except writing.NoReproducerError as error:
        return BisectResult(result, no_reproducer=str(error))


def _not_narrowed(result: Bisection, limit: str, no_reproducer: str) -> BisectResult:
    result = replace(result, stage=Stage.BACKEND, limits=(limit,), compiles=1)
    return BisectResult(result, no_reproducer=no_reproducer)


def _with_stage_and_cures(result: Bisection, trials: Trials, found: locate.Located) -> Bisection:
    stage, detail = None, None
    if found.is_dynamos:
        stage = Stage.DYNAMO
    elif found.operators:
        stage, detail = stages.stage_of(trials, found)
    tried_cures = cures.try_cures(trials, found, stage)
    return replace(
        result,
        culprit=found.culprit,
        error=found.trial.error,
        needed=_other_lines(found),
        cleared=tuple(found.cleared),
        stage=stage,
        stage_detail=detail,
        cures=tried_cures,
        limits=tuple(found.limits),
        span=found.span,
        compiles=trials.count,
    )


def _other_lines(found: locate.Located) -> tuple[CodePlace, ...]:
    lines = dict.fromkeys(replace(each.place, operator=None) for each in found.operators)
    if found.culprit:
        lines.pop(replace(found.culprit, operator=None), None)
    return tuple(lines)
