import math

import pytest
import torch

from compiletui.errors import UsageError
from compiletui.profiling.capture.model.step import Step
from compiletui.workloads import catalogue
from compiletui.workloads.loader import Builder
from tests.capture.backends.in_process import build, step

SMALL = {"n": 8, "batch": 2, "seq": 8, "dim": 16, "vocab": 32, "size": 32}


def small(name, device="cpu", **params):
    sizes = {p.name: SMALL[p.name] for p in catalogue.find(name).parameters if p.name in SMALL}
    return build(name, device, **sizes | params)


@pytest.mark.parametrize("name", [n for n in catalogue.CATALOGUE if not n.startswith("ops/")])
def test_a_built_in_trains_with_finite_gradients(name, device):
    built = small(name, device, mode="train")
    assert step(built).isfinite().all()
    assert built.trained
    for tensor in built.trained.values():
        assert tensor.device == torch.device(device)
        assert tensor.grad.isfinite().all()
        assert tensor.grad.any()


def test_an_untrained_gpt_has_about_the_loss_of_guessing():
    assert step(build("gpt")).item() == pytest.approx(math.log(1024), abs=0.4)


def test_attention_written_out_is_scaled_dot_product_attention():
    torch.testing.assert_close(*(step(small("attention", sdpa=sdpa)) for sdpa in (False, True)))


def test_rmsnorm_and_cross_entropy_agree_with_pytorchs_own():
    norm, loss = small("rmsnorm"), small("cross-entropy")
    torch.testing.assert_close(step(norm), torch.rms_norm(*norm.calls[0].args, [16], eps=1e-6))
    torch.testing.assert_close(step(loss), torch.nn.functional.cross_entropy(*loss.calls[0].args))


def test_heads_must_divide_the_features():
    with pytest.raises(UsageError, match="dim must be a multiple of heads"):
        small("gpt", heads=3)


@pytest.mark.parametrize(
    ("name", "graphs"), [("graph-break", 2), ("host-sync", 2), ("recompile", 3)]
)
def test_a_lesson_has_its_fault_until_it_is_fixed(name, graphs):
    def graphs_of(built):
        seen = []
        torch.compiler.reset()
        compiled = torch.compile(built.function, backend=lambda g, _: seen.append(g) or g)
        Step(built, compiled).run(len(built.calls))
        return len(seen)

    faulty, fixed = (small(name, batch=8, fixed=fixed) for fixed in (False, True))
    assert (graphs_of(faulty), graphs_of(fixed)) == (graphs, 1)
    torch.testing.assert_close(step(faulty), step(fixed))


F32, F64, I16, I32, I64 = torch.float32, torch.float64, torch.int16, torch.int32, torch.int64
DENSE, TRANSPOSED = ((5, 5), (5, 1), F32), ((5, 5), (1, 5), F32)
COLUMN, SLICED = ((5, 1), (1, 1), F32), ((5, 5), (12, 2), F32)


def dense(*dtypes):
    return [((5, 5), (5, 1), dtype) for dtype in dtypes]


OPERANDS = {
    "add": [DENSE, DENSE],
    "broadcast-scalar": [DENSE, ((1,), (1,), F32)],
    "broadcast-column": [DENSE, COLUMN],
    "broadcast-outer": [COLUMN, ((1, 5), (5, 1), F32)],
    "inplace": [DENSE, COLUMN],
    "out": [DENSE, DENSE, DENSE],
    "transposed-one": [DENSE, TRANSPOSED],
    "transposed-both": [TRANSPOSED, TRANSPOSED],
    "sliced-one": [SLICED, DENSE],
    "sliced-both": [((5, 5), (10, 2), F32)] * 2,
    "out-strided": [DENSE, DENSE, SLICED],
    "out-float64": dense(F32, F32, F64),
    "broadcast-4d": [((1, 32, 32, 2), (2048, 64, 2, 1), F32), ((5, 1, 1, 2), (2, 2, 2, 1), F32)],
    "float32-float64": dense(F32, F64),
    "int32-int64": dense(I32, I64),
    "int32-int16": dense(I32, I16),
    "float32-int32": dense(F32, I32),
    "float64-int64": dense(F64, I64),
    "addnorm": [DENSE] * 4,
    "addnorm-out": [DENSE] * 5,
    "addnorm-backward": [DENSE] * 4,
}


def test_every_operator_is_listed_here():
    assert [f"ops/{case}" for case in OPERANDS] == [n for n in catalogue.CATALOGUE if "ops/" in n]


@pytest.mark.parametrize("case", OPERANDS)
def test_the_operands_that_are_timed(case, device):
    built, seen = build(f"ops/{case}", device, n=5), []

    def spy(*operands):
        seen.extend((tuple(x.shape), x.stride(), x.dtype) for x in operands)
        return built.function(*operands)

    Step(built, spy).run(1)
    assert seen == OPERANDS[case]


@pytest.mark.parametrize("case", OPERANDS)
def test_an_operator_is_captured_whole_and_computes_its_formula(case):
    built = build(f"ops/{case}", n=5)
    operands = built.calls[0].args
    a, b, *rest = (x.detach().clone() for x in operands)
    expected = (a + b - rest[0]) / rest[1] if "addnorm" in case else a + b
    got = torch.compile(built.function, backend="eager", fullgraph=True)(*operands)
    torch.testing.assert_close(got, expected, check_dtype=case != "out-float64", atol=1e-6, rtol=0)
    if case == "inplace" or "out" in case.split("-"):
        assert got.data_ptr() == operands[0 if case == "inplace" else -1].data_ptr()


def test_addnorm_backward_reaches_b_alone_on_one_thread():
    torch.set_num_threads(2)
    built = build("ops/addnorm-backward", n=5)
    step(built)
    assert [x.grad is not None for x in built.calls[0].args] == [False, True, False, False]
    assert torch.get_num_threads() == 1


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("resnet81", "did you mean 'resnet18'"),
        ("tim:vit", "did you mean 'timm:vit'"),
        ("hf:", "needs a model's name"),
    ],
)
def test_a_wrong_name_is_refused_before_torch_is_needed(name, message):
    with pytest.raises(UsageError, match=message):
        catalogue.find(name)


def test_a_training_script_that_is_named_as_a_workload_is_not_run(tmp_path):
    script, checkpoint = tmp_path / "train.py", tmp_path / "checkpoint.pt"
    script.write_text(f"open({str(checkpoint)!r}, 'w').write('half trained')  # a workload\n")
    checkpoint.write_text("trained")
    with pytest.raises(UsageError, match=r"put `-- python .*train\.py` after `record` or `tune`"):
        Builder(str(script))
    assert checkpoint.read_text() == "trained"


@pytest.mark.parametrize(
    ("source", "suffix"),
    [
        ("def workload(n=1): ...", ""),
        ("workload = lambda n=1: None", ""),
        ("from compiletui.workloads.builders.pointwise import chain as workload", ""),
        ("globals()['workload'] = lambda n=1: None", ":workload"),
    ],
)
def test_a_workload_may_be_defined_in_any_way(source, suffix, tmp_path):
    (tmp_path / "mine.py").write_text(source)
    assert Builder(f"{tmp_path / 'mine.py'}{suffix}").declares("n")


def test_a_dtype_that_is_written_as_in_python_arrives_as_one():
    def workload(kind: torch.dtype):
        return torch.sin, torch.ones(1, dtype=kind)

    _, (call,) = Builder("mine.py", workload).build({"kind": "torch.float64"}, torch.device("cpu"))
    assert call.args[0].dtype == torch.float64
