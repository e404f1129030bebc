"""Bisecting a workload in this process, which saves an import of torch each time."""

import torch

from compiletui.profiling.backends import BackendSpec
from compiletui.profiling.capture.backends import dispatch
from compiletui.profiling.capture.check.checker import CheckSettings
from compiletui.profiling.capture.hooks.tensors import path_without_wrappers
from compiletui.profiling.capture.model import workload
from compiletui.profiling.capture.model.step import Step
from compiletui.profiling.capture.model.warmup import StartingState
from compiletui.profiling.capture.tasks.bisect import bisector
from compiletui.profiling.capture.tasks.bisect.trials import Suspect
from compiletui.profiling.records.jobs.bisection import BisectRequest
from compiletui.workloads.loader import Builder


def bisected(name, backend, reproducer=None, **params):
    params = {"mode": "train", "threads": 1} | params
    built = workload.build(Builder(str(name)), params, torch.device("cpu"))
    eager = Step(built, built.function)
    StartingState(eager, lambda: eager.run(len(built.calls))).restore()
    suspect = Suspect(
        eager,
        BackendSpec.parse(str(backend)),
        lambda choice: dispatch.apply(choice, built).step(built),
        {module: path_without_wrappers(path) for path, module in built.modules.items()},
        CheckSettings(),
    )
    return bisector.bisect(suspect, BisectRequest(reproducer and str(reproducer)))
