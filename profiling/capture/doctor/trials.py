"""`doctor`: tries the toolchain and every backend, each in a child that may crash or hang."""

import functools
from collections.abc import Callable, Iterable

import torch

from compiletui import machine
from compiletui.profiling.backends import BackendSpec
from compiletui.profiling.capture import failures
from compiletui.profiling.capture.backends import dispatch
from compiletui.profiling.capture.doctor import toolchain
from compiletui.profiling.capture.hooks import inductor
from compiletui.profiling.capture.model import workload
from compiletui.profiling.capture.model.step import Step
from compiletui.profiling.capture.process.child import ForkedCall, NoAnswerError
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


def examine(device: str, backends: Iterable[str]) -> Checkup:
    trials = _TOOLCHAIN | {name: functools.partial(_backend, name) for name in backends}
    at_once = min(machine.usable_cores(), _MOST_AT_ONCE)
    running: dict[str, ForkedCall[TrialResult]] = {}
    results = {}
    for name, trial in trials.items():
        if len(running) == at_once:
            oldest = next(iter(running))
            results[oldest] = _result(running.pop(oldest))
        running[name] = ForkedCall(functools.partial(_try, trial, device), TrialResult)
    return Checkup(results | {name: _result(call) for name, call in running.items()}, device)


def _try(trial: _Trial, device: str) -> TrialResult:
    try:
        return trial(torch.device(device))
    except Exception as error:
        return TrialResult(Health.FAILED, failures.cause(error))


def _result(call: ForkedCall[TrialResult]) -> TrialResult:
    try:
        return call.result(_TIMEOUT_S)
    except NoAnswerError as ending:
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
