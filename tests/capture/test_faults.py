"""What can go wrong in a sweep, with real processes."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from compiletui.errors import UsageError
from compiletui.profiling.capture import failures
from compiletui.profiling.records.layout import RunFolder
from compiletui.profiling.records.plan import FORMAT, CellPlan, Plan, Settings
from compiletui.profiling.runs import store
from compiletui.profiling.runs.run import Run
from tests.support import (
    BRIEF_COMPILETUI,
    PATIENCE_S,
    cell_of,
    is_running,
    parent_of,
    until,
    write_file,
)

pytestmark = pytest.mark.xdist_group("faults")

FAULTS = """
    import ctypes, os, pathlib, resource, subprocess, time
    HERE = pathlib.Path(__file__).parent

    def fine():
        return torch.sin, torch.randn(8)
    def segfaults():
        ctypes.string_at(0)
    def exits():
        os._exit(3)
    def runs_out():
        torch.empty(2**50, dtype=torch.uint8)
    def runs_out_once():
        if not (HERE / "tried").exists():
            (HERE / "tried").touch()
            os.kill(os.getpid(), 9)
        return fine()
    def hangs():
        if not (HERE / "go").exists():
            child = subprocess.Popen(["sleep", "1000"])
            (HERE / "scratch").write_text(os.environ["TORCHINDUCTOR_CACHE_DIR"])
            (HERE / "part").write_text(f"{os.getppid()} {os.getpid()} {child.pid}")
            (HERE / "part").rename(HERE / "pids")
        while not (HERE / "go").exists():
            time.sleep(0.05)
        return fine()
    def fills_the_disk():
        if not (HERE / "go").exists():
            resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20))
        return fine()
"""


@pytest.fixture
def faults(tmp_path):
    file = write_file(tmp_path / "faults.py", FAULTS)
    yield lambda *names: [f"{file}:{name}" for name in names]
    (tmp_path / "go").touch()


def hanging(folder):
    """The worker that hangs, between its keeper and its child."""
    until((folder / "pids").exists)
    return [int(pid) for pid in (folder / "pids").read_text().split()]


def statuses(run):
    return [cell.state.status for cell in run.cells()]


def test_a_crash_an_exit_and_no_memory_each_cost_only_their_cell(sweep, faults):
    names = faults("segfaults", "exits", "runs_out", "runs_out_once", "fine")
    run = sweep(*names, backends=["eager"], profile=False, jobs=5)
    assert statuses(run) == ["failed", "failed", "failed", "ok", "ok"]
    crashed, exited, starved = run.cells()[:3]
    assert (
        crashed.state.error
        == "the worker crashed with SIGSEGV (Segmentation fault), while building"
    )
    assert "in segfaults" in crashed.log()
    assert exited.state.error == "the worker exited with code 3, while building"
    assert "can't allocate memory" in starved.state.error


WITH_A_STAGED_CLOCK = """
import functools, itertools, sys, types
from pathlib import Path
from compiletui.folders import cache_folder
from compiletui.profiling.capture.supervise import supervisor, worker_launcher
from compiletui.profiling.records.layout import RunFolder
from compiletui.profiling.records.messages import Submission

folder, pids = RunFolder(Path(sys.argv[1])), Path(sys.argv[2])
seconds = itertools.count()

def monotonic():
    other = folder.cell("fine").state.read()
    return next(seconds) if pids.exists() and other and other.status.finished else 0

supervisor.time = types.SimpleNamespace(monotonic=monotonic)
launcher = functools.partial(worker_launcher.WorkerLauncher, [])
supervisor.Supervisor(folder, cache_folder(), Submission()).run(launcher)
"""
"""The supervisor's clock stands still until one worker hangs and the other has finished."""


def test_a_hang_times_out_and_holds_up_no_other_cell(faults, tmp_path, warm_python):
    params = {"mode": "inference", "threads": 1}
    cells = [CellPlan(name, *faults(name), params, "eager", "cpu") for name in ("hangs", "fine")]
    settings = Settings(timeout_s=8, timing_s=0.01, jobs=2, profile=False)
    folder = RunFolder(tmp_path / "run")
    folder.path.mkdir()
    folder.plan.write(Plan(FORMAT, "run", "", tuple(cells), settings, directory=str(tmp_path)))
    command = [warm_python.path, "-P", "-c", WITH_A_STAGED_CLOCK, folder.path, tmp_path / "pids"]
    subprocess.run(command, check=True, timeout=PATIENCE_S)
    run = Run(folder.path)
    assert statuses(run) == ["timeout", "ok"]
    assert run.cells()[0].state.error == "no result after 8 s, while building"
    until(lambda: not any(map(is_running, hanging(tmp_path))))


