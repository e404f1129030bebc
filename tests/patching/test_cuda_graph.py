"""A script whose step is replayed as a graph trains as it did, or the move says why it cannot."""

import subprocess
import textwrap
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
import torch

from compiletui.profiling.capture.targets.script.code.tracer import CodeTracer
from compiletui.profiling.patching.moves.graph.cuda_graph import propose
from compiletui.profiling.patching.offers import offers_for
from compiletui.profiling.patching.patch import Patch
from compiletui.profiling.records import codec
from compiletui.profiling.records.versions.training import TrainingCheck
from tests.patching import scripts
from tests.training import cpu_graph

pytestmark = pytest.mark.filterwarnings("ignore:Converting a tensor with requires_grad")

START = """
import os, random, sys
import torch
from torch import nn

device = "cuda" if "--cuda" in sys.argv else "cpu"
log, sizes = [], [4] * 8 + [3]
batches = [(torch.randn(n, 6).to(device), torch.randint(3, (n,)).to(device)) for n in sizes]

class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(6, 5, bias=False), nn.BatchNorm1d(5), nn.Dropout(0.1))
        self.head, self.ramp, self.gain = nn.Linear(5, 3), None, 1.0

    def forward(self, x):
        if self.ramp is None or len(self.ramp) != len(x):
            self.ramp = torch.linspace(1, 2, len(x))[:, None].to(x.device)
        # FORWARD
        return self.head(self.body(x).relu() * self.ramp * self.gain)

def evaluate(model):
    model.eval()
    with torch.no_grad():
        log.append(model(batches[0][0][:2]).sum().item())
    model.train()

model, criterion = Net().to(device), nn.CrossEntropyLoss()
"""

BY_HAND = """
lr, rnn, use_rnn = 0.2, nn.GRUCell(6, 6).to(device), "--rnn" in sys.argv

def train():
    if use_rnn:
        hidden = torch.zeros(4, 6, device=device)
    for i, (x, y) in enumerate(batches):
        model.zero_grad()
        if use_rnn:
            hidden = rnn(x, hidden[: len(x)].detach())
            output = model(hidden)
        else:
            output = model(x)
        loss = criterion(output, y)
        loss.backward()
        if i == 6:
            log.append(model.head.bias.grad.sum().item())
        nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        for p in model.parameters():
            p.data.add_(p.grad, alpha=-lr)
        log.append(loss.item() + model.head.weight.grad.norm().item())
        step_ended()

for epoch in range(3):
    train()
    evaluate(model)
    torch.save(model.state_dict(), __file__ + ".pt")
    lr /= 4
"""

METRICS = """
class Meter:
    def __init__(self):
        self.sum = 0

    def update(self, value):
        self.sum += value

def accuracy(output, target):
    with torch.no_grad():
        return (output.argmax(1) == target).float().mean()

optimizer = torch.optim.SGD(model.parameters(), 0.1, momentum=0.9, weight_decay=0.01)
scheduler, meter = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5), Meter()
for epoch in range(3):
    for x, y in batches[:8]:
        output = model(x.to(device))
        loss = criterion(output, y.to(device))

        # Measure.
        top1 = accuracy(output, y.to(device))
        meter.update(top1)
        log.append(loss.item())

        optimizer.zero_grad(set_to_none=False)
        loss.backward()
        optimizer.step()
        step_ended()
    log.append(float(meter.sum))
    scheduler.step()
"""

