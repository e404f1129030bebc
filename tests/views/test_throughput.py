"""FLOPs, MFU and samples per second, against counts that were made in other ways."""

import gzip
import json
import shutil
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.checkpoint import checkpoint
from torch.utils.flop_counter import FlopCounterMode

from compiletui.profiling.analysis.roofline import convention, data_sheet
from compiletui.profiling.analysis.roofline.work import OperatorCall, Tensor
from compiletui.profiling.analysis.step.flops import ModelWork
from compiletui.profiling.analysis.step.samples import BatchEvidence
from compiletui.profiling.analysis.step.throughput import throughput
from compiletui.profiling.profiles.selection import Selection
from compiletui.profiling.records.measurements import InputTiming, Samples, StepBatch
from compiletui.profiling.records.state import Status
from compiletui.profiling.runs.run import Run
from compiletui.profiling.sources.runs import RunSource
from compiletui.profiling.views.formats import records
from tests import staging
from tests.recorders import shared_recorder
from tests.support import frame_of, profile_of, recorded

CPU = torch.device("cpu")
TIMES = Samples((99.0, 100.0, 101.0) * 4, 1)
STEPS_PER_S = 1e6 / staging.EAGER_US


def summary_of(run):
    return RunSource(run).view("summary", Selection())


def staged(step, **timing):
    """A run whose eager cell has real profiles of `step`."""
    run = staging.planned(["eager"], device="cpu", name=f"staged-{id(step)}")
    staging.put(run, "eager", Status.OK, staging.EAGER_US)
    folder, recorder = run.folder.cell(run.plan.cells[0].id), shared_recorder()
    for profile in (recorder.profile(CPU, 1, 0), recorder.label(CPU, 1, 0)):
        with profile:
            step()
            profile.step()
        profile.save(folder)
    folder.timing.write(replace(folder.timing.read(), **timing))
    return run


def row_of(step, **timing):
    return records(summary_of(staged(step, **timing)))[0]


def by_pytorch(step):
    """Its counter has no formula for the CPU's fused attention."""
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        step()
    return counter.get_total_flops()


def training(model, *inputs):
    return lambda: model(*inputs).sum().backward()


def encoder(**settings):
    return nn.TransformerEncoderLayer(16, 2, 32, dropout=0.0, **settings)


class Doubled(torch.autograd.Function):
    """Its backward pass is the model's own code, as a checkpoint's recomputation is."""

    @staticmethod
    def forward(context, x, weight):
        context.save_for_backward(x, weight)
        return x @ weight

    @staticmethod
    def backward(context, gradient):
        x, weight = context.saved_tensors
        return gradient @ weight.T, x.T @ gradient


@pytest.mark.parametrize("way", ["plain", "causal", "autocast", "checkpoint", "reentrant"])
def test_a_transformer_has_the_same_flops_however_it_is_run(way):
    layer, x = encoder(batch_first=True), torch.randn(3, 8, 16, requires_grad=True)
    mask = nn.Transformer.generate_square_subsequent_mask(8)
    ways = {
        "plain": layer,
        "causal": lambda x: layer(x, mask, is_causal=True),
        "autocast": torch.autocast("cpu")(lambda x: layer(x)),
        "checkpoint": lambda x: checkpoint(layer, x, use_reentrant=False),
        "reentrant": lambda x: checkpoint(layer, x, use_reentrant=True),
    }
    row = row_of(training(ways[way], x))
    assert (row["flops"], row["mfu"]) == (by_pytorch(training(layer, x)), None)


def test_a_convnet_counts_once_and_its_optimizer_not_at_all():
    layers = nn.Conv2d(3, 4, 3, 2), nn.ConvTranspose2d(4, 2, 2), nn.Flatten(), nn.Linear(32, 4)
    passes = training(nn.Sequential(*layers), torch.randn(2, 3, 8, 8))
    muon = torch.optim.Muon([layers[-1].weight])
    row = row_of(lambda: (passes(), muon.step()), batch=StepBatch("[2, 3, 8, 8]", 384))
    assert row["flops"] == by_pytorch(passes) < by_pytorch(lambda: (passes(), muon.step()))
    assert row["samples_per_s"] == pytest.approx(2 * STEPS_PER_S)


@pytest.mark.parametrize("multiply", [torch.mm, Doubled.apply])
def test_a_gradient_penalty_is_no_recomputation(multiply):
    x, weight = torch.randn(4, 8, requires_grad=True), torch.randn(8, 8, requires_grad=True)

    def step():
        (slope,) = torch.autograd.grad(multiply(x, weight).tanh().sum(), x, create_graph=True)
        slope.square().sum().backward()

    assert row_of(step)["flops"] == by_pytorch(step)


