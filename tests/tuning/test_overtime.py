"""A passed patch that lacks only its timing may overrun the budget a little."""

import time
from types import SimpleNamespace

import pytest

from compiletui.profiling.capture.supervise import deadlines
from compiletui.profiling.records.messages import Limits
from compiletui.profiling.runs.run import Run
from compiletui.profiling.tuning.patches import trials
from tests.tuning.staged_edits import ONLY_TIMED, WORKERS, StagedEdits
from tests.versions.staging import PASSED


@pytest.mark.parametrize(
    ("check", "is_timed", "is_live", "is_awaited"),
    [
        (PASSED, False, True, True),
        (PASSED, True, True, False),
        (PASSED, False, False, False),
        (ONLY_TIMED, False, True, False),
    ],
)
def test_only_a_passed_patch_is_waited_for(monkeypatch, check, is_timed, is_live, is_awaited):
    folder = StagedEdits().add((WORKERS,), (100, 50), check=check).run.folder.trial(0)
    trial = Run(folder.path)
    if not is_timed:
        trial.cells()[-1].folder.timing.path.unlink()
    monkeypatch.setattr(Run, "live", is_live)
    assert trials._lacks_only_its_timing(trial) == is_awaited


@pytest.mark.parametrize(("overtime_s", "stops"), [(0, True), (5, True), (1000, False)])
def test_its_supervisor_ends_it_when_the_overtime_is_over(monkeypatch, overtime_s, stops):
    monkeypatch.setattr(deadlines, "StopRequest", lambda: SimpleNamespace(received=False))
    limits = Limits(time.time() - 10, 1, 1, overtime_s=overtime_s)
    assert bool(deadlines.Deadlines(StagedEdits().run.folder, 60, limits).stop()) == stops
