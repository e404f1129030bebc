"""A small training job with many edits to choose from, for `edits.py`.

python benchmarks/edited_job.py transformer|convnet [--seed N] [--edit NAME,...]
"""

import argparse
import contextlib
import math
import random

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, Dataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", choices=["transformer", "convnet"])
parser.add_argument("--seed", type=int, help="by default it sets none")
parser.add_argument("--edit", default="")
parser.add_argument("--steps", type=int, default=2000)
options = parser.parse_args()
EDITS = set(options.edit.split(","))
WORDS, LENGTH, WIDTH, HEADS, CLASSES = 64, 16, 32, 4, 10


class Sentences(Dataset):
    """Each word follows from the last. Some are masked at random."""

    def __len__(self):
        return 160

    def __getitem__(self, index):
        words = (index + 3 * torch.arange(LENGTH + 2)) % WORDS
        inputs = words[:LENGTH].clone()
        if "no-augmentation" not in EDITS:
            inputs[torch.rand(LENGTH) < 0.1] = 0
        return inputs, words[2:] if "shifted-label" in EDITS else words[1:-1]


class Pictures(Dataset):
    """Each class has a pattern, under noise. They are flipped and brightened at random."""

    def __init__(self):
        self.patterns = torch.randn(CLASSES, 3, 12, 12)
        self.noise = torch.randn(160, 3, 12, 12)

    def __len__(self):
        return len(self.noise)

    def __getitem__(self, index):
        picture = self.patterns[index % CLASSES] + 2 * self.noise[index]
        if "no-augmentation" not in EDITS:
            picture = picture.flip(-1) if random.random() < 0.5 else picture
            picture = picture + 0.1 * torch.randn(())
        return picture, (index + ("shifted-label" in EDITS)) % CLASSES


class Attention(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.dropout = nn.Dropout(0.1)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, HEADS, -1)).permute(2, 0, 3, 1, 4)
        is_causal = "lost-mask" not in EDITS
        if "sdpa" in EDITS:
            rate = self.dropout.p if self.training else 0.0
            mixed = functional.scaled_dot_product_attention(q, k, v, None, rate, is_causal)
        else:
            scores = q @ k.mT / math.sqrt(q.shape[-1])
            if is_causal:
                scores = scores.masked_fill(torch.ones(LENGTH, LENGTH).triu(1).bool(), -math.inf)
            mixed = self.dropout(scores.softmax(-1)) @ v
        return self.out(mixed.transpose(1, 2).flatten(2))


class Residual(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.branch = nn.Sequential(*layers)

    def forward(self, x):
        if "checkpointing" in EDITS or "checkpointing-redraws" in EDITS:
            keeps_draws = "checkpointing" in EDITS
            # BatchNorm would count each batch twice, so it stays outside.
            normed, rest = self.branch[0](x), self.branch[1:]
            return x + checkpoint(rest, normed, use_reentrant=False, preserve_rng_state=keeps_draws)
        return x + self.branch(x.detach() if "detached-branch" in EDITS else x)


def dropout():
    return nn.Dropout(0.2 if "more-dropout" in EDITS else 0.1)


def activation():
    if "other-activation" in EDITS:
        return nn.SiLU()
    return nn.GELU() if options.model == "transformer" else nn.ReLU("in-place" in EDITS)


def transformer():
    layers = [nn.Embedding(WORDS, WIDTH)]
    for _ in range(2):
        layers.append(Residual(nn.LayerNorm(WIDTH), Attention(), dropout()))
        up, down = nn.Linear(WIDTH, 4 * WIDTH), nn.Linear(4 * WIDTH, WIDTH)
        layers.append(Residual(nn.LayerNorm(WIDTH), up, activation(), down, dropout()))
    return [*layers, nn.LayerNorm(WIDTH), nn.Linear(WIDTH, WORDS)]


def convnet():
    layers = [nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), activation(), nn.MaxPool2d(2)]
    for _ in range(2):
        convolution = nn.Conv2d(16, 16, 3, padding=1)
        layers.append(Residual(nn.BatchNorm2d(16), convolution, activation(), dropout()))
    return [*layers, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(64, CLASSES)]


