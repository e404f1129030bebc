"""Compiling a script's training path, with its results and its checkpoints left as they were."""

import copy
import io
import sys
import types

import pytest
import torch

from compiletui.profiling.patching.files import CannotEditError
from compiletui.profiling.patching.offers import offers_for
from compiletui.profiling.patching.rewriter import SourceRewriter
from tests.patching import scripts

SCRIPT = """
    import torch
    from torch import nn

    class Block(nn.Module):
        def __init__(self, width):
            super().__init__()
            self.inner = nn.Sequential(nn.Linear(4, width), nn.Tanh(), nn.Linear(width, 4))

        def forward(self, x):
            return x + self.inner(x)

    model = nn.Sequential(Block(3), Block(3))
    criterion = nn.CrossEntropyLoss()
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    is_plain = True

    # One epoch.
    def train(scale):
        for x in torch.randn(5, 2, 4):
            y = x.argmax(1)
            optimizer.zero_grad()
            # Forward.
            output = model(x)
            loss = criterion(output * scale, y)
            loss.backward()
            optimizer.step()
            print(f"{loss.item():.4f} {output.sum():.4f}")
            step_ended()

    train(2)
    with torch.no_grad():
        print(f"{model(torch.ones(7, 4)).sum():.4f}")
"""
FORWARD = "            output = model(x)\n"
SPELLINGS = {
    "plain": FORWARD,
    "branches": """\
            if is_plain:
                output = model(x)
                output = output.view(-1, 4)
            else:
                output, hidden = model(x, hidden)
""",
    "autocast": """\
            with torch.autocast("cpu", enabled=False):
                output = model(
                    x,
                )
""",
}


@pytest.fixture
def graphs():
    """The graphs that the backend `counting` is given."""
    seen = []

    def counting(graph, inputs):
        seen.append(graph)
        return graph

    torch.compiler.reset()
    registry = torch._dynamo.backends.registry
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(registry._BACKENDS, "counting", None)
        patch.setitem(registry._COMPILER_FNS, "counting", counting)
        yield seen
    torch.compiler.reset()


def patched(tmp_path, capsys, text, name, style="plain", **known):
    """Returns the diff and the patched script's globals. It must print what it printed before."""
    path = scripts.write(tmp_path, text, style)
    job = scripts.job_of(path, **{"compiler": "counting", **known})
    before = capsys.readouterr().out
    diff = scripts.apply(job, name)
    variables = scripts.run(path)
    assert capsys.readouterr().out == before
    return diff, variables


def names(tmp_path, text, **known):
    edits = offers_for(scripts.job_of(scripts.write(tmp_path, text), **known)).edits
    return [name.removeprefix("compile:") for name in edits if name.startswith("compile:")]


@pytest.mark.parametrize(("spelling", "style"), [*zip(SPELLINGS, scripts.STYLES, strict=True)])
def test_the_model_and_its_loss_become_one_graph(tmp_path, capsys, graphs, spelling, style):
    text = SCRIPT.replace(FORWARD, SPELLINGS[spelling])
    diff, _ = patched(tmp_path, capsys, text, "compile:model-and-loss", style)
    assert "output, loss = compute_loss(model, x, criterion, scale, y)" in diff
    (graph,) = graphs
    assert "cross_entropy" in graph.code
    assert graph.code.count("tanh(") == 2


LOADED = (
    SCRIPT.replace("def train(scale)", "def train(scale, loader)")
    .replace("for x in torch.randn(5, 2, 4)", "for x in itertools.chain(loader, loader)")
    .replace("train(2)", "train(2, torch.utils.data.DataLoader(torch.randn(26, 4), batch_size=3))")
    .replace("import torch\n", "import itertools\n    import torch\n")
)


@pytest.mark.parametrize(("spelling", "style"), [*zip(SPELLINGS, scripts.STYLES, strict=True)])
def test_a_short_last_batch_causes_no_second_compile(tmp_path, capsys, graphs, spelling, style):
    text = LOADED.replace(FORWARD, SPELLINGS[spelling])
    diff, _ = patched(tmp_path, capsys, text, "compile:model-and-loss", style)
    assert 'is_full = len(x) == getattr(loader, "batch_size", None)' in diff
    assert len(graphs) == 1


