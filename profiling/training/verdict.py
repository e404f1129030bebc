"""The verdict on a set of trajectories, with what another attempt might still find out."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from compiletui.nouns import counted
from compiletui.profiling.records.measurements import Outcome
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.versions.training import Difference, TrainingCheck
from compiletui.profiling.records.versions.trajectory import ROUNDING, Redraw, Trajectory
from compiletui.profiling.training import wording
from compiletui.profiling.training.faults import TrainingFault, first_fault
from compiletui.profiling.training.gaps import Quantity
from compiletui.profiling.training.steps import JudgedStep, StepByStep

Ranks = Sequence[Trajectory]
_FEWEST_STEPS = 3
"""Fewer would not show a fault in what carries over between steps, such as momentum."""


@dataclass(frozen=True)
class AttemptResult:
    """A check, and the facts by which to choose the next attempt."""

    check: TrainingCheck
    fault: TrainingFault | None = None
    redraws: tuple[dict[str, Redraw], dict[str, Redraw]] = field(default_factory=lambda: ({}, {}))
    has_other_overflows: bool = False
    is_swamped: bool = False
    """Whether the job's own sensitivity ended the comparison in its first half."""
    rounding: float = ROUNDING["float32"]
    may_be_nudged_setup: bool = False
    """Whether the job may seem not to repeat itself only because its setup ran a nudged model."""


def rounding_of(before: Ranks, allow: Sequence[str]) -> float:
    return max(ROUNDING[name] for name in (*allow, *(rank.arithmetic for rank in before)))


def judge(
    before: Ranks, after: Ranks, controls: Sequence[Ranks], allow: Sequence[str], steps: int
) -> AttemptResult:
    """Of all ranks, the earliest failure counts, or else the one that shows least."""
    if len(before) != len(after):
        reason = f"before runs on {counted(len(before), 'rank')} and after on {len(after)}"
        return AttemptResult(TrainingCheck(Outcome.SKIPPED, f"{reason}, so their batches differ"))
    rounding, found = rounding_of(before, allow), []
    for rank, (ours, theirs) in enumerate(zip(before, after, strict=True)):
        wanted = replace(ours, steps=ours.steps[:steps])
        comparison = StepByStep(wanted, theirs, [each[rank] for each in controls], rounding)
        found.append(_RankJudge(comparison, rounding, steps).judgement())
    rank = min(range(len(found)), key=lambda each: _seriousness(found[each].check))
    check = replace(found[rank].check, trajectory=found[0].check.trajectory)
    if check.outcome is Outcome.PASSED:
        tensors = sum(each.check.tensors for each in found)
        check = replace(check, tensors=tensors, reason=_coverage(check, tensors, len(found)))
    elif len({each.check.reason for each in found}) > 1:
        check = replace(check, reason=f"on rank {rank}, {check.reason}")
    return replace(found[rank], check=check, rounding=rounding)


def _seriousness(check: TrainingCheck) -> tuple[int, int, int]:
    """One rank's other inputs give all ranks other gradients, so the earlier in a step counts."""
    outcomes, differences = [Outcome.FAILED, Outcome.SKIPPED, Outcome.PASSED], [*Difference, None]
    step = check.first_step or check.steps
    return outcomes.index(check.outcome), step, differences.index(check.first_difference)


def _coverage(check: TrainingCheck, tensors: int, ranks: int) -> str:
    kinds = "outputs, losses, gradients and updates" if check.trains else "outputs"
    where = f" on {ranks} ranks" if ranks > 1 else ""
    steps = counted(check.steps, "step" if check.trains else "call")
    return f"{tensors:,} {kinds} agree to within rounding, over {steps}{where}"


