"""The check, against made-up backends whose faults are known."""

import copy
import dataclasses

import numpy as np
import pytest
import torch
from torch import nn

from compiletui.profiling.capture.check import rounding, sketch
from compiletui.profiling.capture.check.checker import check as check_steps
from compiletui.profiling.capture.model import storages, workload
from compiletui.profiling.capture.model.step import Step
from tests.capture.check.checking import (
    CPU,
    Maker,
    after,
    check,
    gradient_times,
    mlp,
    outcomes,
    started,
)


@pytest.mark.parametrize("mode", ["inference", "forward", "train"])
def test_a_function_that_rounds_otherwise_passes(mode):
    result, checker = check(
        mlp(lambda: nn.BatchNorm1d(64), nn.ReLU), after(lambda y: y / 3 * 3), mode=mode
    )
    assert (result.outcome, set(outcomes(result).values())) == ("passed", {"passed"})
    assert 0 < result.max_error < 1e-5
    assert ("1.running_mean" in checker.mutated) == (mode != "inference")


class CastForEachCall(nn.Linear):
    """Float32 weights that are used in bfloat16, as under FSDP2's mixed precision."""

    def forward(self, x):
        return (x.bfloat16() @ self.weight.bfloat16().T).float()


@pytest.mark.parametrize(("factor", "outcome"), [(1.0, "passed"), (1.1, "failed")])
def test_the_tolerance_follows_the_arithmetic_and_not_the_weights(factor, outcome):
    def without_the_casts(layer):
        return lambda x: factor * x @ layer.weight.T

    def make():
        return CastForEachCall(32, 64, bias=False), torch.randn(16, 32)

    result, _ = check(make, without_the_casts, mode="train")
    assert result.outcome == outcome


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda y: y * 1.001, "output differs from eager's by 0.001 of its norm"),
        (lambda y: y.double(), "output is torch.float64, and eager's is torch.float32"),
        (lambda y: y[:1], "output has shape [1, 8], and eager's has [16, 8]"),
        (lambda y: y.index_fill(0, torch.tensor(3), torch.nan), "output is not finite"),
        (lambda y: (y,), "output is missing"),
    ],
)
def test_wrong_outputs(change, reason):
    result, _ = check(mlp(nn.ReLU), after(change))
    assert result.outcome == "failed"
    assert reason in result.reason


def test_right_outputs_with_wrong_gradients():
    backend = after(lambda y: y.detach() + 1.05 * (y - y.detach()))
    assert check(mlp(nn.Tanh), backend, mode="forward")[0].outcome == "passed"
    result, _ = check(mlp(nn.Tanh), backend, mode="train")
    assert result.outcome == "failed"
    assert result.reason.startswith("gradient of")


def test_gradients_flow_through_a_final_softmax():
    def make():
        return nn.Sequential(nn.Linear(8, 8), nn.Softmax(-1)), torch.randn(4, 8)

    result, _ = check(make, after(lambda y: y.detach() + 0 * y), mode="train")
    assert result.outcome == "failed"


def test_weights_baked_in_are_caught_after_an_update():
    def make():
        return nn.Linear(8, 8), torch.randn(4, 8)

    def baking(linear):
        weight = linear.weight.detach().clone()
        return lambda x: x @ (weight + linear.weight - linear.weight.detach()).T + linear.bias

    assert check(make, baking)[0].outcome == "passed"
    result, _ = check(make, baking, mode="train")
    assert result.reason.endswith("after a parameter update")


@pytest.mark.parametrize(
    "params", [{"dtype": "bfloat16"}, {"dtype": "float16"}, {"autocast": "bfloat16"}]
)
def test_half_precision_raises_no_alarm_and_still_catches_a_fault(params):
    def in_float32(model):
        def forward(x):
            with torch.autocast("cpu", enabled=False):
                wide = {name: p.float() for name, p in model.named_parameters()}
                y = torch.func.functional_call(model, wide, x.float())
            return y.to(getattr(torch, next(iter(params.values()))))

        return forward

    assert check(mlp(nn.GELU), in_float32, mode="train", **params)[0].outcome == "passed"
    assert check(mlp(nn.GELU), after(lambda y: y * 1.2), **params)[0].outcome == "failed"


