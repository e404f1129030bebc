"""Deciding which trajectories to record, until there is a verdict. It starts nothing itself.

The versions first run with nothing but their seeds fixed. If they agree to within one rounding
error, that is all. Otherwise controls show how much more the job's own sensitivity explains. What
may be only other random numbers gets another attempt, in which both are made to draw the same.

Some jobs are too sensitive to be compared as they are. In an untrained ResNet-50, rounding to TF32
alone changes gradients by a quarter or more. Such a job is run again with each update undone,
and if that is not enough, in float32 as well.

Some jobs run their model to initialize weights, as LoRA-GA does. A control would then start from
other weights, so the job is run again and watched only once it has made its optimizer.
"""

import contextlib
import functools
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from compiletui.errors import CompiletuiError
from compiletui.profiling.records.measurements import Outcome
from compiletui.profiling.records.versions.request import AFTER, BEFORE
from compiletui.profiling.records.versions.training import Difference, TrainingCheck
from compiletui.profiling.records.versions.trajectory import ROUNDING, Alignment, TrajectoryOrder
from compiletui.profiling.training import verdict
from compiletui.profiling.training.verdict import AttemptResult, Ranks

T = TypeVar("T")
Waiting = Generator[None, None, T]
"""Code that yields while it waits for a process, and then returns a `T`."""
Record = Callable[[str, TrajectoryOrder], Waiting[Ranks]]
"""Runs the version of that name."""

_CONTROLS = ((1, 0), (-1, 0), (1, 1))
"""The sign and the seed of each control's nudge."""
_MORE_EVENTS = 20
"""A version that makes this many times the other's calls and has too few updates is stopped."""
_ALIGNED = (
    "to rule out other random numbers, both versions were run with each batch, the models and the "
    "loop seeded apart, and with dropout replaced by scaling"
)
_REDRAWN = "weights that start from other random values were drawn again, the same for both"
_RESET = "the job amplifies rounding errors, so each update was undone once it had been compared"
_WITHOUT_SETUP = "what the models compute before the optimizer is made was not compared"
_IN_FLOAT32 = "its rounding hid all else, so both versions were run without autocast and TF32"


@dataclass(frozen=True)
class _Orders:
    before: TrajectoryOrder
    after: TrajectoryOrder

    def changed(self, **changes: object) -> "_Orders":
        return _Orders(*(replace(each, **changes) for each in (self.before, self.after)))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Hints:
    """What lets a check end sooner. None of it can make a difference pass."""

    expect: Callable[[str, TrajectoryOrder], None] = lambda name, order: None
    """Is told of each trajectory that will probably be asked for."""
    expect_nothing: Callable[[], None] = lambda: None
    """Is told when those that have not been asked for no longer will be."""
    keeps_the_loop: bool = False
    """Whether the second version is known to update its weights as often as the first."""
    draws_differ: bool = False
    """Whether it is known to draw other random numbers."""
    arithmetic: str | None = None
    """The coarsest that the first version probably uses, so that its controls can start with it."""
    has_slow_steps: bool = False
    """Whether a control that may not be needed would noticeably delay the other launches."""
    last_order: TrajectoryOrder | None = None
    """That of the attempt on which an earlier check against the same first version ended."""


def check_training(
    record: Record, steps: int, allow: Sequence[str], hints: Hints | None = None
) -> Waiting[TrainingCheck]:
    hints = hints or Hints()
    last = hints.last_order if hints.keeps_the_loop else None
    order = TrajectoryOrder(steps, skips_setup=last is not None and last.skips_setup)
    recorded: list[str] = []

    def counting(name: str, order: TrajectoryOrder) -> Waiting[Ranks]:
        recorded.append(name)
        return record(name, order)

    found = yield from _attempts(counting, hints, allow, order)
    if found.may_be_nudged_setup:
        found = yield from _attempts(counting, hints, allow, replace(order, skips_setup=True))
    return replace(found.check, attempts=recorded.count(AFTER))