def test_an_lstm_uses_each_weight_once_a_token_on_the_cpu_and_in_cudnn():
    lstm = nn.LSTM(6, 8, 2, bidirectional=True)
    forward = 2 * 5 * 3 * sum(p.numel() for p in lstm.parameters() if p.dim() == 2)
    x = torch.randn(5, 3, 6, requires_grad=True)
    row = row_of(training(lambda x: lstm(x)[0], x), batch=StepBatch("[5, 3, 6]", 90))
    assert (row["flops"], row["samples_per_s"]) == (3 * forward, pytest.approx(3 * STEPS_PER_S))

    values = {"input": Tensor((5, 3, 6), (), "float32", 4), "output_mask": [True] * 4}
    values |= {"mode": 2, "hidden_size": 8, "proj_size": 0, "num_layers": 2, "bidirectional": True}
    for name, flops in (("_cudnn_rnn", forward), ("_cudnn_rnn_backward", 2 * forward)):
        names = (each.name for each in getattr(torch.ops.aten, name).default._schema.arguments)
        first, *others = (values.get(each, "") for each in names)
        assert convention.count(OperatorCall(name, (first, *map(str, others)))).flops == flops


def test_work_without_a_formula_leaves_the_flops_unknown():
    x = torch.eye(8)
    sparse = x.to_sparse()
    library = torch.library.Library("throughput", "FRAGMENT")
    library.define("product(Tensor x) -> Tensor")
    library.impl("product", lambda x: torch.from_numpy(x.numpy() @ x.numpy()), "CPU")
    for step in (lambda: torch.ops.throughput.product(x), lambda: torch.mm(sparse, x)):
        view = summary_of(staged(step))
        assert records(view)[0]["flops"] is None
        assert view.footer[0].startswith("FLOPs are unknown: work with no formula takes")


def test_work_without_a_formula_counts_inside_an_optimizers_closure():
    layer, x = nn.Linear(256, 8), torch.ones(256, 256)
    optimizer, sparse = torch.optim.SGD(layer.parameters()), x.to_sparse()

    def closure():
        layer(torch.mm(sparse, x)).sum().backward()

    assert row_of(lambda: optimizer.step(closure))["flops"] is None


def pause(trace_file, operator, us):
    """Makes a trace read as if the process had been preempted as `operator` began."""
    trace = json.loads(gzip.decompress(trace_file.read_bytes()))
    (start,) = (event["ts"] for event in trace["traceEvents"] if event["name"] == operator)
    for event in trace["traceEvents"]:
        if event["ts"] > start:
            event["ts"] += us
        elif event["ts"] + event.get("dur", 0) > start:
            event["dur"] += us
    trace_file.write_bytes(gzip.compress(json.dumps(trace).encode(), 1))


@pytest.mark.parametrize("paused", ["trace", "labelled_trace"])
def test_a_pause_in_one_matmul_hides_no_work_without_a_formula(paused):
    x = torch.eye(8)
    sparse = x.to_sparse()
    run = staged(lambda: (torch.mm(sparse, x), torch.bmm(x[None], x[None])))
    folder = run.cells()[0].folder
    for file in (folder.trace, folder.labelled_trace):
        pause(file, "aten::mm", 1e5)
    pause(getattr(folder, paused), "aten::bmm", 1e7)
    assert records(summary_of(run))[0]["flops"] is None


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        ('"aten::mm"', '"mine::product"', "mostly in mine::product"),
        # As with a Triton kernel, no operator is then around the launch.
        ('"aten::mm"', '"MineBackward"', "work with no formula"),
        ('"cudaLaunchKernel"', '"cudaGraphLaunch"', "replays a CUDA graph"),
    ],
)
def test_so_do_a_gpus_kernels_that_no_known_operator_launched(tmp_path, old, new, reason):
    run = Run(shutil.copytree(recorded("gpt-train").folder.path, tmp_path / "run"))
    file = run.cells()[0].folder.labelled_trace
    text = gzip.decompress(file.read_bytes()).decode()
    file.write_bytes(gzip.compress(text.replace(old, new).encode(), 1))
    view = summary_of(run)
    assert view.frame[["flops", "mfu"]].isna().all(axis=None)
    (sentence,) = view.footer
    assert reason in sentence


def test_steps_that_differ_leave_the_flops_unknown():
    rows = iter([4, 8])
    row = row_of(lambda: torch.ones(next(rows), 4) @ torch.ones(4, 4))
    assert (row["flops"], row["throughput_note"]) == (
        None,
        "FLOPs are unknown: the profiled steps differ in their work.",
    )


