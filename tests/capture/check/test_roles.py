"""Each row of the check says what its tensor is, whatever the tensor is called."""

import torch
from torch import nn

from tests.capture.check.checking import check


class Counting(nn.Module):
    def __init__(self):
        super().__init__()
        self.output = nn.Linear(4, 4, bias=False)
        self.register_buffer("output_sum", torch.zeros(4))

    def forward(self, x):
        y = self.output(x)
        self.output_sum += y.detach().sum(0)
        return {"y": y}


def roles(result):
    return {row.name: (row.role, row.path) for row in result.rows}


def test_a_buffer_that_is_named_like_an_output_is_state():
    result, _ = check(lambda: (Counting(), torch.randn(2, 4)), mode="train")
    assert result.outcome == "passed"
    assert roles(result) == {
        "output['y']": ("output", ""),
        "gradient of output.weight": ("gradient", "output.weight"),
        "output_sum after the step": ("state", "output_sum"),
    }


def test_a_gradient_that_the_step_itself_makes_is_both_a_gradient_and_state():
    def make():
        model = nn.Linear(4, 4, bias=False)

        def step(x):
            with torch.enable_grad():
                model(x).sum().backward()
            return x + 1

        return step, torch.randn(2, 4)

    result, _ = check(make)
    (row,) = (row for row in result.rows if row.role.is_gradient)
    assert (row.name, row.path) == ("gradient of weight after the step", "weight")
    assert row.role.is_state
