"""`graph=step`. Each test runs on a stand-in for CUDA graphs, and on a GPU where there is one."""

import contextlib
import copy
import random
from types import SimpleNamespace

import pytest
import torch
from torch import nn
from torch.nn import functional

from compiletui.errors import UsageError
from compiletui.profiling.backends import BackendSpec
from compiletui.profiling.capture.backends import dispatch
from compiletui.profiling.capture.backends.step_graph import CaptureError
from compiletui.profiling.capture.check import checker, update
from compiletui.profiling.capture.engine.steps import run_to_end
from compiletui.profiling.capture.failures import UnavailableError
from compiletui.profiling.capture.hooks import inductor, switching
from compiletui.profiling.capture.model import workload
from compiletui.profiling.capture.model.overrides import Overrides
from compiletui.profiling.capture.model.step import Step
from compiletui.profiling.capture.model.warmup import StartingState
from compiletui.profiling.capture.recorder.recorder import Recorder
from compiletui.profiling.capture.scopes.variant import EAGER
from compiletui.profiling.capture.targets.workload.target import WorkloadTarget
from compiletui.profiling.capture.tasks.measure import measure
from compiletui.profiling.records.layout import CellFolder
from compiletui.profiling.records.plan import CellPlan, Settings
from compiletui.profiling.views.cells.snippet_lines import snippet_of
from compiletui.workloads.loader import Builder
from tests.capture.backends import cpu_cuda

FUSED = {"optimizer": "adamw-fused"}


class Net(nn.Module):
    def __init__(self, dropout=0.0, habit=None):
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.Tanh(), nn.Dropout(dropout)
        )
        self.head, self.habit, self.calls, self.last = nn.Linear(4, 5), habit, 0, None

    def forward(self, x, labels):
        if self.habit == "counts":
            self.calls += 1
        elif self.habit == "remembers" and x is not self.last:
            self.last = x
        elif self.habit == "draws":
            x = x * random.random()
        elif self.habit == "reads":
            x = x / x.max().item()
        elif self.habit == "writes":
            x.mul_(0.5)
        return functional.cross_entropy(self.head(self.layers(x).mean((2, 3))), labels)


def batches(*sizes):
    return [(torch.randn(size, 3, 6, 6), torch.randint(5, (size,))) for size in sizes]


def net(dropout=0.0, habit=""):
    """Two of its batches share a shape."""
    return Net(dropout, habit), batches(8, 8, 4)


