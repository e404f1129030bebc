"""The edits of several moves in one patch."""

import pytest
import torch

from tests.patching import scripts
from tests.patching.moves.training import CONVOLVES, apply_and_compare, job_of

PARTS = {
    "top": """def wrap(module):
    wrapper = nn.DataParallel(module)
    wrapper.device_ids, wrapper.module = [0], module.cpu()
    return wrapper""",
    "model": "wrap(nn.Sequential(nn.Conv2d(3, 1, 4), nn.Flatten()))",
    "shape": "4, 3, 4, 4",
    "optimizer": "optim.SGD(model.parameters(), 0.01)",
    "update": "nn.utils.clip_grad_norm_(model.parameters(), 0.5)\noptimizer.step()",
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("compiling", ["compile:model", "compile:model-and-loss"])
def test_a_whole_recipe_trains_the_same(tmp_path, monkeypatch, compiling):
    def forward(wrapper, x):
        return wrapper.module(x)

    monkeypatch.setattr(torch.nn.DataParallel, "forward", forward)
    job = job_of(tmp_path, PARTS, gpu=scripts.GPU, operators=CONVOLVES, allow=("float16",))
    names = ("channels-last", "no-data-parallel", "fused-optimizer", "autocast:float16")
    diff, _ = apply_and_compare(job, tmp_path, compiling, *names)
    assert all(word in diff for word in ("channels_last", "model.module", "fused", "scaler.step"))