METHOD = """
class Learner:
    def __init__(self):
        self.model, self.smoothing = model, 0.0
        self.optimizer = torch.optim.AdamW(model.parameters(), 0.01)
        self.scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(self.optimizer, 60)

    def loss(self, batch):
        output = self.model(batch["x"])
        return nn.functional.cross_entropy(output, batch["y"], label_smoothing=self.smoothing)

    def learn(self, batch):
        loss = self.loss(batch)
        loss.backward()
        self.optimizer.step()
        self.scheduler.step()
        self.optimizer.zero_grad()
        return loss.detach()

learner, losses = Learner(), []
parts = [model, learner.optimizer, learner.scheduler]
if "--resume" in sys.argv:
    for part, saved in zip(parts, torch.load(__file__ + ".pt")):
        part.load_state_dict(saved)
for epoch in range(3):
    for x, y in batches:
        losses.append(learner.learn({"x": x, "y": y}))
        step_ended()
    evaluate(model)
    learner.smoothing += 0.1
log += [loss.item() for loss in losses]
torch.save([part.state_dict() for part in parts], __file__ + ".pt")
"""

CHANGES = """
import copy
optimizer, noise = torch.optim.RMSprop(model.parameters(), 0.01), 0.0
x, y = batches[0]

def noisy(x):
    return x + noise * torch.randn_like(x)

for step in range(48):
    optimizer.zero_grad()
    loss = criterion(model(noisy(x)), y)
    loss.backward()
    optimizer.step()
    log.append(loss.item())
    step_ended()
    if step == 5:
        saved = copy.deepcopy(optimizer.state_dict())
        model.gain = 2.0
    if step == 11:
        optimizer.load_state_dict(saved)
    if step == 17:
        model.head.bias.requires_grad_(False)
    if step == 23:
        model.head.weight.data = model.head.weight.data.clone()
    if step == 29:
        noise = 0.5
    if step == 35:
        model.body[1].eval()
    if step == 41:
        x = x * 2
"""

RECURRENT = """
rnn = nn.LSTMCell(6, 6).to(device)
optimizer = torch.optim.Adam([*model.parameters(), *rnn.parameters()], 0.01, fused=True)
scaler = torch.amp.GradScaler(device, init_scale=4.0, growth_interval=5)
for epoch in range(2):
    state = None
    for x, y in batches[:8]:
        optimizer.zero_grad()
        x = x * 2
        state = rnn(x, state)
        with torch.autocast(device, torch.bfloat16):
            loss = criterion(model(state[0]), y)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        state = tuple(each.detach() for each in state)
        log.append(loss.item())
        step_ended()
log.append(scaler.get_scale())
"""

ATTRIBUTES = """
class Trainer:
    def run(self):
        self.optimizer = torch.optim.SGD(model.parameters(), 0.1)
        for x, y in batches[:8]:
            self.scores = model(x)
            with torch.enable_grad():
                self.loss, self.top = criterion(self.scores, y), self.scores.argmax(1)
            model.zero_grad()
            self.loss.backward()
            self.optimizer.step()
            report(self)
            step_ended()

def report(trainer):
    log.append(trainer.loss.item() + trainer.top.sum().item())

Trainer().run()
"""

GAN = """
maker = nn.Linear(2, 6, bias=False).to(device)
optimizer = torch.optim.Adam(model.parameters(), 0.01)
maker_optimizer = torch.optim.Adam(maker.parameters(), 0.01)
for epoch in range(2):
    for x, _ in batches:
        model.zero_grad()
        size = x.size(0)
        label = torch.full((size,), 1, device=device)
        output = model(x)
        loss = criterion(output, label)
        loss.backward()
        on_real = output.mean().item()
        real_loss = loss.item()
        fake = maker(torch.randn(size, 2, device=device))
        label.fill_(0)
        output = model(fake.detach())
        loss.detach().zero_()
        loss = criterion(output, label)
        loss.backward()
        optimizer.step()
        maker.zero_grad()
        label.fill_(1)
        criterion(model(fake), label).backward()
        maker_optimizer.step()
        log.append(round(on_real + real_loss, 6) + label.sum().item())
        step_ended()
"""