def test_a_flipped_relu_is_rounding_and_not_a_fault():
    def make():
        x = torch.randn(64)
        return lambda x, y: (x - y).relu(), x, x - torch.arange(64) * 0.1

    def flipping(function):
        return lambda x, y: function(x * (1 + 3e-7 * x.sign()), y)

    result, _ = check(make, flipping, mode="train")
    assert result.outcome == "passed"
    assert result.max_error > 0.01


def test_non_finite_values_like_eagers_pass_with_a_warning():
    result, checker = check(lambda: (torch.log, torch.tensor([-1.0, 0.0, 2.5])))
    assert (result.outcome, [w.code for w in checker.warnings]) == ("passed", ["non-finite"])


@pytest.mark.parametrize(
    ("make", "backend", "reason"),
    [
        (
            lambda: (torch.Tensor.sin_, torch.randn(4)),
            lambda _: torch.sin,
            "input[0] after the step is unchanged, and eager updates it",
        ),
        (
            lambda: (torch.sin, torch.randn(4)),
            lambda _: torch.Tensor.sin_,
            "input[0] after the step is changed, and not by eager",
        ),
    ],
)
def test_mutated_arguments_are_checked(make, backend, reason):
    assert reason in check(make, backend)[0].reason


def test_other_strides_warn_unless_the_workload_is_about_them():
    transposed = after(lambda y: y.T.contiguous().T)
    result, checker = check(mlp(), transposed)
    assert (result.outcome, checker.warnings[0].code) == ("passed", "strides-differ")
    assert "strides (1, 16)" in check(mlp(), transposed, exact_strides=True)[0].reason


def test_nested_and_dataclass_outputs_are_compared_leaf_by_leaf():
    @dataclasses.dataclass
    class Out:
        parts: dict
        count: int

    def make():
        return lambda x: Out({"a": [x.sin(), x.argmax()]}, 2), torch.randn(8)

    def spoil(out):
        return Out({"a": [out.parts["a"][0], out.parts["a"][1] + 1]}, 2)

    assert check(make)[0].tensors == 2
    assert check(make, after(spoil))[0].reason.startswith("output.parts['a'][1]")
    assert "output.count is 3" in check(make, after(lambda o: Out(o.parts, 3)))[0].reason


def test_numpy_outputs_are_compared_whatever_their_strides_and_type():
    def ranked(scores):
        order = scores.numpy().argsort()[::-1]
        return order, np.array(["cat", "dog", "owl"])[order], np.array([object()])

    def make():
        return ranked, torch.tensor([0.2, 0.7, 0.1])

    assert check(make)[0].outcome == "passed"
    assert check(make, after(lambda y: (y[0][::-1], *y[1:])))[0].reason.startswith("output[0]")
    assert check(make, after(lambda y: (y[0], y[1][::-1], y[2])))[0].reason.startswith("output[1]")


def test_a_model_in_a_closure_is_trained_restored_and_run_in_float64():
    """Eager rounds the frequencies to bfloat16 and the backend does not, as Inductor would not."""
    models = []

    def forward(x, dtype):
        angles = torch.arange(8.0)[:, None] * (torch.arange(1, 5) * 0.47).to(dtype).to(x.dtype)
        return models[0](x + (100 * angles).sin())

    def make():
        models.append(nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4)))

        def imprecise(x):
            return forward(x, torch.bfloat16 if x.dtype is torch.float32 else x.dtype)

        return imprecise, torch.randn(8, 4)

    result, checker = check(make, lambda _: lambda x: forward(x, x.dtype), mode="train")
    assert (result.outcome, result.reference) == ("passed", "float64")
    assert "1.running_var" in checker.mutated
    assert {weight.dtype for weight in models[0].parameters()} == {torch.float32}
    assert models[0][1].running_var.tolist() == [1] * 4


