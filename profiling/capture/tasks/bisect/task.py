"""Bisecting a saved cell. The target itself runs only in eager; the backend gets its calls."""

import functools

from compiletui.errors import UsageError
from compiletui.profiling.backends import BackendSpec
from compiletui.profiling.candidate import Candidate
from compiletui.profiling.capture.engine.calls import CannotReplayError, Replay
from compiletui.profiling.capture.engine.side import Side
from compiletui.profiling.capture.engine.steps import Steps
from compiletui.profiling.capture.engine.target import Target
from compiletui.profiling.capture.hooks.tensors import path_without_wrappers
from compiletui.profiling.capture.model.step import Step
from compiletui.profiling.capture.tasks.bisect import bisector
from compiletui.profiling.capture.tasks.bisect.trials import Suspect
from compiletui.profiling.records.jobs.bisection import BisectRequest, BisectResult
from compiletui.profiling.records.jobs.folder import JobFolder

_KEPT_STEPS = 3
"""A fault may show only once a second shape has made the backend compile again."""


def bisect(job: JobFolder, target: Target) -> Steps[BisectResult]:
    request = job.request(BisectRequest) if target.ranks.rank == 0 else BisectRequest()
    yield from target.prepare([])
    with target.keeping_calls() as calls:
        for _ in range(_KEPT_STEPS if target.is_live else 0):
            yield from target.step()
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
    return result


def _step_on(target: Target, replay: Replay, backend: BackendSpec) -> Step:
    side = Side(Candidate(backend))
    target.apply(side)
    return replay.step_on(side)
