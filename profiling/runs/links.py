"""The two ways to reach a runner: as a detached child, or through a cluster's launcher."""

import contextlib
import json
import os
import shlex
import socket
import subprocess
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import BinaryIO

from compiletui.errors import CompiletuiError, UsageError
from compiletui.profiling import nofollow
from compiletui.profiling.masking import command_line, known
from compiletui.profiling.output import launcher_log
from compiletui.profiling.records import codec, messages
from compiletui.profiling.records.layout import RunFolder
from compiletui.profiling.records.messages import Message
from compiletui.profiling.runs import detached


class ChildLink:
    """A runner started as a detached child process. It can serve any number of runs.

    Messages go over a Unix socket, which can also pass file descriptors.
    """

    def __init__(self, python: str) -> None:
        self._python = python
        self._sending = threading.Lock()
        self._socket, theirs = socket.socketpair()
        self._output = tempfile.TemporaryFile()  # noqa: SIM115 - lives until close()
        with theirs:
            self._process = detached.start(
                detached.boot_command(python, "serve", str(theirs.fileno())),
                stdin=subprocess.DEVNULL,
                stdout=self._output,
                stderr=self._output,
                pass_fds=[theirs.fileno()],
            )

    @property
    def ended(self) -> bool:
        return self._process.returncode is not None

    def ask(self, message: Message) -> bytes:
        reading, writing = os.pipe()
        with os.fdopen(reading, "rb") as answer:
            with os.fdopen(writing, "wb") as theirs:
                self._send(message, theirs)
            if line := answer.readline():
                return line
        raise self._died()

    def hand_over(self, sweep: Message, lock: BinaryIO) -> None:
        """Sends the run with its lock, so that it stays locked while torch is still importing."""
        self._send(sweep, lock)

    def close(self) -> None:
        self._socket.close()
        self._output.close()

    def _send(self, message: Message, file: BinaryIO) -> None:
        try:
            with self._sending:
                messages.send(self._socket, message, file.fileno())
        except OSError:
            raise self._died() from None

    def _died(self) -> CompiletuiError:
        printed = b""
        if not self._output.closed:
            self._output.seek(0)
            printed = self._output.read().strip().rpartition(b"\n")[2]
        cause = printed.decode(errors="replace") or "it printed nothing"
        return CompiletuiError(f"the runner in {self._python} stopped: {cause}")


class LauncherLink:
    """A runner started through a launcher such as `srun`. It serves a single run.

    Messages go over standard input and output, which launchers forward to the job.
    """

    def __init__(self, python: str, launcher: str, relay: Callable[[str], None]) -> None:
        """`relay` is called with each line the launcher prints, such as that the job is queued."""
        words = launcher_words(launcher)
        self._launcher, self._relay = launcher, relay
        self._handed_over = False
        self._process = detached.start(
            [*words, *detached.boot_command(python, "launched")],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
        )

    @property
    def ended(self) -> bool:
        return self._process.returncode is not None

    def ask(self, message: Message) -> bytes:
        assert self._process.stdout is not None
        self._send(message)
        printed_lines: list[str] = []
        for line in self._process.stdout:
            start = line.find(b'{"environment":')
            if start >= 0:
                return line[start:]
            text = line.decode(errors="replace").strip()
            if text:
                printed_lines.append(text)
                self._relay(text)
        cause = printed_lines[0] if printed_lines else "it printed nothing"
        raise CompiletuiError(f"`{self._launcher}` did not start the runner: {cause}")

    def hand_over(self, sweep: Message, lock: BinaryIO) -> None:
        self._send(sweep)
        folder = RunFolder(Path(sweep.path))
        # A lock cannot be passed to another machine, so a local process holds it until the job's
        # output ends. It also logs the scheduler's last messages, such as a time limit being hit.
        secrets = {*known.secrets(), *command_line.masked(launcher_words(self._launcher))[1]}
        with nofollow.open_log(folder.log, empty=True) as log:
            detached.start(
                detached.module_command(launcher_log.__name__, str(folder.log)),
                env={**os.environ, launcher_log.SECRETS_VARIABLE: json.dumps(sorted(secrets))},
                stdin=self._process.stdout,
                stdout=log,
                stderr=log,
                pass_fds=[lock.fileno()],
            )
        self._handed_over = True

    def close(self) -> None:
        for stream in (self._process.stdin, self._process.stdout):
            if stream:
                stream.close()
        if not self._handed_over:
            # The job may still be waiting in the queue.
            self._process.terminate()

    def _send(self, message: Message) -> None:
        assert self._process.stdin is not None
        # If the launcher has already ended, what it printed says why.
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.write(codec.encode(message))


def launcher_words(launcher: str) -> list[str]:
    try:
        return shlex.split(launcher)
    except ValueError as error:
        raise UsageError(f"--launcher cannot be read as a command: {error}") from None
