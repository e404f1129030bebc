"""Finding a script's step, and the names that pass through it."""

import pytest

from compiletui.profiling.patching.loop import LibraryLoopError, find_step
from tests.patching import scripts

START = """
    import torch
    from torch import nn

    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(4, 1)

        def forward(self, x):
            return self.layer(x)

    model, criterion, by_hand = Net(), nn.MSELoss(), True
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 2)
"""


def step_of(tmp_path, rest, **known):
    return find_step(scripts.job_of(scripts.write(tmp_path, START + rest), **known))


def written(calls):
    return [call.file.code(call.node) for call in calls]


def test_a_loop_with_branches_that_did_not_run(tmp_path):
    step = step_of(
        tmp_path,
        """
    total = 0
    for x in torch.randn(6, 2, 4):
        y = x[:, :1]
        model.zero_grad()
        if by_hand:
            output = model(x)
        else:
            output, hidden = model(x, hidden)
        loss = criterion(output, y)
        loss.backward()
        nn.utils.clip_grad_norm_([p for p in model.parameters()], 1.0)
        if not by_hand:
            optimizer.step()
        else:
            for p in model.parameters():
                p.data.add_(p.grad, alpha=-0.1)
        total += loss.item()
        step_ended()
    """,
    )
    assert step.holder is step.loop
    assert written(step.models + step.losses) == ["model(x)", "criterion(output, y)"]
    assert (len(step.clippings), len(step.updates_by_hand), step.optimizer_steps) == (1, 1, [])
    assert (step.work, step.loss_name) == (step.statements[1:-2], "loss")
    flow = step.flow(step.work)
    assert flow.reads == ["model", "by_hand", "x", "hidden", "criterion", "y", "nn", "optimizer"]
    assert (flow.always_writes, flow.leaves) == (["output", "loss"], ["hidden", "loss"])


def test_a_step_in_a_method_whose_loss_is_in_another(tmp_path):
    step = step_of(
        tmp_path,
        """
    class Learner:
        def loss(self, x):
            return nn.functional.mse_loss(model(x), x[:, :1])

        def learn(self, x):
            self.loss(x).backward()
            optimizer.step()
            optimizer.zero_grad()
            scheduler.step()

    for x in torch.randn(6, 2, 4):
        Learner().learn(x)
        step_ended()
    """,
    )
    assert step.holder.name.value == "learn"
    assert step.file.code(step.loop.target) == "x"
    calls = step.models + step.losses + step.optimizer_steps
    assert [step.statements.index(step.statement_of(call)) for call in calls] == [0, 0, 1]


def test_an_inference_loop_and_a_loop_that_a_library_owns(tmp_path):
    rest = """
    for x in torch.randn(6, 2, 4):
        scores = model(x)
        step_ended()
    """
    step = step_of(tmp_path, rest, trains=False)
    assert (written(step.models), step.work) == (["model(x)"], step.statements[:1])
    with pytest.raises(LibraryLoopError, match="run by a library"):
        step_of(tmp_path, rest)
