"""Steps that keep state, and where their backward pass starts."""

import collections
import dataclasses
import errno
import itertools
import os
import random

import numpy as np
import pytest
import torch
from torch import nn

from compiletui.errors import CompiletuiError
from compiletui.profiling.capture.check import checker
from compiletui.profiling.capture.model import storages
from compiletui.profiling.capture.model.state import State, random_state
from compiletui.profiling.capture.model.step import Step
from compiletui.profiling.capture.model.workload import BuiltWorkload
from compiletui.workloads.loader import Call
from compiletui.workloads.parameters import Mode
from tests.capture.check.checking import CPU, after, check, outcomes, started

HISTORY = []


@dataclasses.dataclass(slots=True)
class Cache:
    keys: torch.Tensor


class Stream(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("position", torch.tensor(0))
        self.table = None

    def forward(self, x):
        if self.table is None:
            self.table = torch.arange(3.0)
        self.position += 1
        return x * self.table[self.position]


def a_list():
    seen = []
    return lambda x: (seen.append(x), torch.stack(seen).sum(0))[1], torch.randn(4)


def a_global():
    return lambda x: (HISTORY.append(1), x * len(HISTORY))[1], torch.randn(4)


def a_counter():
    count = 0

    def step(x):
        nonlocal count
        count += 1
        return x * count

    return step, torch.randn(4)


def a_cache_argument():
    def step(x, cache):
        cache.keys = torch.cat([cache.keys, x])
        return cache.keys * 2

    return step, torch.randn(4), Cache(torch.randn(4))


def a_cache_that_starts_empty():
    layers = {}

    def step(x):
        cache = layers.setdefault(0, Cache(torch.empty(0)))
        cache.keys = torch.cat([cache.keys, x])
        return cache.keys * 2

    return step, torch.randn(4)


def a_cache_that_outgrows_its_mask():
    step, x, cache = a_cache_argument()
    return lambda x, mask: step(x, cache) * mask, x, torch.ones(8)


def generators():
    ours, python, numpy = torch.Generator(), random.Random(), np.random.default_rng()
    queue = collections.deque(range(9))

    def step(x):
        return x + torch.rand(4, generator=ours) + python.random() + numpy.random() + queue.pop()

    return step, torch.randn(4)


def a_position():
    return Stream(), torch.randn(4)


@pytest.mark.parametrize(
    ("make", "length"),
    [
        (a_list, 4),
        (a_global, 4),
        (a_counter, 4),
        (a_cache_argument, 8),
        (a_cache_that_starts_empty, 4),
        (a_cache_that_outgrows_its_mask, 8),
        (generators, 4),
        (a_position, 4),
    ],
)
def test_every_step_starts_from_the_same_state_and_a_fault_still_shows(make, length):
    eager, start = started(make)
    outputs = [eager.forward(eager.subject.calls[0]).tolist() for _ in range(4)]
    assert (outputs, len(outputs[0])) == ([outputs[0]] * 4, length)
    assert [notice.code for notice in start.notices()] == ["state-restored"]
    assert check(make)[0].outcome == "passed"
    assert check(make, after(lambda y: y * 1.01))[0].outcome == "failed"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("wrap", [nn.utils.weight_norm, torch.jit.script])
def test_modules_that_hold_their_weights_in_other_ways_pass_without_a_warning(wrap):
    def make():
        return wrap(nn.Linear(4, 4)), torch.randn(2, 4)

    result, _ = check(make, mode="train")
    assert (result.outcome, outcomes(result)["gradient of bias"]) == ("passed", "passed")
    assert started(make, mode="train")[1].notices() == []


def test_an_optimizers_moments_are_kept_and_compared():
    optimizers = []

    def make():
        model = nn.Linear(8, 8)
        model(torch.randn(4, 8)).square().mean().backward()
        optimizers.append(optimizer := torch.optim.AdamW(model.parameters()))
        return (lambda: optimizer.step(),)

    result, _ = check(make)
    assert (result.outcome, result.tensors) == ("passed", 8)
    assert [state["step"] for state in optimizers[0].state.values()] == [2, 2]
    twice, _ = check(make, lambda step: lambda: (step(), step())[1])
    assert twice.outcome == "failed"
    assert "tensor(" not in repr(twice)


@pytest.mark.parametrize("numbers", [itertools.count, lambda: itertools.cycle([1, 2])])
def test_state_that_cannot_be_restored_skips_the_check_and_says_why(numbers):
    def make():
        hidden = numbers()
        return lambda x: x * (100 + next(hidden)), torch.randn(4)

    result, checker = check(make)
    assert (result.outcome, result.tensors) == ("skipped", 0)
    assert checker.warnings[0].message.startswith("eager does not repeat itself: output changes")


@pytest.mark.parametrize("raises", [False, True])
def test_a_model_in_the_middle_of_training_is_left_as_it_was(raises):
    model = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8), nn.Dropout())
    x = torch.randn(4, 8)
    model(x).sum().backward()

    def everything():
        weights = [
            (w.tolist(), w._version, id(w.grad), w.grad.tolist()) for w in model.parameters()
        ]
        return weights, [buffer.tolist() for buffer in model.buffers()], random_state(CPU)

    def backend(x):
        return model(x) * (1.1 if not raises else 1 / 0)

    before = everything()
    built = BuiltWorkload(model, [Call((x,), {})], CPU, Mode.TRAIN)
    try:
        outcome = checker.check(Step(built, model), Step(built, backend)).check.outcome
    except ZeroDivisionError:
        outcome = None
    assert (outcome, everything()) == (None if raises else "failed", before)


