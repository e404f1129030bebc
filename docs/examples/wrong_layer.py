"""A workload with a planted fault, to try `compiletui bisect` on."""

import torch
from torch import nn


class Off(nn.Module):
    """Gives 5% more when it is compiled."""

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x * (1 + 0.05 * torch.compiler.is_compiling())


def workload() -> tuple[nn.Module, torch.Tensor]:
    return nn.Sequential(nn.Linear(64, 64), Off(), nn.Linear(64, 64)), torch.randn(8, 64)
