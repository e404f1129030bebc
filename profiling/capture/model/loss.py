"""Finding the loss among a model's outputs."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from torch import Tensor

from compiletui.profiling.capture.model import traversal
from compiletui.profiling.records.notice import Notice

_LOSS_NAMES = (r"\Wloss\W*$", r"total[^.\[]*$", r"loss")
"""In order of preference: `output.loss`, `output['total_loss']`, `output['losses']['box']`."""


@dataclass(frozen=True)
class Loss:
    """The output that backward starts from."""

    path: str | None
    """Such as `output[1]`. None if no output is a loss, so that all get a random gradient."""
    other_scalars: tuple[str, ...] = ()

    def notices(self) -> list[Notice]:
        if not self.other_scalars:
            return []
        others = ", ".join(self.other_scalars[:3])
        if self.path:
            taken = f"backward starts from {self.path}, and not from {others}"
        else:
            taken = f"{others} is not taken for a loss, so every output gets a random gradient"
        return [
            Notice("loss-chosen", f"{taken}; to choose a scalar, return only it or name it loss")
        ]


def differentiable(output: Any) -> dict[str, Tensor]:
    leaves = traversal.leaves(output, "output")
    return {path: leaf for path, leaf in leaves if isinstance(leaf, Tensor) and leaf.requires_grad}


def find(output: Any) -> Loss:
    """Goes by name, and then by how many parameters each scalar depends on.

    `(logits, auxiliary, total)` thus gives `total`. An unnamed scalar that depends on few of the
    parameters, such as CLIP's temperature, is no loss. `output` must come from eager, because a
    compiled graph is one autograd node that depends on everything.
    """
    heads = differentiable(output)
    scalars = [path for path, head in heads.items() if head.numel() == 1 and head.dim() <= 1]
    if not scalars or len(heads) == 1:
        return Loss(scalars[0] if scalars else None)
    named = _named_like_a_loss(scalars)
    reach = {path: _parameters_behind([heads[path]]) for path in named or scalars}
    best = max(reach, key=reach.__getitem__)
    if not named and 2 * reach[best] < _parameters_behind(heads.values()):
        return Loss(None, tuple(scalars))
    return Loss(best, tuple(path for path in scalars if path != best))


def _named_like_a_loss(paths: list[str]) -> list[str]:
    for pattern in _LOSS_NAMES:
        matching = [path for path in paths if re.search(pattern, path, re.IGNORECASE)]
        if matching:
            return matching
    return []


def _parameters_behind(tensors: Iterable[Tensor]) -> int:
    seen: set[Any] = set()
    waiting = [tensor.grad_fn for tensor in tensors]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in seen:
            seen.add(node)
            waiting += [source for source, _ in node.next_functions]
    return sum(hasattr(node, "variable") for node in seen)