def test_copies_go_to_a_file_when_memory_is_short(monkeypatch):
    monkeypatch.setattr(storages, "free_bytes", lambda device: 0)
    model = nn.Linear(64, 64)
    before = model.weight.tolist()
    state = State(BuiltWorkload(model, [], CPU, Mode.INFERENCE))
    nn.init.zeros_(model.weight)
    assert state.has_changed("weight", model.weight)
    state.restore()
    assert model.weight.tolist() == before
    assert all(saved.untyped_storage().filename for saved in state.contents._saved.values())


def test_copies_that_fit_on_no_disk_either_are_an_error_and_no_crash(monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(storages, "free_bytes", lambda device: 0)
    monkeypatch.setattr(os, "posix_fallocate", full)
    with pytest.raises(CompiletuiError, match=r"neither in memory nor in .*: No space left"):
        State(BuiltWorkload(nn.Linear(4, 4), [], CPU, Mode.INFERENCE))


@dataclasses.dataclass
class Output:
    logits: torch.Tensor
    loss: torch.Tensor


@pytest.mark.parametrize(
    ("pack", "said"),
    [
        (lambda logits, loss, aux: (logits, loss), None),
        (lambda logits, loss, aux: [{"a": (logits, loss[None])}], None),
        (lambda logits, loss, aux: Output(logits, loss), None),
        (lambda logits, loss, aux: (logits, aux, loss), "from output[2], and not from output[1]"),
        (lambda logits, loss, aux: {"perplexity": loss.exp(), "loss": loss}, "from output['loss']"),
        (lambda logits, loss, aux: {"aux_loss": aux, "total": loss}, "from output['total']"),
    ],
)
def test_backward_starts_from_the_loss_wherever_it_lies(pack, said):
    model, x = nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)), torch.randn(8, 4)
    (expected,) = torch.autograd.grad(model(x).square().mean(), model[0].weight)

    def step(x):
        return pack(logits := model(x), logits.square().mean(), model[0].bias.sum())

    eager, _ = started(lambda: (step, x), mode="train")
    eager.run(1)
    assert torch.allclose(model[0].weight.grad, expected)
    (loss,) = eager.subject.losses.values()
    assert [said in notice.message for notice in loss.notices()] == ([True] if said else [])


def test_a_scalar_that_depends_on_few_parameters_is_no_loss():
    model, temperature = (
        nn.Sequential(nn.Linear(4, 4), nn.Linear(4, 4)),
        nn.Parameter(torch.ones(())),
    )
    eager, _ = started(
        lambda: (lambda x: (model(x), temperature.exp()), torch.randn(8, 4)), mode="train"
    )
    eager.run(1)
    assert model[0].weight.grad.any()
    (loss,) = eager.subject.losses.values()
    assert loss.notices()[0].message.startswith("output[1] is not taken for a loss")
