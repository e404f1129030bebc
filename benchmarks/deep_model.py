"""A training script with many tiny modules, for `many_modules.py` to record."""

import argparse

import torch
from torch import Tensor, nn

_WIDTH = 16
_MODULES_PER_BLOCK = 5


class Block(nn.Module):
    """A residual MLP."""

    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(_WIDTH)
        self.up = nn.Linear(_WIDTH, 2 * _WIDTH)
        self.activation = nn.GELU()
        self.down = nn.Linear(2 * _WIDTH, _WIDTH)

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.activation(self.up(self.norm(x)))
        change: Tensor = self.down(hidden)
        return x + change


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--modules", type=int, default=500)
    parser.add_argument("--steps", type=int, default=100_000)
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    model = nn.Sequential(*(Block() for _ in range(arguments.modules // _MODULES_PER_BLOCK)))
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(arguments.steps):
        model(torch.randn(4, _WIDTH)).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    main()
