"""A run from someone else executes nothing unasked, and nothing is written through its links."""

import io
import os
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import pytest

import compiletui
from compiletui import consent
from compiletui.errors import InputError
from compiletui.folders import cache_folder
from compiletui.profiling import nofollow
from compiletui.profiling.records import codec
from compiletui.profiling.records.plan import RecordedScript
from compiletui.profiling.records.state import CellState, Status
from compiletui.profiling.records.tuning import Tuning
from compiletui.profiling.runs import jobs, store, trust
from compiletui.profiling.runs.run import Run
from tests import staging
from tests.support import until
from tests.tui.driving import using


@pytest.fixture
def marker():
    """It lies in the cache, where a command's write is not thrown away with its scratch layer."""
    cache_folder().mkdir(parents=True, exist_ok=True)
    return Path(tempfile.mkdtemp(dir=cache_folder())) / "it-ran"


@pytest.fixture
def program(tmp_path, marker):
    """Stands in for a launcher, an interpreter or a script. It only leaves the marker."""
    path = tmp_path / "program"
    path.write_text(f"#!/bin/sh\ntouch {marker}\n")
    path.chmod(0o755)
    return str(path)


def own(backends=("eager", "aot_eager"), workload="pointwise", **changes):
    run = staging.planned(backends, workloads=(workload,), device="cpu")
    run.folder.plan.write(replace(run.plan, **changes))
    return run


@pytest.fixture
def received(tmp_path):
    """Makes an unfinished run that the history does not know."""
    return lambda **more: Run(shutil.move(own(**more).folder.path, tmp_path / "received"))


def naming(field, program):
    return {field: RecordedScript((program,)) if field == "script" else program}


def terminal(monkeypatch, typed):
    stdin = io.StringIO(typed)
    stdin.isatty = lambda: True
    monkeypatch.setattr(sys, "stdin", stdin)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)


