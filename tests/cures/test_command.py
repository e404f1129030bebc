import pytest

import compiletui
from compiletui.profiling.runs import recording, starting
from tests.cures import staged


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = staged.recording()
    monkeypatch.setattr(recording, "start", lambda request: run)
    monkeypatch.setattr(starting, "follow", lambda run, narrator: None)
    return run


def test_a_cure_that_fails_is_named_but_not_offered(run, command, monkeypatch, tmp_path):
    staged.stage_trials(monkeypatch, run)
    code, _, err = command("record", "--", "python", "train.py")
    assert code == 0
    assert "`torch.where` takes it away, but the script then computes something else" in err
    view = command("report", "last", "--view", "compile", "--format", "json")[1]
    assert "capture_scalar_outputs" in view
    command("export", "last", "-o", "cures.patch")
    patch = (tmp_path / "cures.patch").read_text()
    assert "capture_scalar_outputs" in patch
    assert "torch.where" not in view + patch


def test_ctrl_c_keeps_the_recording_and_what_has_passed(run, command, monkeypatch):
    staged.stage_trials(monkeypatch, run, interrupted_at=3)
    code, out, err = command("record", "--", "python", "train.py")
    assert code == 0
    assert "as-written" in out
    assert "1 of 1 tried cure passed" in err


def test_none_is_tried_if_unwanted_or_the_file_has_changed(run, command, monkeypatch, tmp_path):
    trials = staged.stage_trials(monkeypatch, run)
    assert command("record", "--no-cures", "--", "python", "train.py")[0] == 0
    (tmp_path / "train.py").write_text(f"\n{staged.SOURCE}")
    assert "train.py has changed" in command("record", "--", "python", "train.py")[2]
    assert not trials


def test_python_tries_them_as_the_command_does(run, monkeypatch):
    trials = staged.stage_trials(monkeypatch, run)
    compiletui.record("python train.py", cures=False)
    assert not trials
    cures = compiletui.record("python train.py").view("compile")["cure"]
    assert cures.str.contains("capture_scalar_outputs").any()