class _RankJudge:
    def __init__(self, comparison: StepByStep, rounding: float, steps: int) -> None:
        self._comparison, self._rounding, self._wanted = comparison, rounding, steps
        self._before, self._after = comparison.before, comparison.after
        self._covered = comparison.covered()
        self._agreed = [step for step in self._covered if not step.faults]
        self._check = TrainingCheck(
            Outcome.PASSED,
            "",
            steps=len(self._covered),
            tensors=sum(len(step.compared) for step in self._covered),
            trains=self._before.trains,
            trajectory=comparison.rows(),
        )

    def judgement(self) -> AttemptResult:
        unrepeatable = self._why_unrepeatable()
        if unrepeatable:
            reason = f"the job does not repeat itself: {unrepeatable}"
            advice = "Take its random numbers from a seeded generator, and not from the clock."
            has_setup = self._before.has_setup and self._after.has_setup
            return replace(self._skipped(reason, advice), may_be_nudged_setup=has_setup)
        if self._before.trains != self._after.trains:
            has = "after runs no" if self._before.trains else "only after runs a"
            return self._failed(TrainingFault(1, Difference.GRADIENT, f"{has} backward pass"))
        if len(self._agreed) < len(self._covered):
            return self._of_differing_step(self._covered[-1])
        fault = self._lower_precision() or self._late_fault()
        if fault:
            return self._failed(fault)
        return self._of_agreement()

    def _of_differing_step(self, step: JudgedStep) -> AttemptResult:
        fault, weights = first_fault(self._comparison, step), self._comparison.weights
        if step.number > 1 or fault.difference is Difference.INPUTS:
            redraws = weights.redraws() if not weights.changed_start else ({}, {})
            return replace(self._failed(fault), redraws=redraws)
        if any(weights.unpaired):
            return self._of_other_weights()
        changed = weights.changed_start
        if changed:
            reason = f"{changed.after.name} starts from other values"
            return self._failed(TrainingFault(1, Difference.WEIGHTS, reason))
        if weights.other_starts:
            reason = f"{weights.other_starts[0].after.name} starts from other random values"
            fault = TrainingFault(1, Difference.WEIGHTS, reason, may_be_draws=True)
            return replace(self._failed(fault), redraws=weights.redraws())
        return self._failed(fault)

    def _of_other_weights(self) -> AttemptResult:
        unpaired = self._comparison.weights.unpaired
        before, after = (sum(math.prod(each.shape) for each in side) for side in unpaired)
        name = (unpaired[1] or unpaired[0])[0].name
        if before == after:
            reason = f"the versions arrange their weights differently, as in {name}"
            advice = "Have both versions load one checkpoint, so that they start the same."
            return self._skipped(f"{reason}, and so start from other values", advice)
        change = f"{abs(after - before):,} {'more' if after > before else 'fewer'}"
        reason = f"the model trains {change} weights, first in {name}"
        return self._failed(TrainingFault(1, Difference.WEIGHTS, reason))

    def _lower_precision(self) -> TrainingFault | None:
        """It counts even where the job's own sensitivity hides it."""
        if ROUNDING[self._after.arithmetic] <= self._rounding:
            return None
        reason = f"it computes in {self._after.arithmetic}, and did in {self._before.arithmetic}"
        return TrainingFault(1, Difference.OUTPUT, reason)

    def _late_fault(self) -> TrainingFault | None:
        """One that needs no tensor to be compared."""
        step = self._comparison.late_hyperparameter()
        if step:
            gap = step.differing(Quantity.HYPERPARAMETER)[0]
            reason = wording.described(gap, step.allowed[gap])
            return TrainingFault(step.number, Difference.HYPERPARAMETER, reason, gap.place)
        counts = [min(len(side.steps), self._wanted) for side in (self._before, self._after)]
        if counts[0] == counts[1] or not self._before.trains:
            return None
        made = [counted(count, "update") for count in counts]
        reason = f"after makes only {made[1]}, where before makes {made[0]}"
        if counts[1] > counts[0]:
            reason = f"before ends after {made[0]}, and after goes on"
        return TrainingFault(min(counts) + 1, Difference.WEIGHTS, reason)

    def _of_agreement(self) -> AttemptResult:
        if step := self._first_step_diverged():
            # Another attempt would undo the updates or raise the precision, and so hide that.
            reason = f"after's loss is NaN or infinite in step {step}, and before's is not"
            return self._skipped(reason, "Find out whether the edit makes the training diverge.")
        available, covered = len(self._comparison.steps), len(self._covered)
        warnings = list(self._unpaired_warnings())
        has_other_overflows = is_swamped = False
        if covered < available:
            cause, has_other_overflows, is_swamped = self._why_stopped(covered)
            message = f"only {covered} of {available} steps could be compared: {cause}"
            warnings.append(Notice("fewer-steps", message))
        found = AttemptResult(replace(self._check, warnings=tuple(warnings)))
        if not available:
            found = self._skipped("no update and no repeated call of a model was seen")
        elif covered < min(_FEWEST_STEPS, available):
            found = self._skipped(warnings[-1].message)
        elif dormant := self._dormant_change():
            advice = "Compare more steps with --steps, or leave that as it was."
            found = self._skipped(f"{dormant}, which had no effect in {covered} steps", advice)
        is_swamped = is_swamped and 2 * covered < available and self._before.trains
        return replace(found, has_other_overflows=has_other_overflows, is_swamped=is_swamped)

    def _first_step_diverged(self) -> int | None:
        """Of the second version, unless the first one diverges too."""
        if not all(math.isfinite(step.loss or 0.0) for step in self._before.steps):
            return None
        steps = enumerate(self._after.steps[: len(self._before.steps)], 1)
        return next((number for number, step in steps if not math.isfinite(step.loss or 0.0)), None)

    def _why_stopped(self, index: int) -> tuple[str, bool, bool]:
        """Also whether that was a scaler's overflow, and whether it was the job's sensitivity."""
        before, after = self._before.steps[index], self._after.steps[index]
        if before.overflows != after.overflows:
            return "a GradScaler then left out an update in only one version", True, False
        if not math.isfinite(before.loss or 0.0):
            return "the first version's loss is then NaN or infinite", False, False
        if not self._comparison.steps[index].evidence:
            return "the versions have no result of the same size", False, False
        return "by then one rounding error changes the job's own results entirely", False, True

    def _why_unrepeatable(self) -> str | None:
        """A control's first inputs and weights are the first version's, if the job repeats."""
        comparison = self._comparison
        for control, steps in zip(comparison.controls, comparison.control_gaps, strict=True):
            if control.weights.other_starts:
                return f"{control.weights.other_starts[0].before.name} starts from other values"
            gaps = steps[0] if steps else []
            first_call = next((gap.call for gap in gaps if gap.call), None)
            for gap in gaps:
                is_given = gap.quantity is Quantity.INPUT and gap.call is first_call
                if (is_given or gap.quantity is Quantity.BATCH) and gap.distance > gap.floor:
                    return f"{wording.subject(gap)} differs between two runs of the first version"
        return None

    def _dormant_change(self) -> str | None:
        """An edit that has had no effect so far, but may have one later in the training."""
        for name, value in self._after.layer_settings.items():
            earlier = self._before.layer_settings.get(name, value)
            if earlier != value:
                return f"{name} is {value}, and was {earlier}"
        return next(self._unshared_safeguards(acted=False), None)

    def _unshared_safeguards(self, acted: bool) -> Iterator[str]:
        """The clipping and the schedulers of one version alone, by whether they had an effect."""
        sides = (("before", self._before, self._after), ("after", self._after, self._before))
        for name, own, other in sides:
            for safeguard, has_acted in own.safeguards.items():
                if has_acted == acted and safeguard not in other.safeguards:
                    yield f"only {name} has {safeguard}"

    def _unpaired_warnings(self) -> list[Notice]:
        weights = self._comparison.weights
        names = [each.name for each in weights.unpaired[1] or weights.unpaired[0]]
        names += (pair.after.name for pair in weights.other_starts)
        if not names:
            return []
        message = (
            f"{counted(len(names), 'weight')}, such as {names[0]}, could be compared only through "
            "the outputs, because the versions keep them differently"
        )
        return [Notice("unpaired-weights", message)]

    def _edit_draws_in_backward(self) -> bool:
        """It must do so in every step, since compiling the backward pass may draw some too."""
        before, after = (
            [step.draws_in_backward for step in side.steps] for side in (self._before, self._after)
        )
        return len(after) > 1 and all(after) and not any(before)

    def _failed(self, fault: TrainingFault) -> AttemptResult:
        advice, unshared = None, " and ".join(self._unshared_safeguards(acted=True))
        if unshared and fault.difference in (Difference.GRADIENT, Difference.HYPERPARAMETER):
            advice = f"It may be because {unshared}. Mend that, and compare again."
        if self._edit_draws_in_backward():
            # Another attempt would take the dropout out, and so hide this.
            advice = (
                "The edit draws random numbers in the backward pass. If it recomputes dropout "
                "there, it must use the forward pass's masks, as with `preserve_rng_state=True`."
            )
            fault = replace(fault, may_be_draws=False)
        if ROUNDING[self._after.arithmetic] > self._rounding:
            advice = f"The edit computes in {self._after.arithmetic}: if that is meant, "
            advice += f"pass --allow {self._after.arithmetic}."
            fault = replace(fault, is_gross=True, may_be_draws=False)
        check = replace(
            self._check,
            outcome=Outcome.FAILED,
            reason=fault.reason,
            first_step=fault.step,
            first_difference=fault.difference,
            module=fault.place.module or None,
            file=fault.place.file,
            line=fault.place.line,
            advice=advice,
        )
        return AttemptResult(check, fault)

    def _skipped(self, reason: str, advice: str | None = None) -> AttemptResult:
        check = replace(self._check, outcome=Outcome.SKIPPED, reason=reason, advice=advice)
        return AttemptResult(replace(check, steps=0, tensors=0))
