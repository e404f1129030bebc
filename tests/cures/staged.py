"""A recording with two graph breaks, whose trials start nothing."""

from pathlib import Path

from compiletui.profiling.records.causes.cause import CompileCause
from compiletui.profiling.records.compilation import (
    Compilation,
    CompileEvent,
    EventKind,
    StackFrame,
)
from compiletui.profiling.records.labels import Texts
from compiletui.profiling.records.measurements import Outcome
from compiletui.profiling.tuning.cures import trying
from compiletui.profiling.tuning.cures.evidence import CureEvidence
from compiletui.profiling.tuning.cures.search import CureTrial
from tests import staged_job

SOURCE = """\
import torch

def forward(x):
    if x.max() > 1:
        x = x.tanh()
    return x * x.sum().item()
"""


def recording():
    file = str(Path.cwd() / "train.py")
    Path(file).write_text(SOURCE)
    run = staged_job.planned("as-written")
    staged_job.put(run, "eager")
    staged_job.put(run, "as-written")
    events = tuple(
        CompileEvent(
            EventKind.BREAK, "", file, line, cause=cause, stack=(StackFrame(file, line, "f", True),)
        )
        for line, cause in ((4, CompileCause.BRANCH), (6, CompileCause.SCALAR_READ))
    )
    events += (CompileEvent(EventKind.GRAPH, "", file, 3),)
    folder = run.cells()[1].folder
    folder.compilation.write(Compilation(0.1, 0.1, dynamo=True, events=events))
    folder.texts.write(Texts({file: SOURCE}))
    return run


def stage_trials(monkeypatch, run, interrupted_at=None):
    """Each break goes, but only the setting passes the check. Returns the list of the trials."""
    events, trials = run.cells()[1].compilation.events, []

    class StagedTrials:
        def __init__(self, run, offers, *_):
            self.offers = offers

        def run(self, edits):
            trials.append(tuple(edit.name for edit in edits))
            if len(trials) == interrupted_at:
                raise KeyboardInterrupt
            left = [event for event in events if not any(event in edit.cures for edit in edits)]
            evidence = CureEvidence(events, left, self.offers.patch(()))
            if trials[-1] == ("capture-scalar-outputs",):
                return CureTrial(Outcome.PASSED, "", evidence)
            return CureTrial(Outcome.FAILED, "the loss differs", evidence)

        def close(self):
            pass

    monkeypatch.setattr(trying, "_CureTrials", StagedTrials)
    return trials