NOISE = """
import numpy as np
np.random.seed(0)
optimizer = torch.optim.SGD(model.parameters(), 0.1)
for i, (x, y) in enumerate(batches):
    optimizer.zero_grad()
    output = model(x)
    z = torch.tensor(np.random.rand(x.size(0), 6), dtype=x.dtype).to(device)
    output = output + model(z)
    z = torch.tensor(
        np.random.rand(x.shape[0], 6) * i, dtype=torch.float32
    ).to(x.device)
    loss = criterion(output + model(z), y)
    loss.backward()
    optimizer.step()
    log.append(z.sum().item())
    step_ended()
"""

PLAIN = """
optimizer, seen = torch.optim.SGD(model.parameters(), 0.1), []
# SETUP
for i, (x, y) in enumerate(batches):
    optimizer.zero_grad()
    output = model(x)
    # MIDDLE
    loss = criterion(output, y)
    loss.backward()
    optimizer.step()
    # END
    step_ended()
"""

# Each with its replays: all the steps but those after a change, and those of another shape.
JOBS = {
    "by hand": (BY_HAND, 12),
    "metrics": (METRICS, 17),
    "method": (METHOD, 15),
    "changes": (CHANGES, 30),
    "recurrent": (RECURRENT, 10),
    "attributes": (ATTRIBUTES, 5),
    "gan": (GAN, 10),
    "noise": (NOISE, 5),
}


def offer(path, **known):
    (found,) = propose(scripts.job_of(path, gpu=scripts.GPU, **known))
    return found


def patch(path):
    edit = offer(path)
    assert hasattr(edit, "rewrite"), edit.reason
    (content,) = Patch.of([edit]).contents.values()
    return content


def run_graphed(path, content, *arguments):
    """Returns the script's globals, and how often a graph was replayed."""
    path.write_bytes(cpu_graph.for_the_cpu(content))
    kind = cpu_graph.CpuGraph
    with (
        cpu_graph.standing_in(),
        mock.patch.object(torch.cuda, "CUDAGraph", kind),
        mock.patch.object(kind, "replay", autospec=True, side_effect=kind.replay) as replay,
    ):
        return scripts.run(path, arguments=arguments), replay.call_count


def assert_same(found, expected, tolerance=1e-4):
    close = {"rtol": tolerance, "atol": tolerance}
    torch.testing.assert_close(found["log"], expected["log"], **close)
    torch.testing.assert_close(found["model"].state_dict(), expected["model"].state_dict(), **close)


@pytest.mark.parametrize("name", JOBS)
def test_a_patched_script_trains_as_it_did(tmp_path, name):
    rest, replays = JOBS[name]
    path = scripts.write(tmp_path, START + rest)
    expected, content = scripts.run(path), patch(path)
    found, count = run_graphed(path, content)
    assert_same(found, expected)
    assert count == replays
    path.write_bytes(content)
    assert_same(scripts.run(path), expected, tolerance=0)


@pytest.mark.gpu
@pytest.mark.parametrize("name", JOBS)
def test_a_patched_script_trains_as_it_did_on_a_gpu(tmp_path, name):
    rest, replays = JOBS[name]
    path = scripts.write(tmp_path, START + rest)
    expected = scripts.run(path, arguments=["--cuda"])
    path.write_bytes(patch(path))
    kind = torch.cuda.CUDAGraph
    with mock.patch.object(kind, "replay", autospec=True, side_effect=kind.replay) as replay:
        assert_same(scripts.run(path, arguments=["--cuda"]), expected, tolerance=2e-3)
    assert replay.call_count == replays


@pytest.mark.filterwarnings("ignore:.*CUDA is not available")
@pytest.mark.parametrize("others", [("autocast:float16", "fused-optimizer"), ("compile:model",)])
def test_it_takes_in_what_other_edits_have_made_of_the_step(tmp_path, others):
    path = scripts.write(tmp_path, START + METHOD)
    expected, job = scripts.run(path), scripts.job_of(path, gpu=scripts.GPU, allow=("float16",))
    scripts.apply(job, "cuda-graph", *others)
    with mock.patch.object(torch.cuda, "device_count", return_value=0):
        found, replays = run_graphed(path, path.read_bytes())
    assert_same(found, expected)
    assert replays == JOBS["method"][1]


