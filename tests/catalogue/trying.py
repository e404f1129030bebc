"""A cell's building, compiling and checking, in this process and without its timing."""

import functools

import pytest
import torch

from compiletui.profiling.backends import Choice
from compiletui.profiling.capture import compilers, subject
from compiletui.profiling.capture.check import Checker
from compiletui.profiling.capture.step import Step
from compiletui.profiling.capture.storages import Snapshot
from compiletui.profiling.records.measurements import Outcome
from compiletui.workloads import catalogue
from compiletui.workloads.loader import Builder


def build(workload, device="cpu", **params):
    built_in = catalogue.find(workload)
    own = {p.name: p.default_on("cpu") for p in built_in.parameters} if built_in else {}
    values = {"mode": "inference"} | own | params
    return subject.build(Builder(workload), values, torch.device(device))


def step(built):
    """The output of one whole eager step."""
    eager = Step(built, built.function)
    with eager.grad_mode():
        output = eager.forward(built.calls[0])
        eager.backward(output)
    return output


def compile_and_check(workload, backend, device="cpu", **params):
    """What the backend gave, once it has passed the check that a cell must pass."""
    choice = Choice.parse(backend)
    for package in choice.backend.packages:
        pytest.importorskip(package)
    if obstacle := compilers.availability(torch.device(device).type).get(choice.name):
        pytest.skip(obstacle)
    rebuild = functools.partial(build, workload, device, **params)
    built = rebuild()
    snapshot = Snapshot(built.tensors, built.device)
    compilers.require(choice, built.device)
    compiled = compilers.apply(choice, built)
    check = Checker(
        Step(built, built.function),
        Step(built, compiled.function),
        snapshot,
        built.device,
        rebuild,
        exact_strides=True,
    ).run()
    assert (check.outcome, check.reason) == (Outcome.PASSED, None)
    return compiled
