"""A saved tuning of a script whose step takes 100 ms, with trials of its edits."""

import difflib
import time
from dataclasses import replace
from pathlib import Path

from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.records.measurements import Outcome, Samples, Timing
from compiletui.profiling.records.patches.search import (
    ExpectedGain,
    OfferedEdit,
    PatchSearch,
    PatchTrial,
)
from compiletui.profiling.records.state import CellState, Status
from compiletui.profiling.records.tuning import Trial, Tuning, TuningStage
from compiletui.profiling.records.versions.request import ComparedVersions
from compiletui.profiling.records.versions.training import TrainingCheck
from compiletui.profiling.runs.run import Run
from compiletui.profiling.runs.versions import comparing
from tests import staged_job
from tests.versions import staging as versions

_OPTIMIZER = "optimizer = SGD(weights)  # </div><img src=x> ```\n"
SOURCE = staged_job.SOURCE + "pass\n" * 9 + _OPTIMIZER
WORKERS, FUSED = "workers:4", "fused"
ONLY_TIMED = TrainingCheck(Outcome.SKIPPED, "it was only timed")

_CHANGES = {
    WORKERS: ("more workers", 31, "num_workers=1", "num_workers=4"),
    "workers:2": ("two workers", 31, "num_workers=1", "num_workers=2"),
    FUSED: ("a fused optimizer", 41, "(weights)", "(weights, fused=True)"),
}


def diff_of(*edits):
    edited = SOURCE
    for name in edits:
        edited = edited.replace(*_CHANGES[name][2:])
    sides = SOURCE.splitlines(keepends=True), edited.splitlines(keepends=True)
    return "".join(difflib.unified_diff(*sides, "a/train.py", "b/train.py"))


class StagedEdits:
    """Hold a flock on `run.folder.tuning_lock` to make it live."""

    def __init__(self, stage=TuningStage.COMPLETE, compiled_ms=None):
        """With `compiled_ms`, a backend has been measured too."""
        self.run = staged_job.planned(*(["inductor"] if compiled_ms else []))
        staged_job.put(self.run, "eager")
        if compiled_ms:
            staged_job.put(self.run, "inductor", wall_us=1000 * compiled_ms)
        cells = tuple(Trial(cell.id, "it is a test") for cell in self.run.plan.cells)
        tuning = Tuning(300, time.time() - 100, trials=cells, stage=stage)
        self.run.folder.tuning.write(replace(tuning, finished=time.time()))
        file = str(Path.cwd() / "train.py")
        offered = tuple(
            OfferedEdit(
                name,
                title,
                f"It is a test of <{name}>.",
                SourceLocation("", file, line),
                diff=diff_of(name),
            )
            for name, (title, line, _, _) in _CHANGES.items()
        )
        plan = (ExpectedGain("python", "vectorize augment", 1.3),)
        self.run.folder.patches.write(PatchSearch(offered, plan=plan))

    def change(self, **fields):
        self.run.folder.tuning.write(replace(self.run.folder.tuning.read(), **fields))
        return self

    def add(self, edits, walls_ms, base=(), check=None, **fields):
        search, plan = self.run.folder.patches.read(), self.run.plan
        folder = self.run.folder.trial(len(search.trials))
        folder.path.mkdir(parents=True)
        compared = ComparedVersions(
            plan.script.arguments, "before", "after", ("train.py",), is_checked=bool(check)
        )
        cells = comparing.version_cells("train.py")
        folder.plan.write(replace(plan, cells=cells, versions=compared))
        run = versions.finish(Run(folder.path), check or ONLY_TIMED)
        samples = (tuple(1000 * ms * w for w in (0.99, 1, 1.01) * 4) for ms in walls_ms)
        after = run.cells()[1].folder
        after.timing.write(Timing(*(Samples(blocks, 10) for blocks in samples)))
        if check and check.outcome is Outcome.FAILED:
            after.state.write(CellState(Status.WRONG, error=check.reason))
        tries = tuple(name for name in edits if name not in base)
        trial = PatchTrial(edits, base, tries, bool(check), "it is a test", finished=time.time())
        trial = replace(trial, diff=diff_of(*edits), folder=plan.directory, **fields)
        self.run.folder.patches.write(replace(search, trials=(*search.trials, trial)))
        return self


def won(stage=TuningStage.COMPLETE, **fields):
    """Each of two edits is timed, and then both pass their check."""
    staged = StagedEdits(stage).add((WORKERS,), (100, 50))
    staged.add((WORKERS, FUSED), (50, 40), base=(WORKERS,))
    return staged.add((WORKERS, FUSED), (100, 40), check=versions.PASSED, **fields)
