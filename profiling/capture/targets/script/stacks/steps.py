"""Sampling the Python and the batches of some steps, which are neither timed nor profiled."""

import contextlib
import math
import os
import statistics
import threading
from collections.abc import Iterator

import torch

from compiletui.profiling import nofollow
from compiletui.profiling.capture.engine.steps import RanStep, Steps
from compiletui.profiling.capture.targets.script.live_steps import LiveSteps
from compiletui.profiling.capture.targets.script.padding import PaddingWatch
from compiletui.profiling.capture.targets.script.runs import StepRuns
from compiletui.profiling.capture.targets.script.stacks import workers
from compiletui.profiling.capture.targets.script.stacks.sampler import StackSampler
from compiletui.profiling.records.host.samples import PythonSamples
from compiletui.profiling.records.launch import LaunchFolder
from compiletui.profiling.records.layout import CellFolder

_FEWEST_STEPS = 3
_RISKED_SHARE = 0.25
"""A script of unknown length is asked for this many more steps, as a share of those timed."""


@contextlib.contextmanager
def sampling_workers(launch: LaunchFolder) -> Iterator[None]:
    """Begin early, since workers load their batches some steps ahead."""
    switch = launch.samples_workers(os.getpid())
    with contextlib.suppress(OSError):
        nofollow.touch(switch)
    try:
        yield
    finally:
        switch.unlink(missing_ok=True)


def sample(
    steps: LiveSteps,
    runs: StepRuns,
    seconds: float,
    launch: LaunchFolder,
    folder: CellFolder | None,
) -> Steps[None]:
    """Whole periods of the side that is switched on. If the script ends, that much is saved."""
    count = steps.ranks.decide(_step_count(steps, runs, seconds, steps.compiled))
    if steps.ranks.any(threading.current_thread() is not threading.main_thread()):
        return
    runs.sampled_steps[steps.compiled] = count
    sampler = StackSampler(lambda: _is_idle(steps.device))
    ran: list[RanStep] = []
    padding = steps.padding = PaddingWatch()
    try:
        with sampler.sampling():
            for _ in range(count):
                ran.append((yield from steps.one()))
    finally:
        steps.padding = None
        if folder and ran and not any(step.compiles for step in ran):
            batches = statistics.fmean(len(step.waits) for step in ran)
            samples = PythonSamples(sampler.result(len(ran)), workers.collected(launch, batches))
            folder.python.write(samples)
    padded = padding.result(steps.batching_line)
    if folder and padded:
        folder.padding.write(padded)


def is_worth_repeating(
    steps: LiveSteps, runs: StepRuns, seconds: float, compiled: bool, reserve: int
) -> bool:
    """Whether the timing has since shown a period, or a script long enough for far more samples."""
    period, left = runs.shape.period, steps.steps_left()
    has_room = steps.has_epochs or left is None or left > 2 * period + reserve
    sampled = runs.sampled_steps.get(compiled, 0)
    was_cut_short = 0 < 2 * sampled < _step_count(steps, runs, seconds, compiled)
    return steps.ranks.decide(has_room and (sampled % period > 0 or was_cut_short))


def _step_count(steps: LiveSteps, runs: StepRuns, seconds: float, compiled: bool) -> int:
    # A version is timed as it was written. If that compiles nothing, it is sampled as eager.
    wanted: float = runs.steps_in(compiled, seconds) or runs.steps_in(not compiled, seconds)
    if not steps.has_epochs:
        wanted = min(wanted, _RISKED_SHARE * (steps.steps_left() or len(runs.seen)))
    period = runs.shape.period
    return period * math.ceil(max(wanted, _FEWEST_STEPS) / period)


def _is_idle(device: torch.device) -> bool:
    """Asking a stream that is being captured would spoil the capture."""
    if device.type != "cuda" or torch.cuda.is_current_stream_capturing():
        return False
    return bool(torch.cuda.current_stream(device).query())
