"""Counting the padding in the batches that a script gives its model.

During a step, a batch's mask or ids are only copied, so that no GPU is waited for. They are read
once the steps are over.
"""

import contextlib
import inspect
import itertools
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from compiletui.profiling.capture import sources
from compiletui.profiling.capture.model import traversal
from compiletui.profiling.capture.targets.script.steps.finder import Callee
from compiletui.profiling.records.host.batches import PaddedBatches
from compiletui.profiling.records.labels import SourceLocation

_MOST_CALLS = 64
_MOST_ELEMENTS = 2**23
_MASK = re.compile(r"(attention|attn|pad|padding)_?mask", re.IGNORECASE)
_ID_TYPES = (torch.int32, torch.int64)
_SHORTEST_RUN = 8
"""Ids that are rare do not repeat this often by chance."""
_RARE = 0.1
"""The most of a batch's real ids that may equal the padding's, as when that also ends a turn."""


class PaddingWatch:
    """Follows the first model that is given a mask or a matrix of ids."""

    def __init__(self) -> None:
        self._callee: Callee | None = None
        self._kept: list[tuple[str, Tensor]] = []
        self._calls_left, self._elements_left = _MOST_CALLS, _MOST_ELEMENTS
        self._caller = SourceLocation()

    def note_call(self, callee: Callee, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        is_another_model = self._callee is not None and self._callee is not callee
        if is_another_model or not self._calls_left:
            return
        self._calls_left -= 1
        found = _mask_or_ids(_named_tensors(callee, args, kwargs))
        if found is None or found[1].numel() > self._elements_left:
            return
        name, matrix = found
        self._elements_left -= matrix.numel()
        self._kept.append((name, matrix.detach().clone()))
        if self._callee is None:
            self._callee, self._caller = callee, sources.calling_line()

    def result(self, padded_at: SourceLocation | None) -> PaddedBatches | None:
        """None unless there is padding. Without `padded_at`, the line is the model's caller's."""
        batches = []
        for name, matrix in self._kept:
            if _MASK.search(name):
                real = _real_by_mask(name, matrix.cpu())
            else:
                real = _real_by_ids(matrix.cpu())
            if real is None:
                return None
            batches.append(real)
        lengths = [real.sum(1).tolist() for real in batches]
        positions = sum(real.numel() for real in batches)
        rows = sorted(itertools.chain.from_iterable(lengths))
        if sum(rows) == positions:
            return None
        in_order = iter(rows)
        grouped = [list(itertools.islice(in_order, len(batch))) for batch in lengths]
        place = padded_at or self._caller
        return PaddedBatches(
            len(batches),
            positions,
            sum(rows),
            _positions_if_cut(lengths),
            _positions_if_cut(grouped),
            place,
        )


def _positions_if_cut(lengths: Sequence[Sequence[int]]) -> int:
    """With each batch padded only to its own longest row."""
    return sum(len(batch) * max(batch) for batch in lengths)


def _named_tensors(
    callee: Callee, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> list[tuple[str, Tensor]]:
    function = callee.forward if isinstance(callee, nn.Module) else callee
    arguments: Any = (args, kwargs)
    with contextlib.suppress(TypeError, ValueError):
        arguments = inspect.signature(function).bind(*args, **kwargs).arguments
    leaves = traversal.leaves(arguments, "", deepest=3)
    tensors = [(path, leaf) for path, leaf in leaves if type(leaf) is Tensor]
    return [(path, each) for path, each in tensors if _is_dense(each)]


def _is_dense(tensor: Tensor) -> bool:
    return tensor.layout is torch.strided and not tensor.is_nested and tensor.numel() > 0


def _mask_or_ids(tensors: list[tuple[str, Tensor]]) -> tuple[str, Tensor] | None:
    """A mask must have an input's shape. While `generate` runs, it also covers the cache."""
    inputs = [sorted(each.shape[:2]) for name, each in tensors if not _MASK.search(name)]
    matrices = [(name, each) for name, each in tensors if each.ndim == 2]
    for name, matrix in matrices:
        if _MASK.search(name) and sorted(matrix.shape) in inputs:
            return name, matrix
    # Integers that follow other inputs are labels, which say nothing of the model's work.
    if tensors and tensors[0][1].ndim == 2 and tensors[0][1].dtype in _ID_TYPES:
        return tensors[0]
    return None


def _real_by_mask(name: str, mask: Tensor) -> Tensor | None:
    """As in torch, a padding mask or an additive one is zero at the real positions."""
    marks_padding = "pad" in name.lower() or bool((mask < 0).any())
    real = mask == 0 if marks_padding else mask != 0
    is_square = real.shape[0] == real.shape[1]
    is_causal = is_square and torch.equal(real, torch.ones_like(real).tril())
    return real if _is_padded_at_one_end(real) and not is_causal else None


def _is_padded_at_one_end(real: Tensor) -> bool:
    changes = real.int().diff(dim=1)
    return bool(real.any(1).all() and ((changes <= 0).all() or (changes >= 0).all()))


def _real_by_ids(ids: Tensor) -> Tensor:
    """Tries padding on the right and on the left, with the batch first and with it second."""
    for rows in (ids, ids.flip(1), ids.T, ids.T.flip(1)):
        real = _before_padding(rows)
        if real is not None:
            return real
    return torch.ones_like(ids, dtype=torch.bool)


def _before_padding(ids: Tensor) -> Tensor | None:
    """Padding is a run of one id that is rare elsewhere, after sequences of unlike lengths.

    In a sequence, most ids differ from the one before. That leaves out segment and document ids.
    """
    pad = ids[:, -1].mode().values
    is_pad = ids == pad
    is_trailing_pad = is_pad.flip(1).cummin(1).values.flip(1)
    real = ~is_trailing_pad
    lengths = real.sum(1)
    has_a_run = 0 < lengths.min() <= ids.shape[1] - _SHORTEST_RUN
    if pad < 0 or not has_a_run or lengths.min() == lengths.max():
        return None
    is_rare = is_pad[real].float().mean() <= _RARE
    varies = (ids.diff(dim=1) != 0)[real[:, 1:]].float().mean() > 0.5
    return real if is_rare and varies else None