def biased_sum(x):
    """In bfloat16 the small terms are rounded away, however the input is disturbed."""
    total = x
    for _ in range(50):
        total = total + x / 1024
    return total


def test_float32_is_the_reference_where_float64_does_not_fit(monkeypatch):
    def verdict(room, backend):
        monkeypatch.setattr(rounding, "_step_bytes", lambda *_: storages.free_bytes(CPU) / room)
        result, _ = check(lambda: (biased_sum, torch.rand(4096).bfloat16()), backend)
        return result.outcome, result.reference

    def precise(function):
        return lambda x: function(x.float()).bfloat16()

    assert verdict(3, precise) == ("passed", "float32")
    assert verdict(8, precise) == ("passed", "float64")
    assert verdict(3, after(lambda y: y * 1.3))[0] == "failed"


@pytest.mark.gpu
def test_eagers_own_matmul_sums_in_bfloat16_are_no_fault_of_the_backend():
    """The gradient that GPT-2's output layer passes on: one large term among 50,257 tiny ones."""

    def make():
        gradient = torch.full((2048, 50257), 1 / 50257)
        gradient[torch.arange(2048), torch.randint(50257, (2048,))] = -1
        return summed_product, gradient.bfloat16(), (torch.randn(50257, 768) / 50).bfloat16()

    def summed_product(a, b):
        return (a @ b).float().sum(0)

    def precise(a, b):
        return (a.float() @ b.float()).bfloat16().float().sum(0)

    eager, start = started(make, torch.device("cuda:0"), autocast="bfloat16")
    backend = Step(dataclasses.replace(eager.subject, autocast=None), precise)
    result = check_steps(eager, backend, contents=start.contents).check
    assert result.outcome == "passed"
    if result.max_error < 0.02:
        pytest.skip("cuBLAS does not split this matmul's sums on this GPU")


def chaotic(x):
    for _ in range(60):
        x = 3.9 * x * (1 - x)
    return x


@pytest.mark.parametrize(("steady", "outcome"), [(7, "passed"), (1, "skipped")])
def test_a_tensor_that_is_sensitive_to_rounding_costs_only_itself(steady, outcome):
    def make():
        return lambda x: [chaotic(x), *(x * n for n in range(1, steady + 1))], torch.rand(256)

    def rerounded(function):
        return lambda x: function(x * (1 + 2e-7))

    result, checker = check(make, rerounded)
    assert list(outcomes(result).values()) == ["unchecked", *["passed"] * steady]
    assert (result.outcome, result.tensors) == (outcome, steady)
    assert "output[0]: it is too sensitive to rounding" in checker.warnings[0].message
    spoilt, _ = check(make, lambda f: after(lambda y: [*y[:-1], y[-1] * 1.01])(rerounded(f)))
    assert spoilt.reason.startswith(f"output[{steady}] differs")


def test_a_step_with_no_result_is_not_passed():
    result, _ = check(lambda: (lambda x: None, torch.randn(4)))
    assert (result.outcome, result.reason) == (
        "skipped",
        "the step returns no tensor and changes none",
    )


class Residual(nn.Module):
    """`precise` keeps its branch in float32, as a fused kernel would."""

    precise, error = False, 0.0

    def __init__(self):
        super().__init__()
        self.up, self.down = nn.Linear(64, 64), nn.Linear(64, 64)

    def forward(self, x):
        with torch.autocast("cpu", torch.bfloat16, enabled=not self.precise):
            branch = self.down(self.up(nn.functional.layer_norm(x, (64,))).relu())
        return x + gradient_times(1 + self.error, 3 * branch)


