import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from compiletui.profiling.runs import store
from compiletui.profiling.runs.run import Run
from compiletui.profiling.runs.watching.reading import WatchedRun
from tests.support import until

COMPILETUI = (sys.executable, "-P", "-m", "compiletui")


class Watched:
    """`compiletui watch` on a command, in a process group of its own as a shell would start it."""

    def __init__(self, *command, out="run", options=(), **more):
        self.path = Path(out).absolute()
        words = [*COMPILETUI, "watch", "--out", self.path, *options, "--", *command]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        self.process = subprocess.Popen(words, text=True, start_new_session=True, **pipes | more)

    @property
    def run(self):
        return Run(self.path)

    def read(self):
        return WatchedRun(self.run).read()

    def until(self, condition):
        """Waits until the job meets the condition, which may raise IndexError while it does not."""

        def is_met():
            assert self.process.poll() is None, self.process.stderr.read()
            try:
                return store.is_run(self.path) and condition(self.read())
            except IndexError:
                return None

        return until(is_met)

    def finish(self, text=None):
        """The exit code, stdout and stderr."""
        output, errors = self.process.communicate(text)
        return self.process.returncode, output, errors


@pytest.fixture
def watched(tmp_path, monkeypatch):
    """Starts commands in a folder that has `job.py`, and ends whatever is left of them."""
    monkeypatch.chdir(tmp_path)
    shutil.copy(Path(__file__).with_name("job.py"), tmp_path)
    started = []

    def start(*command, **more):
        started.append(Watched(*command, **more))
        return started[-1]

    yield start
    for each in started:
        with each.process:
            if each.process.poll() is None:
                os.killpg(each.process.pid, 9)


@pytest.fixture
def python(warm_python):
    """A Python that has imported torch already."""
    return str(warm_python.path)
