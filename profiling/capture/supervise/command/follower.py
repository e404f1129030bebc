"""A further node of a job: it runs its command whenever the first node runs its own."""

import contextlib
import itertools
import os
import socket
import time
from pathlib import Path

from compiletui.profiling import nofollow
from compiletui.profiling.capture.process.exits import exit_message
from compiletui.profiling.capture.process.processes import StopRequest
from compiletui.profiling.capture.supervise.command.command import RunningCommand
from compiletui.profiling.capture.supervise.supervisor import POLL_S
from compiletui.profiling.records.launch import Invocation, LaunchFolder, ProcessReport
from compiletui.profiling.records.layout import RunFolder


def follow(run: RunFolder, invocation: Invocation, cache: Path) -> None:
    stop = StopRequest()
    for number in itertools.count():
        folder = LaunchFolder.of(run, number)
        while (order := folder.order.read()) is None:
            if stop.received or not run.is_locked():
                return
            time.sleep(POLL_S)
        if not folder.ended.exists():
            nofollow.touch(folder.other_nodes)
            with RunningCommand(invocation, folder, {}, run.output, cache, order.cold) as command:
                _wait_for_the_first_node(command, folder, stop)


def _wait_for_the_first_node(
    command: RunningCommand, folder: LaunchFolder, stop: StopRequest
) -> None:
    has_reported = False
    while folder.path.exists() and not folder.ended.exists() and folder.run.is_locked():
        if stop.received:
            nofollow.touch(folder.run.cancel)
        elif command.exit_code and not has_reported:
            command.kill()
            _report_failure(folder, exit_message(command.exit_code, command.output_tail))
            has_reported = True
        time.sleep(POLL_S)


def _report_failure(folder: LaunchFolder, cause: str) -> None:
    host, error = socket.gethostname(), f"on another node, {cause}"
    report = ProcessReport(host, 0, ranks=2, error=error, error_time=time.time())
    with contextlib.suppress(OSError):
        folder.report(host, os.getpid()).write(report)
