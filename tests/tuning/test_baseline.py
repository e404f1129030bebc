"""A candidate's changed parameters reach its own side only, and are checked against the user's."""

from pathlib import Path

import pytest
import torch

from compiletui.profiling.capture.check import checker, update
from compiletui.profiling.capture.model import workload
from compiletui.profiling.capture.model.overrides import Overrides
from compiletui.profiling.capture.model.step import Step
from compiletui.profiling.capture.scopes.variant import EAGER
from compiletui.workloads.loader import Builder

ALL = {"optimizer": "adamw-fused", "channels_last": True, "autocast": "bfloat16"}


@pytest.fixture
def eager():
    builder = Builder(f"{Path(__file__).with_name('models.py')}:convolutions")
    subject = workload.build(builder, {"mode": "train", "optimizer": "adamw"}, torch.device("cpu"))
    step = Step(subject, subject.function)
    step.run(2)
    yield step
    EAGER.activate()


def seen_in(step):
    """The first convolution's layout and type, and whether the optimizer was fused."""
    outputs = []
    hook = step.subject.function[0].register_forward_hook(lambda *call: outputs.append(call[2]))
    with hook, torch.profiler.profile() as profile:
        step.run(1)
    is_fused = any(event.name == "aten::_fused_adamw_" for event in profile.events())
    return outputs[0].is_contiguous(memory_format=torch.channels_last), outputs[0].dtype, is_fused


def checked(eager, params):
    overrides = Overrides(params)
    changed = overrides.applied_to(eager)
    settings = checker.CheckSettings(lower_precision=overrides.lower_precision)
    return update.with_update_checked(checker.check(eager, changed, settings).check, eager, changed)


def test_eager_keeps_the_users_own_settings_between_the_candidates_turns(eager):
    changed, weight = Overrides(ALL).applied_to(eager), eager.subject.function[0].weight
    for _ in range(2):
        before = weight.detach().clone()
        assert seen_in(changed) == (True, torch.bfloat16, True)
        EAGER.activate()
        assert not torch.equal(weight, before), "its update must reach the shared weights"
        assert seen_in(eager) == (False, torch.float32, False)


@pytest.mark.parametrize("params", [ALL, *({name: ALL[name]} for name in ALL)], ids=str)
def test_sound_changes_pass_the_check_against_the_users_own_settings(eager, params):
    check = checked(eager, params)
    assert check.outcome == "passed", check.reason
    rows = {row.name: (row.role, row.path) for row in check.rows}
    assert rows["update of 0.weight"] == ("update", "0.weight")
    assert rows["exp_avg of 0.weight"] == ("optimizer-state", "0.weight")


def test_a_model_that_overflows_in_an_allowed_precision_is_wrong(eager):
    eager.subject.calls[0].args[0].mul_(1e6)
    check = checked(eager, {"autocast": "float16"})
    assert (check.outcome, check.reason) == ("failed", "output is not finite where eager's is")


def test_a_model_that_depends_on_its_memory_layout_is_wrong_in_channels_last(eager):
    eager.subject.function[2].forward = lambda x: x.as_strided(x.shape, (288, 36, 6, 1))
    assert checked(eager, {"channels_last": True}).outcome == "failed"


def test_an_optimizer_that_makes_another_update_is_wrong(eager, monkeypatch):
    fused = torch._fused_adamw_
    monkeypatch.setattr(
        torch, "_fused_adamw_", lambda *args, lr, **more: fused(*args, lr=2 * lr, **more)
    )
    check = checked(eager, {"optimizer": "adamw-fused"})
    assert check.outcome == "failed"
    assert check.reason.startswith("update of 0.weight differs from eager's by 1")
