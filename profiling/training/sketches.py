"""Reading a packed sketch."""

import base64
import heapq
import math
from array import array
from collections.abc import Sequence
from dataclasses import dataclass

from compiletui.profiling.records.versions.trajectory import BUCKETS, PackedSketch


@dataclass(frozen=True)
class TensorSummary:
    """What is known of one tensor."""

    norm: float = 0.0
    total: float = 0.0
    non_finite: float = 0.0
    buckets: Sequence[float] = (0.0,) * BUCKETS

    @property
    def sketched_norm(self) -> float:
        return math.hypot(*self.buckets)

    def distance(self, other: "TensorSummary") -> float:
        """An estimate of the norm of their difference. It is never below that of their norms."""
        if self.non_finite != other.non_finite:
            return math.inf
        return max(math.dist(self.buckets, other.buckets), abs(self.norm - other.norm))

    def largest_differences(self, other: "TensorSummary", count: int) -> float:
        """The part of their distance that lies in that many buckets."""
        pairs = zip(self.buckets, other.buckets, strict=True)
        return math.hypot(*heapq.nlargest(count, (abs(ours - theirs) for ours, theirs in pairs)))


def unpacked(sketch: PackedSketch | None) -> TensorSummary:
    """A tensor that is missing counts as zero."""
    if sketch is None:
        return TensorSummary()
    norm, total, non_finite, *buckets = array("d", base64.b64decode(sketch))
    return TensorSummary(norm, total, non_finite, buckets)
