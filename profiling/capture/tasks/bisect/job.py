"""Bisecting as a job beside a saved cell: of a workload, or of a script's own calls."""

import functools
from collections import defaultdict

from compiletui.errors import UsageError
from compiletui.profiling.backends import BackendSpec, ScopeName
from compiletui.profiling.capture.backends import dispatch, dynamo
from compiletui.profiling.capture.check.checker import CheckSettings
from compiletui.profiling.capture.hooks.tensors import path_without_wrappers
from compiletui.profiling.capture.model.step import Step
from compiletui.profiling.capture.scopes.program import Program
from compiletui.profiling.capture.scopes.survey import Survey
from compiletui.profiling.capture.scopes.variant import EAGER
from compiletui.profiling.capture.script.live_steps import Steps
from compiletui.profiling.capture.script.rehearsal import CannotReplayError, rehearse
from compiletui.profiling.capture.script.replay import CallCapture, CapturedCall, Replayer
from compiletui.profiling.capture.script.steps.finder import Target, name_of
from compiletui.profiling.capture.tasks.bisect import bisector
from compiletui.profiling.capture.tasks.bisect.trials import Suspect
from compiletui.profiling.capture.tasks.rebuild import RebuiltCell, RebuiltScript, RebuiltWorkload
from compiletui.profiling.records.jobs.bisection import BisectRequest, BisectResult
from compiletui.profiling.records.jobs.folder import JobFolder
from compiletui.workloads.loader import Call

_CAPTURED_STEPS = 3
"""A fault may show only once a second shape has made the backend compile again."""


def run(job: JobFolder, cell: RebuiltCell) -> Steps[BisectResult]:
    request = job.request(BisectRequest)
    if isinstance(cell, RebuiltScript):
        return (yield from _of_script(job, cell, request))
    assert isinstance(cell, RebuiltWorkload)
    return bisector.bisect(_suspect(job, cell), request)


def _suspect(job: JobFolder, cell: RebuiltWorkload) -> Suspect:
    def step_on(choice: BackendSpec) -> Step:
        step = dispatch.apply(choice, cell.subject).step(cell.subject)
        cell.start.restore()
        return step

    cell.start.restore()
    built_in = cell.builder.built_in
    settings = CheckSettings(True, exact_strides=bool(built_in and built_in.exact_strides))
    names = {module: path_without_wrappers(path) for path, module in cell.subject.modules.items()}
    return Suspect(cell.eager, cell.choice, step_on, names, settings, job.say)


def _of_script(job: JobFolder, cell: RebuiltScript, request: BisectRequest) -> Steps[BisectResult]:
    """The script itself runs only in eager. The backend gets copies of its calls."""
    steps, watcher, choice = cell.steps, cell.watcher, BackendSpec.parse(job.order.cell.backend)
    survey, captured = None, defaultdict[Target, list[CapturedCall]](list)
    if ScopeName.BLOCKS_AND_LOSS in choice.scopes:
        with Survey() as survey:
            yield from steps.one()
    watcher.focus()
    yield from steps.one()
    for _ in range(_CAPTURED_STEPS):
        steps.on_call = capture = CallCapture(cell.device)
        yield from steps.one()
        for target, call in capture.calls.items():
            captured[target].append(call)
    steps.on_call = None
    program = Program.of(watcher.roots, watcher.finder.stepped, survey)
    names = {module: member.name for module, member in program.members.items()}
    trains = bool(watcher.backward_passes or watcher.finder.stepped)
    replayer = Replayer(cell.device, steps.ranks, watcher, EAGER, False, trains, lambda _: None)
    result, refusal = None, None
    for target, calls in captured.items():
        try:
            with replayer.replaying(calls[0]) as eager:
                if rehearse(eager):
                    raise UsageError("a call with collectives, as under FSDP, cannot be bisected")
                alike = [each.call for each in calls if each.grad == calls[0].grad]
                eager = eager.on([call for call in alike if isinstance(call, Call)])
                step_on = functools.partial(_script_step, eager, target, program)
                suspect = Suspect(eager, choice, step_on, names, CheckSettings(), job.say)
                result = bisector.bisect(suspect, request if cell.rank == 0 else BisectRequest())
        except CannotReplayError as error:
            refusal = f"the call of {name_of(target)} cannot be replayed: {error}"
            job.say(refusal)
        if result and result.bisection.symptom:
            break
    if result is None:
        raise UsageError(refusal or "the script's step has no call that can be replayed by itself")
    return result


def _script_step(eager: Step, target: Target, program: Program, choice: BackendSpec) -> Step:
    device = eager.subject.device
    marks_steps = device.type == "cuda" and choice.cuda_graphs
    return Step(eager.subject, target, marks_steps, dynamo.variant(choice, program, device))
