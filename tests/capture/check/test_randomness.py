"""The check on steps with dropout, and on generation."""

from unittest import mock

import pytest
import torch
from torch import nn

from tests.capture.check.checking import after, check, gradient_times, mlp, outcomes


def other_stream(function):
    """A sound backend that draws other numbers than eager, however it is built."""
    return lambda *inputs: (torch.rand(1), function(*inputs))[1]


class Noise(nn.Module):
    """Random in any mode, unlike dropout."""

    def forward(self, x):
        return x + torch.randn_like(x)


def test_the_same_draws_pass_on_the_build_that_is_timed():
    result, checker = check(mlp(nn.Dropout), mode="train")
    assert (result.outcome, result.tensors, checker.warnings) == ("passed", 5, [])


def test_dropout_that_cannot_be_matched_is_turned_off_and_the_check_says_so():
    result, checker = check(mlp(nn.Dropout), other_stream, mode="train")
    assert (result.outcome, result.tensors) == ("passed", 5)
    assert checker.warnings[0].message.endswith("with dropout off in Dropout")


def test_generators_that_advance_alike_by_chance_do_not_turn_dropout_off():
    class OwnNumbers(nn.Dropout):
        is_backend = False

        def forward(self, x):
            if self.is_backend and not torch._inductor.config.fallback_random:
                return super().forward(x.flip(0)).flip(0)
            return super().forward(x)

    def backend(model):
        def call(x):
            with mock.patch.object(OwnNumbers, "is_backend", True):
                return model(x)

        return call

    result, _ = check(mlp(OwnNumbers), backend, mode="train")
    assert result.outcome == "passed"
    assert "fallback_random" in result.checked_build


def test_draws_that_cannot_be_matched_are_no_fault_and_no_pass():
    result, checker = check(mlp(Noise), other_stream, mode="train")
    assert (result.outcome, checker.warnings[0].code) == ("skipped", "check-skipped")
    assert outcomes(result)["gradient of 2.bias"] == "passed"
    assert outcomes(result)["gradient of 2.weight"] == "unchecked"


def test_randomness_does_not_excuse_the_outputs_that_have_none():
    def make():
        return lambda x: (x * torch.rand_like(x), x.sin()), torch.randn(8)

    result, _ = check(make, after(lambda y: (y[0] + 1, y[1] + 1)))
    assert result.reason.startswith("output[1] differs")


class Attention(nn.Module):
    """When compiled, it draws in another way, as the attention of transformers' BERT does."""

    def __init__(self, error=0.0):
        super().__init__()
        self.mix, self.error = nn.Linear(64, 64), error

    def forward(self, x):
        x = self.mix(x)
        if torch.compiler.is_compiling():
            doubled = nn.functional.dropout(torch.cat([x, x]), 0.1, self.training)
            return doubled[len(x) :] * (1 + self.error)
        return nn.functional.dropout(x, 0.1, self.training)


@pytest.mark.parametrize(("error", "outcome"), [(0.0, "passed"), (0.01, "failed")])
def test_attention_that_draws_otherwise_is_checked_with_only_its_own_dropout_off(error, outcome):
    models = []

    def compiled(model):
        models.append(model)
        return torch.compile(model, backend="eager")

    result, checker = check(mlp(lambda: Attention(error), nn.Dropout), compiled, mode="train")
    assert (result.outcome, result.tensors) == (outcome, 7)
    assert result.checked_build.endswith("with dropout off inside Attention")
    assert [warning.code for warning in checker.warnings] == ["check-differs"]
    assert all(module.training for module in models[0].modules())


def test_the_timed_build_is_not_compiled_again_after_the_check():
    steps, stats = [], torch._dynamo.utils.counters["stats"]

    def compiled(model):
        steps.append(torch.compile(model, backend="eager"))
        return steps[0]

    before = stats["unique_graphs"]
    assert check(mlp(Attention), compiled, mode="train")[0].outcome == "passed"
    built = stats["unique_graphs"]
    steps[0](torch.randn(16, 32))
    assert stats["unique_graphs"] == built > before + 1


def test_a_backward_that_forgets_the_mask_is_wrong_although_it_is_right_without_dropout():
    def forgetful(model):
        def forward(x):
            hidden = model[0](x)
            return model[2](model[1](hidden).detach() + hidden - hidden.detach())

        return forward

    result, _ = check(mlp(lambda: nn.Dropout(0.1)), forgetful, mode="train")
    assert result.reason.startswith("gradient of 0.bias differs")


def test_in_bfloat16_such_a_backward_is_at_least_not_passed():
    """The outputs agree only to rounding, which does not prove that the draws were the same."""

    def forgetful(model):
        def forward(x):
            hidden = model[0](x)
            dropped = model[1](hidden).detach() + (hidden - hidden.detach())
            return model[2](dropped) * 1.005

        return forward

    result, _ = check(mlp(lambda: nn.Dropout(0.1)), forgetful, mode="train", autocast="bfloat16")
    assert result.outcome == "skipped"
    assert result.reason.startswith("gradient of 0.bias differs from eager's only with dropout on")

    def wrong(model):
        return lambda x: model[2](model[1](gradient_times(1.1, model[0](x)))) * 1.005

    result, _ = check(mlp(lambda: nn.Dropout(0.1)), wrong, mode="train", autocast="bfloat16")
    assert (result.outcome, result.checked_build[-22:]) == ("failed", "dropout off in Dropout")


def test_a_backend_that_baked_in_its_draws_is_wrong():
    def baked(model):
        mask = nn.functional.dropout(torch.ones(16, 64))
        return lambda x: model[2](model[0](x) * (mask if model[1].training else 1))

    result, _ = check(mlp(nn.Dropout), baked, mode="train")
    assert result.reason == "output is the same under every seed, and eager's is random"


def test_a_gross_fault_shows_under_other_draws():
    backend = after(lambda y: gradient_times(5, y))
    result, _ = check(mlp(Noise), lambda f: other_stream(backend(f)), mode="train")
    assert (result.outcome, outcomes(result)["gradient of 2.weight"]) == ("failed", "failed")


class Decoder(nn.Module):
    """Its two best tokens are all but tied. `error` spoils only the calls after the first."""

    imprecise, error = False, 0.0

    def __init__(self):
        super().__init__()
        self.embed, self.head = nn.Embedding(32, 16), nn.Linear(16, 32, bias=False)
        self.head.weight.data[16:] = self.head.weight.data[:16]

    def forward(self, ids):
        logits = self.head(self.embed(ids).mean(0))
        if self.imprecise:
            logits = logits + 1e-6 * (torch.arange(32) >= 16)
        return {"logits": logits * (1 + self.error * (len(ids) > 1))}


@pytest.mark.parametrize(("error", "outcome"), [(0.0, "passed"), (0.01, "failed")])
@pytest.mark.parametrize("other_tokens", [True, False])
def test_generation_is_checked_call_by_call(other_tokens, error, outcome):
    model = Decoder()

    def generate(ids):
        for _ in range(5):
            ids = torch.cat([ids, model(ids)["logits"].argmax()[None]])
        return ids

    def backend(ids):
        model.imprecise, model.error = other_tokens, error
        return generate(ids)

    result, _ = check(lambda: (generate, torch.tensor([3])), lambda _: backend)
    assert (result.outcome, result.tensors) == (outcome, 6)
    assert "on eager's own tokens" in result.checked_build
    assert error == 0 or result.reason.startswith("output['logits'] of model call 2 differs")
