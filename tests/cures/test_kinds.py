"""Each kind of cure, on a small script that Dynamo really compiles, in this process."""

import hashlib
import itertools
import textwrap
from dataclasses import replace

import pytest
import torch

from compiletui.profiling.capture.recorder.recorder import as_saved
from compiletui.profiling.patching.job import ScriptJob
from compiletui.profiling.patching.moves import cures
from compiletui.profiling.patching.offers import offers_for
from compiletui.profiling.records.measurements import Outcome
from compiletui.profiling.records.patches.code import CodeFacts
from compiletui.profiling.tuning.cures.evidence import CureEvidence
from compiletui.profiling.tuning.cures.search import CureSearch, CureTrial
from tests.patching import scripts
from tests.recorders import shared_recorder

SCRIPT = """\
import copy
import logging
import torch
from torch import nn

log = logging.getLogger("cures")


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.calls = nn.Linear(4, 4), 0
        {made}

    def forward(self, x):
{body}
        return x


fast = torch.compile(Net(), backend="eager")
with torch.no_grad():
    results = [fast(torch.randn({rows}, 4) * (step % 2 * 9 + 1)) for step in range(5)]
"""
SETTINGS = {
    "capture_scalar_outputs": False,
    "capture_dynamic_output_shape_ops": False,
    "force_parameter_static_shapes": True,
    "recompile_limit": 3,
}
"""Those that a cure may change, and that must be put back after it."""


@pytest.fixture(scope="module")
def log():
    return shared_recorder().compile_log


@pytest.fixture
def search(tmp_path, log):
    """Returns the outcome of each cure that was tried, by its title."""

    def run(content):
        path.write_bytes(content)
        torch.compiler.reset()
        log.forget()
        with (
            torch._dynamo.config.patch(SETTINGS | {"reorderable_logging_functions": set()}),
            torch.compiler.config.patch(dynamic_sources=""),
        ):
            results = scripts.run(path)["results"]
        events = [own_stack(as_saved(event)) for event in log.events()]
        return results, tuple(events)

    def own_stack(event):
        """The tests' own files are on the stack too."""
        frames = itertools.dropwhile(lambda frame: frame.file != str(path), event.stack)
        return replace(event, stack=tuple(frames))

    def search(text):
        original = textwrap.dedent(text).encode()
        expected, events = run(original)
        files = {str(path): hashlib.sha256(original).hexdigest()}
        facts = CodeFacts(1, files, str(path), {}, (), (), (), {})
        offers = offers_for(ScriptJob(facts, compiles_itself=True, compile_events=events), cures)
        assert not offers.refusals

        def trial(edits):
            patch = offers.patch(tuple(edit.name for edit in edits))
            try:
                results, after = run(patch.files[0].content)
            except Exception as error:
                return CureTrial(Outcome.SKIPPED, str(error))
            pairs = zip(results, expected, strict=True)
            is_same = all(torch.allclose(*pair, atol=1e-6) for pair in pairs)
            check = Outcome.PASSED if is_same else Outcome.FAILED
            return CureTrial(check, "", CureEvidence(events, after, patch))

        found = CureSearch(events, list(offers.edits.values()), trial)
        found.run()
        return {edit.title: verdict.outcome.value for edit, verdict in found.verdicts.items()}

    path = tmp_path / "train.py"
    yield search
    torch.compiler.reset()


def script(body, made="", rows="3"):
    return SCRIPT.format(body=textwrap.indent(body, " " * 8), made=made, rows=rows)


CURED = {
    "where": ("if x.abs().max() > 5:\n    x = x.clamp(-5, 5)", "`torch.where`"),
    "returns": ("if x.std().item() > 3 or x.isnan().any():\n    return x / 2", "`torch.where`"),
    "inline": ("x = x * (0.5 if x.std() > 3 else 1.0)", "`torch.where`"),
    "may divide by zero": ("if x.std() > 3:\n    x = x / x.std()", "`torch.cond`"),
    "raise": ("if not x.isfinite().all():\n    raise ValueError('bad')", "`torch._assert_async`"),
    "item": ("x = x * x.max().item()", "`capture_scalar_outputs = True`"),
    "mask": ("x = x + x[x > 0].sum()", "`capture_dynamic_output_shape_ops = True`"),
    "print": ("print('sum', x.sum())", "`reorderable_logging_functions`"),
    "deepcopy": ("x = x + copy.deepcopy(x)", "`clone()` of the tensor"),
    "while": (
        "t = torch.tensor(1.0)\nwhile t > 0.05:\n    x = x * t\n    t = t - 0.25",
        "`for` over `range(4)`",
    ),
    "counter": ("self.calls += 1\nx = x * self.calls", "`self.calls` in dynamic_sources"),
}