def test_a_number_that_another_edit_keeps_on_the_gpu_is_not_read_after_the_graph(tmp_path):
    rest = GAN.replace(
        "log.append(round(on_real + real_loss, 6)",
        "total += on_real\n        log.append(round(real_loss, 6)",
    )
    path = scripts.write(tmp_path, START + "total = 0.0" + rest + "log.append(float(total))")
    expected = scripts.run(path)
    diff = scripts.apply(scripts.job_of(path, gpu=scripts.GPU), "cuda-graph")
    assert "on_real = output.mean().detach().double()" in diff
    assert "on_real.item()" not in diff
    assert "real_loss = real_loss.item()" in diff
    found, replays = run_graphed(path, path.read_bytes())
    assert_same(found, expected)
    assert replays == JOBS["gan"][1]


def with_copies_from_the_host(job):
    """As a GPU's job would show each call of `to`."""
    calls = [
        replace(call, receiver=replace(call.receiver, device="cpu"))
        if call.callee == "Tensor.to"
        else call
        for call in job.facts.calls
    ]
    return replace(job, facts=replace(job.facts, calls=tuple(calls)))


@pytest.mark.parametrize(
    ("old", "new", "style"),
    [
        ("torch.ones(len(x), 6).to(x.device)", "torch.ones(len(x), 6, device=x.device)", "plain"),
        ("(torch.arange(6).to(device=x.device))", "(torch.arange(6, device=x.device))", "crlf"),
        (
            "torch.full((6,), 2, dtype=x.dtype).to(x.device)",
            "torch.full((6,), 2, dtype=x.dtype, device=x.device)",
            "tabs",
        ),
    ],
)
def test_a_constant_that_a_model_copies_is_made_on_the_gpu(tmp_path, old, new, style):
    path = scripts.write(tmp_path, changed({"FORWARD": f"x = x * {old}"}), style)
    expected = scripts.run(path)
    job = with_copies_from_the_host(scripts.job_of(path, gpu=scripts.GPU))
    assert f"x = x * {new}" in scripts.apply(job, "cuda-graph", "pinned-copies")
    found, replays = run_graphed(path, path.read_bytes())
    assert_same(found, expected)
    assert replays == 5


@pytest.mark.parametrize(
    "made",
    [
        "torch.rand(6).to(x.device)",
        "torch.arange(0, 0.6, 0.1).to(x.device)",
        "torch.ones(6, requires_grad=True).to(x.device)",
        "torch.ones(6).to(x.device, dtype=torch.half)",
    ],
)
def test_a_tensor_that_would_differ_on_the_gpu_is_still_copied(tmp_path, made):
    path = scripts.write(tmp_path, changed({"FORWARD": f"x = x * {made}"}))
    job = with_copies_from_the_host(scripts.job_of(path, gpu=scripts.GPU))
    assert "constants-on-gpu" not in offers_for(job).edits
    assert "a tensor that is on the CPU" in scripts.refusal(job, "cuda-graph")


def test_an_attribute_that_carries_over_from_the_last_step_is_refused(tmp_path):
    rest = ATTRIBUTES.replace("model(x)", "model(x) + self.scores.detach()")
    rest = rest.replace("class Trainer:", "class Trainer:\n    scores = torch.zeros(4, 3)")
    assert "needs another `self.scores`" in offer(scripts.write(tmp_path, START + rest)).reason


def test_its_imports_join_those_of_the_standard_library(tmp_path):
    start = START.replace("import os, random, sys\n", "import argparse\nimport sys\n\n")
    opening = b"import argparse\nimport itertools\nimport sys\nimport warnings\n\nimport torch\n"
    assert patch(scripts.write(tmp_path, start + PLAIN)).startswith(opening)


