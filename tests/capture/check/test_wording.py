"""A check names a call's arguments as its author does."""

import inspect

import torch
from torch import nn

from compiletui.profiling.capture.check.wording import in_users_terms
from compiletui.profiling.records.measurements import Check, Outcome, TensorCheck, TensorOutcome

PATHS = ("input[0]", "input[1]['m']", "input[2]", "input['lr']", "layer.input[0]")


def failed():
    rows = tuple(TensorCheck(f"{p} after the step", TensorOutcome.FAILED, path=p) for p in PATHS)
    return Check(Outcome.FAILED, f"{rows[0].name} differs", rows=rows)


@torch.no_grad()
def update(weight, state, *others, lr):
    weight.sub_(lr * state["m"])


class Cached(nn.Module):
    def forward(self, cache):
        return cache.add_(1)


def test_arguments_get_their_names_and_the_call_its_line():
    check = in_users_terms(failed(), update)
    names = [row.name.removesuffix(" after the step") for row in check.rows]
    assert names == ["argument weight", "argument state['m']", "input[2]", "argument lr", PATHS[4]]
    assert tuple(row.path for row in check.rows) == PATHS
    assert check.reason == "argument weight after the step differs"
    assert check.defined_at.file.endswith("test_wording.py")
    assert check.defined_at.line == inspect.getsourcelines(update)[1]


def test_a_module_stands_for_its_forward_and_torchs_own_code_has_no_line():
    assert in_users_terms(failed(), Cached()).reason.startswith("argument cache ")
    assert in_users_terms(failed(), nn.ReLU()).defined_at is None
    assert in_users_terms(failed(), torch.sin).reason == failed().reason
