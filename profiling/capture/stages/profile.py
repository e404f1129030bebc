"""Profiling and labelling a workload's step with the Recorder."""

import math
import time
from collections.abc import Callable, Sequence

from compiletui.profiling.capture.model.step import Step
from compiletui.profiling.capture.recorder.known_tensors import HeldMemory, OwnerReference
from compiletui.profiling.capture.recorder.profiler import ProfiledSteps
from compiletui.profiling.capture.recorder.recorder import LabelledSteps, Recorder
from compiletui.profiling.capture.stages import memory

_STEPS = 5
_MOST_INPUTS = 20
_SLOW = 1.25
"""A CPU profile whose steps take this many times as long as the timed ones is taken again."""
_LONGEST_RETAKE_S = 1.0


def profiled(
    recorder: Recorder, step: Step, wall_us: float, restore: Callable[[], None]
) -> ProfiledSteps:
    """Profiles whole passes over the inputs, so that their mix is the one that was timed.

    On the CPU the profiler's own allocations can move tensors to fresh pages, whose faults then
    count as operators' time. So a slow profile is taken again, on a heap with room to spare.
    """
    device, inputs = step.subject.device, _input_count(step)
    count = math.ceil(_STEPS / inputs) * inputs
    restore()
    first = recorder.profile(device, count)
    first_s = _run(step, first)
    is_slow = _LONGEST_RETAKE_S > first_s > _SLOW * wall_us * count / 1e6
    if not is_slow or device.type != "cpu":
        return first
    with memory.padded_heap():
        restore()
        second = recorder.profile(device, count)
        return second if _run(step, second) < first_s else first


def labelled(
    recorder: Recorder,
    step: Step,
    restore: Callable[[], None],
    harness_bytes: int = 0,
    owners: Sequence[OwnerReference] | None = None,
) -> LabelledSteps:
    """Labels one step for each input."""
    subject = step.subject
    restore()
    inputs = [*subject.inputs.values(), *subject.cotangents.values()]
    steps = recorder.label(
        subject.device,
        _input_count(step),
        modules=subject.modules,
        trained=subject.trained.values(),
        held=HeldMemory(list(subject.weights.values()), inputs, harness_bytes, owners),
    )
    _run(step, steps)
    return steps


def _input_count(step: Step) -> int:
    return min(len(step.subject.calls), _MOST_INPUTS)


def _run(step: Step, steps: ProfiledSteps) -> float:
    """Returns the seconds that the host spent in the steps that were kept."""
    seconds = 0.0
    with step.grad_mode(), steps:
        while not steps.done:
            began = time.perf_counter()
            step.once(max(steps.index, 0) % len(step.subject.calls))
            if steps.index >= 0:
                seconds += time.perf_counter() - began
            steps.step()
    return seconds