def _attempts(
    record: Record, hints: Hints, allow: Sequence[str], first: TrajectoryOrder
) -> Waiting[AttemptResult]:
    attempt = functools.partial(_attempt, record, hints, allow)
    orders = _Orders(first, first)
    if hints.draws_differ:
        orders = orders.changed(alignment=Alignment.SEPARATE)
    guess = None
    if hints.arithmetic:
        guess = max(ROUNDING[name] for name in (hints.arithmetic, *allow))
    if hints.keeps_the_loop and hints.last_order:
        _expect_the_same_attempts(hints, orders.after, hints.last_order)
    found = yield from attempt(orders, guess)
    if not hints.draws_differ and _wants_alignment(found):
        orders = orders.changed(alignment=Alignment.SEPARATE)
        before, after = found.redraws
        orders = _Orders(
            replace(orders.before, redraws=before), replace(orders.after, redraws=after)
        )
        found = yield from attempt(orders, found.rounding)
    if orders.before.alignment is Alignment.SEPARATE and _loop_draws_differ(found):
        orders = orders.changed(alignment=Alignment.RESEEDED)
        found = yield from attempt(orders, found.rounding)
    may_be_chance = found.fault is not None and found.fault.may_be_chance
    is_coarse = found.rounding > ROUNDING["float32"]
    # Undoing updates cannot help a job whose first steps are swamped already.
    if may_be_chance or (found.is_swamped and (found.check.steps or not is_coarse)):
        resetting = orders.changed(resets_weights=True)
        other = yield from attempt(resetting, found.rounding)
        # A step that differed only by chance does not count as one that was compared.
        agreed_steps = found.check.steps - 1 if may_be_chance else found.check.steps
        if other.fault or other.check.steps > agreed_steps:
            found, orders = other, resetting
    if found.is_swamped and is_coarse:
        precise = orders.changed(resets_weights=True, in_float32=True)
        # In float32 a job may lack memory, or call a kernel that takes only half precision.
        with contextlib.suppress(CompiletuiError):
            other = yield from _attempt(record, hints, (), precise, ROUNDING["float32"])
            if other.fault or other.check.steps > found.check.steps:
                found, orders = other, precise
    check = replace(_without_doubtful_fault(found), method=_method(orders.before))
    return replace(found, check=check)


def _expect_the_same_attempts(hints: Hints, first: TrajectoryOrder, last: TrajectoryOrder) -> None:
    """A job that was too sensitive will be so again, and each attempt may have to compile."""
    hints.expect(AFTER, first)
    again = replace(first, resets_weights=last.resets_weights, in_float32=last.in_float32)
    hints.expect(AFTER, again)


def _controls(order: TrajectoryOrder, rounding: float) -> list[TrajectoryOrder]:
    return [replace(order, nudge=sign * rounding, nudge_seed=seed) for sign, seed in _CONTROLS]


def _attempt(
    record: Record, hints: Hints, allow: Sequence[str], orders: _Orders, guess: float | None
) -> Waiting[AttemptResult]:
    """`guess` is the size of a rounding error, which only the first version's run can confirm."""
    order, of_after = orders.before, orders.after
    if hints.keeps_the_loop:
        hints.expect(AFTER, of_after)
    if guess:
        hints.expect(BEFORE, _controls(order, guess)[0])
    before = yield from record(BEFORE, order)
    if not hints.keeps_the_loop:
        most_events = _MORE_EVENTS * max(rank.events + order.steps for rank in before)
        of_after = replace(of_after, most_events=most_events)
    nudged = _controls(order, verdict.rounding_of(before, allow))
    for each in nudged[:1] if hints.has_slow_steps else nudged:
        hints.expect(BEFORE, each)
    after = yield from record(AFTER, of_after)
    controls: list[Ranks] = []
    found = verdict.judge(before, after, controls, allow, order.steps)
    for each in nudged:
        if found.fault is None or (found.fault.is_gross and controls):
            break
        if found.fault.is_gross and _is_tried_again(found, order.alignment):
            break
        if controls:
            hints.expect(BEFORE, nudged[-1])
        controls.append((yield from record(BEFORE, each)))
        found = verdict.judge(before, after, controls, allow, order.steps)
    hints.expect_nothing()
    return found


def _is_tried_again(found: AttemptResult, alignment: Alignment) -> bool:
    if alignment is Alignment.NONE:
        return _wants_alignment(found)
    return alignment is Alignment.SEPARATE and _loop_draws_differ(found)


def _wants_alignment(found: AttemptResult) -> bool:
    return found.has_other_overflows or (found.fault is not None and found.fault.may_be_draws)


def _loop_draws_differ(found: AttemptResult) -> bool:
    fault = found.fault
    return fault is not None and fault.may_be_draws and fault.loop_draws_differ


def _without_doubtful_fault(found: AttemptResult) -> TrainingCheck:
    """A difference proves nothing while the versions still draw other random numbers."""
    fault = found.fault
    if fault is None or not fault.may_be_draws:
        return found.check
    in_loop = fault.loop_draws_differ and fault.difference is Difference.INPUTS
    if not (in_loop or fault.model_draws_differ):
        return found.check
    reason = (
        f"in step {fault.step} {fault.reason}, but the {'loop' if in_loop else 'model'} draws "
        "other random numbers there, and could not be made to draw the same"
    )
    advice = "Compare the rest of the edit without the part that changes those draws."
    unknown = TrainingCheck(Outcome.SKIPPED, reason, trains=found.check.trains, advice=advice)
    return replace(unknown, trajectory=found.check.trajectory)


def _method(order: TrajectoryOrder) -> str | None:
    changes = {
        _WITHOUT_SETUP: order.skips_setup,
        _ALIGNED: order.alignment is not Alignment.NONE,
        _REDRAWN: bool(order.redraws),
        _RESET: order.resets_weights,
        _IN_FLOAT32: order.in_float32,
    }
    return "; ".join(text for text, was_made in changes.items() if was_made) or None
