import pytest

from compiletui.errors import UsageError
from compiletui.profiling.backends import CATALOGUE
from compiletui.profiling.records.environment import Device, Environment, Probe
from compiletui.tui.common.session import Session
from compiletui.tui.results import watcher
from compiletui.tui.toolkit import jobs
from compiletui.tui.tune import page as tuning_page
from compiletui.tui.watch import page as watch_page


@pytest.fixture(autouse=True)
def terminal(monkeypatch, tmp_path):
    """A plain colour terminal outside tmux, in a folder where files may be written."""
    monkeypatch.setenv("LC_ALL", "C.UTF-8")
    monkeypatch.setenv("TERM", "xterm-256color")
    for name in ("NO_COLOR", "COLORFGBG", "TMUX"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def impatient(terminal, monkeypatch):
    """For journeys that press a key while something is still being waited for."""
    monkeypatch.setattr(jobs, "HOLD_S", 0)


@pytest.fixture
def quick_polls(monkeypatch):
    """For journeys that wait, time after time, for a page to notice what has changed on disk."""
    monkeypatch.setattr(watcher, "_POLL_S", 0.05)
    monkeypatch.setattr(tuning_page, "_RELOAD_S", 0.1)
    monkeypatch.setattr(watch_page, "_POLL_S", 0.1)


@pytest.fixture
def no_runner(monkeypatch):
    """Answers the picker's probe without importing torch, and refuses to start anything."""

    def refuse(session, python=None):
        raise UsageError("this test has no runner")

    cpu = Device("cpu", "A processor", 2**34, 2)
    reasons = dict.fromkeys(CATALOGUE) | {"cudagraphs": "it needs a GPU"}
    probe = Probe(Environment("3.11", "2.11", "linux", (cpu,)), backends={"cpu": reasons})
    answers = [probe]
    monkeypatch.setattr(Session, "probe", lambda session, python, files: answers[-1])
    monkeypatch.setattr(Session, "runner", refuse)
    return answers
