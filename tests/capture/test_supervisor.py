"""The supervisor's deadlines and states, with a launcher that starts no process."""

import signal
import time
from dataclasses import replace

import pytest

from compiletui.profiling.capture.process.processes import STOP_SIGNALS
from compiletui.profiling.capture.supervise import supervisor
from compiletui.profiling.capture.supervise.supervisor import Supervisor
from compiletui.profiling.records.layout import RunFolder
from compiletui.profiling.records.measurements import Check, Outcome
from compiletui.profiling.records.messages import Limits, Submission
from compiletui.profiling.records.plan import FORMAT, CellPlan, Plan, Settings
from compiletui.profiling.records.state import Status, TimeSpent
from compiletui.profiling.runs.run import Run

SHORT = Limits(deadline=float("inf"), preparing_s=5, measuring_s=3)


class ScriptedLauncher:
    """Runs one cell at a time through its list of phases, each of which takes a second."""

    def __init__(self, phases, clock, cells, _use):
        self._phases, self._clock, self._cells = phases, clock, cells
        self._cell = None

    def start(self):
        self._cell = self._cell or self._cells.unfinished()[0]
        phase = self._phases[self._cell.backend].pop(0)
        self._cells.enter(self._cell, phase)
        if phase == "profiling":
            folder = self._cells.folder(self._cell)
            outcome = Outcome.FAILED if self._cell.backend == "wrong" else Outcome.PASSED
            folder.check.write(Check(outcome, "it differs"))
            folder.timing.path.touch()

    def watch(self):
        self._clock.now += 1

    def collect(self):
        if not self._phases[self._cell.backend]:
            self._cells.finish(self._cell, Status.OK)
            self._cell = None

    def running(self):
        return [self._cell] if self._cell else []

    def interrupt(self, cell, interruption):
        self._cells.finish(cell, interruption.status, interruption.cause)
        self._cell = None

    def close(self):
        pass


class Clock:
    now = 0.0

    def monotonic(self):
        return self.now


@pytest.fixture
def supervise(tmp_path, monkeypatch):
    """Returns the states by backend. Each keyword gives a backend's phases."""
    clock, handlers = Clock(), {number: signal.getsignal(number) for number in STOP_SIGNALS}
    monkeypatch.setattr(supervisor, "time", clock)
    monkeypatch.chdir(tmp_path)

    def supervise(submission, **phases):
        folder = RunFolder(tmp_path)
        cells = tuple(CellPlan(name, "mlp", {}, name, "cpu") for name in phases)
        folder.plan.write(Plan(FORMAT, "run", "", cells, Settings(timeout_s=4), directory="."))
        running = Supervisor(folder, tmp_path / "cache", submission)
        running.run(lambda *given: ScriptedLauncher(phases, clock, *given))
        return {cell.plan.backend: cell.state for cell in Run(tmp_path).cells()}

    yield supervise
    for number, handler in handlers.items():
        signal.signal(number, handler)


def test_the_timeout_counts_all_of_a_cells_work_and_none_of_its_waiting(supervise):
    patient = ["compiling"] * 3 + ["waiting"] * 9 + ["timing"]
    states = supervise(Submission(), patient=patient, slow=["compiling"] * 2 + ["profiling"] * 9)
    assert (states["patient"].status, states["patient"].spent) == ("ok", TimeSpent(3, 1))
    assert (states["slow"].status, states["slow"].error) == ("timeout", "no result after 4 s")


def test_a_tunings_limits_spare_eager_and_are_patient_until_a_backend_has_worked(supervise):
    names = ("eager", "hopeless", "first", "second")
    phases = {name: ["compiling"] * n for name, n in zip(names, (30, 30, 8, 8), strict=True)}
    states = supervise(Submission(replace(SHORT, patient_preparing_s=10)), **phases)
    assert [state.status for state in states.values()] == ["ok", "timeout", "ok", "timeout"]
    assert [state.spent.preparing_s for state in states.values()] == [30, 11, 8, 6]


def test_in_a_tuning_a_cell_that_was_timed_keeps_its_result(supervise):
    phases = {"untimed": ["timing"] * 9, "right": ["profiling"] * 9, "wrong": ["profiling"] * 9}
    states = supervise(Submission(SHORT), **phases)
    assert [state.status for state in states.values()] == ["timeout", "ok", "wrong"]
    assert [notice.code for notice in states["right"].warnings] == ["no-profile"]


def test_no_cell_starts_that_is_skipped_or_past_the_deadline(supervise):
    submission = Submission(replace(SHORT, deadline=time.time()), skipped={"eager": "not needed"})
    states = supervise(submission, eager=[], late=[])
    assert [(state.status, state.error) for state in states.values()] == [
        ("cancelled", "not needed"),
        ("cancelled", "the budget ran out before it began"),
    ]
