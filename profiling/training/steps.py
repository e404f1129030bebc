"""Going through the steps of one rank, up to the first in which the two versions differ."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from compiletui.profiling.records.versions.training import ComparedStep
from compiletui.profiling.records.versions.trajectory import ObservedStep, Trajectory
from compiletui.profiling.training import wording
from compiletui.profiling.training.gaps import GapFinder, Quantity, StepGap
from compiletui.profiling.training.tolerance import MARGIN, Tolerance

GROSS = 0.25
"""A relative error that no rounding gives, and at which a tolerance says nothing any more."""
_UPDATE = (Quantity.GRADIENT, Quantity.MOVEMENT)
_COUNTED = (Quantity.OUTPUT, Quantity.LOSS, *_UPDATE)


@dataclass
class JudgedStep:
    """One step's gaps, each with the distance that is allowed."""

    number: int
    allowed: dict[StepGap, float]
    evidence: list[StepGap] = field(default_factory=list)
    """Those that count towards the verdict."""
    is_amplified: bool = False
    """Whether the job has amplified the controls' errors by now."""

    def of(self, *quantities: Quantity) -> list[StepGap]:
        return [gap for gap in self.allowed if gap.quantity in quantities]

    def differs(self, gap: StepGap) -> bool:
        return gap.distance > self.allowed[gap]

    def differing(self, *quantities: Quantity) -> list[StepGap]:
        return list(filter(self.differs, self.of(*quantities)))

    def relative(self, gap: StepGap) -> float:
        return self.allowed[gap] / gap.size if gap.size else math.inf

    @property
    def faults(self) -> list[StepGap]:
        return list(filter(self.differs, self.evidence))

    @property
    def may_be_chance(self) -> bool:
        """Whether its faults may be rounding errors that the job amplifies more than the controls'.

        Errors grow along a few directions. How much of one lies along those is chance, so an edit's
        can outgrow all three controls' for a while.
        """
        if not self.is_amplified or self.differing(Quantity.HYPERPARAMETER):
            return False
        return all(gap.distance <= MARGIN * self.allowed[gap] for gap in self.faults)

    @property
    def compared(self) -> list[StepGap]:
        """The tensors whose tolerance is less than their own size."""
        return [g for g in self.evidence if g.quantity in _COUNTED and self.relative(g) < 1]

    @property
    def is_informative(self) -> bool:
        """False once the job's own sensitivity has swamped the comparison."""
        outputs = [gap for gap in self.evidence if gap.quantity is Quantity.OUTPUT and gap.size]
        if outputs and statistics.median(map(self.relative, outputs)) > 2 * GROSS:
            return False
        telling = _UPDATE if self.of(*_UPDATE) else _COUNTED
        return any(gap.quantity in telling for gap in self.compared)


class StepByStep:
    """The comparison of one rank's trajectories."""

    def __init__(
        self,
        before: Trajectory,
        after: Trajectory,
        controls: Sequence[Trajectory],
        rounding: float,
    ) -> None:
        self.before, self.after = before, after
        finder = GapFinder(before, after, rounding)
        self.weights = finder.weights
        self.controls = [GapFinder(before, each, rounding) for each in controls]
        self.control_gaps = [each.steps() for each in self.controls]
        self._rewritten: set[str] = set()
        """The outputs that have become another quantity, such as logits for log-probabilities."""
        self._unsettled: set[str] = set()
        """The weights whose gradient has been mostly rounding, which Adam turns into movement."""
        tolerance = Tolerance()
        self.steps: list[JudgedStep] = []
        for index, gaps in enumerate(finder.steps()):
            tolerance.advance([each[index] for each in self.control_gaps if index < len(each)])
            step = JudgedStep(index + 1, {gap: tolerance.allowed(gap) for gap in gaps})
            step.evidence, step.is_amplified = self._evidence(step), tolerance.has_grown
            self.steps.append(step)

    @property
    def feeds_back(self) -> bool:
        """Whether its results become its inputs, as in generation or reinforcement learning."""
        gaps = (gap for control in self.control_gaps for step in control for gap in step)
        return any(gap.quantity is Quantity.INPUT and _has_jumped(gap) for gap in gaps)

    def covered(self) -> list[JudgedStep]:
        """The steps that can be judged, up to and including the first that differs."""
        found = []
        for step in self.steps:
            before, after = (side.steps[step.number - 1] for side in (self.before, self.after))
            if before.overflows != after.overflows or not math.isfinite(before.loss or 0.0):
                break
            jumps = [*step.differing(Quantity.INPUT), *step.faults]
            if step.number > 1 and any(map(_has_jumped, jumps)) and self.feeds_back:
                break
            if not (step.faults or step.is_informative):
                break
            found.append(step)
            if step.faults:
                break
        return found

    def late_hyperparameter(self) -> JudgedStep | None:
        """Hyperparameters can be compared however far the tensors have drifted."""
        in_step = all(a.overflows == b.overflows for a, b in self._step_pairs())
        differing = (step for step in self.steps if step.differing(Quantity.HYPERPARAMETER))
        return next(differing, None) if in_step else None

    def rows(self) -> tuple[ComparedStep, ...]:
        rows = []
        for step, (before, after) in zip(self.steps, self._step_pairs(), strict=True):
            row = ComparedStep(step.number, _finite(before.loss), _finite(after.loss))
            sized = [gap for gap in step.evidence if 0 < step.relative(gap) < math.inf]
            if sized:
                worst = max(sized, key=lambda gap: gap.distance / step.allowed[gap])
                row = replace(row, error=_finite(worst.error), allowed=step.relative(worst))
                row = replace(row, tensor=wording.subject(worst))
            rows.append(row)
        return tuple(rows)

    def _step_pairs(self) -> list[tuple[ObservedStep, ObservedStep]]:
        return list(zip(self.before.steps, self.after.steps, strict=False))

    def _evidence(self, step: JudgedStep) -> list[StepGap]:
        gradients = step.of(Quantity.GRADIENT)
        self._unsettled |= {g.key for g in gradients if g.error > GROSS and not step.differs(g)}
        weights = step.of(Quantity.MOVEMENT, Quantity.WEIGHT_NORM)
        weights = [gap for gap in weights if gap.key not in self._unsettled]
        update = gradients or weights
        agrees = any(step.relative(g) < 1 for g in update) and not any(map(step.differs, update))
        outputs = []
        for gap in step.of(Quantity.OUTPUT):
            assert gap.call is not None
            name = f"{gap.call.before.name} {gap.name}"
            is_evaluation = self.before.trains and not gap.call.before.has_grad
            if is_evaluation and any(g.call is gap.call for g in step.differing(Quantity.INPUT)):
                continue
            if agrees and not is_evaluation and step.differs(gap) and gap.error > GROSS:
                # If it were the same quantity, the gradients would differ too.
                self._rewritten.add(name)
            if name not in self._rewritten:
                outputs.append(gap)
        numbers = step.of(Quantity.LOSS), step.of(Quantity.HYPERPARAMETER)
        return [*outputs, *numbers[0], *gradients, *numbers[1], *weights]


def _has_jumped(gap: StepGap) -> bool:
    """Whether a choice has come out otherwise, such as a token or an action."""
    is_choice = gap.quantity in (Quantity.INPUT, Quantity.OUTPUT) and not gap.is_float
    if is_choice:
        return gap.distance > 0
    return gap.quantity is Quantity.INPUT and gap.error > GROSS


def _finite(value: float | None) -> float | None:
    return value if value is not None and math.isfinite(value) else None
