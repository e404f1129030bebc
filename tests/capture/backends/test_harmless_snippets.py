"""The code that we hand out compiles, and keeps keys, copies, pickles and new weights working."""

import copy
import io

import pytest
import torch
from torch import nn
from torch._dynamo.backends import registry
from torch.nn.utils.parametrizations import weight_norm

from compiletui.profiling.backends import BackendSpec
from compiletui.profiling.capture.backends import dynamo
from compiletui.profiling.capture.scopes.program import Program
from compiletui.profiling.capture.tasks.bisect import cures
from compiletui.profiling.records.compilation import Compilation, FunctionPlace, Scope
from compiletui.profiling.records.plan import CellPlan
from compiletui.profiling.views.cells.snippet_lines import snippet_of

X = torch.linspace(-1, 1, 8).view(2, 4)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.last = nn.Linear(4, 4), nn.Linear(4, 4)
        self.reduce = mean_square

    def forward(self, x):
        return self.reduce(self.score(self.first(x).sin()))

    def score(self, x):
        return self.last(x).cos()


class CopiesItself(Net):
    def __getstate__(self):
        """As Lightning's modules do."""
        return dict(vars(self))


def mean_square(x):
    return x.square().mean(1)


def sequential():
    return nn.Sequential(nn.Linear(4, 4), nn.SiLU(), nn.Linear(4, 4))


def encoder():
    return nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, 0.0), 2, None, False)


@pytest.fixture
def graphs_run(monkeypatch):
    """Grows whenever a graph of the backend `counting` runs."""
    runs = []

    def counting(graph, _):
        return lambda *args: (runs.append(graph), graph(*args))[1]

    monkeypatch.setitem(registry._BACKENDS, "counting", None)
    monkeypatch.setitem(registry._COMPILER_FNS, "counting", counting)
    return runs


def code_for(backend, scope):
    plan = CellPlan("0", "train.py", {"mode": "train"}, backend, "cpu", in_script=True)
    return snippet_of(plan, Compilation(0, scope=scope))


def saved_and_loaded(model):
    file = io.BytesIO()
    torch.save(model, file)
    assert b"torch._dynamo" not in file.getvalue()
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def assert_harmless(make, apply, copiers=(copy.deepcopy, saved_and_loaded)):
    model, other = make(), make()
    keys, expected, earlier = list(model.state_dict()), model(X), copy.deepcopy(model)
    apply(model)
    torch.testing.assert_close(model(X), expected)
    assert list(model.state_dict()) == keys
    twins = [earlier, *(copier(model) for copier in copiers)]
    model.load_state_dict(other.state_dict())
    torch.testing.assert_close(model(X), other(X))
    for twin in twins:
        torch.testing.assert_close(twin(X), expected)


@pytest.mark.parametrize(
    ("make", "options", "graphs"),
    [
        (sequential, "", 1),
        (encoder, "+scope=blocks", 2),
        (Net, "", 1),
        (CopiesItself, "", 1),
        (Net, "+scope=Linear", 2),
        (Net, "+skip=first", 1),
    ],
)
def test_compiled_modules(make, options, graphs, graphs_run):
    choice = BackendSpec.parse(f"counting{options}")
    scope = dynamo.variant(choice, Program.of([make()]), X.device).scope
    code = code_for(str(choice), scope)
    assert_harmless(make, lambda model: exec(code, {"model": model}))
    # The model is called twice. Its copies run uncompiled.
    assert len(graphs_run) == 2 * graphs
    assert not torch._dynamo.config.wrap_top_frame


def test_a_parametrized_module(graphs_run):
    def make():
        return weight_norm(nn.Linear(4, 4))

    scope = dynamo.variant(BackendSpec("counting"), Program.of([make()]), X.device).scope
    code = code_for("counting", scope)
    # Torch never pickles such a module.
    assert_harmless(make, lambda model: exec(code, {"model": model}), [copy.deepcopy])
    assert len(graphs_run) == 2


@pytest.mark.parametrize("name", ["score", "reduce"])
def test_a_compiled_method_or_attribute(name, graphs_run):
    code = code_for("counting", Scope(functions=(FunctionPlace(name, root=""),)))
    assert_harmless(Net, lambda model: exec(code, {"model": model}))
    assert len(graphs_run) == 2


def test_the_cure_that_leaves_a_module_uncompiled(graphs_run):
    def apply(model):
        exec(f"import torch, types\n{cures._DISABLE}", {"m": model.first})
        model.compile(backend="counting")

    assert_harmless(Net, apply)
    assert [str(graph.graph).count("target=torch._C._nn.linear") for graph in graphs_run] == [1, 1]


@pytest.mark.parametrize("make", [sequential, CopiesItself])
def test_a_model_that_is_being_measured(make, graphs_run):
    def apply(model):
        dynamo.variant(BackendSpec("counting"), Program.of([model]), X.device).activate()

    assert_harmless(make, apply)
    assert len(graphs_run) == 2


@pytest.mark.parametrize("backend", ["inductor+freezing=true", "torchscript-frozen", "onnxruntime"])
def test_frozen_code_says_that_it_is(backend):
    assert "weights that never change" in snippet_of(CellPlan("0", "m.py", {}, backend, "cpu"))
