"""How far apart two trajectories are, in every quantity of every step. Nothing is judged here."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.records.versions.training import Difference
from compiletui.profiling.records.versions.trajectory import ObservedStep, Trajectory
from compiletui.profiling.training import calls
from compiletui.profiling.training.calls import CallPair, TensorPair
from compiletui.profiling.training.sketches import TensorSummary, unpacked
from compiletui.profiling.training.weights import PairedWeights, WeightPair

_EXACT, _EXACT_IN_A_TENSOR = 1e-12, 1e-5
"""Two ways to compute one learning rate differ by this much, in doubles and in float32."""
_TIPPED_ELEMENTS = 2
"""Adam makes a whole step of a gradient's element that rounding has tipped past zero. So this many
elements of an update may differ by any amount. A fault in an update reaches all of them."""
_NEIGHBOURS = 2
"""In inference, a call's partner is looked for this many steps ahead and behind."""


class Quantity(Enum):
    """What a gap is in."""

    INPUT = auto()
    BATCH = auto()
    INNER_OUTPUT = auto()
    OUTPUT = auto()
    LOSS = auto()
    GRADIENT = auto()
    HYPERPARAMETER = auto()
    MOVEMENT = auto()
    WEIGHT_NORM = auto()
    """A slight decay hides among the errors of a movement, but all of it goes into the norm."""

    @property
    def difference(self) -> Difference:
        return _DIFFERENCES[self]


_DIFFERENCES = {
    Quantity.INPUT: Difference.INPUTS,
    Quantity.BATCH: Difference.INPUTS,
    Quantity.INNER_OUTPUT: Difference.OUTPUT,
    Quantity.OUTPUT: Difference.OUTPUT,
    Quantity.LOSS: Difference.LOSS,
    Quantity.GRADIENT: Difference.GRADIENT,
    Quantity.HYPERPARAMETER: Difference.HYPERPARAMETER,
    Quantity.MOVEMENT: Difference.WEIGHTS,
    Quantity.WEIGHT_NORM: Difference.WEIGHTS,
}


@dataclass(frozen=True, eq=False)
class StepGap:
    """The difference in one quantity, in one step."""

    quantity: Quantity
    key: str
    """Its name in the first version, by which a control's gap is found."""
    name: str
    """Its name in the second version."""
    distance: float
    before: float
    after: float
    """Each side's norm or, of a number, its value."""
    floor: float
    """The distance that rounding explains even with no control."""
    place: SourceLocation = field(default_factory=SourceLocation)
    call: CallPair | None = None
    is_float: bool = True
    elements: int = 1

    @property
    def size(self) -> float:
        return abs(self.before)

    @property
    def error(self) -> float:
        if self.size:
            return self.distance / self.size
        return math.inf if self.distance else 0.0