@pytest.mark.parametrize(
    ("old", "new", "known"),
    [
        ("batch_size=3", "batch_size=3, drop_last=True", {}),
        ("y = x.argmax(1)", "x = x.repeat(2, 1); y = x.argmax(1)", {}),
        ("", "", {"shapes_vary": True}),
    ],
)
def test_all_batches_are_compiled_unless_the_short_one_is_known(
    tmp_path, capsys, graphs, old, new, known
):
    diff, _ = patched(tmp_path, capsys, LOADED.replace(old, new), "compile:model-and-loss", **known)
    assert "is_full" not in diff
    assert graphs


def is_dynamic(graph):
    return any(node.type is torch.SymInt for node in graph.graph.nodes)


@pytest.mark.parametrize("name", ["blocks", "model", "setting"])
def test_full_batches_keep_their_static_graph_after_a_short_one(tmp_path, capsys, graphs, name):
    text = LOADED.replace("    is_plain = True\n", FLAG if name == "setting" else "")
    diff, _ = patched(tmp_path, capsys, text, f"compile:{name}")
    assert "dynamic=False" in diff
    assert len(graphs) > 1
    assert not any(map(is_dynamic, graphs))


@pytest.mark.parametrize(
    ("new", "known"),
    [
        ("y = x.argmax(1)", {"shapes_vary": True}),
        ("x = x.repeat(scale := scale + 1, 1); y = x.argmax(1)", {}),
        ("y = x.argmax(1)", {"operators": {"aten::nonzero"}}),
    ],
)
def test_sizes_that_keep_changing_are_left_to_dynamo(tmp_path, capsys, graphs, new, known):
    text = LOADED.replace("y = x.argmax(1)", new)
    diff, _ = patched(tmp_path, capsys, text, "compile:model", **known)
    assert "dynamic" not in diff
    assert any(map(is_dynamic, graphs))


@pytest.mark.parametrize(("name", "count"), [("model", 1), ("blocks", 4)])
def test_copies_and_checkpoints_are_as_before(tmp_path, capsys, graphs, name, count):
    """The blocks compile for two kinds of input and for evaluation, and the loss once."""
    _, variables = patched(tmp_path, capsys, SCRIPT, f"compile:{name}")
    assert len(graphs) == count
    model = variables["model"]
    assert next(iter(model.state_dict())) == "0.inner.0.weight"
    twin = copy.deepcopy(model)
    for weight in twin.parameters():
        weight.data.zero_()
    assert torch.equal(twin(torch.ones(1, 4)), torch.ones(1, 4))
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, "__main__", types.SimpleNamespace(**variables))
        saved = io.BytesIO()
        torch.save(model, saved)
    assert b"torch._dynamo" not in saved.getvalue()


