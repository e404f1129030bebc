"""A Python that has imported torch already, which saves each launch about three seconds.

What it runs is no descendant of its caller, is on no scratch layer, and has read torch's variables
too early. So a test of starting, pausing or stopping processes, or of the layer, must not use it.
"""

import contextlib
import os
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from compiletui.folders import cache_folder
from tests.support import until

HERE = Path(__file__).parent
PYTHON = sys.executable
SERVE = f"exec(open({str(HERE / 'server.py')!r}).read())"
"""Its frames then have no file, so that nothing takes them for the user's code."""


class WarmPython:
    def __init__(self, folder):
        self.path = folder / "python"
        self._write_program(self.path, f"#!{PYTHON} -IS\n{(HERE / 'client.py').read_text()}")
        self.path_for_one = folder / "python-once"
        """With this one, the Pythons that its process starts in turn are new ones."""
        self.path_for_one.symlink_to(self.path)
        torchrun = f'#!/bin/sh\nexec {self.path} -m torch.distributed.run "$@"\n'
        self._write_program(folder / "torchrun", torchrun)
        # Inductor keeps its precompiled headers there, so they are shared with the runners'.
        temporary = cache_folder() / "tmp"
        temporary.mkdir(parents=True, exist_ok=True)
        variables = {
            "TMPDIR": str(temporary),
            "CUDA_VISIBLE_DEVICES": "",
            "KINETO_LOG_LEVEL": "6",
            "PYTORCH_NVML_BASED_CUDA_CHECK": "1",
        }
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.bind(str(folder / "socket"))
            listener.listen()
            self._server = subprocess.Popen(
                [PYTHON, "-P", "-c", SERVE, str(listener.fileno())],
                env=os.environ | variables,
                stdin=subprocess.PIPE,
                pass_fds=[listener.fileno()],
            )
        # The imports must not count against a test's timeout.
        subprocess.run([self.path, "-c", ""], check=True)

    @contextlib.contextmanager
    def waiting_for_the_end(self):
        """Waits for what was started inside it, which ends a moment after its stand-in."""
        before = self._running()
        yield
        until(lambda: self._running() <= before)

    def _running(self):
        pid = self._server.pid
        return set(Path(f"/proc/{pid}/task/{pid}/children").read_text().split())

    def close(self):
        # A loader's worker that a test has left behind keeps the pipe open, so it is written to.
        self._server.communicate(b"end")

    @staticmethod
    def _write_program(path, text):
        path.write_text(text)
        path.chmod(0o700)


@pytest.fixture(scope="session")
def warm_python():
    # The path of a socket must be short, which one of pytest's folders may not be.
    with tempfile.TemporaryDirectory(prefix="warm-") as folder:
        python = WarmPython(Path(folder))
        yield python
        python.close()


@pytest.fixture
def warm(warm_python, monkeypatch):
    """In this test, every runner, job and script that starts from `sys.executable` is warm."""
    monkeypatch.setattr(sys, "executable", str(warm_python.path))