@pytest.mark.parametrize(("body", "title"), CURED.values(), ids=CURED)
def test_the_first_cure_passes(search, body, title):
    assert search(script(body)) == {title: "passed"}


def test_a_branch_that_stores_a_tensor_keeps_the_old_one_if_it_is_not_taken(search):
    body = 'x = x + self.kept["top"]\nif x.max() > 5:\n    self.kept["top"] = x.mean(0)'
    made = 'self.kept = {"top": torch.zeros(4)}'
    assert search(script(body, made)) == {"`torch.where`": "passed"}


def test_a_size_is_made_dynamic(search):
    assert search(script("x = x * 2", rows="step + 5")) == {"`x` in dynamic_sources": "passed"}


def test_a_log_that_is_moved_out_loses_no_message(search, caplog):
    body = "x = x + 1\nlog.warning('%s has %.2f', 'x', x.sum().detach())"
    assert search(script(body)) == {"logging after the graph": "passed"}
    messages = [record.getMessage() for record in caplog.records if record.name == "cures"]
    assert len(messages) == 10
    assert messages[:5] == messages[5:]


def test_a_position_in_a_cache_needs_its_second_cure(search):
    body = "self.kept[:, self.calls] = x\nself.calls += 1\nx = self.kept[:, : self.calls].sum(1)"
    assert search(script(body, made="self.kept = torch.zeros(3, 9, 4)")) == {
        "`self.calls` in dynamic_sources": "remains",
        "`self.calls` dynamic, with `narrow`": "passed",
    }


def test_no_cure_passes_for_a_counter_that_picks_from_a_list(search):
    outcomes = search(script("self.calls += 1\nx = x[: [1, 2, 3, 1, 2, 3][self.calls]]"))
    assert outcomes
    assert "passed" not in outcomes.values()


def test_a_loop_that_depends_on_the_data_is_left_alone(search):
    assert search(script("t = x.abs().max()\nwhile t > 0.5:\n    t = t / 2")) == {}


def test_a_mask_is_said_not_to_be_causal(search):
    made = "self.layer = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 1, 4, 0.0), 1)"
    body = "x = self.layer(x, mask=nn.Transformer.generate_square_subsequent_mask(3))"
    assert search(script(body, made)) == {"`is_causal=False`": "passed"}


def test_parameters_of_many_shapes_share_a_graph(search):
    text = """
        import torch

        halve = torch.compile(lambda p: p / 2, backend="eager")
        results = [halve(torch.nn.Parameter(torch.randn(size))) for size in range(2, 7)]
    """
    assert search(text) == {"`force_parameter_static_shapes = False`": "passed"}


def test_a_schedule_of_betas_is_kept_in_tensors(search):
    text = """
        import torch

        weight = torch.nn.Parameter(torch.randn(3))
        opt = torch.optim.AdamW([weight], lr=torch.tensor(1e-3))
        schedule = torch.optim.lr_scheduler.OneCycleLR(opt, 1e-2, total_steps=20)
        update = torch.compile(opt.step, backend="aot_eager")
        for step in range(3):
            weight.grad = torch.randn(3)
            update()
            schedule.step()
        results = [weight]
    """
    assert search(text) == {"`betas` in tensors": "passed"}


def test_a_language_model_is_given_its_loss_type(search):
    pytest.importorskip("transformers")
    text = """
        import torch
        from transformers import GPT2Config, GPT2LMHeadModel

        model = GPT2LMHeadModel(GPT2Config(vocab_size=9, n_embd=4, n_layer=0, n_head=1))
        tokens = torch.randint(9, (1, 4))
        results = [torch.compile(model, backend="eager")(tokens, labels=tokens).loss]
    """
    assert search(text)['`loss_type = "ForCausalLM"`'] == "passed"
