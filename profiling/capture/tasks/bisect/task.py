"""Bisecting a saved cell. The target itself runs only in eager; the backend gets its calls."""

import functools
import re
from dataclasses import replace

from compiletui.errors import UsageError
from compiletui.profiling.backends import BackendSpec
from compiletui.profiling.candidate import Candidate
from compiletui.profiling.capture.engine import checking, compiling
from compiletui.profiling.capture.engine.calls import CannotReplayError, Replay, ReplayableCall
from compiletui.profiling.capture.engine.side import Side
from compiletui.profiling.capture.engine.steps import Steps
from compiletui.profiling.capture.engine.target import Target
from compiletui.profiling.capture.hooks.bisecting import controls
from compiletui.profiling.capture.hooks.tensors import path_without_wrappers
from compiletui.profiling.capture.model.step import Step
from compiletui.profiling.capture.tasks.bisect import bisector, cures
from compiletui.profiling.capture.tasks.bisect.graphs import place_of
from compiletui.profiling.capture.tasks.bisect.trials import Suspect
from compiletui.profiling.records.jobs.bisection import (
    Bisection,
    BisectRequest,
    BisectResult,
    Cure,
    Stage,
)
from compiletui.profiling.records.jobs.folder import JobFolder
from compiletui.workloads.parameters import Value

_KEPT_STEPS = 3
"""A fault may show only once a second shape has made the backend compile again."""
_STAGES = {"dynamo.": Stage.DYNAMO, "functorch.": Stage.AOT_AUTOGRAD, "": Stage.INDUCTOR}
"""By the prefix of their settings."""


def bisect(job: JobFolder, target: Target) -> Steps[BisectResult]:
    request = job.request(BisectRequest)
    if target.ranks.rank:
        request = replace(request, reproducer=None, known=None)
    if target.is_live and (named := _settings_named_in(request.error)):
        return (yield from _try_in_the_script(job, target, request, named))
    calls = yield from _calls_up_to(target, request.step)
    backend = target.sides[0].backend
    names = {module: path_without_wrappers(path) for path, module in target.modules.items()}
    result, refusal = None, None
    for call in calls:
        try:
            with call.replaying() as replay:
                step_on = functools.partial(_step_on, target, replay)
                suspect = Suspect(replay.eager, backend, step_on, names, replay.settings, job.say)
                result = bisector.bisect(suspect, request)
        except CannotReplayError as error:
            refusal = f"the call of {call.name} cannot be replayed: {error}"
            job.say(refusal)
        if result and result.bisection.symptom:
            break
    if result is None:
        raise UsageError(refusal or "the script's step has no call that can be replayed by itself")
    if result.bisection.symptom is None:
        return replace(result, bisection=replace(result.bisection, recorded_fault=request.error))
    return result


def _calls_up_to(target: Target, step: int) -> Steps[list[ReplayableCall]]:
    """Those of the first steps, and each with new shapes or modes up to the step that failed."""
    yield from target.prepare([])
    with target.keeping_calls() as first:
        if target.is_live:
            for _ in range(_KEPT_STEPS):
                yield from target.step()
    if target.steps_so_far >= step:
        return first
    with target.keeping_calls(only_new=True) as later:
        while target.steps_so_far <= step:
            yield from target.step()
    earlier = {call.key: call for call in first}
    for call in later:
        earlier[call.key] = earlier[call.key].joined(call) if call.key in earlier else call
    return list(earlier.values())


def _settings_named_in(error: str | None) -> dict[str, Value]:
    """torch's message often names the setting that avoids its error."""
    for prefix, module in controls.CONFIGS.items():
        found = re.search(rf"{re.escape(module)}\.([\w.]+) ?= ?(True|False)", error or "")
        if found:
            return {prefix + found[1]: found[2] == "True"}
    return {}


def _try_in_the_script(
    job: JobFolder, target: Target, request: BisectRequest, settings: dict[str, Value]
) -> Steps[BisectResult]:
    """The fault may need what the script does around its calls, such as a second backward pass.

    So the script itself runs with the cure, until it is well past the step that failed.
    """
    (side,) = yield from target.prepare(target.sides)
    side.compiled.variant.changes.append(functools.partial(controls.patched, settings))
    [(option, value)] = settings.items()
    change = cures.in_words(Candidate(side.backend.with_option(option, value)))
    job.say(f"running the script with {change}")
    unchecked = yield from compiling.compile_side(target, side)
    if not checking.has_failed(target, side):
        target.switch(side)
        while target.steps_so_far <= request.step + _KEPT_STEPS:
            yield from target.step()
        yield from checking.check_side(target, side, [*unchecked, *target.take_late_calls()])
    limit = "It was not narrowed, because torch's own message names the setting."
    raised_at, culprit = request.raised_at, None
    if raised_at and raised_at.file and raised_at.line:
        culprit = place_of(None, {}, (raised_at.file, raised_at.line))
        limit += " The place is the line that raised."
    found = Bisection(
        request.error,
        raises=True,
        culprit=culprit,
        stage=next(stage for prefix, stage in _STAGES.items() if option.startswith(prefix)),
        cures=(Cure(change, not checking.has_failed(target, side)),),
        limits=(limit,),
        compiles=1,
    )
    return BisectResult(found, no_reproducer="the fault needs the script's own loop")


def _step_on(target: Target, replay: Replay, backend: BackendSpec) -> Step:
    side = Side(Candidate(backend))
    target.apply(side)
    return replay.step_on(side)
