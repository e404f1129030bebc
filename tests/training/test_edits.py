"""Each kind of edit, through the real hooks and the real judge."""

import subprocess
from pathlib import Path

import pytest
import torch

from compiletui.profiling.records import codec
from compiletui.profiling.records.versions.training import TrainingCheck
from tests.support import line_of

HERE = Path(__file__).parent
JOB = HERE / "job.py"
FORKING = (HERE / "forking.py").read_text()


@pytest.fixture
def check(warm_python, tmp_path):
    def check(both, edit, removed="", steps=5, allow=()):
        versions = f"{both} {removed}", f"{both} {edit}"
        arguments = JOB, tmp_path, *versions, str(steps), *allow
        subprocess.run([warm_python.path, "-c", FORKING, *arguments], check=True)
        return codec.decode(TrainingCheck, (tmp_path / "check.json").read_bytes())

    return check


@pytest.mark.parametrize(
    ("both", "edit"),
    [
        ("", "fused wrapped two-optimizers"),
        ("", "accumulates log-probabilities"),
        ("compiled-loss", "accumulates"),
        ("", "by-hand"),
        ("", "closure"),
        ("", "cudnn-benchmark"),
        ("", "compiled"),
        ("", "compiled-in-place"),
        ("by-hand", "compiled-loss"),
        ("clips", "graph"),
        ("by-hand", "graph"),
        ("inference", "wrapped"),
    ],
)
def test_a_harmless_edit_passes_with_nothing_changed(check, both, edit):
    found = check(both, edit)
    assert (found.outcome, found.steps, found.method) == ("passed", 5, None), found.reason
    assert found.attempts == 1
    assert found.tensors >= 5
    assert found.trains == (both != "inference")


def test_the_losses_are_those_that_an_unseeded_script_prints_and_no_control_is_run(check, tmp_path):
    found = check("dropout augments", "wrapped")
    printed = list(map(float, (tmp_path / "printed").read_text().split()))
    assert [step.before_loss for step in found.trajectory] == printed[:5]
    assert [step.after_loss for step in found.trajectory] == printed[:5]
    assert (tmp_path / "launches").read_text().split() == ["before", "after"]


@pytest.mark.parametrize(
    ("both", "edit", "words"),
    [
        ("augments", "workers", "other random numbers"),
        ("dropout", "transposed", "dropout replaced by scaling"),
        ("", "other-draws", "drawn again"),
        ("zero-head augments", "workers", "other random numbers"),
        ("zero-head dropout", "other-masks", "dropout replaced by scaling"),
    ],
)
def test_other_random_numbers_pass_and_it_says_how(check, both, edit, words):
    found = check(both, edit)
    assert (found.outcome, found.steps) == ("passed", 5), found.reason
    assert words in found.method


@pytest.mark.parametrize(
    ("both", "edit", "removed", "step", "difference", "words"),
    [
        ("", "", "clips", 1, "gradient", "times as large"),
        ("", "", "decays", 1, "hyperparameter", "the weight decay is 0, and was 0.01"),
        ("", "", "schedule", 2, "hyperparameter", "the learning rate is 0.1, and was 0.09999"),
        ("", "no-zero-grad", "", 2, "gradient", "4 of 4 gradients differ"),
        ("clips", "sum", "", 1, "loss", "the loss is"),
        ("", "shifted", "", 1, "inputs", "the loader's batch[1] holds other values"),
        ("clips", "detached", "", 1, "gradient", "the gradient of first.bias is zero"),
        ("dropout", "recomputes-dropout", "", 1, "gradient", "the gradient of first"),
        ("zero-head augments", "workers", "clips", 1, "gradient", "times as large"),
        ("zero-head dropout", "other-masks", "clips", 1, "gradient", "times as large"),
        ("dropout", "eval", "", 1, "output", "Net runs in eval mode"),
        ("augments", "workers", "dropout", 1, "output", "the output of last"),
        ("by-hand", "faster", "", 1, "weights", "1.1 times as large"),
        ("average", "stale", "", 1, "weights", "the update of"),
        ("", "other-init", "", 1, "weights", "first.weight starts from other values"),
        ("", "wider", "", 1, "weights", "208 more weights"),
        ("", "short", "", 5, "weights", "after makes only 4 updates"),
        ("schedule", "graph", "", 4, "hyperparameter", "the learning rate is"),
        ("", "graph stale-batch", "", 4, "inputs", "input[0] of Net"),
        ("inference", "silu", "", 1, "output", "the output of act"),
    ],
)
def test_a_harmful_edit_fails_with_its_first_difference(
    check, both, edit, removed, step, difference, words
):
    found = check(both, edit, removed)
    assert (found.outcome, found.first_step, found.first_difference) == ("failed", step, difference)
    assert words in found.reason


@pytest.mark.parametrize(
    "both", ["accumulates", "accumulates reentrant", "accumulates zero-head", "zero-head"]
)
def test_checkpointing_must_recompute_dropout_with_the_same_masks(check, both):
    """In these jobs an output differs too, as it would for harmless other masks."""
    harmed = check(f"dropout {both}", "recomputes-dropout")
    assert (harmed.outcome, "preserve_rng_state=True" in harmed.advice) == ("failed", True)
    sound = check(f"dropout {both}", "recomputes-dropout same-masks other-masks")
    assert sound.outcome == "passed", sound.reason