class GapFinder:
    """Sets a trajectory against the first version's."""

    def __init__(self, before: Trajectory, after: Trajectory, rounding: float) -> None:
        self._before, self._after, self._rounding = before, after, rounding
        self.weights = PairedWeights(before, after)
        self._lines = {each.place.module: each.place for each in reversed(after.inner_outputs)}

    def steps(self) -> list[list[StepGap]]:
        """For each step that both have."""
        found = []
        movements: tuple[dict[str, str], dict[str, str]] = {}, {}
        for index, pair in enumerate(zip(self._before.steps, self._after.steps, strict=False)):
            gaps = [*self._of_calls(index), *self._of_loss(*pair)]
            gaps += [*self._of_gradients(*pair), *self._of_hyperparameters(*pair)]
            if pair[0].movements is not None and pair[1].movements is not None:
                movements[0].update(pair[0].movements)
                movements[1].update(pair[1].movements)
                gaps += self._of_movements(movements, index + 1)
            batches = calls.paired_tensors(pair[0].batches, pair[1].batches)
            gaps += (self._of_tensors(Quantity.BATCH, each, each[0].name) for each in batches)
            found.append(gaps + (list(self._of_inner_outputs()) if index == 0 else []))
        return found

    def _of_calls(self, index: int) -> Iterator[StepGap]:
        for pair in self._paired_calls(index):
            # A token that is picked from close probabilities is no evidence beside those.
            outputs = [each for each in pair.outputs if each[0].is_float] or pair.outputs
            for quantity, tensors in ((Quantity.INPUT, pair.inputs), (Quantity.OUTPUT, outputs)):
                for each in tensors:
                    key = f"{pair.before.name} {pair.before.has_grad} {each[0].name}"
                    gap = self._of_tensors(quantity, each, key)
                    yield replace(gap, place=pair.after.place, call=pair)

    def _paired_calls(self, index: int) -> list[CallPair]:
        before, after = self._before.steps[index].calls, self._after.steps[index].calls
        if not self._before.trains:
            near = self._after.steps[max(index - _NEIGHBOURS, 0) : index + _NEIGHBOURS + 1]
            candidates = [*after, *(call for step in near for call in step.calls)]
            return [pair for call in before for pair in calls.paired_calls([call], candidates)]
        pairs = []
        for has_grad in (True, False):
            sides = ([c for c in side if c.has_grad == has_grad] for side in (before, after))
            pairs += calls.paired_calls(*sides)
        return pairs

    def _of_tensors(self, quantity: Quantity, pair: TensorPair, key: str) -> StepGap:
        before, after = (unpacked(each.sketch) for each in pair)
        floor = self._rounding * before.norm if pair[0].is_float else 0.0
        gap = StepGap(
            quantity, key, pair[1].name, before.distance(after), before.norm, after.norm, floor
        )
        return replace(gap, is_float=pair[0].is_float)

    def _of_inner_outputs(self) -> Iterator[StepGap]:
        """Of each module's first call."""
        theirs = {each.place.module: each for each in reversed(self._before.inner_outputs)}
        for inner in self._after.inner_outputs:
            other = theirs.pop(inner.place.module, None)
            if other and other.tensor.shape == inner.tensor.shape:
                pair, module = (other.tensor, inner.tensor), inner.place.module
                gap = self._of_tensors(Quantity.INNER_OUTPUT, pair, module)
                yield replace(gap, name=module, place=inner.place)

    def _of_loss(self, before: ObservedStep, after: ObservedStep) -> Iterator[StepGap]:
        if before.loss is None or after.loss is None:
            return
        distance = abs(before.loss - after.loss)
        distance = distance if math.isfinite(distance) else math.inf
        floor = self._rounding * abs(before.loss)
        figures = distance, before.loss, after.loss, floor
        yield StepGap(Quantity.LOSS, "loss", "the loss", *figures, after.loss_place)

    def _of_gradients(self, before: ObservedStep, after: ObservedStep) -> Iterator[StepGap]:
        # Without an optimizer they are seen before clipping, and with one after it.
        if self._before.has_optimizer != self._after.has_optimizer:
            return
        found = []
        for pair in self.weights.comparable:
            sketches = _both(pair, before.gradients, after.gradients)
            if any(sketches):
                found.append((pair, unpacked(sketches[0]), unpacked(sketches[1])))
        per_element = [ours.norm / math.sqrt(pair.size) for pair, ours, _ in found if ours.norm]
        typical = statistics.median(per_element or [0.0])
        for pair, ours, theirs in found:
            # A gradient that is zero in exact arithmetic has the errors of one of the usual size.
            floor = self._rounding * max(ours.norm, typical * math.sqrt(pair.size))
            figures = ours.distance(theirs), ours.norm, theirs.norm, floor
            yield self._of_weight(Quantity.GRADIENT, pair, *figures)

    def _of_hyperparameters(self, before: ObservedStep, after: ObservedStep) -> Iterator[StepGap]:
        """They are compared for each weight, so weights may be grouped in another way."""
        ours, theirs = (
            {name: number for number, group in enumerate(step.groups) for name in group.weights}
            for step in (before, after)
        )
        groups: dict[tuple[int, int], WeightPair] = {}
        for pair in self.weights.pairs:
            is_trained = pair.before.name in before.gradients and pair.after.name in after.gradients
            if is_trained and pair.before.name in ours and pair.after.name in theirs:
                groups.setdefault((ours[pair.before.name], theirs[pair.after.name]), pair)
        for (first, second), pair in groups.items():
            one, other = before.groups[first], after.groups[second]
            place = replace(after.update_place, module=_module_of(pair) if len(groups) > 1 else "")
            for name in (each for each in one.values if each in other.values):
                is_rounded = name in one.in_tensors or name in other.in_tensors
                values = one.values[name], other.values[name]
                floor = abs(values[0]) * (_EXACT_IN_A_TENSOR if is_rounded else _EXACT)
                figures = abs(values[0] - values[1]), *values, floor
                yield StepGap(Quantity.HYPERPARAMETER, f"{first} {name}", name, *figures, place)

    def _of_movements(
        self, movements: tuple[dict[str, str], dict[str, str]], steps: int
    ) -> Iterator[StepGap]:
        for pair in self.weights.comparable:
            sketches = _both(pair, *movements)
            # A counter, such as BatchNorm's of batches, is no weight.
            if not any(sketches) or not pair.epsilon:
                continue
            unmoved = TensorSummary(unpacked(pair.before.sketch).norm)
            ours, theirs = (unpacked(each) if each else unmoved for each in sketches)
            sizes = ours.sketched_norm, theirs.sketched_norm
            # Each update is rounded as it is added to the weight.
            stored = pair.epsilon * ours.norm * math.sqrt(steps)
            distance = replace(ours, norm=0.0).distance(replace(theirs, norm=0.0))
            tipped = ours.largest_differences(theirs, min(_TIPPED_ELEMENTS, pair.size // 2))
            floor = self._rounding * sizes[0] + stored + tipped
            yield self._of_weight(Quantity.MOVEMENT, pair, distance, *sizes, floor)
            if not pair.before.is_buffer:
                # A step size that is computed in float32, as capturable Adam's is, scales the whole
                # update. In a weight that began at zero, all of that goes into the norm.
                floor = stored + _EXACT_IN_A_TENSOR * sizes[0]
                figures = abs(ours.norm - theirs.norm), ours.norm, theirs.norm, floor
                yield self._of_weight(Quantity.WEIGHT_NORM, pair, *figures)

    def _of_weight(
        self,
        quantity: Quantity,
        pair: WeightPair,
        distance: float,
        before: float,
        after: float,
        floor: float,
    ) -> StepGap:
        place = self._lines.get(_module_of(pair), SourceLocation(_module_of(pair)))
        names = pair.before.name, pair.after.name
        return StepGap(quantity, *names, distance, before, after, floor, place, elements=pair.size)


def _both(
    pair: WeightPair, before: dict[str, str], after: dict[str, str]
) -> tuple[str | None, str | None]:
    return before.get(pair.before.name), after.get(pair.after.name)


def _module_of(pair: WeightPair) -> str:
    return pair.after.name.rpartition(".")[0]
