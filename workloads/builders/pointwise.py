"""A chain of pointwise operators: the plainest case of fusion."""

import torch
from torch import Tensor

from compiletui.workloads.loader import Built


def chain(n: int, device: torch.device) -> Built:
    return _chain, tuple(torch.randn(n, device=device) for _ in range(4))


def _chain(a: Tensor, b: Tensor, c: Tensor, d: Tensor) -> Tensor:
    e = a.relu() * b.tanh()
    return (e + (c + 2).cos()) * d
