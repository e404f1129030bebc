"""A saved tuning, made without torch. Its timings are round test values."""

import time
from dataclasses import replace
from pathlib import Path

from compiletui.profiling.records.compilation import Compilation
from compiletui.profiling.records.measurements import Check, Outcome, Samples, Timing
from compiletui.profiling.records.plan import FORMAT, CellPlan, Plan, with_cells
from compiletui.profiling.records.state import CellState, Status
from compiletui.profiling.records.tuning import Goal, Trial, Tuning, TuningStage
from compiletui.profiling.runs import store

EAGER_US = 1000
PARAMS = {"mode": "train", "optimizer": "adamw"}


class StagedTuning:
    """Hold a flock on `run.folder.tuning_lock` to make it live."""

    def __init__(self, stage=TuningStage.COMPLETE, eager_idle=None, eager_peak=2**30, **goal):
        plan = Plan(FORMAT, "tuned", "2026-01-01T00:00:00+00:00", (), directory=str(Path.cwd()))
        self.run = store.create(replace(plan, command="compiletui tune mlp --train"))
        finished = time.time() if stage.has_ended else None
        self._save(Tuning(300, time.time() - 100, Goal(**goal), stage=stage, finished=finished))
        self.add(
            "eager", 1.0, why="it is the baseline", idle=eager_idle, compile_s=None, peak=eager_peak
        )

    def add(
        self, backend, speedup=None, fused=False, again=None, why="it is a test", idle=None, **facts
    ):
        """`again` is its speed-up in a fresh process. `facts` are as for `_fill`."""
        wanted = CellPlan("", "mlp", PARAMS, backend, "cuda:0")
        if fused:
            params = PARAMS | {"optimizer": "adamw-fused"}
            wanted = replace(wanted, params=params, baseline={"optimizer": "adamw"})
        plan = replace(self.run.plan, cells=with_cells(self.run.plan.cells, [wanted]))
        self.run.folder.plan.write(plan)
        cell, tuning = plan.cells[-1], self.run.folder.tuning.read()
        _fill(self.run.folder.cell(cell.id), speedup, **facts)
        if again:
            final = self.run.folder.final(tuning.finals)
            _fill(final.cell(cell.id), again, **facts)
            final.plan.write(replace(plan, cells=(cell,)))
        trials = (*tuning.trials, Trial(cell.id, why, idle_share=idle))
        self._save(replace(tuning, trials=trials, finals=tuning.finals + bool(again)))
        return self

    def _save(self, tuning):
        self.run.folder.tuning.write(tuning)


def _fill(
    folder,
    speedup,
    status=Status.OK,
    error=None,
    unchecked=None,
    peak=2**30,
    compile_s=10.0,
    eager_us=EAGER_US,
    frozen=False,
    warnings=(),
):
    folder.path.mkdir(parents=True)
    phase = "" if status.finished else "compiling"
    folder.state.write(CellState(status, phase, error=error, warnings=warnings))
    if speedup:
        wobble = (0.99, 1, 1.01) * 4
        eager = Samples(tuple(eager_us * w for w in wobble), 10, peak_bytes=2**30)
        ours = Samples(tuple(eager_us / speedup * w for w in wobble), 10, peak_bytes=peak)
        folder.timing.write(Timing(eager, ours))
        folder.compilation.write(Compilation(0.1, compile_s))
        outcome = Outcome.SKIPPED if unchecked else Outcome.PASSED
        outcome = Outcome.FAILED if error else outcome
        folder.check.write(Check(outcome, error or unchecked, frozen=frozen))