def test_a_counter_that_a_compiled_model_updates_in_place_fails_where_torch_gets_it_wrong(check):
    """Torch 2.14's backward pass computes the factor again, from the updated counter."""

    class Counting(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.calls = torch.zeros(())

        def forward(self, x):
            self.calls += 1
            return x.exp() * (self.calls / 10 + 0.5).clamp(max=1.0)

    x = torch.zeros(2, requires_grad=True)
    torch.compile(Counting(), backend="aot_eager")(x).sum().backward()
    is_sound = x.grad[0].item() == pytest.approx(0.6)
    found = check("counts-in-place", "aot-eager")
    expected = ("passed", None) if is_sound else ("failed", "gradient")
    assert (found.outcome, found.first_difference) == expected, found.reason


def test_a_difference_has_its_module_and_line(check):
    found = check("", "silu")
    assert (found.module, found.file) == ("act", str(JOB))
    assert found.line == line_of(JOB, "self.act(self.first(x))")


def test_clipping_that_only_one_version_has_is_named(check):
    assert "only after has clip_grad_norm_(0.05)" in check("", "clips").advice
    assert check("clips", "detached").advice is None


def test_lower_precision_passes_only_if_it_is_allowed(check):
    refused = check("", "bfloat16", allow=["tf32"])
    assert (refused.outcome, refused.first_difference) == ("failed", "output")
    assert "--allow bfloat16" in refused.advice
    assert check("", "bfloat16", allow=["bfloat16"]).outcome == "passed"
    assert check("", "bfloat16", "clips", allow=["bfloat16"]).outcome == "failed"


@pytest.mark.parametrize("optimizer", ["", "fused"])
def test_a_scaler_that_overflows_at_first_is_no_difference(check, optimizer):
    found = check(optimizer, "float16", allow=["float16"])
    assert (found.outcome, found.steps) == ("passed", 5), found.reason
    losses = [(step.before_loss, step.after_loss) for step in found.trajectory]
    assert all(after == pytest.approx(before, rel=0.01) for before, after in losses)


@pytest.mark.parametrize(
    ("both", "edit", "removed", "words"),
    [
        ("unseeded", "fused", "", "does not repeat itself: input[0] of Net"),
        ("", "", "late-schedule", "only before has StepLR(step_size=1000, gamma=0.1)"),
        ("", "", "loose-clip", "only before has clip_grad_norm_(1000), which had no effect"),
        ("", "other-eps", "", "LayerNorm's eps is 1e-06, and was 1e-05"),
        ("", "fewer-draws", "noise", "could not be made to draw the same"),
        ("zero-head", "fewer-draws", "noise", "could not be made to draw the same"),
    ],
)
def test_what_cannot_be_known_is_skipped_with_its_cause(check, both, edit, removed, words):
    found = check(both, edit, removed)
    assert found.outcome == "skipped"
    assert words in found.reason


@pytest.mark.parametrize("setup", ["init-from-outputs", "init-from-gradients"])
def test_a_job_that_runs_its_model_to_initialize_weights_is_compared_from_there(check, setup):
    sound = check(f"{setup} chaotic", "accumulates", steps=24)
    assert (sound.outcome, sound.steps) == ("passed", 24), sound.reason
    harmed = check(setup, "clips")
    assert (harmed.outcome, harmed.first_difference) == ("failed", "gradient"), harmed.reason
    assert all("before the optimizer is made" in each.method for each in (sound, harmed))


def test_a_chaotic_job_is_compared_from_the_same_weights_in_every_step(check):
    found = check("chaotic", "accumulates", steps=24)
    assert (found.outcome, found.steps) == ("passed", 24), found.reason
    assert "each update was undone" in found.method


@pytest.mark.parametrize("both", ["", "compiled-loss"])
def test_a_job_that_its_own_half_precision_swamps_is_compared_in_float32(check, both):
    found = check(f"rough bfloat16 {both}", "accumulates log-probabilities")
    assert (found.outcome, found.steps) == ("passed", 5), found.reason
    assert "without autocast and TF32" in found.method
    assert found.attempts == 2


@pytest.mark.parametrize(("edit", "step"), [("detached", 1), ("stale-weights", 2)])
def test_a_fault_that_half_precision_hides_shows_in_float32(check, edit, step):
    found = check("rough bfloat16", edit)
    assert (found.outcome, found.first_step) == ("failed", step), found.reason


def test_float32_does_not_hide_a_loss_that_only_half_precision_makes_infinite(check):
    found = check("rough bfloat16", "accumulates overflows-in-half")
    assert found.outcome == "skipped"
    assert "NaN or infinite in step 4" in found.reason


def test_a_swamped_job_that_cannot_run_in_float32_is_skipped(check):
    found = check("rough bfloat16 needs-half", "accumulates log-probabilities")
    assert found.outcome == "skipped"
    assert "one rounding error changes the job's own results" in found.reason
