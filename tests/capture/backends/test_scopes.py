"""Which code each backend and scope compiles, and that eager compiles none."""

import copy
import functools
import pickle
from pathlib import Path

import pytest
import torch
from torch import nn
from torch._dynamo.backends import registry
from torch.nn.attention.flex_attention import flex_attention

from compiletui.errors import UsageError
from compiletui.profiling.backends import BackendSpec
from compiletui.profiling.capture.backends import dispatch, dynamo
from compiletui.profiling.capture.hooks import switching
from compiletui.profiling.capture.model.step import Step
from compiletui.profiling.capture.scopes import selection
from compiletui.profiling.capture.scopes.program import Program
from tests.capture.backends import scoped
from tests.capture.backends.in_process import build, compile_and_check

SCOPED, OWN = scoped.__file__, str(Path(__file__).with_name("already_compiled.py"))
CPU = torch.device("cpu")


class Spy:
    """A Dynamo backend that notes the operators of each graph, and each time that one runs."""

    def __init__(self):
        self.graphs, self.runs = [], 0

    def __call__(self, graph, inputs, **_):
        calls = [node for node in graph.graph.nodes if node.op.startswith("call_")]
        self.graphs.append([getattr(node.target, "__name__", node.target) for node in calls])

        def run(*args):
            self.runs += 1
            return graph(*args)

        return run


@pytest.fixture
def spy(monkeypatch):
    monkeypatch.setitem(registry._BACKENDS, "spy", None)
    monkeypatch.setitem(registry._COMPILER_FNS, "spy", found := Spy())
    return found


@pytest.fixture
def users(monkeypatch):
    """Stands in for Inductor behind the user's own compile calls."""
    found = Spy()
    monkeypatch.setattr(torch._TorchCompileInductorWrapper, "__call__", found)
    return found


def sides(workload, backend, **params):
    built = build(workload, **params)
    eager = Step(built, built.function)
    eager.run(1)
    return eager, dispatch.apply(BackendSpec.parse(backend), built).step(built)


def runs_in_a_step(step, spy):
    before = spy.runs
    step.run(1)
    return spy.runs - before


@pytest.mark.parametrize(
    ("how", "as_written"),
    [
        ("wrapped", 1),
        ("wrapped-and-copied", 1),
        ("wrapped-blocks", 3),
        ("blocks", 3),
        ("decorated", 3),
        ("at-import", 3),
        ("when-called", 1),
    ],
)
def test_only_as_written_runs_the_codes_own_compile_calls(how, as_written, spy, users, intercepted):
    eager, ours = sides(OWN, "spy", how=how)
    assert (users.graphs, bool(dynamo.own_compiles())) == ([], True)
    written = dispatch.apply(BackendSpec("as-written"), eager.subject).step(eager.subject)
    for _ in range(2):
        assert [runs_in_a_step(step, users) for step in (eager, written, ours)] == [
            0,
            as_written,
            0,
        ]
        assert [runs_in_a_step(step, spy) for step in (eager, ours)] == [0, 1]
    assert [len(graph) for graph in spy.graphs] == [3 * 8]
    assert len(users.graphs) == 1


@pytest.fixture
def wrapped_compile(monkeypatch):
    """As importing Lightning leaves it."""
    library = {"real": torch.compile}
    exec("def wrapper(*args, **kwargs): return real(*args, **kwargs)", library)
    monkeypatch.setattr(torch, "compile", functools.wraps(torch.compile)(library["wrapper"]))


def test_a_wrapped_compile_call_is_on_the_users_line(intercepted, wrapped_compile):
    torch.compile(lambda x: x + 1, backend="eager")(torch.ones(1))
    assert [own.file for own in switching.own_compiles()] == [__file__]


def test_torchs_own_use_of_dynamo_is_not_the_users_behind_a_wrapper(intercepted, wrapped_compile):
    x = torch.ones(4)
    assert torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)).equal(x.sin())
    assert dynamo.own_compiles() == ()


