"""Which cells run together, and how soon each one's answer is known."""

import functools
import os
import signal
import socket
import time
from pathlib import Path

import pytest

from compiletui.cli.commands.run import _Reporter
from compiletui.profiling.capture.device import nvml
from compiletui.profiling.capture.process import processes
from compiletui.profiling.capture.process.assignment import Progress
from compiletui.profiling.capture.process.locks import DeviceLock, LockMode
from compiletui.profiling.capture.supervise import worker
from compiletui.profiling.capture.supervise.admission import CellQueue
from compiletui.profiling.capture.supervise.supervisor import Supervisor
from compiletui.profiling.capture.supervise.worker_launcher import WorkerLauncher
from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.records.layout import RunFolder
from compiletui.profiling.records.messages import Submission
from compiletui.profiling.records.plan import FORMAT, CellPlan, Plan, Settings
from compiletui.profiling.records.state import GpuMemory, Status
from compiletui.profiling.runs.run import Run
from compiletui.profiling.sources.runs import RunSource
from tests.support import cell_of, is_running, parent_of, until, write_file

pytestmark = pytest.mark.xdist_group("scheduling")

GIB = 2**30

GATED = """
    import os, pathlib, subprocess, sys, time
    HERE = pathlib.Path(__file__).parent

    def wait_for(name):
        while not (HERE / name).exists():
            time.sleep(0.02)

    def workload():
        return nn.Tanh(), torch.randn(64)

    def slow(graph, inputs):
        ticks = f"until [ -e {HERE}/compiled ]; do echo >> {HERE}/ticks; sleep 0.01; done"
        began, timeouts_began = time.monotonic(), subprocess._time()
        compiler = subprocess.Popen(["sh", "-c", ticks])
        (HERE / "part").write_text(f"{os.getppid()} {os.getpid()} {compiler.pid}")
        (HERE / "part").rename(HERE / "pids")
        wait_for("compiled")
        (HERE / "timeout_s").write_text(str(subprocess._time() - timeouts_began))
        (HERE / "wall_s").write_text(str(time.monotonic() - began))
        return graph

    def quick(graph, inputs):
        wait_for("pids")
        def run(*args):
            frame = sys._getframe()
            while frame := frame.f_back:
                if frame.f_code.co_name == "block":
                    (HERE / "timing").touch()
                    wait_for("timed")
                elif frame.f_code.co_name == "labelled":
                    wait_for("labelled")
            return graph(*args)
        return run
"""


@pytest.fixture
def gated(sweep, tmp_path):
    """A run in which `quick` is being timed while `slow` is in the middle of its compile."""
    file = write_file(tmp_path / "m.py", GATED)
    run = sweep(file, backends=[f"{file}:slow", f"{file}:quick"], jobs=3, wait=False)
    until((tmp_path / "timing").exists)
    yield run, lambda name: cell_of(run, f"{file}:{name}")
    run.cancel()
    until(lambda: not run.live)