def test_inference_keeps_each_batchs_own_result(tmp_path):
    rest = """
model.eval()
with torch.inference_mode():
    for x, _ in batches:
        scores = model(x)
        log.append(scores)
        step_ended()
"""
    path = scripts.write(tmp_path, START + rest)
    expected = scripts.run(path)
    (content,) = Patch.of([offer(path, trains=False)]).contents.values()
    found, replays = run_graphed(path, content)
    assert_same(found, expected)
    assert replays == 5


def test_a_branch_that_was_not_watched_runs_eagerly(tmp_path):
    path = scripts.write(tmp_path, START + BY_HAND)
    expected, content = scripts.run(path, arguments=["--rnn"]), patch(path)
    assert b"when=not use_rnn and not i == 6" in content
    found, replays = run_graphed(path, content, "--rnn")
    assert_same(found, expected, tolerance=0)
    assert replays == 0


def test_each_version_resumes_from_the_others_checkpoint(tmp_path):
    path = scripts.write(tmp_path, START + METHOD)
    original, content, checkpoint = path.read_bytes(), patch(path), tmp_path / "train.py.pt"
    scripts.run(path)
    plain, groups = checkpoint.read_bytes(), torch.load(checkpoint)[1]["param_groups"]
    expected = scripts.run(path, arguments=["--resume"])
    checkpoint.write_bytes(plain)
    found, replays = run_graphed(path, content, "--resume")
    assert_same(found, expected)
    assert replays
    run_graphed(path, content)
    assert repr(torch.load(checkpoint)[1]["param_groups"]) == repr(groups)
    path.write_bytes(original)
    assert_same(scripts.run(path, arguments=["--resume"]), expected)


@pytest.mark.parametrize("style", scripts.STYLES)
def test_metrics_follow_the_graph_in_the_files_own_style(tmp_path, style):
    content = patch(scripts.write(tmp_path, START + METRICS, style)).decode()
    expected = """
            optimizer.step()
            return loss, top1

        loss, top1 = graphed(
            whole_step,
            inputs=[x.to(device), y.to(device)],
            state=[model, criterion, optimizer],
        )
        meter.update(top1)
        log.append(loss.item())
        step_ended()"""
    assert scripts.STYLES[style](expected) in content
    assert scripts.STYLES[style](content.replace("\r", "").replace("\t", "    ")) == content