def test_torchs_own_use_of_dynamo_is_not_the_users(intercepted):
    x = torch.ones(1, 1, 8, 16)
    assert torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,)).equal(x.sin())
    with pytest.warns(UserWarning, match="unfused"):
        flex_attention(x, x, x)
    assert dynamo.own_compiles() == ()
    assert [notice.code for notice in dynamo.baseline_notices()] == ["unfused-attention"]


@pytest.mark.parametrize(
    ("options", "runs", "compiled", "left_out"),
    [
        ("scope=whole", 1, "cross_entropy", None),
        ("scope=model", 1, "cross_entropy", None),
        ("scope=blocks", 3, "sin", "cross_entropy"),
        ("scope=blocks-and-loss", 4, "square", "cos"),
        ("scope=Mlp", 3, "tanh", "sin"),
        ("scope=layers.*.mlp", 3, "tanh", "sin"),
        ("scope=layers", 3, "sin", "cos"),
        ("scope=layers.0+scope=head", 2, "linear", "cos"),
        ("scope=blocks+skip=layers.1", 2, "sin", "cos"),
        ("scope=blocks+skip=Mlp", 6, "sin", "tanh"),
        ("skip=head", 2, "cos", None),
    ],
)
def test_a_scope_compiles_its_part_and_eager_stays_eager(options, runs, compiled, left_out, spy):
    eager, ours = sides(SCOPED, f"spy+{options}")
    assert runs_in_a_step(ours, spy) == runs
    operators, graphs = {name for graph in spy.graphs for name in graph}, len(spy.graphs)
    assert compiled in operators
    assert left_out not in operators
    assert [runs_in_a_step(step, spy) for step in (eager, ours, eager)] == [0, runs, 0]
    assert len(spy.graphs) == graphs


@pytest.mark.parametrize(
    ("workload", "params", "last_operator"),
    [
        (SCOPED, {"loss": "function"}, "add"),
        (SCOPED, {"loss": "global"}, "add"),
        (SCOPED, {"loss": "module"}, "cross_entropy"),
        (SCOPED, {"loss": "functional"}, "cross_entropy"),
        (f"{SCOPED}:loss_in_a_closure", {}, "mul"),
    ],
)
def test_the_loss_is_found_however_it_is_called(workload, params, last_operator, spy):
    eager, ours = sides(workload, "spy+scope=blocks-and-loss", mode="train", **params)
    ours.run(1)
    assert spy.graphs[-1][-1] == last_operator
    assert "linear" not in spy.graphs[-1]
    assert runs_in_a_step(eager, spy) == 0
    call = eager.subject.calls[0]
    torch.testing.assert_close(ours.forward(call), eager.forward(call))


@pytest.mark.parametrize(("scope", "runs"), [("model", 1), ("blocks", 3)])
def test_a_model_of_torchs_own_classes_is_compiled_too(scope, runs, spy):
    _, ours = sides(f"{SCOPED}:built_in_only", f"spy+scope={scope}")
    assert runs_in_a_step(ours, spy) == runs


def test_more_distinct_blocks_than_the_recompile_limit_are_all_compiled(spy):
    eager, ours = sides(f"{SCOPED}:many_blocks", "spy+scope=blocks")
    assert runs_in_a_step(ours, spy) == 10
    eager.run(1)
    assert torch._dynamo.config.recompile_limit == 8


def test_checkpointed_blocks_are_recomputed_as_they_were_computed():
    compile_and_check(SCOPED, "aot_eager+scope=blocks", mode="train", checkpointed=True)


def test_the_optimizer_is_compiled_on_one_side_only(spy):
    eager, ours = sides(SCOPED, "spy+scope=blocks+optimizer=true", mode="train", optimizer="sgd")
    assert [runs_in_a_step(step, spy) for step in (ours, eager, ours)] == [4, 0, 4]


