"""A small workload to try `compiletui run` on."""

import torch
from torch import nn


def workload(batch: int = 8, width: int = 1024) -> tuple[nn.Module, torch.Tensor]:
    model = nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))
    return model, torch.randn(batch, width)
