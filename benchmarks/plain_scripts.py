"""Times plain PyTorch scripts. They compile side by side, and each is timed with the rest paused.

A script runs `WAIT_FOR_TURN` once it has warmed up, and ends by printing `median step N ms`.
"""

import contextlib
import os
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

WAIT_FOR_TURN = 'print("ready", flush=True); input()'
_DRAIN_S = 1.0
"""The time for the kernels that paused scripts have queued."""


@dataclass(frozen=True)
class PlainScript:
    """A script's source. Scripts of one `queue` run one after another."""

    name: str
    text: str
    queue: str


def step_times_us(scripts: Sequence[PlainScript]) -> dict[str, list[float]]:
    """The step times of the scripts of each name. A script that fails has NaN."""
    timer = _Timer()
    with ThreadPoolExecutor(len(scripts)) as pool:
        try:
            queues = {script.queue for script in scripts}
            list(pool.map(timer.run, ([s for s in scripts if s.queue == name] for name in queues)))
        finally:
            timer.has_ended = True
            timer.send(signal.SIGKILL)
    return timer.times_us


class _Timer:
    def __init__(self) -> None:
        self.times_us: dict[str, list[float]] = defaultdict(list)
        self.has_ended = False
        self._running: set[int] = set()
        self._turn = threading.Lock()

    def run(self, scripts: Sequence[PlainScript]) -> None:
        for script in scripts:
            if self.has_ended:
                return
            with tempfile.NamedTemporaryFile("w", suffix=".py") as file:
                file.write(script.text)
                file.flush()
                output = self._output_of([sys.executable, "-u", file.name])
            found = re.search(r"median step (\S+) ms", output)
            step_us = float(found[1]) * 1000 if found else float("nan")
            self.times_us[script.name].append(step_us)
            print(f"{script.name}: {step_us:.0f} us", flush=True)

    def send(self, number: signal.Signals, but: int | None = None) -> None:
        for group in self._running - {but}:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(group, number)

    def _output_of(self, command: list[str]) -> str:
        with self._turn:
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, process_group=0
            )
            self._running.add(process.pid)
        assert process.stdin
        assert process.stdout
        output = ""
        with process:
            if "ready\n" in process.stdout:
                with self._turn:
                    self.send(signal.SIGSTOP, but=process.pid)
                    time.sleep(_DRAIN_S)
                    print(file=process.stdin, flush=True)
                    output = next((line for line in process.stdout if "median step" in line), "")
                    self.send(signal.SIGCONT)
        self._running.discard(process.pid)
        return output