@pytest.mark.parametrize("name", ["sgd-fused", "adam-fused", "adamw-fused"])
def test_fused_optimizers(name):
    built = build(SCOPED, mode="train", optimizer=name)
    before = built.function.head.bias.detach().clone()
    Step(built, built.function).run(1)
    assert built.optimizer.defaults["fused"]
    assert not built.function.head.bias.equal(before)


def test_settings_hold_for_the_backend_alone(spy):
    options = "dynamo.capture_scalar_outputs=true+functorch.activation_memory_budget=0"
    eager, ours = sides(f"{SCOPED}:reads_a_value", f"spy+{options}")
    assert runs_in_a_step(ours, spy) == 1
    assert repr(torch._functorch.config.activation_memory_budget) == "0.0"
    eager.run(1)
    assert not torch._dynamo.config.capture_scalar_outputs
    assert torch._functorch.config.activation_memory_budget == 1


def test_a_live_model_can_still_be_saved_and_copied(spy):
    model, inputs = scoped.workload()
    keys = list(model.state_dict())
    choice = BackendSpec.parse("spy+scope=blocks+skip=layers.0.mlp")
    dynamo.variant(choice, Program.of([model]), CPU).activate()
    expected = model(*inputs)
    assert (list(model.state_dict()), spy.runs) == (keys, 4)
    copies = copy.deepcopy(model), pickle.loads(pickle.dumps(model))
    model.layers[0].mlp.up.weight.data.zero_()
    for twin in copies:
        torch.testing.assert_close(twin(*inputs), expected)


@pytest.mark.parametrize(
    ("workload", "options", "message"),
    [
        (SCOPED, "scope=MLP", r"matches no module; .*Net, .*Layer \(3\), .*layers\.\*\.mlp \(3\)"),
        (SCOPED, "skip=layers.7", "skip=layers.7 matches no module; the classes are Net"),
        (SCOPED, "scope=blocks+skip=Layer", "skips all that its scope would compile"),
        (SCOPED, "optimizer=true", "needs an optimizer"),
        (SCOPED, "optimizer=yes", "optimizer takes true or false"),
        (SCOPED, "scope=whole+scope=blocks", "takes no second scope"),
        (SCOPED, "dynamo.recompile_limt=9", "did you mean 'dynamo.recompile_limit'"),
        (SCOPED, "dynamo.recompile_limit=many", "takes a whole number"),
        (f"{SCOPED}:reads_a_value", "scope=blocks", "no block is repeated.* paths are up, down"),
        (f"{SCOPED}:built_in_only", "scope=blocks-and-loss", "found no function or module"),
        ("pointwise", "scope=model", "use scope=whole"),
    ],
)
def test_an_option_that_cannot_apply_says_what_would(workload, options, message):
    def apply():
        choice = BackendSpec.parse(f"aot_eager+{options}")
        dispatch.require(choice, CPU)
        dispatch.apply(choice, build(workload))

    with pytest.raises(UsageError, match=message):
        apply()


def test_a_path_that_looks_like_a_number_stays_a_path():
    choice = BackendSpec.parse("inductor+skip=1.10+dynamic=true+skip=0")
    assert choice.skips == ("1.10", "0")
    assert str(choice) == "inductor+skip=1.10+skip=0+dynamic=true"


def experts():
    layer = nn.Sequential(nn.ModuleList([scoped.Mlp(), scoped.Mlp()]), nn.LayerNorm(8))
    return nn.ModuleList([layer, copy.deepcopy(layer)])


@pytest.mark.parametrize(
    ("make", "name", "count"),
    [
        (lambda: pytest.importorskip("torchvision").models.resnet18(), "BasicBlock", 8),
        (lambda: pytest.importorskip("torchvision").models.convnext_tiny(), "CNBlock", 18),
        (lambda: nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2), 3, None, False), None, 3),
        (experts, "Sequential", 2),
    ],
)
def test_blocks_are_neither_stages_nor_parts_of_blocks(make, name, count):
    with torch.device("meta"):
        model = make()
    found = [type(block).__name__ for block in selection.blocks(Program.of([model]))]
    assert found == [name or "TransformerEncoderLayer"] * count
