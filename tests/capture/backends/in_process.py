"""A cell's building, compiling and checking, in this process and without its timing."""

import pytest
import torch

from compiletui.profiling.backends import BackendSpec
from compiletui.profiling.capture.backends import dispatch
from compiletui.profiling.capture.check import checker
from compiletui.profiling.capture.model import workload
from compiletui.profiling.capture.model.step import Step
from compiletui.profiling.capture.model.warmup import StartingState
from compiletui.profiling.records.measurements import Outcome
from compiletui.workloads import catalogue
from compiletui.workloads.loader import Builder


def build(name, device="cpu", **params):
    built_in = catalogue.find(name)
    own = {p.name: p.default_on("cpu") for p in built_in.parameters} if built_in else {}
    values = {"mode": "inference"} | own | params
    return workload.build(Builder(name), values, torch.device(device))


def step(built):
    """The output of one whole eager step."""
    eager = Step(built, built.function)
    with eager.grad_mode():
        output = eager.forward(built.calls[0])
        eager.backward(output)
    return output


def compile_and_check(name, backend, device="cpu", **params):
    """What the backend gave, once it has passed the check that a cell must pass."""
    choice = BackendSpec.parse(backend)
    for package in choice.backend.packages:
        pytest.importorskip(package)
    if obstacle := dispatch.availability(torch.device(device).type).get(choice.name):
        pytest.skip(obstacle)
    built = build(name, device, **params)
    eager = Step(built, built.function)
    start = StartingState(eager, lambda: None)
    dispatch.require(choice, built.device)
    compiled = dispatch.apply(choice, built)
    start.restore()
    settings = checker.CheckSettings(may_widen=True, exact_strides=True)
    check = checker.check(eager, compiled.step(built), settings, start.contents).check
    assert (check.outcome, check.reason) == (Outcome.PASSED, None)
    return compiled
