"""Sampling, on a clock that the tests drive."""

import contextlib
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest

from compiletui.profiling import speedup
from compiletui.profiling.analysis import measures
from compiletui.profiling.capture import nvml, timing
from compiletui.profiling.records.state import Status
from compiletui.profiling.views.selection import Selection
from compiletui.profiling.views.sources import RunSource
from tests.support import cell_of, frame_of, recorded
from tests.tui import staging


class Clock:
    ns = 0

    def perf_counter_ns(self):
        return self.ns

    def monotonic(self):
        return self.ns / 1e9


def side(clock, step_us, wait_us, stalled_blocks=()):
    """Every block ends in a wait, as on a GPU that is shared in slices of time."""
    waits = iter(range(sys.maxsize))

    def run(count):
        clock.ns += count * step_us * 1000

    def synchronize():
        clock.ns += 1000 * (30_000 if next(waits) // 2 in stalled_blocks else wait_us)

    subject = SimpleNamespace(calls=[()], device=SimpleNamespace(type="cpu"))
    step = SimpleNamespace(subject=subject, run=run, synchronize=synchronize, once=run)
    step.grad_mode = contextlib.nullcontext
    return timing.Side(step, lambda: None, 3)


@pytest.mark.parametrize("stalled", [(), (0,), (2,), (1, 2), (2, 3, 4), (0, 1, 2)])
@pytest.mark.parametrize(("step_us", "verdict"), [(20, "noise"), (23, "slower"), (5, "faster")])
def test_a_stall_while_sizing_blocks_tilts_no_verdict(monkeypatch, stalled, step_us, verdict):
    monkeypatch.setattr(timing, "time", clock := Clock())
    monkeypatch.setattr(timing.gc, "freeze", lambda: None)
    sides = side(clock, 20, 1000), side(clock, step_us, 1000, stalled)
    timing.sample(sides, 3, lambda: 0)
    assert speedup.paired(*(each.blocks_us for each in sides)).verdict == verdict


def test_eager_that_differs_from_itself_is_reported():
    def codes(micros):
        run = staging.planned(["eager"], f"control-{micros}")
        staging.put(run, "eager", Status.OK, micros)
        return [notice.code for notice in measures.doubts(cell_of(run, "eager"))]

    assert (codes(staging.EAGER_US), codes(staging.EAGER_US // 2)) == ([], ["control-failed"])


@pytest.mark.parametrize(("factor", "shifted"), [(0.5, True), (1.1, False), (2, True)])
def test_a_host_that_changed_speed_between_cells_is_reported(factor, shifted):
    run = staging.finished()
    slowed = {"eager_us": staging.EAGER_US * factor, "trace": "reduce-overhead"}
    staging.put(run, "reduce-overhead", Status.OK, 400, **slowed)

    def is_warned(view, against):
        chosen = Selection(backends=("reduce-overhead",), against=against)
        warnings = RunSource(run).view(view, chosen).warnings
        return "drift-between-cells" in [warning.code for warning in warnings]

    assert is_warned("summary", "eager") == is_warned("why", "inductor") == shifted
    assert not is_warned("why", "eager")


def test_kernels_that_outlast_the_wall_time_are_reported():
    (kernel_us,) = frame_of(recorded("pointwise"), "kernels", "inductor")["step_us"]

    def codes(share):
        run = staging.planned(["inductor"], f"profile-{share}")
        staging.put(run, "inductor", Status.OK, kernel_us * share)
        cell = cell_of(run, "inductor")
        shutil.copy(cell_of(recorded("pointwise"), "inductor").folder.trace, cell.folder.trace)
        return [notice.code for notice in measures.notices(cell)]

    assert (codes(1), codes(0.5)) == ([], ["slow-profile"])


@pytest.mark.parametrize(("cache", "is_fellow"), [("ours", True), ("theirs", False)])
def test_a_worker_that_takes_no_turns_with_us_is_a_stranger(tmp_path, cache, is_fellow):
    program = (
        "from compiletui.profiling.capture.processes import name_worker\n"
        "name_worker(); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program, tmp_path / cache], **pipes) as worker:
        worker.stdout.readline()
        fellows = nvml.fellow_workers(str(tmp_path / "ours"))
        worker.communicate(b"\n")
    assert (worker.pid in fellows) == is_fellow
