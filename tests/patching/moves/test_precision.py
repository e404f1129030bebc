"""Edits that round more coarsely."""

from dataclasses import replace

import pytest
import torch

from compiletui.profiling.capture.device.precision import tf32_matmul, tf32_matmul_set
from compiletui.profiling.patching.offers import offers_for
from tests.patching import scripts
from tests.patching.moves.training import apply_and_compare, job_of

ON_GPU = {"gpu": scripts.GPU, "allow": ("tf32", "bfloat16", "float16")}
CLIPPED = {
    "optimizer": "optim.SGD(model.parameters(), 0.1)",
    "backward": "(loss / 2).backward()",
    "update": "nn.utils.clip_grad_norm_(model.parameters(), 0.5)\noptimizer.step()",
}

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def test_nothing_is_offered_beyond_what_is_allowed_and_what_the_gpu_has(tmp_path):
    def offered(job):
        return [name for name in offers_for(job).edits if name.startswith(("tf32", "autocast"))]

    job = job_of(tmp_path, **ON_GPU)
    assert offered(job) == ["autocast:bfloat16", "autocast:float16", "tf32"]
    assert offered(replace(job, allow=())) == []
    assert offered(replace(job, gpu=replace(job.gpu, capability="7.5"))) == ["autocast:float16"]


@pytest.mark.parametrize("style", scripts.STYLES)
def test_tf32_is_turned_on(tmp_path, style):
    job = job_of(tmp_path, style=style, **ON_GPU)
    with tf32_matmul_set(True):
        torch.backends.cuda.matmul.allow_tf32 = False
        apply_and_compare(job, tmp_path, "tf32")
        assert tf32_matmul()


def test_tf32_is_refused_where_the_script_chooses_its_precision(tmp_path):
    job = job_of(
        tmp_path, {"top": "def f(): torch.set_float32_matmul_precision('highest')"}, **ON_GPU
    )
    assert "train.py:4 sets the precision" in scripts.refusal(job, "tf32")


@pytest.mark.parametrize("style", scripts.STYLES)
def test_bfloat16_covers_the_model_and_the_loss(tmp_path, style):
    job = job_of(
        tmp_path, CLIPPED | {"after": "model.made = output.dtype"}, style, allow=("bfloat16",)
    )
    _, after = apply_and_compare(job, tmp_path, "autocast:bfloat16", tolerance=5e-3)
    assert after["model"].made == torch.bfloat16
    expected = """
        # The forward pass.
        with torch.autocast("cpu", dtype=torch.bfloat16):
            output = model(x)
            loss = nn.functional.mse_loss(output, y)
        (loss / 2).backward()"""
    assert scripts.STYLES[style](expected) in (tmp_path / "train.py").read_bytes().decode()


@pytest.mark.parametrize("style", scripts.STYLES)
def test_float16_unscales_before_it_clips_and_runs_without_a_gpu(tmp_path, style):
    path = tmp_path / "train.py"
    job = job_of(tmp_path, CLIPPED, style, **ON_GPU)
    _, without = apply_and_compare(job, tmp_path, "autocast:float16")
    path.write_text(path.read_text().replace('"cuda"', '"cpu"').replace("er()", 'er("cpu", 256)'))
    scaled = scripts.run(path)
    assert scaled["scaler"].get_scale() == 256
    weights = (each["model"].state_dict() for each in (scaled, without))
    torch.testing.assert_close(*weights, atol=1e-3, rtol=0)


@pytest.mark.parametrize(
    ("dtype", "parts", "reason"),
    [
        ("bfloat16", {"after": "if step > 9: output.detach().numpy()"}, "NumPy"),
        ("bfloat16", {"update": "optimizer.step(); model(x.clone())"}, "between the forward"),
        ("float16", {"after": "if step > 9: model[0].bias.grad.norm()"}, "that are scaled"),
        ("float16", {"update": "optimizer.step(lambda: 0)"}, "cannot be put around"),
        (
            "float16",
            {
                "update": "nn.utils.clip_grad_norm_(model.parameters(), 1)\n"
                "if step % 2:\n    optimizer.step()"
            },
            "cannot be unscaled",
        ),
    ],
)
def test_autocast_is_refused_where_it_would_fail_or_train_otherwise(tmp_path, dtype, parts, reason):
    assert reason in scripts.refusal(job_of(tmp_path, parts, **ON_GPU), f"autocast:{dtype}")


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
def test_autocast_trains_alike_on_a_gpu(tmp_path, dtype):
    parts = {
        "model": "nn.Linear(8, 1).cuda()",
        "zero": "x, y = x.cuda(), y.cuda(); model.zero_grad()",
        "backward": "(loss / 100).backward()",
        "after": "model.made = output.dtype",
    }
    job = replace(job_of(tmp_path, CLIPPED | parts), **ON_GPU)
    names = (f"autocast:{dtype}", "fused-optimizer")
    _, after = apply_and_compare(job, tmp_path, *names, tolerance=1e-3)
    assert after["model"].made == getattr(torch, dtype)
