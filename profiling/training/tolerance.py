"""How large a gap may be, going by how far the job moves when only its rounding changes.

A control is the first version again, with its weights nudged by about one rounding error. A gap
may be `MARGIN` times the largest that any control has shown so far in that quantity. One number
can be small by chance, so it may also be that many times what is usual among its kind.

Two controls are nudged in opposite directions. So if a rounding error tips a ReLU or a `max` in
the second version, one of those two tips it as well.
"""

import math
import statistics
from collections import defaultdict
from collections.abc import Sequence

from compiletui.profiling.training.gaps import Quantity, StepGap

MARGIN = 4
_ONLY_NOISE = 0.5
"""A gradient with this relative error in a control is zero but for rounding."""
_POOLED = (Quantity.OUTPUT, Quantity.GRADIENT, Quantity.MOVEMENT)


class Tolerance:
    """Follows the controls through their steps."""

    def __init__(self) -> None:
        self._largest: dict[tuple[Quantity, str], float] = defaultdict(float)
        self._usual: dict[Quantity, float] = defaultdict(float)
        self._noise: set[str] = set()
        self._movements: dict[str, float] = {}
        self._at_first: dict[Quantity, float] = {}

    @property
    def has_grown(self) -> bool:
        """Whether the job has amplified the controls' errors since its first step."""
        kinds = Quantity.OUTPUT, Quantity.GRADIENT
        return any(self._usual[kind] > MARGIN * self._at_first[kind] > 0 for kind in kinds)

    def advance(self, controls: Sequence[Sequence[StepGap]]) -> None:
        """Takes each control's gaps in the next step."""
        for gaps in controls:
            errors = defaultdict(list)
            for gap in gaps:
                key = gap.quantity, gap.key
                self._largest[key] = max(self._largest[key], gap.distance)
                if gap.size and gap.is_float:
                    errors[gap.quantity].append(gap.error)
            for quantity in _POOLED:
                usual = statistics.median(errors[quantity] or [0.0])
                self._usual[quantity] = max(self._usual[quantity], usual)
        self._usual[Quantity.LOSS] = self._usual[Quantity.OUTPUT] or self._usual[Quantity.GRADIENT]
        self._at_first = self._at_first or dict(self._usual)
        gradients = (gap for gaps in controls for gap in gaps if gap.quantity is Quantity.GRADIENT)
        self._noise = {gap.key for gap in gradients if gap.size and gap.error > _ONLY_NOISE}

    def allowed(self, gap: StepGap) -> float:
        """Ask for a weight's movement before its norm."""
        if gap.quantity is Quantity.GRADIENT and gap.key in self._noise:
            return math.inf
        noise = max(self._largest[gap.quantity, gap.key], self._usual[gap.quantity] * gap.size)
        allowed = gap.floor + MARGIN * noise
        if gap.quantity is Quantity.MOVEMENT:
            self._movements[gap.key] = allowed
        elif gap.quantity is Quantity.WEIGHT_NORM:
            # Of errors that point anywhere, this share lies along the weight.
            allowed += 2 * self._movements[gap.key] / math.sqrt(gap.elements)
        return allowed
