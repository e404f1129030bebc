"""Parameters that only the backend's side has."""

import torch
from torch import nn

from compiletui.profiling.capture.model.overrides import Overrides
from compiletui.profiling.capture.scopes.variant import EAGER, Variant


def test_under_a_scaler_our_fused_optimizer_acts_as_one_that_was_built_fused():
    def train(fused_by_us):
        weight = nn.Parameter(torch.ones(4))
        built = {"foreach": True} if fused_by_us else {"fused": True}
        optimizer, scaler = torch.optim.AdamW([weight], **built), torch.amp.GradScaler("cpu")
        scales = []
        optimizer.register_step_pre_hook(lambda *_: scales.append(float(optimizer.grad_scale)))
        if fused_by_us:
            Overrides({"optimizer": "adamw-fused"}).added_to(Variant(), [optimizer]).activate()
        try:
            for factor in (1.0, torch.inf, 2.0):
                optimizer.zero_grad()
                scaler.scale((weight * factor).sum()).backward()
                scaler.step(optimizer)
                scaler.update()
        finally:
            EAGER.activate()
        return weight.tolist(), scales, optimizer

    *ours, optimizer = train(fused_by_us=True)
    assert ours == list(train(fused_by_us=False)[:2])
    assert not hasattr(optimizer, "_step_supports_amp_scaling")
    assert optimizer.param_groups[0]["foreach"]