def test_cancelling_keeps_finished_cells_and_leaves_no_process(sweep, faults, tmp_path, runner):
    names = faults("fine", "hangs", "runs_out")
    run = sweep(*names, backends=["eager"], profile=False, jobs=1, wait=False)
    pids = hanging(tmp_path)
    with pytest.raises(UsageError, match="still going"):
        runner.resume(run)
    run.cancel()
    until(lambda: not run.live and not any(map(is_running, pids)))
    assert statuses(run) == ["ok", "cancelled", "cancelled"]


def test_a_killed_runner_leaves_a_run_that_resumes(sweep, faults, tmp_path, runner):
    names = faults("fine", "hangs")
    run = sweep(*names, backends=["eager"], profile=False, jobs=1, cold=True, wait=False)
    keeper, worker, child = hanging(tmp_path)
    scratch = Path((tmp_path / "scratch").read_text()).parent
    assert scratch.name.startswith("cell-")
    os.kill(parent_of(keeper), signal.SIGKILL)
    until(lambda: not run.live and not is_running(worker) and not is_running(child))
    assert statuses(run) == ["ok", "cancelled"]
    assert not scratch.exists()
    first = run.cells()[0].timing
    (tmp_path / "go").touch()
    runner.resume(run)
    until(lambda: not run.live)
    assert statuses(run) == ["ok", "ok"]
    assert store.find(run.plan.id).cells()[0].timing == first


def test_a_full_disk_leaves_whole_files_and_a_run_that_resumes(sweep, faults, tmp_path, runner):
    run = sweep(*faults("fine", "fills_the_disk"), backends=["eager"], profile=False, jobs=1)
    assert statuses(run) == ["ok", "failed"]
    assert "File too large" in run.cells()[1].state.error
    (tmp_path / "go").touch()
    runner.resume(run)
    until(lambda: not run.live)
    assert statuses(run) == ["ok", "ok"]


@pytest.mark.parametrize(
    ("number", "code", "status"), [(signal.SIGHUP, -1, "ok"), (signal.SIGINT, 130, "cancelled")]
)
def test_a_hang_up_does_not_stop_the_sweep_and_ctrl_c_does(
    faults, tmp_path, warm_python, number, code, status
):
    words = ["run", *faults("hangs"), "-b", "eager", "--device", "cpu", "--no-profile"]
    words += ["--python", warm_python.path]
    front = subprocess.Popen([*BRIEF_COMPILETUI, *words], start_new_session=True)
    hanging(tmp_path)
    os.killpg(front.pid, number)
    assert front.wait() == code
    (tmp_path / "go").touch()
    run = store.find("last")
    until(lambda: not run.live)
    assert statuses(run) == [status]


def test_a_run_can_be_repeated(sweep, faults, runner):
    run = sweep(*faults("fine"), backends=["eager"], profile=False)
    again = runner.repeat(run)
    until(lambda: not again.live)
    assert (statuses(again), again.plan.cells) == (["ok"], run.plan.cells)
    assert [saved.plan.id for saved in store.saved()] == [again.plan.id, run.plan.id]


def test_a_backend_can_be_added_to_a_finished_run(sweep, faults, runner):
    run = sweep(*faults("fine"), backends=["eager"], profile=False)
    (added,) = runner.add(run, run.cells(), "aot_eager", {"dtype": "float64"})
    until(lambda: not run.live)
    assert statuses(run) == ["ok"] * 3
    assert cell_of(run, "aot_eager", dtype="float64").plan == added.plan


@pytest.mark.parametrize("kind", ["tensor", "gradient tensor"])
def test_an_overwritten_graph_output_comes_with_its_cure(kind):
    error = RuntimeError(
        f"Error: accessing {kind} output of CUDAGraphs that has been overwritten by a subsequent "
        'run. Stack trace: File "train.py", line 9, in forward\n    return self.head(x). To ...'
    )
    assert "cudagraph_mark_step_begin() once a step" in failures.cause(error)