@pytest.fixture(params=["cpu", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def device(request, monkeypatch):
    if request.param == "cpu":
        cpu_cuda.install(monkeypatch)
    yield torch.device(request.param)
    EAGER.activate()


def sides(device, backend="eager+graph=step", changed=None, **params):
    """Eager's step and the backend's, on one copy of the workload."""
    params = {"mode": "train", "optimizer": "adamw", "dropout": 0.0, "habit": ""} | params
    built = workload.build(Builder(f"{__file__}:net"), params, device)
    eager = Step(built, built.function)
    StartingState(eager, lambda: eager.run(len(built.calls)))
    step = dispatch.apply(BackendSpec.parse(backend), built).step(built)
    return eager, Overrides(changed or {}).applied_to(step)


def checked(eager, graphed, changed=None):
    graphed.run(2 * len(graphed.subject.calls))
    settings = checker.CheckSettings(lower_precision=Overrides(changed or {}).lower_precision)
    check = checker.check(eager, graphed, settings).check
    return update.with_update_checked(check, eager, graphed) if eager.subject.optimizer else check


@pytest.mark.parametrize(
    ("params", "changed"),
    [
        ({"mode": "inference"}, {}),
        ({"mode": "forward"}, {}),
        ({"optimizer": "sgd"}, {}),
        ({"dropout": 0.5, "autocast": "bfloat16"}, {}),
        ({}, FUSED | {"channels_last": True, "autocast": "bfloat16", "cudnn_benchmark": True}),
    ],
    ids=str,
)
def test_the_timed_graphs_pass_the_check(device, params, changed):
    check = checked(*sides(device, changed=changed, **params), changed)
    assert (check.outcome, check.reason, check.checked_build) == ("passed", None, None)


def test_it_trains_as_eager_does_when_the_two_take_turns(device):
    def weights_after(turns):
        eager, graphed = sides(device, dropout=0.5)
        eager.subject.optimizer.param_groups[0]["lr"] = 0.01
        for turn in turns:
            (graphed if turn == "g" else eager).run(4)
        EAGER.activate()
        assert not eager.subject.optimizer.param_groups[0]["capturable"]
        assert torch.is_autocast_cache_enabled()
        return eager.subject.function.state_dict()

    torch.testing.assert_close(weights_after("gegg"), weights_after("eeee"), atol=1e-3, rtol=1e-3)


def test_each_shape_is_captured_once_and_then_runs_no_python(device):
    _, graphed = sides(device)
    graphed.run(3)
    calls = []
    graphed.subject.function.register_forward_hook(lambda *_: calls.append(1))
    graphed.on(graphed.subject.calls[1:]).run(6)
    assert not calls
    graphed.uncaptured().run(1)
    assert calls


def test_a_graph_that_misses_new_inputs_is_wrong(device):
    eager, graphed = sides(device)
    del eager.subject.calls[1:]
    graphed.run(1)
    still_read = []  # Only the copies keep the graph's inputs alive.
    for feed in graphed._feeds.values():
        still_read += feed.copies
        feed.copies.clear()
    check = checked(eager, graphed)
    assert check.outcome == "failed"
    assert "on new inputs" in check.reason


def test_a_graph_whose_update_differs_is_wrong(device):
    eager, graphed = sides(device)
    (group,) = eager.subject.optimizer.param_groups
    group["lr"] = 0.02
    graphed.run(3)
    group["lr"] = 0.01
    assert checked(eager, graphed).reason.startswith("update of layers.0.weight differs")


def test_a_compiled_step_with_other_random_numbers_is_checked_on_a_graph_of_a_second_build(device):
    def compiler(graph, _):
        from torch._inductor import config

        if config.fallback_random:
            return graph
        return lambda *inputs: (torch.rand(1, device=device), graph(*inputs))[1]

    eager, _ = sides(device, dropout=0.5)
    del eager.subject.calls[1:]
    compiled = dispatch.apply(BackendSpec.parse("dynamo-eager+graph=step"), eager.subject)
    graphed = compiled.step(eager.subject)
    graphed._function = switching.compile_ours(eager.subject.function, backend=compiler)
    check = checked(eager, graphed)
    assert (check.outcome, check.reason) == ("passed", None)
    assert "fallback_random" in check.checked_build


@pytest.mark.parametrize(
    ("habit", "reason"),
    [
        ("counts", "it changes calls in Python"),
        ("remembers", "it changes last in Python"),
        ("draws", "it draws random numbers on the CPU"),
        ("writes", "it changes an input in place"),
    ],
)
def test_a_step_that_a_replay_would_not_repeat_is_refused(device, habit, reason):
    with pytest.raises(CaptureError, match=reason):
        sides(device, habit=habit)[1].run(1)


def test_a_step_that_waits_for_the_gpu_is_refused_with_the_cause(monkeypatch):
    """A broken capture spoils a real GPU's state, so `tests/gpu` tries this in a worker."""
    cpu_cuda.install(monkeypatch)
    with pytest.raises(CaptureError, match=r"cannot be one CUDA graph: .* stream is capturing"):
        sides(torch.device("cpu"), habit="reads")[1].run(1)
    EAGER.activate()


@pytest.mark.parametrize(
    ("backend", "optimizer"),
    [("eager", "adamw"), ("eager", "sgd-fused"), ("aot_eager", "adam-fused")],
)
def test_the_snippet_trains_as_plain_code_does_with_a_scheduler_and_a_short_batch(
    device, backend, optimizer
):
    params = {"mode": "train", "optimizer": optimizer}
    code = snippet_of(CellPlan("0", "net", params, f"{backend}+graph=step", str(device)))
    once, each_step = code.split("# In each step.")
    plain = Net().to(device)
    kind = {"adamw": torch.optim.AdamW, "sgd-fused": torch.optim.SGD}.get(
        optimizer, torch.optim.Adam
    )
    names = {"model": copy.deepcopy(plain)}
    exec(once, names)
    own = kind(plain.parameters())
    schedulers = [torch.optim.lr_scheduler.ExponentialLR(o, 1.3) for o in (own, names["optimizer"])]
    for batch in batches(8, 8, 8, 8, 4, 8, 4, 4, 8, 4):
        names["inputs"] = [tensor.to(device) for tensor in batch]
        exec(each_step, names)
        own.zero_grad()
        loss = plain(*names["inputs"])
        loss.backward()
        own.step()
        for scheduler in schedulers:
            scheduler.step()
        torch.testing.assert_close(names["output"], loss, atol=1e-3, rtol=1e-3)
    assert len(names["graphs"]) == 2
    torch.testing.assert_close(
        names["model"].state_dict(), plain.state_dict(), atol=1e-3, rtol=1e-3
    )


def test_the_snippet_for_inference_follows_new_inputs(device):
    params = {"autocast": "bfloat16"}
    once, each_step = snippet_of(
        CellPlan("0", "net", params, "eager+graph=step", str(device))
    ).split("# In each step.")
    names = {"model": nn.Linear(4, 4, device=device)}
    exec(once, names)
    for batch in torch.randn(5, 2, 4, device=device):
        names["inputs"] = (batch,)
        exec(each_step, names)
        with torch.autocast(device.type, torch.bfloat16):
            torch.testing.assert_close(names["output"], names["model"](batch))


def test_a_whole_cell_is_checked_timed_and_labelled(monkeypatch, tmp_path):
    graphs, ended = cpu_cuda.install(monkeypatch), []
    monkeypatch.setattr(dispatch, "require", lambda *_: None)
    # These would change the tests' own process for good.
    monkeypatch.setattr(inductor, "configure", lambda *_: None)
    monkeypatch.setattr(WorkloadTarget, "_get_ready_to_time", lambda _: None)
    monkeypatch.setattr("gc.freeze", lambda: None)
    monkeypatch.setattr(Recorder, "follow_provenance", lambda _: None)
    host = SimpleNamespace(
        enter=lambda *_: False,
        note_memory=lambda _: None,
        warn=lambda _: None,
        optional=lambda _: contextlib.nullcontext(),
        finish=lambda *outcome: ended.append(outcome),
    )
    params = {"mode": "train", "optimizer": "sgd", "dropout": 0.0, "habit": ""}
    cell = CellPlan("0", f"{__file__}:net", params, "eager+graph=step", "cpu")
    folder, settings = CellFolder(tmp_path), Settings(timing_s=0.01)
    run_to_end(
        measure(WorkloadTarget(Builder(cell.workload), cell, folder, settings, tmp_path, host, 1))
    )
    EAGER.activate()
    assert ended == [("ok", None)]
    assert "update of head.weight" in [row.name for row in folder.check.read().rows]
    assert len(graphs) == 4, "two shapes, each with its passes and its update"
    assert all(graph.replays for graph in graphs)
    assert "layers.1" in {place.module for place in folder.labels.read().places}


def test_it_is_unavailable_on_the_cpu():
    with pytest.raises(UnavailableError, match="needs a GPU"):
        dispatch.require(BackendSpec.parse("eager+graph=step"), torch.device("cpu"))


@pytest.mark.parametrize(
    ("backend", "reason"),
    [
        ("eager+graph=true", "graph takes step"),
        ("eager+dynamic=true", "takes no options but graph=step"),
        ("reduce-overhead+graph=step", "no CUDA graphs of its own"),
        ("fx+graph=step", "is for eager, or"),
    ],
)
def test_a_backend_that_cannot_take_it_says_so(backend, reason):
    with pytest.raises(UsageError, match=reason):
        BackendSpec.parse(backend)
