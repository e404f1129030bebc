import copy
import re
import runpy
import textwrap
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from torch import nn

from compiletui.profiling.backends import CATALOGUE, BackendSpec
from compiletui.profiling.capture.backends import dispatch
from compiletui.profiling.capture.scopes import placement
from compiletui.profiling.capture.scopes.program import Program
from compiletui.profiling.capture.scopes.variables import variables_of
from compiletui.profiling.capture.scopes.variant import Variant
from compiletui.profiling.records.compilation import Compilation, ModuleGroup, Scope, Variables
from compiletui.profiling.records.plan import CellPlan
from compiletui.profiling.views.cells.snippet_lines import snippet_of
from tests.capture.backends.in_process import build
from tests.support import write_file

AWKWARD = Path(__file__).with_name("awkward.py")
PLAIN = [n for n, b in CATALOGUE.items() if b.dynamo != "inductor" and not b.gpu_only]


def cell(backend, device="cpu", **params):
    return CellPlan("0", "model.py", params, backend, device)


def pasted(plan):
    """The variables after a user has run the snippet on a model of theirs."""
    model = nn.Sequential(nn.Conv2d(2, 4, 3), nn.ReLU()).to(plan.device)
    variables = {"model": model, "inputs": (torch.randn(1, 2, 5, 5, device=plan.device),)}
    exec(snippet_of(plan), variables)
    return variables


def test_a_compiled_optimizer_takes_every_argument_but_fullgraph():
    backend = "inductor+fullgraph=true+dynamic=false+optimizer=true"
    code = snippet_of(cell(backend, mode="train", optimizer="adamw"))
    assert "torch.compile(model, dynamic=False, fullgraph=True)" in code
    assert "torch.compile(optimizer.step, dynamic=False)" in code


def test_what_a_user_reads():
    plan = cell("reduce-overhead", "cuda:1", matmul="high", autocast="bfloat16", batch=8)
    assert snippet_of(plan) == (
        """import torch

# Once. `model` is your module and `inputs` its arguments.
torch.set_float32_matmul_precision("high")
model.eval()
compiled = torch.compile(model, mode="reduce-overhead")

# In each step.
torch.compiler.cudagraph_mark_step_begin()  # clone outputs that you keep
with torch.no_grad(), torch.autocast("cuda", torch.bfloat16):
    output = compiled(*inputs)
"""
    )


def test_a_script_gets_only_the_lines_to_add():
    plan = replace(cell("reduce-overhead", "cuda:0", mode="train"), in_script=True)
    scope = Scope(modules=(ModuleGroup("", "Model", ("",)),))
    assert (
        snippet_of(plan, Compilation(0, scope=scope))
        == """import torch

# Once, before your loop. `model` is your module.
model.compile(mode="reduce-overhead")

# At the start of each step, the first one too.
# With gradient accumulation, call this only before a step's first batch.
torch.compiler.cudagraph_mark_step_begin()  # clone outputs that you keep
"""
    )
    assert snippet_of(replace(plan, backend="eager")) == "# Leave your script as it is.\n"


@pytest.mark.parametrize("backend", [*PLAIN, f"{AWKWARD}:plain_backend"])
def test_it_runs_and_computes_what_the_model_does(backend):
    for package in BackendSpec(backend).backend.packages:
        pytest.importorskip(package)
    after = pasted(cell(backend))
    output = after["output"][0] if backend == "onnxruntime" else after["output"]
    torch.testing.assert_close(output, after["model"](*after["inputs"]))


@pytest.mark.gpu
def test_it_runs_with_cuda_graphs():
    after = pasted(cell("reduce-overhead", "cuda:0", mode="train"))
    expected = after["model"](*after["inputs"])
    torch.testing.assert_close(after["output"], expected, atol=1e-2, rtol=1e-2)


@pytest.mark.gpu
def test_a_scripts_lines_accumulate_gradients_under_cuda_graphs():
    plan = replace(cell("reduce-overhead", "cuda:0", mode="train"), in_script=True)
    imports, once, each_step = snippet_of(plan).split("\n\n")

    class Model(nn.Linear):
        def forward(self, x):
            return super().forward(x).tanh().sum()

    eager, batches = Model(8, 8, device="cuda"), torch.randn(4, 2, 3, 8, device="cuda")
    variables = {"model": copy.deepcopy(eager)}
    exec(f"{imports}\n{once}", variables)
    for step in batches:
        exec(each_step, variables)
        for model in (eager, variables["model"]):
            model.zero_grad()
            for batch in step:
                model(batch).backward()
        torch.testing.assert_close(variables["model"].weight.grad, eager.weight.grad)


