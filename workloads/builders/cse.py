"""Functions that compute the same thing again and again, for common-subexpression elimination."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from compiletui.workloads.loader import Built

_Function = Callable[[Tensor], Tensor]


def _cos_of_cos(x: Tensor) -> Tensor:
    return x.cos().cos()


def _two_cats(x: Tensor) -> Tensor:
    return torch.cat((x, x)) + torch.cat((x, x))


def _sums(x: Tensor, more: int) -> Tensor:
    total = x.sum()
    for _ in range(more):
        total = total + x.sum()
    return total


def _sums_and_products(x: Tensor, rounds: int) -> Tensor:
    total = (0 + x.sum()) * x.sum()
    for _ in range(rounds - 1):
        total = (total + x.sum()) * x.sum()
    return total


def _cosines(x: Tensor, times: int) -> Tensor:
    total = 0 + x.cos()
    for _ in range(times - 1):
        total = total + x.cos()
    return total


_CASES: dict[str, _Function] = {
    "f1": _cos_of_cos,
    "fsum": functools.partial(_sums, more=3),
    "fconcat": _two_cats,
    "fsum2": functools.partial(_sums, more=30),
    "fsummulti": functools.partial(_sums_and_products, rounds=3),
    "fsummulti2": functools.partial(_sums_and_products, rounds=30),
    "fcos": functools.partial(_cosines, times=3),
    "fcos2": functools.partial(_cosines, times=30),
}


def build(case: str, n: int, device: torch.device) -> Built:
    if "sum" not in case:
        return _CASES[case], torch.randn(n, device=device)
    # Its sum is near 1, so that 30 products stay finite and the check has something to compare.
    return _CASES[case], torch.rand(n, device=device) * (2 / n)
