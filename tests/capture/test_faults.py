"""What can go wrong in a sweep, with real processes."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from compiletui.errors import UsageError
from compiletui.profiling.capture import failures
from compiletui.profiling.capture.supervise import caches
from compiletui.profiling.runs import store
from tests.support import BRIEF_COMPILETUI, cell_of, is_running, parent_of, until, write_file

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


def test_a_hang_times_out_and_waiting_for_it_does_not(sweep, faults, tmp_path):
    run = sweep(*faults("hangs", "fine"), backends=["eager"], profile=False, jobs=2, timeout_s=8)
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
    run = sweep(*faults("fine", "hangs"), backends=["eager"], profile=False, jobs=1, wait=False)
    keeper, worker, child = hanging(tmp_path)
    os.kill(parent_of(keeper), signal.SIGKILL)
    until(lambda: not run.live and not is_running(worker) and not is_running(child))
    assert statuses(run) == ["ok", "cancelled"]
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


def test_a_sweep_that_was_killed_leaves_no_broken_files_in_the_cache(tmp_path):
    library = Path(sys.modules["torch._C"].__file__).read_bytes()
    files = {
        "inductor/a/whole.so": library,
        "inductor/a/empty.so": b"",
        "inductor/a/cut.so": library[: len(library) // 2],
        "tmp/h/whole.gch": b"gpch+014" + bytes(100),
        "tmp/h/cut.gch": b"gpcWrite" + bytes(100),
        "tmp/h/being-written.gch": b"gpcWrite",
    }
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    if (killed := os.fork()) == 0:
        with caches.in_use(tmp_path):
            os._exit(0)
    os.waitpid(killed, 0)
    with (tmp_path / "tmp/h/being-written.gch").open("ab"), caches.in_use(tmp_path):
        left = [name for name in files if (tmp_path / name).exists()]
    assert left == ["inductor/a/whole.so", "tmp/h/whole.gch", "tmp/h/being-written.gch"]


def test_what_a_worker_is_still_building_goes_before_it_is_killed(tmp_path):
    (library := tmp_path / "inductor/a/main.so").parent.mkdir(parents=True)
    with library.open("wb"):
        caches.CacheUse(tmp_path).remove_unfinished()
        assert library.exists()
        caches.CacheUse(tmp_path).remove_unfinished(doomed=[os.getpid()])
        assert not library.exists()


@pytest.mark.parametrize("written", [b"gpch+014 and the rest", b"gpcWrite"])
def test_what_another_run_writes_during_a_repair_stays(tmp_path, monkeypatch, written):
    (header := tmp_path / "tmp/h/prefix.gch").parent.mkdir(parents=True)
    header.write_bytes(b"gpcWrite")
    os.utime(header, (0, 0))

    def open_files_once_it_is_written(_):
        header.write_bytes(written)
        return set()

    monkeypatch.setattr(caches, "_open_files", open_files_once_it_is_written)
    caches.CacheUse(tmp_path).remove_unfinished()
    assert header.read_bytes() == written


@pytest.mark.parametrize("kind", ["tensor", "gradient tensor"])
def test_an_overwritten_graph_output_comes_with_its_cure(kind):
    error = RuntimeError(
        f"Error: accessing {kind} output of CUDAGraphs that has been overwritten by a subsequent "
        'run. Stack trace: File "train.py", line 9, in forward\n    return self.head(x). To ...'
    )
    assert "cudagraph_mark_step_begin() once a step" in failures.cause(error)
