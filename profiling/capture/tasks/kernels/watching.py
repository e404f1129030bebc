"""The job that catches a real call of one generated kernel, and writes it down as a script."""

import re
from collections.abc import Sequence
from typing import Any

import torch

from compiletui.errors import CompiletuiError
from compiletui.profiling.capture.engine.steps import Steps
from compiletui.profiling.capture.engine.target import Target
from compiletui.profiling.capture.hooks.kernels import calls
from compiletui.profiling.capture.hooks.kernels.calls import GeneratedKernel
from compiletui.profiling.capture.tasks import saved_cell
from compiletui.profiling.capture.tasks.kernels import arguments, script
from compiletui.profiling.records.jobs.folder import JobFolder
from compiletui.profiling.records.jobs.kernels import KernelReproducer, WantedKernel

_CPP_SIGNATURE = re.compile(r'extern "C"\s+(?:\w+\s+)*void\s+\w+\((.*?)\)\s*\{', re.DOTALL)
_VARIES = re.compile(r"graph_\d+_|\s+")
"""A graph's number depends on what else was compiled before it."""


class LargestCall:
    """Keeps the arguments of a kernel's largest call, as they were before it ran.

    It watches from the very first step, because a CUDA graph's replays call no Python.
    """

    def __init__(self, wanted: WantedKernel) -> None:
        self._wanted, self._size = wanted, -1
        self.found: tuple[GeneratedKernel, arguments.Arguments] | None = None
        self.was_generated = False

    def is_wanted(self, kernel: GeneratedKernel) -> bool:
        same = _VARIES.sub("", self._wanted.code) in _VARIES.sub("", kernel.definition)
        self.was_generated |= same
        return same

    def on_call(self, kernel: GeneratedKernel, values: Sequence[Any]) -> None:
        # While a CUDA graph is recorded, nothing runs and no memory can be read.
        if kernel.is_triton and torch.cuda.is_current_stream_capturing():
            return
        if (size := arguments.size_of(values)) > self._size:
            described = arguments.describe(_parameters(kernel), values, self._wanted.real_data)
            self._size, self.found = size, (kernel, described)


def kernel_call(job: JobFolder, target: Target) -> Steps[KernelReproducer]:
    wanted = job.request(WantedKernel)
    largest = LargestCall(wanted)
    calls.watch(wanted.name, largest.is_wanted, largest.on_call)
    yield from saved_cell.compile_cell(job, target)
    if largest.found:
        kernel, described = largest.found
        text = script.script_of(kernel, described, target.device)
        return KernelReproducer(text, tuple(described.carries))
    if largest.was_generated:
        raise CompiletuiError(
            f"{wanted.name} is not called from Python, so its arguments cannot be seen"
        )
    raise CompiletuiError(
        f"the compiler no longer generates {wanted.name} as it did in this run: the "
        "code has changed, or autotuning chose another kernel. Start a new run"
    )


def _parameters(kernel: GeneratedKernel) -> list[str]:
    if kernel.is_triton:
        return kernel.triton_parameters
    signature = _CPP_SIGNATURE.search(kernel.definition)
    if signature is None:
        raise CompiletuiError(f"the parameters of {kernel.name} cannot be read from its code")
    return [re.findall(r"\w+", parameter)[-1] for parameter in signature[1].split(",")]
