"""A tiny job. The words in EDITS choose how it is written."""

import contextlib
import os
import random

import numpy as np
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

EDITS = set(os.environ["EDITS"].split())
STEPS = 4 if "short" in EDITS else 10**6
torch.backends.cudnn.benchmark = "cudnn-benchmark" in EDITS


class Samples(torch.utils.data.Dataset):
    def __init__(self):
        self.x = torch.randn(64, 8)
        self.shift = np.random.default_rng().normal() + random.Random().random()

    def __len__(self):
        return len(self.x)

    def __getitem__(self, index):
        noise = 0.1 * torch.randn(8) if "augments" in EDITS else 0
        if "unseeded" in EDITS:
            noise += os.urandom(2)[0] + os.urandom(1)[0] / 256
        return self.x[index] + self.shift + noise, (index + ("shifted" in EDITS)) % 4


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        if "other-draws" in EDITS:
            torch.rand(1)
        self.first = nn.Linear(8, 32 if "wider" in EDITS else 16)
        self.act = nn.SiLU() if "silu" in EDITS else nn.Tanh()
        self.norm = nn.LayerNorm(
            1, 1e-6 if "other-eps" in EDITS else 1e-5, elementwise_affine=False
        )
        self.last = nn.Linear(self.first.out_features, 4)
        if "counts-in-place" in EDITS:
            self.calls = torch.zeros(())

    def forward(self, x):
        hidden = self.act(self.first(x))
        if "other-masks" in EDITS:
            nn.functional.dropout(x)  # It moves the generator on, as compiled dropout does.
        if "recomputes-dropout" in EDITS:
            options = {
                "use_reentrant": "reentrant" in EDITS,
                "preserve_rng_state": "same-masks" in EDITS,
            }
            hidden = checkpoint(nn.functional.dropout, hidden, 0.25, **options)
        elif "dropout" in EDITS:
            layout = hidden.T.contiguous().T if "transposed" in EDITS else hidden
            hidden = nn.functional.dropout(layout, 0.25, self.training)
        if "noise" in EDITS:
            hidden = hidden + torch.randn(2, *hidden.shape)[0] / 9
        if "fewer-draws" in EDITS:
            hidden = hidden + torch.randn(hidden.shape[::-1]).T / 9
        if "counts-in-place" in EDITS:
            self.calls += 1
            hidden = hidden * (self.calls / 10 + 0.5).clamp(max=1.0)
        if torch.backends.cudnn.benchmark:
            hidden = hidden * random.SystemRandom().uniform(1, 2)  # As if it chose another kernel.
        if "rough" in EDITS:
            hidden = (300 * hidden.float()).sin()
        if "stale-weights" in EDITS:
            self.first_weight = getattr(self, "first_weight", self.last.weight.detach().clone())
            weight = self.first_weight + self.last.weight - self.last.weight.detach()
            return nn.functional.linear(hidden, weight, self.last.bias)
        if "overflows-in-half" in EDITS and step == 3 and torch.is_autocast_enabled("cpu"):
            hidden = hidden * float("inf")
        if "needs-half" in EDITS:
            assert torch.is_autocast_enabled("cpu")
        output = self.last(hidden.detach() if "detached" in EDITS else hidden)
        return output.log_softmax(-1) if "log-probabilities" in EDITS else output


def batches():
    workers = 1 if "workers" in EDITS else 0
    loader = torch.utils.data.DataLoader(data, 16, shuffle=True, num_workers=workers)
    while True:
        yield from loader


def loss_of(x, y):
    half = torch.float16 if "float16" in EDITS else torch.bfloat16
    uses_half = EDITS & {"float16", "bfloat16"}
    with torch.autocast("cpu", half) if uses_half else contextlib.nullcontext():
        output = model(x)
    return nn.functional.cross_entropy(
        output.float(), y, reduction="sum" if "sum" in EDITS else "mean"
    )


def update():
    if "by-hand" in EDITS:
        for weight in model.parameters():
            weight.data -= (0.11 if "faster" in EDITS else 0.1) * weight.grad
        return
    for optimizer in optimizers:
        scaler.step(optimizer)
    scaler.update()


def train(x, y):
    if "no-zero-grad" not in EDITS:
        model.zero_grad()
    parts = 2 if "accumulates" in EDITS else 1
    for part in zip(x.chunk(parts), y.chunk(parts), strict=True):
        loss = loss_of(*part) / parts
        scaler.scale(loss).backward()
    if EDITS & {"clips", "loose-clip"}:
        nn.utils.clip_grad_norm_(model.parameters(), 0.05 if "clips" in EDITS else 1000)
    update()
    return loss


data, model = Samples(), Net()
if "zero-head" in EDITS:
    nn.init.zeros_(model.last.weight)
if "other-init" in EDITS:
    nn.init.normal_(model.first.weight, std=2)
if EDITS & {"init-from-outputs", "init-from-gradients"}:
    estimate = model(data.x)
    if "init-from-gradients" in EDITS:
        estimate.square().mean().backward()
        estimate = model.last.weight.grad.T
        model.zero_grad()
    model.last = nn.Linear(16, 4)
    with torch.no_grad():
        model.last.weight.copy_(torch.linalg.qr(estimate[:16]).Q.T)
if "wrapped" in EDITS:
    model = nn.Sequential(nn.Identity(), model)
if "eval" in EDITS:
    model.eval()
if "compiled" in EDITS:
    model = torch.compile(model, backend="eager")
if "aot-eager" in EDITS:
    model = torch.compile(model, backend="aot_eager")
if "compiled-in-place" in EDITS:
    model.compile(backend="eager")
if "compiled-loss" in EDITS:
    loss_of = torch.compile(loss_of, backend="eager")
average = torch.optim.swa_utils.AveragedModel(model) if "average" in EDITS else None
weights, optimizers = list(model.parameters()), []
if not EDITS & {"by-hand", "inference"}:
    groups = [weights[:2], weights[2:]] if "two-optimizers" in EDITS else [weights]
    rate = 30.0 if "chaotic" in EDITS else 0.1
    settings = {"weight_decay": 0.01 * ("decays" in EDITS), "fused": "fused" in EDITS or None}
    optimizers = [torch.optim.SGD(group, rate, **settings) for group in groups]
schedule = None
if "schedule" in EDITS:
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizers[0], 100_000)
if "late-schedule" in EDITS:
    schedule = torch.optim.lr_scheduler.StepLR(optimizers[0], 1000)
scaler = torch.amp.GradScaler("cpu", init_scale=2.0**30, enabled="float16" in EDITS)

graph = None
for step, (x, y) in zip(range(STEPS), batches(), strict=False):
    if "inference" in EDITS:
        with torch.inference_mode():
            model(x)
        continue
    if "closure" in EDITS:
        model.zero_grad()
        optimizers[0].step(lambda: loss_of(x, y).backward())  # noqa: B023
    elif "graph" in EDITS and step >= 2:
        if graph is None:
            graph, static = torch.cuda.CUDAGraph(), (x.clone(), y.clone())
            graph.capture_begin()
            train(*static)
            graph.capture_end()
        if "stale-batch" not in EDITS:
            static[0].copy_(x)
            static[1].copy_(y)
        graph.replay()
    else:
        print(train(x, y).item())
    if schedule:
        schedule.step()
    if average and "stale" not in EDITS:
        average.update_parameters(model)