def is_stopped(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "T"


def test_a_speed_up_waits_neither_for_a_long_compile_nor_for_labels(gated, tmp_path, capsys):
    run, cell = gated
    compiling = int((tmp_path / "pids").read_text().split()[1])
    until(lambda: is_stopped(compiling))
    began, ticks = time.monotonic(), (tmp_path / "ticks").read_text()
    time.sleep(3)
    assert (tmp_path / "ticks").read_text() == ticks
    assert cell("slow").state.phase == "waiting"
    assert cell_of(run, "eager").timing is None
    paused_s = time.monotonic() - began
    (tmp_path / "timed").touch()

    until(lambda: cell("quick").folder.trace.exists() and cell("slow").state.phase == "compiling")
    row = RunSource(run).view("summary", Selection()).frame.iloc[2]
    assert (row.status, row.check, row.speedup > 0) == ("running", "passed", True)
    _Reporter()(run.cells())
    assert f"check passed; speed-up {row.speedup:.2f}x" in capsys.readouterr().err

    for gate in ("labelled", "compiled"):
        (tmp_path / gate).touch()
    until(lambda: not run.live)
    assert [each.state.status for each in run.cells()] == ["ok"] * 3
    compilation, wall_s = cell("slow").compilation, float((tmp_path / "wall_s").read_text())
    assert compilation.phases_s["AOTAutograd and the backend"] < wall_s - paused_s / 2
    assert float((tmp_path / "timeout_s").read_text()) < wall_s - paused_s / 2
    assert compilation.phases_s["first run and the rest"] < paused_s


def test_paused_workers_end_with_a_killed_runner(gated, tmp_path):
    keeper, *paused = map(int, (tmp_path / "pids").read_text().split())
    until(lambda: is_stopped(paused[0]))
    os.kill(parent_of(keeper), signal.SIGKILL)
    until(lambda: not any(map(is_running, paused)) and not gated[0].live)
    assert [cell.state.status for cell in gated[0].cells()] == ["cancelled"] * 3


def test_a_cell_that_its_neighbours_leave_no_memory_never_shows_as_failed(sweep, tmp_path):
    file = write_file(
        tmp_path / "m.py",
        """
        import pathlib
        from compiletui.profiling.capture.process.assignment import Progress
        HERE, report = pathlib.Path(__file__).parent, Progress._report
        def spy(self, state):
            print(state.status, file=(HERE / "statuses").open("a", buffering=1))
            report(self, state)
        Progress._report = spy
        def workload(copy=0):
            if copy and not (HERE / "tried").exists():
                (HERE / "tried").touch()
                raise torch.OutOfMemoryError("CUDA out of memory")
            return torch.sin, torch.randn(8)
        """,
    )
    run = sweep(file, backends=["eager"], params={"copy": "0,1"}, profile=False, jobs=2)
    first, retried = (cell.state for cell in run.cells())
    assert (first.status, retried.status, retried.started > first.finished) == ("ok", "ok", True)
    assert set((tmp_path / "statuses").read_text().split()) == {"running", "ok"}


def planned(*backends, workload="llama", device="cuda:0"):
    return [CellPlan(f"{workload}-{name}", workload, {}, name, device) for name in backends]


def queue_of(cells, jobs=12):
    queue = CellQueue(jobs)
    for cell in cells:
        queue.add(cell)
    return queue


def on_80_gib(reserved_gib):
    return GpuMemory(int(reserved_gib * GIB), 79 * GIB)


@pytest.mark.parametrize(("gib", "together"), [(1, 3), (22, 3), (30, 2), (45, 1), (78, 1)])
def test_as_many_cells_start_as_the_first_ones_memory_leaves_room_for(gib, together):
    eager, first, other = planned("eager", "inductor", "inductor+scope=blocks")
    queue = queue_of([eager, first, other])
    running = queue.take([])
    assert (running, queue.take(running)) == ([first], [])
    queue.learn(first, on_80_gib(gib))
    running += queue.take(running)
    assert running == [first, eager, other][:together]
    while queue.cells:
        running = running[1:] + queue.take(running[1:])
        assert len(running) == together


@pytest.mark.parametrize(("free_gib", "together"), [(80, 3), (50, 2), (30, 1), (5, 1)])
def test_an_earlier_runs_memory_lets_cells_start_at_once_if_it_is_free_now(free_gib, together):
    eager, first, other = planned("eager", "inductor", "inductor+scope=blocks")
    queue = queue_of([eager, first, other])
    queue.expect({eager.key: 20 * GIB}, free_gib * GIB)
    assert queue.take([]) == [first, eager, other][:together]


def test_a_workload_that_has_grown_since_its_last_run_is_given_its_new_size():
    eager, first, other = planned("eager", "inductor", "inductor+scope=blocks")
    queue = queue_of([eager, first, other], jobs=2)
    queue.expect({eager.key: 2 * GIB}, 80 * GIB)
    assert queue.take([]) == [first, eager]
    queue.learn(first, on_80_gib(50))
    assert (queue.take([first]), queue.measured_bytes) == ([], {eager.key: 50 * GIB})


def test_three_large_cells_take_turns_on_a_gpu_that_holds_two(tmp_path, monkeypatch):
    """The real scheduler, with workers that only pretend to fill 30 GiB of an 80 GiB card."""
    monkeypatch.setattr(nvml, "free_bytes", lambda _: 80 * GIB)
    for name, at_once in (("first", 1), ("repeated", 2)):
        ended = pretended_run(tmp_path, name, at_once, monkeypatch)
        assert [cell.state.status for cell in ended] == ["ok"] * 3
        assert max(int((cell.folder.path / "seen").read_text()) for cell in ended) == 2


def pretended_run(cache, name, at_once, monkeypatch):
    """No worker reports its memory before `at_once` of them have started."""
    folder, card = RunFolder(cache / name), cache / name / "card"
    cells = planned("eager", "inductor", "aot_eager")
    card.mkdir(parents=True)
    folder.plan.write(Plan(FORMAT, "run", "", tuple(cells), Settings(jobs=3), directory="."))

    def pretend(assignment):
        cell = folder.cell(assignment.cell.id)
        progress = Progress(socket.socket(fileno=assignment.connection))
        progress.enter("building", LockMode.SHARED)
        (card / assignment.cell.id).touch()
        (cell.path / "seen").write_text(str(len(list(card.iterdir()))))
        until(lambda: len(list(folder.path.glob("cells/*/seen"))) >= at_once)
        progress.note_memory(on_80_gib(30))
        progress.enter("compiling", LockMode.SHARED)
        until(lambda: len(list(folder.path.glob("cells/*/seen"))) > 1)
        progress.enter("timing", LockMode.EXCLUSIVE)
        (card / assignment.cell.id).unlink()
        progress.finish(Status.OK, None)

    monkeypatch.setattr(worker, "main", pretend)
    launcher = functools.partial(WorkerLauncher, [])
    os.waitpid(processes.fork(lambda: Supervisor(folder, cache, Submission()).run(launcher)), 0)
    return Run(folder.path).cells()


def test_cuda_graphs_and_a_later_peak_are_given_their_room():
    first, graphs, eager, last = planned("inductor", "reduce-overhead", "eager", "aot_eager")
    queue = queue_of([first, graphs, eager, last])
    queue.take([])
    queue.learn(first, on_80_gib(25))
    assert queue.take([first]) == [eager]
    queue.learn(first, on_80_gib(40))
    assert queue.take([first]) == []
    assert queue.take([]) == [graphs]


@pytest.mark.parametrize(("gib", "starts"), [(2, True), (30, False)])
def test_a_workload_of_unknown_size_starts_only_beside_small_ones(gib, starts):
    known, unknown, third = (planned("inductor", workload=name)[0] for name in "abc")
    queue = queue_of([known, unknown, third])
    assert queue.take([]) == [known]
    queue.learn(known, on_80_gib(gib))
    assert queue.take([known]) == ([unknown] if starts else [])


def test_on_the_cpu_a_cell_starts_as_soon_as_a_job_is_free():
    cells = planned("eager", "inductor", "aot_eager", device="cpu")
    queue = queue_of(cells, jobs=2)
    assert queue.take([]) == cells[:2]
    assert queue.take(cells[1:2]) == cells[2:]


def test_a_run_with_cells_at_work_never_loses_the_gpu_to_another(tmp_path):
    one, other = (DeviceLock(tmp_path / "gpu0") for _ in range(2))
    assert one.take(LockMode.SHARED)
    assert other.take(LockMode.SHARED)
    assert not one.change(LockMode.EXCLUSIVE)
    assert not other.take(LockMode.EXCLUSIVE)
    # The other run is waiting now, and goes first once these cells have finished their phase.
    assert not one.change(LockMode.EXCLUSIVE)
    assert not one.take(LockMode.EXCLUSIVE)
    assert other.take(LockMode.EXCLUSIVE)
    assert not one.take(LockMode.SHARED)
    other.share()
    assert one.take(LockMode.SHARED)