@pytest.mark.parametrize(
    ("timing", "reason"),
    [
        ({"further_calls_share": 0.3}, "some steps make further model calls"),
        ({"batch": StepBatch("[2, 4]", 8, 0.2), "steps_seen": 100}, "the batches vary in size"),
        (
            {"inputs": (InputTiming("[2, 4]", 2, TIMES, TIMES),)},
            "the batches vary in size",
        ),
    ],
)
def test_a_loop_that_one_step_cannot_stand_for_says_so_once(timing, reason):
    view = summary_of(staged(training(nn.Linear(4, 4), torch.ones(2, 4)), **timing))
    assert view.footer == (f"FLOPs are unknown: {reason}.",)


def test_a_run_without_profiles_says_why_once():
    view = summary_of(staging.finished())
    assert view.footer == ("FLOPs are unknown: eager has no labelled profile.",)


@pytest.mark.parametrize(
    ("model", "samples"),
    [
        (lambda: encoder(batch_first=True), 2 * 7),
        (lambda: encoder(batch_first=False), 2 * 3),
        (lambda: nn.Sequential(nn.Flatten(), nn.Linear(48, 2)), 2 * 7),
        (lambda: nn.Linear(16, 2), None),
    ],
)
def test_samples_follow_the_dimension_that_the_model_takes_as_its_batch(model, samples):
    twice = StepBatch("[7, 3, 16]", 2 * 7 * 3 * 16)
    row = row_of(training(model(), torch.randn(7, 3, 16)), batch=twice)
    assert row["samples_per_s"] == (samples and pytest.approx(samples * STEPS_PER_S))


@pytest.mark.parametrize(("loaded", "samples"), [(3, 3 * 7), (1, None)])
def test_a_batch_that_the_model_may_see_several_times_has_no_count_of_samples(loaded, samples):
    thrice = StepBatch("[7, 16]", 3 * 7 * 16, loaded=loaded)
    row = row_of(training(nn.Linear(16, 2), torch.randn(7, 16)), batch=thrice)
    assert row["samples_per_s"] == (samples and pytest.approx(samples * STEPS_PER_S))


def test_ranks_add_up_only_if_each_has_samples_of_its_own():
    run = staged(lambda: None, batch=StepBatch("[4, 8]", 32))
    batches = [StepBatch("[4, 8]", 32), StepBatch("[4, 8]", 64)]

    def samples(is_data_parallel):
        work = ModelWork(batch=BatchEvidence(4, (), is_data_parallel))
        return throughput(profile_of(run, "eager"), work, 1e6, batches).samples_per_s.value

    assert (samples(True), samples(False)) == (12, None)


def test_the_recorded_gpt_has_the_flops_of_palms_formula_on_every_backend():
    weights, tokens = 2 * 12 * 768**2 + 768 * 32768, 8 * 512
    flops = (6 * weights + 12 * 2 * 768 * 512) * tokens
    for row in records(summary_of(recorded("gpt-train"))):
        assert row["flops"] == flops
        assert row["mfu"] == pytest.approx(flops / (row["wall_us"] / 1e6) / 989.4e12)


def test_a_card_without_a_data_sheet_has_flops_and_no_mfu(tmp_path):
    folder = shutil.copytree(recorded("resnet18").folder.path, tmp_path / "run")
    file = folder / "environment.json"
    environment = json.loads(file.read_text())
    for device in environment["devices"]:
        device["model"] = "NVIDIA A100-SXM4-40GB MIG 1g.5gb"
    file.write_text(json.dumps(environment))
    view = summary_of(Run(folder))
    assert view.frame["mfu"].isna().all()
    assert view.footer == (
        "The model takes 3.63 GFLOP a step.",
        "MFU is unknown: no data sheet's peak is known for tf32 on "
        "NVIDIA A100-SXM4-40GB MIG 1g.5gb.",
    )
    assert data_sheet.peak_flops_per_s("NVIDIA A100-SXM4-40GB", "tf32") == 156e12


def test_low_precision_is_advised_only_where_nothing_else_is():
    def found(run, *cell, **params):
        rows = frame_of(recorded(run), "findings", "inductor", *cell, **params)
        return {row["code"]: row for row in rows.to_dict("records")}

    finding = found("resnet18")["low-precision-unused"]
    kinds = frame_of(recorded("resnet18"), "families", "inductor").set_index("label")["after_us"]
    assert 0 < finding["at_stake_us"] <= (kinds["convolution"] + kinds["matrix product"]) / 2
    assert finding["try_params"] == {"autocast": "bfloat16"}
    assert finding["file"].endswith("resnet.py")
    assert "changes the arithmetic" in finding["advice"]
    assert "low-precision-unused" not in found("gpt-train")
    plain = found("lessons", "graph-break", fixed=False)
    assert "tf32-off" in plain
    assert "low-precision-unused" not in plain