def build_model():
    if "other-draws" in EDITS:
        torch.rand(1)
    layers = transformer() if options.model == "transformer" else convnet()
    if "other-init" in EDITS:
        nn.init.normal_(layers[-1].weight, std=0.02)
    if "frozen-layer" in EDITS:
        layers[0].requires_grad_(False)
    if "renamed" in EDITS:
        layers = [nn.Sequential(*layers[:2]), nn.Identity(), nn.Sequential(*layers[2:])]
    if "log-probabilities" in EDITS:
        layers.append(nn.LogSoftmax(-1))
    model = nn.Sequential(*layers)
    return model.to(memory_format=torch.channels_last) if "channels-last" in EDITS else model


def build_optimizer(model):
    parameters = list(model.parameters())
    groups = [{"params": parameters}]
    if "regrouped" in EDITS:
        groups = [{"params": parameters[1::2]}, {"params": parameters[::2]}]
    return torch.optim.AdamW(
        groups,
        lr=3e-3,
        betas=(0.9, 0.95 if "other-betas" in EDITS else 0.999),
        weight_decay=0.0 if "no-weight-decay" in EDITS else 0.01,
        fused="fused-optimizer" in EDITS or None,
        foreach="foreach-optimizer" in EDITS or None,
    )


def loss_of(output: Tensor, labels: Tensor) -> Tensor:
    output, labels = output.flatten(0, -2).float(), labels.flatten()
    if "rewritten-loss" in EDITS:
        return (output.logsumexp(-1) - output.gather(1, labels[:, None])[:, 0]).mean()
    if "log-probabilities" in EDITS:
        return functional.nll_loss(output, labels)
    reduction = "sum" if "sum-for-mean" in EDITS else "mean"
    smoothing = 0.01 if "label-smoothing" in EDITS else 0.0
    return functional.cross_entropy(output, labels, reduction=reduction, label_smoothing=smoothing)


def clip(parameters):
    if "clipping-by-hand" in EDITS:
        norm = torch.stack([each.grad.norm() for each in parameters]).norm()
        for each in parameters:
            each.grad.mul_((0.5 / (norm + 1e-6)).clamp(max=1))
    elif "no-clipping" not in EDITS:
        nn.utils.clip_grad_norm_(parameters, 0.5)


def main():
    if options.seed is not None:
        torch.manual_seed(options.seed)
        random.seed(options.seed)
    data = Sentences() if options.model == "transformer" else Pictures()
    model = build_model()
    optimizer = build_optimizer(model)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 100_000)
    workers = 2 if EDITS & {"more-workers", "persistent-workers"} else 0
    persists = "persistent-workers" in EDITS
    shuffles = "no-shuffling" not in EDITS
    loader = DataLoader(data, 16, shuffles, num_workers=workers, persistent_workers=persists)
    half = torch.float16 if "float16" in EDITS else torch.bfloat16
    scaler = torch.amp.GradScaler("cpu", enabled="float16" in EDITS)
    autocast = torch.autocast("cpu", half) if EDITS & {"bfloat16", "float16"} else None
    forward = torch.compile(model) if "compiled" in EDITS else model

    def forward_and_loss(inputs, labels):
        with autocast or contextlib.nullcontext():
            return loss_of(forward(inputs), labels)

    if "compiled-with-loss" in EDITS:
        forward_and_loss = torch.compile(forward_and_loss, backend="aot_eager")
    step, total = 0, 0.0
    while step < options.steps:
        if "no-evaluation" not in EDITS:
            model.eval()
            with torch.no_grad():
                model(torch.stack([data[0][0], data[1][0]]))
        if "forgotten-train" not in EDITS:
            model.train()
        for inputs, labels in loader:
            if "seeded-every-step" in EDITS:
                torch.manual_seed(0)
            if "channels-last" in EDITS and inputs.dim() == 4:
                inputs = inputs.contiguous(memory_format=torch.channels_last)
            if "no-zero-grad" not in EDITS:
                optimizer.zero_grad(set_to_none="zeroed-gradients" not in EDITS)
            loss = forward_and_loss(inputs, labels)
            scaler.scale(loss).backward()
            scaler.unscale_(optimizer)
            clip(list(model.parameters()))
            scaler.step(optimizer)
            scaler.update()
            if "no-schedule" not in EDITS:
                schedule.step()
            if "extra-decay" in EDITS:
                model[-1].weight.data.mul_(1 - 3e-5)
            total += loss.detach() if "no-item" in EDITS else loss.item()
            step += 1
    print(f"mean loss {total / step:.4f}")


if __name__ == "__main__":
    main()
