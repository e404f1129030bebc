"""The runner: imports torch once, then forks a child for each request of its front end.

It must do nothing but import. A compile here would initialise CUDA, and one parallel tensor
operation would start threads, and either would break every child.
"""

import functools
import gc
import os
import signal
import socket
import sys
from pathlib import Path

from compiletui.profiling.capture.doctor import trials
from compiletui.profiling.capture.hooks import startup
from compiletui.profiling.capture.process import exits, processes
from compiletui.profiling.capture.process.assignment import Assignment
from compiletui.profiling.capture.process.child import ChildProcess
from compiletui.profiling.capture.supervise import caches, probe, worker
from compiletui.profiling.capture.supervise.supervisor import Supervisor
from compiletui.profiling.capture.supervise.worker_launcher import WorkerLauncher
from compiletui.profiling.records import codec, messages
from compiletui.profiling.records.checkup import Health
from compiletui.profiling.records.layout import RunFolder


def main(cache: Path, role: str, arguments: list[str]) -> None:
    if role == "worker":
        worker.main(codec.decode(Assignment, arguments[0].encode()), fresh=True)
        processes.leave(0)
    if role == "launched":
        _serve_one_run(cache)
    else:
        _serve(cache, socket.socket(fileno=int(arguments[0])))
    processes.leave(0)


def preload() -> None:
    with startup.counting_slices_without_cuda():
        startup.preload_compiler()
    gc.freeze()


def _serve(cache: Path, connection: socket.socket) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while received := messages.receive(connection):
        message, descriptor = received
        processes.fork(functools.partial(_handle, cache, message, descriptor, connection))
        os.close(descriptor)


def _serve_one_run(cache: Path) -> None:
    """Under a launcher, the job must last as long as the sweep, and so must its output."""
    output = os.dup(1)
    os.dup2(2, 1)
    for line in sys.stdin.buffer:
        message = codec.decode(messages.Message, line)
        if message.verb == "sweep":
            return _handle(cache, message, output)
        with ChildProcess(functools.partial(_handle, cache, message, output)) as child:
            code = child.wait()
        if code:
            sys.exit(f"the probe {exits.describe_exit(code)}")
    return None


def _handle(
    cache: Path, message: messages.Message, descriptor: int, connection: socket.socket | None = None
) -> None:
    if connection:
        connection.close()
    os.set_inheritable(descriptor, False)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if message.verb == "probe":
        processes.die_with_parent()
        os.chdir(message.path)
        answer = probe.probe(message.files)
        with os.fdopen(descriptor, "wb") as pipe:
            pipe.write(codec.encode(answer))
    elif message.verb == "doctor":
        processes.die_with_parent()
        with caches.in_use(cache) as use:
            checkup = trials.examine(message.device, message.backends)
            use.damaged = any(each.health is Health.FAILED for each in checkup.results.values())
        with os.fdopen(descriptor, "wb") as pipe:
            pipe.write(codec.encode(checkup))
    else:
        folder = RunFolder(Path(message.path))
        processes.print_to(folder.log)
        os.environ.update(message.variables)
        launcher = functools.partial(WorkerLauncher, [descriptor])
        Supervisor(folder, cache, message.submission).run(launcher)
