"""Supervised children: each one's whole tree is paused and ended, and no other's."""

import ctypes
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from compiletui.errors import UsageError
from compiletui.folders import cache_folder
from compiletui.profiling.candidate import FileEdit
from compiletui.profiling.capture.process.child import (
    ChildProcess,
    ForkedCall,
    NoAnswerError,
    executing,
)
from compiletui.profiling.capture.supervise.command.command import RunningCommand
from compiletui.profiling.records.launch import Invocation, LaunchFolder
from compiletui.profiling.records.layout import RunFolder
from compiletui.profiling.records.notice import Notice
from tests.support import is_running, until

TREE = """
    sleep 600 & a=$!
    setsid sleep 600 & b=$!
    c=$(setsid sleep 600 > /dev/null & echo $!)
    echo $PPID $$ $a $b $c > "$0.part"; mv "$0.part" "$0"
    wait
"""
"""A shell, its child, a child in a session of its own, and an orphan in another."""


@pytest.fixture(autouse=True)
def folders(tmp_path, monkeypatch):
    for name in ("layers", "project"):
        (tmp_path / name).mkdir()
    monkeypatch.setenv("COMPILETUI_SCRATCH", str(tmp_path / "layers"))
    monkeypatch.chdir(tmp_path / "project")
    yield
    ctypes.CDLL(None).prctl(36, 0)  # Other tests' orphans are not for this process to adopt.


def start(tmp_path, number, script=TREE, given=()):
    launch = LaunchFolder.of(RunFolder(tmp_path / "run"), number)
    launch.path.mkdir(parents=True)
    invocation = Invocation(("sh", "-c", script, str(launch.path / "pids")))
    output = launch.path / "output.txt"
    return RunningCommand(invocation, launch, {}, output, cache_folder(), given=given)


def pids_of(tmp_path, number):
    """The keeper, and the four processes of `TREE`."""
    file = LaunchFolder.of(RunFolder(tmp_path / "run"), number).path / "pids"
    until(file.exists)
    keeper, *tree = map(int, file.read_text().split())
    return keeper, tree


def is_stopped(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "T"


def test_two_commands_are_paused_and_ended_apart(tmp_path):
    with start(tmp_path, 0) as one, start(tmp_path, 1) as other:
        ones, others = pids_of(tmp_path, 0)[1], pids_of(tmp_path, 1)[1]
        one.pause()
        until(lambda: all(map(is_stopped, ones)))
        assert not any(map(is_stopped, others))
        one.resume()
        other.pause()
        until(lambda: all(map(is_stopped, others)))
        assert not any(map(is_stopped, ones))
        assert (one.exit_code, other.exit_code) == (None, None)
        other.kill()
        assert not any(map(is_running, others))
        assert all(map(is_running, ones))
        assert list((tmp_path / "layers").iterdir()) == [one.layer.path]
    assert not any(map(is_running, ones))
    assert list((tmp_path / "layers").iterdir()) == []


SRUN = """#!/bin/sh
trap 'kill -KILL {task}; exit 1' TERM
touch "$1"
while :; do sleep 0.05; done
"""
"""Like srun, it is no ancestor of its step's task, and has that killed on SIGTERM."""


def test_a_slurm_step_ends_with_the_command(tmp_path):
    with subprocess.Popen(["sleep", "600"]) as task:
        try:
            srun, started = tmp_path / "srun", tmp_path / "started"
            srun.write_text(SRUN.format(task=task.pid))
            srun.chmod(0o700)
            script = f"{srun} {started}; touch went-on"
            with ChildProcess(executing(["sh", "-c", script], os.environ)) as command:
                until(started.exists)
                command.pause()
            assert task.wait(10) == -signal.SIGKILL
            assert not Path("went-on").exists()
        finally:
            task.kill()


def test_each_command_sees_its_own_given_files(tmp_path):
    file = Path("version").absolute()
    file.write_text("the user's")
    given = [FileEdit(file, b"patched")]
    before = start(tmp_path, 0, "cat version; exit 3")
    with before, start(tmp_path, 1, "cat version", given) as after:
        assert (before.wait(), after.wait()) == (3, 0)
    assert (before.output_tail, after.output_tail) == ("the user's\n", "patched\n")
    assert file.read_text() == "the user's"
    with pytest.raises(UsageError, match="need a scratch layer"):
        RunningCommand(Invocation(("true",), layer=None), None, {}, file, tmp_path, given=given)


@pytest.mark.parametrize("victim", ["owner", "keeper", "both"])
def test_paused_commands_die_with_whoever_is_killed(tmp_path, victim):
    code = f"""if True:
        from pathlib import Path
        from tests.capture.test_children import pids_of, start
        root = Path({str(tmp_path)!r})
        from compiletui.profiling.capture.process.processes import StopRequest
        stop = StopRequest()
        with start(root, 0) as one, start(root, 1) as other:
            pids_of(root, 0), pids_of(root, 1)
            one.pause(), other.pause()
            one.wait()
        assert stop.received
    """
    variables = {**os.environ, "PYTHONPATH": str(Path(__file__).parents[2])}
    with subprocess.Popen([sys.executable, "-c", code], env=variables) as owner:
        (keeper, ones), (_, others) = pids_of(tmp_path, 0), pids_of(tmp_path, 1)
        until(lambda: all(map(is_stopped, ones + others)))
        victims = {"owner": [owner.pid], "keeper": [keeper], "both": [keeper, owner.pid]}[victim]
        for number in (signal.SIGSTOP, signal.SIGKILL):
            for pid in victims:
                os.kill(pid, number)
    if victim == "both":
        # Only the kernel is left, which ends the command's own process group.
        for pid in ones[2:]:
            os.kill(pid, signal.SIGKILL)
    until(lambda: not any(map(is_running, ones + others)))
    until(lambda: len(list((tmp_path / "layers").iterdir())) == (victim == "both"))
    assert owner.returncode == (0 if victim == "keeper" else -signal.SIGKILL)


def test_a_command_that_cannot_run_says_why(tmp_path):
    with ChildProcess(executing(["./missing"], {}), tmp_path / "log") as child:
        assert child.wait() == 126
    assert child.output_tail == "compiletui: cannot run ./missing: No such file or directory\n"
    assert (tmp_path / "log").read_text() == child.output_tail


def test_a_forked_call_answers_or_says_how_it_ended():
    assert ForkedCall(lambda: Notice("a", "b"), Notice).result(60) == Notice("a", "b")
    with pytest.raises(NoAnswerError, match=r"^exited with code 3$"):
        ForkedCall(lambda: os._exit(3), Notice).result(60)
    with pytest.raises(NoAnswerError, match=r"^took over 0\.1 s$"):
        ForkedCall(lambda: time.sleep(600), Notice).result(0.1)
