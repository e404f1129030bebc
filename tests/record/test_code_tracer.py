"""Following a script's own code, as a tuning does before it proposes edits."""

import collections
import cProfile

import pytest
import torch
from torch import nn

from compiletui.profiling.capture.targets.script.code.tracer import CodeTracer
from compiletui.profiling.records.patches.code import ValueKind


class Scaled(nn.Module):
    def __init__(self):
        self.choose_scale()
        super().__init__()

    def choose_scale(self):
        self.scale = 2


def traced(step):
    tracer = CodeTracer("cpu")
    with tracer.tracing():
        step()
        tracer.step_ended()
    return tracer


def test_a_step_may_build_objects_and_name_lazy_weights():
    unused = nn.LazyLinear(3)

    def step():
        unused.train(), collections.UserDict(a=1), Scaled()
        return nn.MSELoss()(torch.ones(2), torch.ones(2))

    receivers = [call.receiver for call in traced(step).result().calls if call.receiver]
    of_the_loss = [each.kind for each in receivers if each.classes[0].endswith("MSELoss")]
    assert of_the_loss == [ValueKind.OTHER, ValueKind.MODULE]


def test_an_error_in_following_the_code_never_reaches_the_script(monkeypatch):
    monkeypatch.setattr(CodeTracer, "_note_call", lambda *_: 1 / 0)
    results = []
    tracer = traced(lambda: results.append(len("abc")))
    assert results == [3]
    with pytest.raises(ZeroDivisionError):
        tracer.result()


def test_a_script_under_cprofile_goes_on_being_profiled():
    def afterwards(): ...

    with cProfile.Profile() as profile:
        traced(lambda: None).result()
        afterwards()
    assert afterwards.__code__ in [entry.code for entry in profile.getstats()]
