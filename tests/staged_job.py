"""A finished recording with round timings, whose step of 100 ms waits 80 ms for its loader."""

from dataclasses import replace
from pathlib import Path

from compiletui.profiling.records.labels import Texts
from compiletui.profiling.records.measurements import Check, LoaderSettings, Outcome
from compiletui.profiling.records.plan import RecordedScript
from compiletui.profiling.records.state import CellState, Status
from tests import staging
from tests.support import cell_of

LOADER_LINE = 31
SOURCE = "pass\n" * (LOADER_LINE - 1) + "batches = DataLoader(images, num_workers=1)\n"
STEP_US, WAIT_US = 100_000, 80_000


def planned(*backends, name="staged"):
    run = staging.planned(["eager", *backends], name, workloads=("train.py",))
    script = RecordedScript(("python", "train.py"), step="one iteration")
    run.folder.plan.write(replace(run.plan, script=script))
    return run


def put(run, backend, status=Status.OK, wall_us=STEP_US, **state):
    trace = "eager" if backend == "eager" else "inductor"
    staging.put(run, backend, Status.RUNNING, wall_us, trace=trace, eager_us=STEP_US)
    folder, file = cell_of(run, backend).folder, str(Path.cwd() / "train.py")
    timing = folder.timing.read()
    waits_us = (WAIT_US,) * len(timing.eager.blocks_us)
    eager, own = (replace(side, data_waits_us=waits_us) for side in (timing.eager, timing.backend))
    loader = LoaderSettings(1, True, file, LOADER_LINE)
    folder.timing.write(replace(timing, eager=eager, backend=own, loader=loader))
    folder.texts.write(Texts({file: SOURCE}))
    if status is Status.WRONG:
        folder.check.write(Check(Outcome.FAILED))
    folder.state.write(CellState(status, **state))  # Last, as a runner writes it.


def finished():
    run = planned("inductor")
    put(run, "eager")
    put(run, "inductor")
    return run
