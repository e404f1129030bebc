"""Edits to how a script updates its weights."""

import pytest
import torch

from compiletui.profiling.patching.offers import offers_for
from tests.patching import scripts
from tests.patching.moves.training import apply_and_compare, job_of

SCALED = {
    "top": "scaler = torch.amp.GradScaler('cpu')",
    "backward": "scaler.scale(loss).backward()",
    "update": "scaler.step(optimizer)\nscaler.update()",
}
BY_HAND = "for p in model.parameters():\n    "
TWO_HEADS = {
    "model": "nn.ModuleList([nn.Linear(8, 1), nn.Linear(8, 1)])",
    "forward": "model[step % 2](x)",
}


@pytest.mark.parametrize(
    ("style", "old", "new"),
    [
        ("plain", "optim.AdamW(model.parameters())", "(model.parameters(), fused=True)"),
        ("crlf", "optim.Adam(model.parameters(), foreach=True)", "parameters(), fused=True)"),
        ("tabs", "torch.optim.SGD(model.parameters(), 0.1,\n    momentum=0.9)", "\tfused=True)"),
        ("plain", "optim.Adam(model.parameters(), **dict(foreach=True))", '"foreach": False, "f'),
        ("plain", "optim.RMSprop(model.parameters(), 0.001)", "0.001, foreach=True)"),
    ],
)
def test_an_optimizer_is_fused_or_else_made_foreach(tmp_path, style, old, new):
    job = job_of(tmp_path, {"optimizer": old}, style)
    diff, after = apply_and_compare(job, tmp_path, "fused-optimizer")
    assert new in diff
    assert after["optimizer"].defaults["foreach" if "RMS" in old else "fused"]


def test_under_a_scaler_each_version_resumes_from_the_others_checkpoint(tmp_path):
    saved = tmp_path / "optimizer.pt"
    resume = f"import os\nif os.path.exists(saved := {str(saved)!r}):\n"
    resume += "    optimizer.load_state_dict(torch.load(saved))"
    job = job_of(tmp_path, SCALED | {"resume": resume})
    original = scripts.write(tmp_path, (tmp_path / "train.py").read_text(), name="original.py")
    torch.save(scripts.run(original)["optimizer"].state_dict(), saved)
    _, after = apply_and_compare(job, tmp_path, "fused-optimizer")
    assert after["optimizer"].param_groups[0]["fused"]
    torch.save(after["optimizer"].state_dict(), saved)
    assert scripts.run(original)["optimizer"].state_dict()["state"][0]["step"] == 18


@pytest.mark.parametrize("parts", [SCALED, TWO_HEADS])
def test_sgd_is_not_fused_where_a_momentum_buffer_could_be_missing(tmp_path, parts):
    parts = parts | {"optimizer": "optim.SGD(model.parameters(), 0.1, momentum=0.9)"}
    diff, _ = apply_and_compare(job_of(tmp_path, parts), tmp_path, "fused-optimizer")
    assert "momentum=0.9, foreach=True)" in diff


def test_an_optimizer_whose_class_is_chosen_as_the_script_runs_is_refused(tmp_path):
    job = job_of(tmp_path, {"optimizer": "vars(optim)['Adam'](model.parameters())"})
    assert "no such option" in scripts.refusal(job, "fused-optimizer")


@pytest.mark.parametrize(
    ("style", "update"),
    [
        ("plain", BY_HAND + "p.data.add_(p.grad, alpha=-lr)"),
        ("crlf", BY_HAND + "p.data -= lr * p.grad.data\n    p.grad.zero_()"),
        ("tabs", BY_HAND + "if p.grad is not None:\n        p.data.sub_(p.grad * (lr / 2))"),
        ("plain", "with torch.no_grad():\n    " + BY_HAND + "    p += -lr * p.grad"),
    ],
)
def test_an_update_by_hand_becomes_one_call(tmp_path, style, update):
    job = job_of(tmp_path, {"update": update}, style)
    diff, _ = apply_and_compare(job, tmp_path, "foreach-update")
    assert "torch._foreach_" in diff


@pytest.mark.parametrize(
    ("parts", "reason"),
    [
        ({"update": BY_HAND + "p.data.add_(p.grad.sign(), alpha=-lr)"}, "does more than"),
        ({"update": BY_HAND + "p.data -= p.numel() ** -1 * p.grad"}, "one number"),
        ({"update": BY_HAND + "p.data -= lr * p.grad", "after": "p.sum()"}, "used after"),
    ],
)
def test_any_other_update_by_hand_is_refused(tmp_path, parts, reason):
    assert reason in scripts.refusal(job_of(tmp_path, parts), "foreach-update")


@pytest.mark.parametrize(
    ("style", "zero"),
    [
        ("plain", "optimizer.zero_grad(set_to_none=False)"),
        ("crlf", "model.zero_grad(False)"),
        ("tabs", "optimizer.zero_grad(\n    set_to_none=False,\n)"),
    ],
)
def test_gradients_are_set_to_none(tmp_path, style, zero):
    diff, _ = apply_and_compare(job_of(tmp_path, {"zero": zero}, style), tmp_path, "set-to-none")
    assert "True" in diff


@pytest.mark.parametrize(
    ("parts", "reason"),
    [
        (TWO_HEADS, "no gradient in some steps"),
        ({"after": "if step > 9: print(model[0].bias.grad.norm())"}, "uses `.grad`"),
        ({"after": "if step > 9: model[0].requires_grad_(False)"}, "may freeze"),
    ],
)
def test_gradients_stay_zero_where_none_would_train_otherwise(tmp_path, parts, reason):
    job = job_of(tmp_path, parts | {"zero": "optimizer.zero_grad(set_to_none=False)"})
    assert reason in scripts.refusal(job, "set-to-none")


@pytest.mark.parametrize("gpu", [None, scripts.GPU])
def test_on_a_gpu_a_fused_optimizer_is_tried_whatever_the_plan_says(tmp_path, gpu):
    edit = offers_for(job_of(tmp_path, gpu=gpu)).edits["fused-optimizer"]
    assert edit.is_worth_a_guess == bool(gpu)


def test_a_script_that_has_all_this_is_offered_none_of_it(tmp_path):
    offers = offers_for(
        job_of(tmp_path, {"optimizer": "optim.SGD(model.parameters(), fused=True)"})
    )
    named = {*offers.edits, *(each.name for each in offers.refusals)}
    assert not named & {"fused-optimizer", "foreach-update", "set-to-none"}