@pytest.mark.parametrize(("error", "outcome"), [(0.0, "passed"), (0.1, "failed")])
def test_a_deep_model_in_bfloat16_shows_a_fault_that_is_smaller_than_its_rounding(error, outcome):
    def make():
        return nn.Sequential(*(Residual() for _ in range(24))), torch.randn(128, 64)

    def backend(model):
        def forward(x):
            for layer in model:
                layer.precise = True
            model[12].error = error
            return model(x)

        return forward

    result, _ = check(make, backend, mode="train", autocast="bfloat16")
    assert (result.outcome, len(result.rows)) == (outcome, 97)
    assert error or result.tensors == 97
    assert max(row.allowed for row in result.rows) > 0.1
    assert error == 0 or result.reason.startswith("gradient of 12.")


@pytest.mark.parametrize("shape", [(5000,), (3, 70, 1001), (2, 2, 30_000)])
def test_a_sketch_measures_any_difference_whatever_the_layout(shape, monkeypatch):
    monkeypatch.setattr(storages, "CHUNK", 20_000)
    torch.manual_seed(0)
    tensor = torch.randn(shape)
    spike = torch.zeros(shape).index_put(tuple(torch.tensor([1]) for _ in shape), torch.ones(1))
    for difference in (torch.randn(shape), torch.ones(shape), spike, tensor / 100):
        distance = sketch.of(tensor).distance(sketch.of(tensor + difference))
        assert distance == pytest.approx(float(difference.norm()), rel=0.06)
    transposed = tensor.transpose(0, -1).contiguous().transpose(0, -1)
    assert sketch.of(tensor).distance(sketch.of(transposed)) == 0
    assert len(sketch.of(tensor).buckets) == sketch.BUCKETS


def test_one_wrong_element_of_a_large_integer_or_masked_tensor_is_found():
    def make():
        return lambda x: ((x * 2**40).long(), x.masked_fill(x > 1, -3e38)), torch.randn(100, 100)

    one = torch.zeros(100, 100).index_put((torch.tensor(3), torch.tensor(5)), torch.tensor(1.0))
    assert check(make)[0].outcome == "passed"
    assert "output[1] differs" in check(make, after(lambda y: (y[0], y[1] + 0.01)))[0].reason

    def counts():
        return lambda x: x * 2**40, torch.randint(100, (100, 100))

    assert "at least 1 of its 10000" in check(counts, after(lambda y: y + one.long()))[0].reason


def test_converted_inputs_keep_their_strides_and_aliasing():
    def make():
        base = torch.randn(6, 6)
        return torch.add, base[1:, ::2], base.T[:5, :3], base[:1].expand(4, 6)

    built = workload.build(Maker(make), {"mode": "inference", "dtype": "float64"}, CPU)
    inputs = built.calls[0].args
    assert [x.stride() for x in inputs] == [(6, 2), (1, 6), (0, 1)]
    assert {(x.dtype, x.untyped_storage().data_ptr()) for x in inputs} == {
        (torch.float64, inputs[0].untyped_storage().data_ptr())
    }


def test_in_inference_a_backend_that_keeps_its_weights_passes_as_frozen():
    assert not check(mlp())[0].frozen
    record, result = check(mlp(), copy.deepcopy)
    assert (record.outcome, record.frozen) == ("passed", True)
    assert [notice.code for notice in result.warnings] == ["frozen-weights"]


@pytest.mark.parametrize("mode", ["inference", "train"])
def test_nan_against_nan_is_no_evidence(mode):
    def make():
        model, x = mlp(nn.GELU)()
        nn.init.constant_(model[0].weight, torch.nan)
        return model, x

    result, _ = check(make, mode=mode)
    assert result.outcome == "skipped"
    assert "diverged" in result.reason
    assert not any("zero but for rounding" in (row.reason or "") for row in result.rows)


def test_a_few_nans_leave_the_rest_to_be_compared():
    def make():
        return torch.log, torch.arange(-1.0, 9.0)

    assert check(make)[0].outcome == "passed"
    assert check(make, after(lambda y: 2 * y))[0].outcome == "failed"
