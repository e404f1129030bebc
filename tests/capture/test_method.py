"""What the method promises about the steps that it times."""

import json
import subprocess
import sys
from itertools import pairwise

import pytest

from compiletui.profiling.analysis import wall_time
from compiletui.profiling.capture.process.locks import DeviceLock, LockMode
from compiletui.profiling.profiles.cell import CellProfile
from tests.support import cell_of, frame_of, write_file

pytestmark = pytest.mark.xdist_group("method")


def test_cells_are_timed_alone_and_before_any_profiler(sweep, tmp_path):
    file = write_file(
        tmp_path / "m.py",
        """
        import json, os, pathlib, sys, time
        def workload(copy=0):
            log = (pathlib.Path(__file__).parent / f"{copy}.log").open("a", buffering=1)
            def step(x):
                frame, callers = sys._getframe(), set()
                while frame := frame.f_back:
                    callers.add(pathlib.Path(frame.f_code.co_filename).stem)
                part = min(callers & {"timing", "profiling"}, default="other")
                print(json.dumps([time.monotonic(), copy, part]), file=log)
                time.sleep(0.002)
                return x.sin()
            return step, torch.randn(4)
        """,
    )
    sweep(file, backends=["eager"], params={"copy": "0,1,2"}, jobs=3)
    calls = sorted(json.loads(line) for log in tmp_path.glob("*.log") for line in log.open())
    for copy in range(3):
        timed = [index for index, call in enumerate(calls) if call[1:] == [copy, "timing"]]
        assert all(later == earlier + 1 for earlier, later in pairwise(timed))
        assert calls.index(next(c for c in calls if c[1:] == [copy, "profiling"])) > timed[-1]


def test_state_is_restored_between_blocks_and_gradients_do_not_pile_up(sweep, tmp_path):
    file = write_file(
        tmp_path / "m.py",
        """
        import time
        class Counting(nn.Module):
            def __init__(self):
                super().__init__()
                self.weight = nn.Parameter(torch.ones(1))
                self.register_buffer("steps", torch.zeros(()))
            def forward(self, x):
                time.sleep(0.01)
                self.steps += 1
                assert self.steps < 15 and self.weight.grad is None
                return (x * self.weight).sum()
        def workload():
            return Counting(), torch.randn(4)
        """,
    )
    (cell,) = sweep(file, backends=["eager"], params={"mode": "train"}, timing_s=0.3).cells()
    assert (cell.state.status, cell.state.warnings) == ("ok", ())
    assert len(cell.timing.eager.blocks_us) == len(cell.timing.backend.blocks_us) >= 6
    assert min(cell.timing.backend.blocks_us + cell.timing.backend.latencies_us) > 10_000


def test_each_side_has_its_own_peak_memory(sweep, tmp_path):
    file = write_file(
        tmp_path / "m.py",
        """
        def workload():
            return lambda x: x.sin().sum(), torch.randn(2**18)
        def greedy(graph, inputs):
            return lambda *args: (torch.zeros(2**20), graph(*args))[1]
        """,
    )
    run = sweep(file, backends=[f"{file}:greedy"])
    timing = cell_of(run, f"{file}:greedy").timing
    assert timing.eager.peak_bytes == pytest.approx(2 * 2**20, abs=64)
    assert timing.backend.peak_bytes == pytest.approx(6 * 2**20, abs=64)


def test_sides_that_do_not_fit_together_are_timed_in_turn(sweep, tmp_path):
    file = write_file(
        tmp_path / "m.py",
        """
        import sys
        crowded = [True]
        def workload():
            return torch.nn.Tanh(), torch.randn(64)
        def backend(graph, inputs):
            def run(*args):
                frame = sys._getframe()
                while frame := frame.f_back:
                    if frame.f_code.co_name == "block" and crowded and crowded.pop():
                        raise torch.OutOfMemoryError("CUDA out of memory")
                return graph(*args)
            return run
        """,
    )
    cell = cell_of(sweep(file, backends=[f"{file}:backend"], profile=False), f"{file}:backend")
    assert [warning.code for warning in cell.state.warnings] == ["unpaired"]
    assert not cell.timing.paired
    assert wall_time.speedup_of(CellProfile(cell)).value > 0
    assert [event.kind for event in cell.compilation.events] == ["graph"]


def test_breaks_in_loops_recompiles_and_the_limit_are_all_reported(sweep, tmp_path):
    file = write_file(
        tmp_path / "m.py",
        """
        def looping(x):
            for _ in range(2):
                x = x.sin()
                print(end="")
            return x
        def tagged(x, tag):
            return x.sin() * len(tag)
        def loop():
            return looping, torch.randn(4)
        def limit():
            return tagged, [(torch.randn(4), "a" * n) for n in range(1, 11)]
        """,
    )
    run = sweep(f"{file}:loop", f"{file}:limit", profile=False)
    (broken,) = frame_of(run, "compile", "aot_eager", "loop").to_dict("records")
    assert (broken["kind"], broken["file"], broken["line"]) == ("break", str(file), 5)
    assert "builtin" in broken["reason"]
    assert "nothing-compiled" in frame_of(run, "findings", "aot_eager", "loop")["code"].tolist()
    events = frame_of(run, "compile", "aot_eager", "limit")
    reasons = events["reason"][events["kind"] == "recompile"].tolist()
    assert reasons[0] == "tag == 'a'"
    assert reasons[-1].startswith("hit the recompile limit of 8")
    assert (events["kind"] == "graph").sum() == 8
    assert "recompile" in frame_of(run, "findings", "aot_eager", "limit")["code"].tolist()


def test_runs_on_one_gpu_share_compiling_and_measure_by_turns(tmp_path):
    one, other = (DeviceLock(tmp_path / "gpu0") for _ in range(2))
    assert one.take(LockMode.SHARED)
    assert other.take(LockMode.SHARED)
    assert not one.take(LockMode.EXCLUSIVE)
    assert not other.take(LockMode.EXCLUSIVE)
    for running, waiting in [(one, other), (other, one)] * 2:
        assert running.take(LockMode.EXCLUSIVE)
        assert not waiting.take(LockMode.EXCLUSIVE)
        assert not running.take(LockMode.EXCLUSIVE)


def test_autotuning_comes_last_and_alone(sweep, tmp_path):
    file = write_file(tmp_path / "m.py", "def workload(): return nn.Identity(), torch.ones(1)")
    backends = ["max-autotune", "aot_eager", "tensorrt"]
    run = sweep(file, backends=backends, profile=False, jobs=3)
    tuned, plain, missing = (cell_of(run, backend).state for backend in backends)
    assert tuned.started > plain.finished
    assert missing.status == "unavailable"
    assert missing.finished < tuned.started


def test_a_cpu_steps_temporaries_are_not_faulted_in_again_on_every_step():
    script = """
import resource
from compiletui.profiling.capture.engine import memory
memory.keep_freed_pages()
for _ in range(3):
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    temporaries = [b"1" * 2**22 for _ in range(8)]
    del temporaries
print(resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before)
"""
    assert int(subprocess.check_output([sys.executable, "-c", script])) < 100


def test_a_workload_runs_with_pythons_garbage_collector_on(sweep, tmp_path):
    text = """
    import gc

    def workload():
        assert gc.isenabled()
        return torch.sin, torch.ones(2)
    """
    run = sweep(write_file(tmp_path / "model.py", text), backends=["eager"], profile=False)
    assert [(cell.state.status, cell.state.error) for cell in run.cells()] == [("ok", None)]
