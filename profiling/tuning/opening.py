"""Makes a new tuning's run, or opens an earlier one to go on with it."""

import contextlib
from dataclasses import dataclass, replace
from pathlib import Path

from compiletui import consent
from compiletui.profiling import locking
from compiletui.profiling.backends import CATALOGUE, EAGER
from compiletui.profiling.records.environment import Probe
from compiletui.profiling.records.launch import Invocation
from compiletui.profiling.records.messages import Submission
from compiletui.profiling.records.plan import Plan
from compiletui.profiling.records.state import Status
from compiletui.profiling.records.tuning import Tuning, TuningStage
from compiletui.profiling.runs import planning, protection, recording, store
from compiletui.profiling.runs.recording import RecordRequest
from compiletui.profiling.runs.request import Request
from compiletui.profiling.runs.run import Run
from compiletui.profiling.runs.runner import Runner
from compiletui.profiling.tuning.request import DEFAULT_BUDGET_S, TuneRequest
from compiletui.profiling.tuning.starting import TunerOrder

_WORTH_TRYING = ("tensorrt", "onnxruntime", "torchscript-frozen", "cudagraphs")
"""The rest of the catalogue is for study and debugging, or needs compiletui's own code to run."""
_TIMINGS_IN_A_BUDGET = 200
"""The search samples for less long than a run, since a doubtful figure may take ten times this."""


@dataclass(frozen=True)
class TuningSession:
    """A tuning's run, and the means to measure its cells: a runner, or else the command."""

    run: Run
    tuning: Tuning
    runner: Runner | None = None
    command: Invocation | None = None

    def submit(self, run: Run, submission: Submission) -> None:
        """Hands the tuning's run, or that of its finalists, to a supervisor."""
        if self.runner:
            self.runner.submit(run, submission)
        elif self.command:
            recording.submit(run, self.command, submission)


def open_session(order: TunerOrder, stack: contextlib.ExitStack) -> TuningSession:
    """Locks the tuning and saves its state. `stack` unlocks it, and closes the runner."""
    stack.enter_context(protection.in_place(order.in_place))
    session = _new_or_resumed(order, stack)
    store.acquire(stack.enter_context(locking.open_lock(session.run.folder.tuning_lock)))
    _prepare(session)
    return session


def _new_or_resumed(order: TunerOrder, stack: contextlib.ExitStack) -> TuningSession:
    request = order.request
    budget_s = request.budget_s or DEFAULT_BUDGET_S
    tuning = Tuning(budget_s, order.started, request.goal, request.compiler)
    if request.resume:
        # Consent was asked for before the tuner started.
        with consent.given(True):
            return _resumed(Run(Path(request.resume)), tuning, request.without, stack)
    out = Path(request.out) if request.out else None
    # The compile times that are compared must not depend on what the cache happens to hold.
    cold = request.goal.steps is not None
    timing_s = request.timing_s or min(max(budget_s / _TIMINGS_IN_A_BUDGET, 0.25), 1.5)
    if request.command:
        plan = recording.make_plan(
            RecordRequest(request.command, (EAGER,), request.step_at, out, None, cold, timing_s)
        )
        command = recording.invocation_of(request.command)
        return TuningSession(_create(plan, request, out), tuning, command=command)
    assert request.workload is not None
    asked = Request(
        (request.workload,),
        backends=(EAGER,),
        params=request.params,
        device=request.device,
        python=request.python,
        out=out,
        cold=cold,
        timing_s=timing_s,
        objects=request.objects,
    )
    planning.check(asked)
    runner = stack.enter_context(Runner(request.python))
    plan, probe = runner.plan(asked)
    run = _create(plan, request, out)
    if probe.environment:
        run.folder.environment.write(probe.environment)
    tuning = replace(
        tuning,
        own_params=tuple(planning.parameters_of(request.workload, probe)),
        other_backends=_other_backends(plan, probe) if request.compiler == "inductor" else (),
    )
    return TuningSession(run, tuning, runner)


def _prepare(session: TuningSession) -> None:
    run = session.run
    run.folder.stop_tuning.unlink(missing_ok=True)
    eager = run.cells()[0]
    if eager.state.status is not Status.OK:
        eager.forget()  # The workload may have been mended since.
    run.folder.tuning.write(session.tuning)


def _create(plan: Plan, request: TuneRequest, out: Path | None) -> Run:
    plan = replace(plan, command=request.command_line())
    if plan.script:
        script = replace(plan.script, own_command=request.own_command())
        return recording.create(replace(plan, script=script), request.command, out)
    return store.create(plan, out)


def _resumed(
    run: Run, new: Tuning, without: tuple[str, ...] | None, stack: contextlib.ExitStack
) -> TuningSession:
    tuning = replace(
        run.folder.tuning.read() or new,
        budget_s=new.budget_s,
        started=new.started,
        only_checks=without is not None,
        stage=TuningStage.SEARCHING,
        error=None,
        finished=None,
    )
    if without is not None:
        tuning = replace(tuning, left_out=without)
    if run.plan.script:
        command = recording.invocation_to_run_again(run)
        return TuningSession(run, tuning, command=command)
    runner = stack.enter_context(Runner(run.plan.python))
    runner.require_can_continue(run)
    return TuningSession(run, tuning, runner)


def _other_backends(plan: Plan, probe: Probe) -> tuple[str, ...]:
    obstacles = probe.backends.get(plan.cells[0].device.partition(":")[0], {})
    usable = [name for name, obstacle in obstacles.items() if obstacle is None]
    return tuple(name for name in usable if name in _WORTH_TRYING or name not in CATALOGUE)
