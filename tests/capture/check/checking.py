"""The check in this process, on a workload and a backend that a test makes up."""

import torch
from torch import nn

from compiletui.profiling.capture.check import checker
from compiletui.profiling.capture.model import workload
from compiletui.profiling.capture.model.step import Step
from compiletui.profiling.capture.model.warmup import StartingState
from compiletui.workloads.loader import Call

CPU = torch.device("cpu")


class Maker:
    """Stands where a workload's builder does."""

    def __init__(self, make):
        self.make = make

    def declares(self, name):
        return False

    def build(self, params, device):
        function, *inputs = self.make()
        return function, [Call(tuple(inputs), {})]


def started(make, device=CPU, **params):
    """The eager step and its starting state, as a cell has them before it compiles."""
    built = workload.build(Maker(make), {"mode": "inference"} | params, device)
    eager = Step(built, built.function)
    return eager, StartingState(eager, lambda: eager.run(1))


def check(make, backend=lambda function: function, exact_strides=False, **params):
    eager, start = started(make, **params)
    settings = checker.CheckSettings(may_widen=True, exact_strides=exact_strides)
    step = Step(eager.subject, backend(eager.subject.function))
    result = checker.check(eager, step, settings, start.contents)
    return result.check, result


def outcomes(result):
    return {row.name: row.outcome for row in result.rows}


def mlp(*middle):
    return lambda: (
        nn.Sequential(nn.Linear(32, 64), *(m() for m in middle), nn.Linear(64, 8)),
        torch.randn(16, 32),
    )


def after(change):
    return lambda function: lambda *inputs: change(function(*inputs))


def gradient_times(factor, value):
    return value.detach() + factor * (value - value.detach())