@pytest.mark.parametrize(
    ("changes", "reason"),
    [
        ({"FORWARD": "log.append(1)"}, "train.py:18 calls `log.append`"),
        ({"FORWARD": "self.last = x"}, "train.py:18 sets `self.last`"),
        ({"FORWARD": "global steps; steps = 1"}, "train.py:18 sets `steps`"),
        ({"FORWARD": "x = x * random.random()"}, "train.py:18 draws a random number in Python"),
        ({"FORWARD": "if self.gain > 1:\n    print(x)"}, "train.py:19 prints"),
        ({"FORWARD": "if x.sum() > 0:\n    x = -x"}, "to decide by a tensor's value"),
        ({"FORWARD": "x = x + torch.tensor(1.0, device=device)"}, "from values on the host"),
        ({"FORWARD": "os.getcwd()"}, "calls `os.getcwd`"),
        ({"FORWARD": "y.sum()"}, "reads the step's own `y` from outside"),
        ({"MIDDLE": "output = output / output.max().item()"}, "waits for the GPU in `item()`"),
        ({"MIDDLE": "top = output.max().item()\noutput = output / top"}, "uses `top`"),
        ({"MIDDLE": "top = 2 * output.max().item()\noutput = output * 2"}, "waits for the GPU"),
        ({"MIDDLE": "z = torch.tensor(output.size(1))\noutput = output * z"}, "on the host"),
        ({"MIDDLE": "z = y * random.random()\noutput = output * z[0]"}, "draws a random number"),
        ({"MIDDLE": "output = output * i"}, "uses `i`, a Python number that changes"),
        ({"MIDDLE": "seen.append(model.head.bias.sum())"}, "calls `seen.append`"),
        ({"MIDDLE": "if i > 100:\n    break"}, "may leave the step before its end"),
        ({"MIDDLE": "assert output.isfinite().all()"}, "may stop the step by a tensor's value"),
        (
            {"SETUP": "import numpy\nrows = numpy.arange(3)", "MIDDLE": "output = output[:, rows]"},
            "uses `rows`, a NumPy array",
        ),
        ({"MIDDLE": "y.clamp_(0, 2)"}, "changes `y` in place"),
        ({"END": "model.gain = i"}, "sets `model.gain` anew in each step"),
        (
            {
                "SETUP": "batches = [(x.repeat(1, i), y) for i, (x, y) in enumerate(batches, 1)]",
                "FORWARD": "x = x[:, :6]",
            },
            "changes its shape",
        ),
        ({"SETUP": "model.head.bias.register_hook(abs)"}, "registers a hook"),
        ({"SETUP": "optimizer = torch.optim.NAdam(model.parameters())"}, "NAdam may keep numbers"),
        (
            {
                "SETUP": "cycle = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1, 20)",
                "END": "cycle.step()",
            },
            "changes the momentum in each step",
        ),
        (
            {
                "SETUP": "import types\nmodel.config = types.SimpleNamespace(scale=1.0)",
                "FORWARD": "x = x * self.config.scale",
                "END": "if i == 7:\n    model.config.scale = 2.0",
            },
            "reads `self.config.scale`, which train.py:40 may change",
        ),
    ],
)
def test_what_a_replay_would_get_wrong_is_refused(tmp_path, changes, reason):
    found = offer(scripts.write(tmp_path, changed(changes)))
    assert not hasattr(found, "rewrite")
    assert reason in found.reason


def changed(changes):
    text = START + PLAIN
    for mark, code in changes.items():
        (line,) = (each for each in text.splitlines() if each.endswith(f"# {mark}"))
        text = text.replace(line, textwrap.indent(code, line.partition("#")[0]))
    return text


def test_gradients_that_are_summed_over_turns_of_the_loop_are_refused(tmp_path):
    text = changed({}).replace("    optimizer.zero_grad()\n", "").partition("    optimizer.step")[0]
    text += "    if i % 2:\n        optimizer.step(); optimizer.zero_grad(); step_ended()"
    assert "updates in only some turns" in offer(scripts.write(tmp_path, text)).reason


def test_a_rate_that_changes_in_each_step_needs_a_fused_sgd(tmp_path):
    text = changed({"END": 'optimizer.param_groups[0]["lr"] = 0.1 / (i + 1)'})
    edit = offer(scripts.write(tmp_path, text))
    assert "fused-optimizer" in edit.needs
    with pytest.raises(Exception, match="sets the learning rate in each step"):
        Patch.of([edit])
    path = scripts.write(
        tmp_path, text.replace("parameters(), 0.1", "parameters(), 0.1, fused=True")
    )
    expected = scripts.run(path)
    found, replays = run_graphed(path, patch(path))
    assert_same(found, expected)
    assert replays == 5


@pytest.mark.parametrize(
    ("base", "is_refused"),
    [
        ("transformers.distributed.mixin.DistributedMixin", False),
        ("torch.nn.parallel.distributed.DistributedDataParallel", True),
        ("torch.distributed.fsdp.FSDPModule", True),
    ],
)
def test_only_torchs_own_wrappers_make_a_model_distributed(tmp_path, base, is_refused):
    job = scripts.job_of(scripts.write(tmp_path, changed({})), gpu=scripts.GPU)

    def with_base(call):
        model = call.receiver and replace(call.receiver, classes=(*call.receiver.classes, base))
        return replace(call, receiver=model)

    facts = replace(job.facts, calls=tuple(map(with_base, job.facts.calls)))
    assert ("is distributed" in next(propose(replace(job, facts=facts))).reason) == is_refused


