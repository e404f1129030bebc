"""A watched job is the real one: its results, signals and exit code are those of a plain run."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import compiletui
from tests.support import line_of, until, write_file
from tests.watch.conftest import COMPILETUI

SECRET = "hunter2-in-a-command"
COUNTS_SIGNALS = """
import signal, sys
wanted = signal.SIGINT, signal.SIGTERM, signal.SIGXCPU
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
print("ready", flush=True)
while (number := signal.sigwait(wanted)) != signal.SIGXCPU:
    print(number.name, flush=True)
sys.exit(7)
"""


def results():
    return {path.name: path.read_bytes() for path in (*Path().glob("*.pt"), *Path().glob("*.txt"))}


def run_plainly(*command):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    files = results()
    for name in files:
        Path(name).unlink()
    return (done.returncode, done.stdout, files), done.stderr


@pytest.mark.parametrize(
    "options", [("--workers", "1"), *(("--compile", way) for way in ("model", "in-place", "step"))]
)
def test_losses_files_output_and_exit_code_are_those_of_a_plain_run(watched, python, options):
    """The output has what Dynamo compiled, the next random numbers, and what was freed."""
    command = (python, "job.py", "--steps", "45", "--code", "3", "--token", SECRET, *options)
    plain, plain_errors = run_plainly(*command)
    job = watched(*command)
    code, output, errors = job.finish()
    assert (code, output, results()) == plain
    assert (code, sorted(plain[2])) == (3, ["losses-0.txt", "model.pt"])
    assert len(errors.splitlines()) == len(plain_errors.splitlines()) + 2

    found = job.read()
    (rank,) = found.ranks
    assert (found.is_running, found.exit_code, rank.events.warnings) == (False, 3, ())
    stretches = rank.history.stretches
    assert (stretches[0].first_step, stretches[-1].last_step, rank.status.steps) == (2, 44, 45)
    assert sum(each.calls for each in stretches) == 43
    assert all(0 < each.wait_us < each.total_us for each in stretches)
    # On a busy machine a compile is a standstill, which cuts a stretch short.
    assert sum(not each.memory.host for each in stretches) <= len(rank.events.standstills)
    recompiles = [
        (each.step, each.event.changed, each.event.line) for each in rank.events.recompiles
    ]
    changed = "model.scale" if "step" in options else "self.scale"
    expected = (20, changed, line_of("job.py", 'self.scale == "double"'))
    assert recompiles == [expected] * ("--compile" in options)
    saved = (path.read_bytes() for path in job.path.rglob("*") if path.is_file())
    assert not any(SECRET.encode() in data for data in saved)


def test_two_ranks_train_as_in_a_plain_run(watched, python):
    launcher = (Path(python).with_name("torchrun"), "--nproc-per-node=2", "--local-addr=127.0.0.1")
    command = (*launcher, "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "job.py")
    plain, _ = run_plainly(*command, "--steps", "30")
    job = watched(*command, "--steps", "30")
    assert (job.finish()[0], results()) == (0, plain[2])
    assert len(plain[2]) == 3
    assert [(r.status.rank, r.status.steps) for r in job.read().ranks] == [(0, 30), (1, 30)]


@pytest.mark.parametrize(
    ("number", "to"),
    [(signal.SIGINT, "group"), (signal.SIGTERM, "group"), (signal.SIGTERM, "watcher")],
)
def test_a_signal_reaches_the_job_once(watched, number, to):
    """A terminal and a scheduler signal every process, and `kill` only the one."""
    job = watched(sys.executable, "-c", COUNTS_SIGNALS)
    job.process.stdout.readline()
    children = Path(f"/proc/{job.process.pid}/task/{job.process.pid}/children")
    until(lambda: len(children.read_text().split()) == 2)
    (os.killpg if to == "group" else os.kill)(job.process.pid, number)
    assert job.process.stdout.readline() == f"{number.name}\n"
    # Signals are passed on in order, so a second one would come before this.
    job.process.send_signal(signal.SIGXCPU)
    assert job.process.stdout.read() == ""
    assert job.finish()[0] == 7


def test_our_thread_takes_no_signal_that_the_job_waits_for(watched, python):
    source = """
        import os, signal
        model = nn.Linear(2, 2)
        for _ in range(20):
            model(torch.ones(2))
        import threading
        (ours,) = (each for each in threading.enumerate() if each.name == "compiletui")
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        status = open(f"/proc/self/task/{ours.native_id}/status").read().split()
        print(int(status[status.index("SigBlk:") + 1], 16) >> (signal.SIGTERM - 1) & 1)
        print(signal.pthread_sigmask(signal.SIG_BLOCK, []) == {signal.SIGTERM})
    """
    assert watched(python, write_file(Path("waits.py"), source)).finish()[:2] == (0, "1\nTrue\n")


def test_sigterm_lets_a_training_job_save_its_last_checkpoint(watched):
    source = """
        import job, signal, sys
        def save_and_exit(*_):
            torch.save(torch.ones(1), "last.pt")
            sys.exit(99)
        signal.signal(signal.SIGTERM, save_and_exit)
        job.train()
    """
    job = watched(sys.executable, write_file(Path("preempted.py"), source))
    steps = job.until(lambda found: found.ranks[0].status.steps)
    os.killpg(job.process.pid, signal.SIGTERM)
    code, _, errors = job.finish()
    assert (code, list(results()), len(errors.splitlines())) == (99, ["last.pt"], 2)
    (rank,) = job.read().ranks
    assert rank.status.ended
    assert rank.history.stretches[-1].last_step >= steps - 1


def test_ctrl_c_ends_a_training_job_as_it_ends_a_plain_one(watched):
    job = watched("RANK=1", sys.executable, "job.py", "--trouble", "stall")
    job.until(lambda found: found.ranks[0].history.stretches[-1].last_step == 29)
    os.killpg(job.process.pid, signal.SIGINT)
    code, _, errors = job.finish()
    assert (code, job.read().exit_code) == (-signal.SIGINT, -signal.SIGINT)
    assert errors.count("Traceback (most recent call last)") == 1
    status = job.read().ranks[0].status
    assert status.error.startswith("KeyboardInterrupt")
    assert "train" in {frame.function for frame in status.error_stack}


def test_the_job_and_its_run_go_on_when_the_watcher_is_killed(watched, python):
    job = watched(python, "job.py")
    steps = job.until(lambda found: found.ranks[0].status.steps)
    job.process.kill()
    until(lambda: job.read().ranks[0].status.steps > steps + 50)
    assert job.run.live
    Path("stop").touch()
    assert job.finish()[1].startswith("freed: True")
    assert Path("model.pt").exists()
    assert (job.read().exit_code, bool(job.read().ranks[0].status.ended)) == (None, True)


def test_the_job_goes_on_while_our_disk_is_full(watched, python):
    if subprocess.run(["unshare", "-Urm", "true"], check=False).returncode:
        pytest.skip("no small disk can be mounted here")
    script = Path(__file__).with_name("fill_disk.py")
    command = ["unshare", "-Urm", sys.executable, script, python, *COMPILETUI]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert done.stdout.splitlines()[-1] == "exit code 0, steps lost 0"
    assert len(done.stderr.splitlines()) == 2


def test_the_job_has_our_standard_input_and_may_be_started_again(watched):
    for text in ("first", "second"):
        job = watched("cat")
        code, output, errors = job.finish(text)
        assert (code, output, len(job.read().nodes)) == (0, text, 1)
        assert "no step was found" in errors
    code, _, errors = watched("true").finish()
    assert (code, "holds another run" in errors) == (2, True)


def test_the_job_runs_even_if_no_run_can_be_made(watched):
    code, output, errors = watched("echo", "ran", out="job.py/run").finish()
    assert (code, output, "the job runs unwatched" in errors) == (0, "ran\n", True)


def test_python_gets_the_exit_code_and_no_profile_of_a_job_that_has_ended(tmp_path):
    results = compiletui.watch(["sh", "-c", "exit 5"], out=tmp_path / "run")
    assert results.exit_code == 5
    with pytest.raises(compiletui.CompiletuiError, match="the job has ended"):
        compiletui.watch(profile=results)
