"""`doctor`: tries the toolchain and every backend, each in a child that may crash or hang."""

import functools
import os
import select
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import torch

from compiletui import machine
from compiletui.profiling.backends import BackendSpec
from compiletui.profiling.capture import failures
from compiletui.profiling.capture.backends import dispatch
from compiletui.profiling.capture.doctor import toolchain
from compiletui.profiling.capture.hooks import inductor
from compiletui.profiling.capture.model import workload
from compiletui.profiling.capture.model.step import Step
from compiletui.profiling.capture.process import processes
from compiletui.profiling.records import codec
from compiletui.profiling.records.checkup import Checkup, Health, TrialResult
from compiletui.workloads.loader import Builder

_Trial = Callable[[torch.device], TrialResult]

_TOOLCHAIN: dict[str, _Trial] = {
    "torch": toolchain.versions,
    "driver": toolchain.driver,
    "gpu": toolchain.gpu,
    "cupti": toolchain.cupti,
    "triton": toolchain.triton,
    "c++": toolchain.cxx,
    "ncu": toolchain.nsight_compute,
}
_WORKLOAD = "tiny-module"
_TIMEOUT_S = 300
_MOST_AT_ONCE = 4
_SEE_LOG = "`compiletui run {workload} -b {backend}` keeps the whole log"


@dataclass(frozen=True)
class _Child:
    name: str
    pid: int
    answer: int


def examine(device: str, backends: Iterable[str], answer: int) -> Checkup:
    """`answer` is a descriptor that the children must not keep open."""
    trials = _TOOLCHAIN | {name: functools.partial(_backend, name) for name in backends}
    at_once = min(machine.usable_cores(), _MOST_AT_ONCE)
    running: deque[_Child] = deque()
    results = {}
    for name, trial in trials.items():
        if len(running) == at_once:
            child = running.popleft()
            results[child.name] = _finish(child)
        reading, writing = os.pipe()
        pid = processes.fork(functools.partial(_try, trial, device, writing, answer))
        os.close(writing)
        running.append(_Child(name, pid, reading))
    return Checkup(results | {child.name: _finish(child) for child in running}, device)


def _try(trial: _Trial, device: str, writing: int, answer: int) -> None:
    os.close(answer)
    processes.die_with_parent()
    try:
        result = trial(torch.device(device))
    except Exception as error:
        result = TrialResult(Health.FAILED, failures.cause(error))
    with os.fdopen(writing, "wb") as pipe:
        pipe.write(codec.encode(result))


def _finish(child: _Child) -> TrialResult:
    with os.fdopen(child.answer, "rb") as pipe:
        line = pipe.readline() if select.select([pipe], [], [], _TIMEOUT_S)[0] else None
    if line != b"":
        processes.end_group(child.pid)
    _, status = os.waitpid(child.pid, 0)
    if line:
        return codec.decode(TrialResult, line)
    ending = f"took over {_TIMEOUT_S} s" if line is None else processes.describe_end(status)
    return TrialResult(Health.FAILED, f"the trial {ending}")


def _backend(name: str, device: torch.device) -> TrialResult:
    choice, see_log = BackendSpec(name), _SEE_LOG.format(workload=_WORKLOAD, backend=name)
    try:
        dispatch.require(choice, device)
        if device.type == "cuda":
            torch.cuda.set_device(device)
        inductor.configure(device, threads=1, profiled=False)
        built = workload.build(Builder(_WORKLOAD), {}, device)
        compiled = dispatch.apply(choice, built)
        with torch.no_grad():
            got = compiled.step(built).forward(built.calls[0])
            expected = Step(built, built.function).forward(built.calls[0])
    except failures.UnavailableError as error:
        return TrialResult(Health.UNAVAILABLE, error.reason, error.advice)
    except Exception as error:
        return TrialResult(Health.FAILED, failures.cause(error), see_log)
    if not torch.allclose(got, expected, atol=1e-5):
        return TrialResult(
            Health.FAILED, f"it gave {got.item():g} for {expected.item():g}", see_log
        )
    caveats = [notice.message for notice in compiled.warnings]
    if choice.cuda_graphs and device.type != "cuda":
        caveats.append("CUDA graphs need a GPU")
    return TrialResult(Health.OK, "; ".join([f"it ran {_WORKLOAD} correctly", *caveats]))