def test_several_ranks_a_full_gpu_and_the_cpus_generator_are_refused(tmp_path):
    path = scripts.write(tmp_path, changed({"FORWARD": "torch.rand(())"}))
    job = scripts.job_of(path, gpu=scripts.GPU)
    full = replace(job.facts, room=replace(job.facts.room, gpu_peak_bytes=50 * 2**30))
    assert "is distributed" in next(propose(replace(job, ranks=2))).reason
    assert "over half of the GPU's memory" in next(propose(replace(job, facts=full))).reason
    assert not list(propose(replace(job, gpu=None)))
    with mock.patch.object(scripts, "CodeTracer", return_value=CodeTracer("cuda")):
        assert "train.py:18 draws a random number on the CPU" in offer(path).reason


EITHER = """
import os, runpy
folder = os.path.dirname(__file__)
with runpy.run_path(folder + "/cpu_graph.py")["standing_in"]():
    runpy.run_path(f"{folder}/{os.environ['EDITS']}.py", {"step_ended": lambda: None})
"""


@pytest.mark.parametrize(
    ("rest", "draws_more"),
    [(BY_HAND, False), (METHOD, True)],
    ids=["by hand", "AdamW, aligned"],
)
def test_a_comparison_follows_a_graph_that_is_captured_again(
    warm_python, tmp_path, rest, draws_more
):
    text = START.replace("# FORWARD", "x = x + torch.randn_like(x)") + rest
    content = cpu_graph.for_the_cpu(patch(scripts.write(tmp_path, text, name="before.py")))
    if draws_more:
        content = content.replace(b"    evaluate(model)", b"    evaluate(model); torch.rand(1)")
    check = compared(warm_python, tmp_path, content)
    assert (check.outcome, check.steps) == ("passed", 16), check.reason
    assert bool(check.method) == draws_more


def test_a_replayed_gan_passes_with_its_updates_undone(warm_python, tmp_path, monkeypatch):
    """No Python runs between its two updates."""
    monkeypatch.setenv("UNDO_UPDATES", "1")
    text = START + GAN.replace("in batches", "in batches[:8]")
    content = cpu_graph.for_the_cpu(patch(scripts.write(tmp_path, text, name="before.py")))
    check = compared(warm_python, tmp_path, content)
    assert (check.outcome, check.steps) == ("passed", 16), check.reason


def test_capturable_adam_passes_on_a_weight_that_starts_at_zero(warm_python, tmp_path):
    """Its bias correction is computed in float32, which shortens every update a little."""
    wide = """
model = nn.Linear(6, 3000)
nn.init.zeros_(model.weight)
optimizer = torch.optim.Adam(model.parameters(), 1e-3)
for x, y in batches[:8] * 3:
    optimizer.zero_grad()
    criterion(model(x), y).backward()
    optimizer.step()
    step_ended()
"""
    content = cpu_graph.for_the_cpu(patch(scripts.write(tmp_path, START + wide, name="before.py")))
    check = compared(warm_python, tmp_path, content)
    assert (check.outcome, check.steps) == ("passed", 16), check.reason


def compared(warm_python, folder, content):
    """The check of `before.py` against that content, which must have replayed a graph."""
    content = content.replace(b".replay()", b".replay(); print('replayed')")
    (folder / "after.py").write_bytes(content)
    stand_in = Path(cpu_graph.__file__)
    (folder / stand_in.name).write_bytes(stand_in.read_bytes())
    arguments = scripts.write(folder, EITHER), folder, "before", "after", "16"
    forking = stand_in.with_name("forking.py").read_text()
    subprocess.run([warm_python.path, "-c", forking, *arguments], check=True)
    assert "replayed" in (folder / "printed").read_text()
    return codec.decode(TrainingCheck, (folder / "check.json").read_bytes())