def files_of(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("field", ["launcher", "python", "script"])
def test_resuming_is_refused_until_it_is_trusted(command, received, program, marker, field):
    run = received(**naming(field, program))
    before = files_of(run.folder.path)
    code, out, err = command("run", "--resume", run.folder.path)
    assert (code, out, err.count("\n")) == (2, "", 1)
    assert program in err
    assert "--trust" in err
    assert command("report", run.folder.path)[0] == 0
    assert not marker.exists()
    assert files_of(run.folder.path) == before

    command("run", "--resume", run.folder.path, "--trust")
    assert marker.exists()


@pytest.mark.parametrize(("typed", "runs"), [("y\n", True), ("\n", False), ("", False)])
def test_a_terminal_is_asked(command, monkeypatch, received, program, marker, typed, runs):
    run = received(launcher=f"{program} \x1b[2K")
    terminal(monkeypatch, typed)
    _, _, err = command("run", "--resume", run.folder.path)
    assert f"the launcher `{program} \\x1b[2K`\nGo on? [y/N]" in err
    assert marker.exists() == runs


def test_ones_own_run_resumes_unasked(command, program, marker):
    own(launcher=program)
    assert "--trust" not in command("run", "--resume", "last")[2]
    assert marker.exists()


def test_a_launcher_of_ones_own_replaces_the_runs(command, received, program, marker):
    run = received(launcher=program)
    err = command("run", "--resume", run.folder.path, "--launcher", "true")[2]
    assert "`true` did not start the runner" in err
    assert not marker.exists()


def test_nothing_starts_for_a_run_that_would_be_refused_anyway(command, program, marker, tmp_path):
    own(launcher=program, directory=str(tmp_path / "gone"))
    assert "a folder that is gone" in command("run", "--resume", "last")[2]
    assert not marker.exists()


def test_in_python_trust_lasts_for_one_call(received, program, marker):
    path = received(launcher=program).folder.path
    with pytest.raises(compiletui.CompiletuiError, match="did not start the runner"):
        compiletui.run(resume=path, trust=True)
    marker.unlink()
    with pytest.raises(compiletui.CompiletuiError, match="trust=True"):
        compiletui.run(resume=path)
    assert not marker.exists()


@pytest.mark.parametrize(
    ("choice", "named"),
    [
        ({"workload": "model.py:build"}, "model.py:build"),
        ({"workload": "hf:./their-folder"}, "hf:./their-folder"),
        ({"backends": ["eager", "compiler.py:run"]}, "compiler.py:run"),
        ({"backends": ["eager", "inductor+cpp.cxx=./program"]}, "cpp.cxx=./program"),
    ],
)
def test_code_that_came_with_a_run_needs_consent(received, choice, named):
    with pytest.raises(consent.ConsentError, match=named):
        trust.require(received(**choice))


def test_built_in_work_needs_none_unless_its_folder_holds_modules(received, tmp_path):
    (folder := tmp_path / "theirs").mkdir()
    backends = ["eager", "inductor+scope=blocks+freezing=true"]
    run = received(backends=backends, python=sys.executable, directory=str(folder))
    trust.require(run)
    (folder / "torch.py").touch()
    with pytest.raises(consent.ConsentError, match="its working folder"):
        trust.require(run)


def test_a_tuning_is_asked_about_the_backends_that_it_would_try(command, received):
    run = received()
    run.folder.tuning.write(Tuning(10, 0, other_backends=("compiler.py:run",)))
    code, _, err = command("tune", "--resume", run.folder.path)
    assert code == 2
    assert "compiler.py:run" in err
    assert "--trust" in err


def test_a_job_starts_only_with_consent(received, program, marker):
    run = received(launcher=program)
    job = run, run.cells()[1], "inspect", CellState(), CellState
    with pytest.raises(consent.ConsentError, match=r"the launcher .*; its saved kernel"):
        jobs.run_job(*job, saved_code=["its saved kernel"])
    assert not marker.exists()
    with consent.given(True), pytest.raises(compiletui.CompiletuiError, match="the job stopped"):
        jobs.run_job(*job)
    assert marker.exists()


@pytest.mark.parametrize("words", [["bisect"], ["export", "-o", "reproducer.py"]])
def test_a_fault_is_run_again_only_with_trust(
    command, monkeypatch, received, program, marker, tmp_path, words
):
    monkeypatch.chdir(tmp_path)
    run = received(python=program)
    staging.put(run, "aot_eager", Status.FAILED, error="KeyError")
    code, _, err = command(*words, run.folder.path)
    assert (code, marker.exists()) == (2, False)
    assert "--trust" in err
    command(*words, run.folder.path, "--trust")
    assert marker.exists()


def test_joining_a_recording_from_someone_else_is_refused(command, received, program, marker):
    run = received(workload="program", script=RecordedScript((program,)))
    with staging.going(run):
        code, _, err = command("record", "--out", run.folder.path, "--", program)
    assert code == 2
    assert "--trust" in err
    assert not run.folder.log.exists()
    assert not marker.exists()


def test_a_run_put_where_ones_own_used_to_be_is_not_ones_own(received, tmp_path):
    theirs, out = received(), tmp_path / "results"
    assert store.is_own(store.create(replace(theirs.plan, id="20260101-120000-abcd"), out))
    shutil.rmtree(out)
    assert not store.is_own(Run(theirs.folder.path.rename(out)))


@pytest.mark.parametrize(
    "name", ["runner.txt", ".lock", "output.txt", "cells", "cells/000-pointwise-eager", "finals/0"]
)
@pytest.mark.parametrize("field", ["launcher", "script"])
def test_a_link_stops_even_a_trusted_run(command, received, program, marker, tmp_path, name, field):
    run = received(**naming(field, program))
    (outside := tmp_path / "outside").mkdir()
    (outside / "notes.txt").write_text("mine")
    (link := run.folder.path / name).parent.mkdir(exist_ok=True)
    link.symlink_to(outside / "notes.txt" if "." in name else outside)
    code, _, err = command("run", "--resume", run.folder.path, "--trust")
    assert code == 2
    assert f"{link} is a link" in err
    assert files_of(outside) == {outside / "notes.txt": b"mine"}
    assert not marker.exists()


def test_links_beside_a_runs_own_files_do_not_matter(tmp_path):
    run = own()
    (run.folder.path / "data").symlink_to(tmp_path)
    trust.require(run)


def test_a_link_that_appears_later_is_not_followed(command, tmp_path, program):
    run, target = own(), tmp_path / "target"
    run.folder.cancel.symlink_to(target)
    with staging.going(run), pytest.raises(InputError, match="is a link"):
        run.cancel()
    (out := tmp_path / "out").mkdir()
    (out / ".lock").symlink_to(target)
    assert "is a link" in command("record", "--out", out, "--", program)[2]
    run.folder.environment.path.unlink()
    run.folder.environment.path.symlink_to(target)
    codec.write_atomically(run.folder.environment.path, b"new")
    assert not target.exists()


def test_a_hard_linked_log_keeps_its_other_name_intact(tmp_path):
    (original := tmp_path / "original").write_text("one\n")
    os.link(original, log := tmp_path / "log")
    with nofollow.open_log(log) as file:
        file.write(b"two\n")
    assert (original.read_text(), log.read_text()) == ("one\n", "one\ntwo\n")


@pytest.mark.parametrize("field", ["python", "script"])
async def test_the_tui_asks_before_its_keys_execute_anything(received, program, marker, field):
    run = received(**naming(field, program))
    staging.put(run, "eager", Status.OK, 1000)
    async with using(run.folder.path, size=(160, 30)) as user:
        for keys in ("R", "r", "a enter"):
            await user.press(keys)
            await user.sees("This run is not one of yours", program)
            await user.press("enter")
            await user.sees("aot_eager")
        assert not marker.exists()
        await user.press("R")
        await user.sees("This run is not one of yours")
        await user.press("Y")
        await user.until(marker.exists)
    until(lambda: not run.live)
