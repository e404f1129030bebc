"""However a recording is ended, it says why, keeps its figures and leaves nothing behind."""

import contextlib
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from compiletui.profiling.runs import store
from tests.record.checks import assert_stopped_cleanly, outcomes
from tests.support import cell_of, is_running, line_of, parent_of, until

COMPILETUI = [sys.executable, "-m", "compiletui"]
SLEEPER = "sh -c 'setsid sleep 600 & echo $$ $! > pids; echo x > left; touch hanging; wait'"


@pytest.fixture(autouse=True)
def layers(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("layers")
    monkeypatch.setenv("COMPILETUI_SCRATCH", str(folder))
    return folder


def front_end(*words):
    return subprocess.Popen(
        [*COMPILETUI, "record", "-b", "dynamo-eager", "--", *words],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        process_group=0,
    )


def assert_nothing_is_left(run, layers):
    until(lambda: not run.live)
    assert_stopped_cleanly()
    assert list(layers.iterdir()) == []
    assert not Path("left").exists()
    assert {cell.state.status for cell in run.cells()} == {"cancelled"}


def test_ctrl_c_keeps_the_timing_and_runs_none_of_the_scripts_clean_up(project, layers):
    with front_end("python", "loop.py", "--fault", "hang", "--at", "36") as process:
        until(Path("hanging").exists)
        os.killpg(process.pid, signal.SIGINT)
        printed = process.communicate()[0]
    assert process.returncode == 130, printed
    run = store.find("last")
    ((_, error),) = set(outcomes(run).values())
    assert error.endswith(f"loop.py:{line_of('loop.py', 'sleep(600)')}")
    assert len(cell_of(run, "dynamo-eager").timing.backend.blocks_us) >= 6
    assert_nothing_is_left(run, layers)


def test_sigterm_cancels_as_ctrl_c_does(project, layers):
    with front_end("sh", "-c", f"exec {SLEEPER}") as process:
        until(Path("hanging").exists)
        process.terminate()
        printed = process.communicate()[0]
    assert process.returncode == 130, printed
    assert "cancelled; `compiletui open" in printed
    assert_nothing_is_left(store.find("last"), layers)


def test_sigterm_cancels_a_recording_from_python(project, layers):
    code = f"import compiletui; compiletui.record({SLEEPER!r})"
    with subprocess.Popen([sys.executable, "-c", code], stderr=subprocess.DEVNULL) as process:
        until(Path("hanging").exists)
        process.terminate()
    assert_nothing_is_left(store.find("last"), layers)


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL])
def test_a_run_outlives_a_dropped_connection(project, layers, number):
    with front_end("sh", "-c", f"exec {SLEEPER}") as process:
        until(Path("hanging").exists)
        os.killpg(process.pid, number)
    run = store.find("last")
    assert run.live
    assert all(map(is_running, Path("pids").read_text().split()))
    run.cancel()
    assert_nothing_is_left(run, layers)


@pytest.mark.parametrize("victim", ["supervisor", "keeper"])
@pytest.mark.parametrize("name", ["TERM", "INT", "HUP", "QUIT", "USR1", "KILL"])
def test_a_signal_to_the_runner_ends_the_command_even_if_frozen(record, layers, victim, name):
    run = record(SLEEPER, wait=False)
    until(Path("hanging").exists)
    shell, helper = map(int, Path("pids").read_text().split())
    os.kill(helper, signal.SIGSTOP)
    keeper = parent_of(shell)
    os.kill(keeper if victim == "keeper" else parent_of(keeper), signal.Signals[f"SIG{name}"])
    assert_nothing_is_left(run, layers)


def test_with_both_killed_the_script_ends_and_the_next_launch_removes_its_layer(record, layers):
    run = record("python loop.py --fault hang --at 1", wait=False)
    until(Path("hanging").exists)
    script, helper = map(int, Path("pids").read_text().split())
    keeper = parent_of(script)
    runners = (keeper, parent_of(keeper))
    for number in (signal.SIGSTOP, signal.SIGKILL):
        for pid in runners:
            os.kill(pid, number)
    until(lambda: not is_running(script) and not run.live)
    with contextlib.suppress(ProcessLookupError):
        os.kill(helper, signal.SIGKILL)
    record("true")
    assert list(layers.iterdir()) == []
    assert Path("checkpoint").read_text() == "good"


def on_a_small_disk(project, *words):
    """Runs `fill_disk.py` where it may mount a file system."""
    if subprocess.run(["unshare", "-Urm", "true"]).returncode:
        pytest.skip("a small disk needs a user namespace")
    command = ["unshare", "-Urm", sys.executable, Path(__file__).with_name("fill_disk.py"), *words]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


@pytest.mark.parametrize(
    "stage", ["starting", "compiling", "checking", "timing", "profiling", "labelling"]
)
def test_a_disk_that_fills_ends_the_recording_at_once(
    project, layers, stage, warm_python, monkeypatch
):
    # A warm Python leaves these two too soon. They also show that a real one is killed.
    if stage not in ("starting", "compiling"):
        monkeypatch.setenv("PATH", str(warm_python.path.parent), prepend=":")
    with warm_python.waiting_for_the_end():
        ended = on_a_small_disk(project, "run", stage)
    assert ended["code"] == 1, ended
    assert ended["last_line"].endswith(f"the disk that holds {project}/small/run is full"), ended
    assert "Traceback" not in ended["printed"].rpartition("compiletui: dynamo-eager")[2]
    assert ended["seconds"] < 60  # Not a speed: the fault left it frozen until its timeout.
    assert ended["rows"]["dynamo-eager"]["status"] == "failed"
    if stage in ("timing", "profiling", "labelling"):
        assert ended["rows"]["dynamo-eager"]["wall_us"] > 0
    assert not any(map(is_running, ended["pids"]))
    assert list(layers.iterdir()) == []


def test_a_full_layer_is_named_with_its_cure(project, warm_python, monkeypatch):
    monkeypatch.setenv("PATH", str(warm_python.path.parent), prepend=":")
    ended = on_a_small_disk(project, "layer", "starting")
    assert ended["code"] == 1, ended
    assert f"the scratch layer, in {project}/small, is full; set COMPILETUI_S" in ended["last_line"]
