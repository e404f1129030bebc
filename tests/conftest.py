import gc
import logging
import os
import signal
import sys
import tempfile
from pathlib import Path

import pytest

from compiletui.cli.app import main
from compiletui.folders import cache_folder
from compiletui.profiling.runs.request import Request
from compiletui.profiling.runs.runner import Runner
from tests import shortcuts
from tests.brief import shorten_timing
from tests.support import SITE, until

pytest_plugins = ["tests.trace.fixtures", "tests.warm.fixtures"]


def pytest_configure(config):
    """Keeps the tests out of the user's own folders.

    All processes of one test session share a compile cache, since Inductor's first C++ build
    takes half a minute. Set COMPILETUI_CACHE to keep one between sessions too.
    """
    folder = tempfile.TemporaryDirectory(prefix="compiletui-")
    config.add_cleanup(folder.cleanup)
    os.environ.setdefault("COMPILETUI_CACHE", str(Path(folder.name) / "cache"))
    # Importing Dynamo would set it to a folder of the user's, which our commands would inherit.
    os.environ["TORCHINDUCTOR_CACHE_DIR"] = str(cache_folder() / "inductor")
    # Many containers set it, and it would hide what a user's buffered streams do.
    os.environ.pop("PYTHONUNBUFFERED", None)
    for name, value in shortcuts.VARIABLES.items():
        os.environ.setdefault(name, value)
    shortcuts.decode_each_cells_trace_once()
    gc.set_threshold(200_000)
    paths = filter(None, (str(SITE), os.environ.get("PYTHONPATH")))
    os.environ["PYTHONPATH"] = os.pathsep.join(paths)
    # With pytest's handler on this logger, Dynamo would describe every compile at length.
    logging.getLogger("torch.__trace").addHandler = lambda _: None
    # Background jobs ignore Ctrl-C and nohup ignores a hang-up, which our commands would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGHUP, signal.SIG_DFL)
    os.environ["COMPILETUI_HOME"] = str(Path(folder.name) / "home")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A file's tests go to one worker, so that only one imports and builds what they share.

    Those that launch a process are slow, and go singly. xdist hands out the largest groups first,
    so these come last, and even out the workers' loads.
    """
    for item in items:
        launches = {"project", "runner", "warm_python"} & set(item.fixturenames)
        if not launches and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.nodeid.partition("::")[0]))


def pytest_collection_finish():
    shortcuts.quicken_libraries()
    # Every later garbage collection then skips what torch and the tests have imported.
    gc.freeze()


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """An empty history for each test."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("COMPILETUI_HOME", str(folder))
    return folder


@pytest.fixture(autouse=True)
def brief_timing(monkeypatch, request):
    """The tests on a GPU judge real times, so they keep the whole budget."""
    if not request.node.get_closest_marker("gpu"):
        shorten_timing(monkeypatch.setattr)


@pytest.fixture(autouse=True)
def patient_keys(monkeypatch):
    """Keys typed ahead must wait for their screen however loaded the machine is."""
    driving = sys.modules.get("tests.tui.driving")
    if driving:
        monkeypatch.setattr("compiletui.tui.toolkit.jobs.HOLD_S", driving.PATIENCE_S)


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs the command line in this process, for its exit code, stdout and stderr."""

    def command(*arguments):
        monkeypatch.setattr(sys, "argv", ["compiletui", *map(str, arguments)])
        with pytest.raises(SystemExit) as ended:
            main()
        return ended.value.code or 0, *capsys.readouterr()

    return command


@pytest.fixture(scope="session")
def runner(request):
    """One runner for all the tests that start real workers. It is warm unless a GPU is needed."""
    with pytest.MonkeyPatch.context() as patch:
        if not any(test.get_closest_marker("gpu") for test in request.session.items):
            python = request.getfixturevalue("warm_python")
            patch.setattr(sys, "executable", str(python.path_for_one))
        started = Runner()
    with started:
        yield started


@pytest.fixture(scope="session")
def sweep(runner):
    """Runs cells for real, by default on one CPU thread and with brief timing."""

    def sweep(*workloads, backends=("aot_eager",), wait=True, params=None, **more):
        more = {"device": "cpu", "timing_s": 0.01} | more
        values = ({"threads": 1} if more["device"] == "cpu" else {}) | (params or {})
        spelled = {name: tuple(str(value).split(",")) for name, value in values.items()}
        names = tuple(map(str, workloads))
        run = runner.start(Request(names, None, tuple(backends), spelled, **more))
        if wait:
            until(lambda: not run.live)
        return run

    return sweep
