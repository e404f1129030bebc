"""Runs of `compiletui compare` in chosen states, with round test values."""

import shutil
from dataclasses import replace
from pathlib import Path

from compiletui.profiling.records.measurements import Outcome, Samples, SideLayout, Timing
from compiletui.profiling.records.state import CellState, Status
from compiletui.profiling.records.versions.training import ComparedStep, Difference, TrainingCheck
from compiletui.profiling.runs import store
from compiletui.profiling.runs.versions import comparing
from compiletui.profiling.runs.versions.files import ChangedFile, ChangedFiles
from tests.support import recorded

BEFORE_US = 85_000


def trajectory(first_step=None, steps=30):
    def step(number):
        loss = 2.3 * 0.95**number
        differs = first_step is not None and number >= first_step
        after = loss + 0.02 * (number - first_step) if differs else loss
        return ComparedStep(number, loss, after, 0.1 if differs else 1e-6, 1e-4, "fc.weight")

    return tuple(map(step, range(1, steps + 1)))


PASSED = TrainingCheck(
    Outcome.PASSED, "1,200 tensors were compared", 30, 1200, trajectory=trajectory()
)
FAILED = replace(
    PASSED,
    outcome=Outcome.FAILED,
    reason="the learning rate is 1.00e-3, and was 9.99e-4",
    first_step=12,
    first_difference=Difference.HYPERPARAMETER,
    file="/jobs/train.py",
    line=3,
    trajectory=trajectory(12),
)
SKIPPED = TrainingCheck(Outcome.SKIPPED, "the job does not repeat itself")


def planned(**request):
    request = comparing.CompareRequest(**(request or {"command": ("python", "train.py")}))
    edited = (ChangedFile(Path("train.py").absolute(), None, None),)
    changes = ChangedFiles("HEAD (1a2b3c4)", "the working tree", edited)
    if request.has_two_commands:
        changes = comparing.changed_files(request)
    return store.create(comparing.make_plan(request, changes))


def finish(run, training=PASSED, after_us=65_000, failing=None):
    """`failing` names the version that crashes."""
    for cell in run.cells():
        cell.folder.path.mkdir(parents=True, exist_ok=True)
        version = cell.plan.params["version"]
        cell.folder.log.write_text(f"printed by {version}\n")
        state = CellState(Status.CANCELLED if failing else Status.OK)
        if version == failing:
            state = CellState(Status.FAILED, error="KeyError: 'conv'")
        elif version == "after" and not failing and training.outcome is Outcome.FAILED:
            state = CellState(Status.WRONG, error=training.reason)
        if version == "after" and after_us and not failing:
            cell.folder.timing.write(_timing(after_us))
        cell.folder.state.write(state)
    if training:
        run.folder.training.write(training)
    return run


def profiled(training=PASSED):
    """The edit compiles the model. Its profiles are those of a run on a real GPU."""
    run, real = planned(), recorded("pointwise")
    eager, compiled = (
        next(cell for cell in real.cells() if cell.plan.backend == name)
        for name in ("eager", "inductor")
    )
    before, after = run.cells()
    shutil.copytree(eager.folder.path, before.folder.path)
    shutil.copytree(compiled.folder.path, after.folder.path)
    shutil.copytree(eager.folder.path, after.folder.uncompiled().path)
    cells = replace(before.plan, backend="eager"), after.plan
    cells = tuple(replace(cell, device=eager.plan.device) for cell in cells)
    run.folder.plan.write(replace(run.plan, cells=cells))
    run.folder.environment.write(real.environment)
    return finish(run, training)


def _timing(after_us):
    before, after = (
        Samples(tuple(us * wobble for wobble in (0.99, 1, 1.01) * 4), 10, peak_bytes=peak)
        for us, peak in ((BEFORE_US, 300 * 2**20), (after_us, 200 * 2**20))
    )
    return Timing(before, after, is_mean=True, layout=SideLayout.TAKING_TURNS)