def test_a_gpus_job_gets_more_choices_and_still_runs_without_one(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    expected = ["blocks", "model-and-loss", "model", "reduce-overhead", "autotune"]
    assert names(tmp_path, SCRIPT, gpu=scripts.GPU) == expected
    job = scripts.job_of(tmp_path / "train.py", gpu=scripts.GPU, operators={"aten::bernoulli_"})
    replayed = offers_for(job).edits["compile:reduce-overhead"]
    assert replayed.changes_draws
    with pytest.raises(CannotEditError, match="inside another"):
        replayed.rewrite(SourceRewriter(["cuda-graph"]))
    capsys.readouterr()
    diff, _ = patched(tmp_path, capsys, SCRIPT, replayed.name, gpu=scripts.GPU, compiler="inductor")
    assert 'mode="reduce-overhead", dynamic=False, disable=not torch.cuda.device_count()' in diff
    assert "output, loss = output.clone(), loss.clone()" in diff


@pytest.mark.gpu
def test_a_replayed_steps_results_outlive_it(tmp_path, capsys):
    text = SCRIPT.replace("    is_plain = True", "    model.cuda()\n    kept = []")
    text = text.replace("2, 4):", "2, 4).cuda():").replace("(7, 4)", "(7, 4).cuda()")
    text = text.replace('print(f"{loss.item():.4f} {output.sum():.4f}")', "kept.append(loss)")
    text = text.replace(":.4f", ":.1f") + "    print([round(each.item(), 2) for each in kept])\n"
    patched(tmp_path, capsys, text, "compile:reduce-overhead", gpu=scripts.GPU, compiler="inductor")


@pytest.mark.parametrize(
    ("old", "new", "missing"),
    [
        ("Block(3))", "Block(5))", "blocks"),
        ("    is_plain = True", "    export = lambda x: torch.jit.trace(model, x)", "blocks"),
        ("zero_grad()", "zero_grad(set_to_none=False)", "reduce-overhead"),
        (FORWARD, FORWARD + "            top = output.max().item()\n", "model-and-loss"),
    ],
)
def test_a_choice_that_would_go_wrong_is_left_out(tmp_path, old, new, missing):
    found = names(tmp_path, SCRIPT.replace(old, new), gpu=scripts.GPU)
    assert "model" in found
    assert missing not in found


def test_a_gradient_penalty_is_refused(tmp_path):
    text = SCRIPT + "    penalty = lambda y, x: torch.autograd.grad(y, x, create_graph=True)\n"
    job = scripts.job_of(scripts.write(tmp_path, text))
    assert "differentiates a gradient" in scripts.refusal(job, "compile")


FLAG = """\
    import argparse
    parser = argparse.ArgumentParser()
    parser.add_argument("--compile", action="store_true")
    args, fast = parser.parse_known_args()[0], None
    if args.compile:
        model = torch.compile(model, backend="counting")
"""
FLAGGED = SCRIPT.replace("    is_plain = True\n", FLAG)
CONSTANT = FLAGGED.replace("if args.compile", "use_compile = False\n    if use_compile")


@pytest.mark.parametrize(
    ("text", "line"), [(FLAGGED, "Action, default=True)"), (CONSTANT, "+use_compile = True")]
)
def test_the_scripts_own_flag_is_used(tmp_path, capsys, graphs, text, line):
    diff, _ = patched(tmp_path, capsys, text, "compile:setting")
    assert line in diff
    assert graphs


def test_a_flag_that_the_command_sets_is_advice_and_one_that_renames_weights_is_unused(tmp_path):
    job = scripts.job_of(scripts.write(tmp_path, CONSTANT), arguments=["--use_compile=False"])
    assert "`--use_compile=False`" in offers_for(job).edits["compile:setting"].in_words
    assert "setting" not in names(tmp_path, FLAGGED + "    weights = model.state_dict()\n")


def test_a_script_that_compiles_is_offered_only_autotuning(tmp_path):
    text = FLAGGED.replace(', backend="counting"', "")
    assert names(tmp_path, text, compiles_itself=True) == []
    job = scripts.job_of(tmp_path / "train.py", compiles_itself=True, gpu=scripts.GPU)
    assert '(model, mode="max-autotune-no-cudagraphs")' in scripts.apply(job, "compile:autotune")


def test_a_trainer_compiles_by_its_setting_without_gaining_tf32(tmp_path):
    text = SCRIPT + (
        "    def settings():\n"
        "        from transformers import TrainingArguments\n"
        "        return TrainingArguments('out')\n"
    )
    job = scripts.job_of(scripts.write(tmp_path, text), gpu=scripts.GPU)
    added = "('out', torch_compile=torch.cuda.device_count() > 0, tf32=False)"
    diff = scripts.apply(job, "compile:setting")
    assert added in diff
    assert "+torch._dynamo.config.automatic_dynamic_shapes = False" in diff


def test_a_lightning_module_is_compiled_inside_its_training_step(tmp_path, capsys, graphs):
    text = """
        import torch
        from torch import nn

        class Task(nn.Module):
            def __init__(self):
                super().__init__()
                self.net = nn.Linear(4, 1)

            def training_step(self, batch):
                guess = self.net(batch)
                loss = guess.square().mean()
                print(f"{loss:.4f}")
                return loss

        LIBRARY = "for x in torch.randn(5, 2, 4): task.training_step(x).backward(); step_ended()"
        task = Task()
        exec(LIBRARY)
    """
    diff, _ = patched(tmp_path, capsys, text, "compile:model-and-loss")
    assert "loss = compute_loss(self, batch)" in diff
    assert len(graphs) == 1