def test_only_autotuning_on_a_gpu_is_told_how_to_compile_as_fast_as_the_cell_did():
    assert "TRITON_PTXAS_PATH" in snippet_of(cell("max-autotune", "cuda:0"))
    assert "TRITON_PTXAS_PATH" not in snippet_of(cell("max-autotune"))
    assert "TRITON_PTXAS_PATH" not in snippet_of(cell("inductor", "cuda:0"))


def test_it_applies_the_cells_settings():
    settings = {"matmul": "high", "threads": 2, "dtype": "bfloat16", "channels_last": True}
    after = pasted(cell("dynamo-eager", mode="train", **settings))
    assert (torch.get_float32_matmul_precision(), torch.get_num_threads()) == ("high", 2)
    assert after["output"].requires_grad
    for tensor in (after["output"], after["inputs"][0], after["model"][0].weight):
        assert tensor.dtype == torch.bfloat16
        assert tensor.is_contiguous(memory_format=torch.channels_last)


def test_a_compiled_optimizer_follows_a_scheduler_that_is_made_where_the_code_says():
    code = snippet_of(cell("dynamo-eager+optimizer=true", mode="train", optimizer="sgd"))
    before, after = re.split("# With an LR scheduler, make it before this line.*", code)
    model = nn.Linear(1, 1, bias=False)
    variables, start = {"model": model, "inputs": (torch.ones(1),)}, model.weight.item()
    exec(before.replace("parameters()", "parameters(), lr=torch.tensor(1.0)"), variables)
    scheduler = torch.optim.lr_scheduler.ExponentialLR(variables["optimizer"], 0.5)
    exec(after, variables)
    variables["output"].backward()
    for _ in range(3):
        variables["optimizer"].step()
        scheduler.step()
    assert model.weight.item() == pytest.approx(start - 1 - 0.5 - 0.25)


def test_a_workloads_own_meaning_of_a_universal_name_is_left_out():
    assert snippet_of(cell("inductor", dtype="int8", threads="all")) == snippet_of(cell("inductor"))


@pytest.mark.parametrize(
    "backend",
    [
        *(name for name, backend in CATALOGUE.items() if backend.dynamo == "inductor"),
        "inductor+freezing=true+dynamic=true",
        "max-autotune+epilogue_fusion=false+fullgraph=true",
    ],
)
def test_it_sets_inductor_up_as_the_cell_does(backend, monkeypatch):
    config, real, seen = torch._inductor.config, torch.compile, []

    def record(model, mode=None, options=None, **others):
        real(model, mode=mode, options=options, **others)
        settings = torch._inductor.list_mode_options(mode or "default") | (options or {})
        seen.append(({"freezing": config.freezing} | settings, config.freezing, others))
        config.freezing = False
        return model

    monkeypatch.setattr(torch, "compile", record)
    pasted(cell(backend))
    dispatch.apply(BackendSpec.parse(backend), build("tiny-module"))
    assert seen[0] == seen[1]


TWO_MODELS = """
    import types
    def main(find):
        enc = nn.Sequential(nn.Linear(4, 16), nn.ReLU())
        heads = {{"a": nn.Sequential(nn.Linear(16, 1))}}
        job = types.SimpleNamespace()
        job.opt = torch.optim.AdamW(heads["a"].parameters(), 0.5, foreach=True)
{pasted}
        def train(first, second, optimizer):
            second(first(torch.ones(2, 4))).sum().backward()
            optimizer.step()
            return find(first, second, optimizer)
        return train(enc, heads["a"], job.opt)
"""


def test_a_script_with_two_models_runs_its_snippet_as_pasted(tmp_path):
    def run(code, find):
        text = TWO_MODELS.format(pasted=textwrap.indent(code, " " * 8))
        return runpy.run_path(write_file(tmp_path / "train.py", text))["main"](find)

    def compilation(enc, head, optimizer):
        program, placed = Program.of([enc, head], [optimizer]), Variant()
        placement.place(placed, BackendSpec("dynamo-eager"), ("model",), program, {}, {})
        return Compilation(0, scope=placed.scope, variables=variables_of(program))

    plan = replace(cell("dynamo-eager", mode="train", optimizer="adamw-fused"), in_script=True)
    code = snippet_of(plan, run("", compilation))
    assert "# Once, in main(), before your loop.\n" in code
    enc, head, optimizer = run(code, lambda *found: found)
    assert enc._compiled_call_impl is not None
    assert head._compiled_call_impl is not None
    (group,) = optimizer.param_groups
    assert (group["fused"], group["lr"], group["params"]) == (True, 0.5, [*head.parameters()])


def test_a_name_from_a_run_folder_is_used_only_if_it_is_a_plain_reference():
    plan = replace(cell("inductor"), in_script=True)
    code = snippet_of(plan, Compilation(0, variables=Variables({"": "print(1).net"})))
    assert code.endswith("`model` is your module.\nmodel.compile()\n")
