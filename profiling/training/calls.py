"""Which call of one version is which of the other.

An edit may wrap calls, merge them or leave some out. So calls are paired by what went in and came
out, and their tensors by size.
"""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from compiletui.profiling.records.versions.trajectory import ObservedCall, SketchedTensor
from compiletui.profiling.training.sketches import unpacked

TensorPair = tuple[SketchedTensor, SketchedTensor]


@dataclass(frozen=True)
class CallPair:
    """One call in both versions."""

    before: ObservedCall
    after: ObservedCall
    inputs: list[TensorPair]
    outputs: list[TensorPair]

    @property
    def unlikeness(self) -> float:
        return statistics.fmean(map(_unlikeness, self.inputs + self.outputs))


def paired_calls(before: Sequence[ObservedCall], after: Sequence[ObservedCall]) -> list[CallPair]:
    """Each call of the side that has fewer gets the most similar call of the other."""
    if len(before) <= len(after):
        choices = [[_pair(one, other) for other in after] for one in before]
    else:
        choices = [[_pair(other, one) for other in before] for one in after]
    is_split = len(before) != len(after)
    possible = ([pair for pair in pairs if _is_comparable(pair, is_split)] for pairs in choices)
    return [min(pairs, key=lambda pair: pair.unlikeness) for pairs in possible if pairs]


def paired_tensors(
    before: Sequence[SketchedTensor], after: Sequence[SketchedTensor]
) -> list[TensorPair]:
    """The most similar first. None is in two pairs."""
    candidates = [
        (_unlikeness((one, other)), first, second)
        for first, one in enumerate(before)
        for second, other in enumerate(after)
        if one.is_float == other.is_float and math.prod(one.shape) == math.prod(other.shape)
    ]
    partners: dict[int, int] = {}
    for _, first, second in sorted(candidates):
        if first not in partners and second not in partners.values():
            partners[first] = second
    return [(before[first], after[second]) for first, second in sorted(partners.items())]


def _is_comparable(pair: CallPair, is_split: bool) -> bool:
    """A batch and one of its micro-batches give losses of the same size, but not the same loss."""
    if is_split and pair.before.inputs and pair.after.inputs:
        return bool(pair.inputs)
    return bool(pair.inputs or pair.outputs)


def _pair(before: ObservedCall, after: ObservedCall) -> CallPair:
    inputs = paired_tensors(before.inputs, after.inputs)
    return CallPair(before, after, inputs, paired_tensors(before.outputs, after.outputs))


def _unlikeness(pair: TensorPair) -> float:
    """From 0 to 1."""
    if pair[0].sketch == pair[1].sketch:
        return 0.0
    before, after = (unpacked(each.sketch) for each in pair)
    return min(before.distance(after) / (before.norm + after.norm or 1.0), 1.0)
