"""Comparing a side's results with eager's, on calls that the target can replay."""

from collections.abc import Sequence
from dataclasses import replace

from compiletui.profiling.capture import failures
from compiletui.profiling.capture.check import checker, report, update, wording
from compiletui.profiling.capture.check.checker import CheckResult
from compiletui.profiling.capture.engine.calls import CannotReplayError, Replay, ReplayableCall
from compiletui.profiling.capture.engine.side import CallCheck, Side
from compiletui.profiling.capture.engine.steps import Steps
from compiletui.profiling.capture.engine.target import Target
from compiletui.profiling.capture.model import storages
from compiletui.profiling.records.compilation import EventKind
from compiletui.profiling.records.measurements import Check, Outcome, TensorCheck, TensorOutcome
from compiletui.profiling.records.notice import Notice

_WORST_FIRST = (Outcome.FAILED, Outcome.SKIPPED, Outcome.PASSED)
_NOTHING_COMPILED = "nothing ran compiled, so eager could only be compared with itself"
_NOT_FINITE = "its first step left NaN or infinity in weights that eager's steps had kept finite"


class WrongSideError(Exception):
    """A live side has been found wrong after it had passed, and must stop."""


def check_side(target: Target, side: Side, calls: Sequence[ReplayableCall]) -> Steps[None]:
    target.enter("checking")
    yield from target.before_replaying(calls)
    with target.recorder.compile_log.ignoring():
        check, warnings = compare(side, calls)
    if check.outcome is Outcome.PASSED and _ran_as_eager(target, side):
        check = Check(Outcome.SKIPPED, _NOTHING_COMPILED)
    for notice in warnings:
        target.warn(notice)
    if not side.is_wrong:
        side.save_check(replace(check, last_step=target.steps_so_far))


def check_late_graphs(target: Target, side: Side, phase: str) -> Steps[None]:
    """Checks what has compiled since the last check, and goes back to `phase`.

    It raises `WrongSideError` if the side has been found wrong, in this way or another.
    """
    calls = target.take_late_calls()
    if target.ranks.any(bool(calls)):
        yield from check_side(target, side, calls)
        target.enter(phase)
    if target.is_live and has_failed(target, side):
        raise WrongSideError


def check_again(target: Target, side: Side) -> Steps[None]:
    """A live job moves on, and a fault may need a weight update, a third call or a new hook."""
    target.switch(side)
    with target.keeping_calls() as calls:
        yield from target.step()
    yield from check_side(target, side, calls)
    if has_failed(target, side):
        raise WrongSideError


def check_first_step(
    target: Target, side: Side, calls: Sequence[ReplayableCall], was_finite: bool
) -> Steps[None]:
    """A replay cannot judge a side whose first step has ruined the weights: eager fails too."""
    if target.ranks.any(was_finite and not weights_are_finite(target)):
        side.has_ruined_weights = True
        side.save_check(Check(Outcome.FAILED, _NOT_FINITE, last_step=target.steps_so_far))
    else:
        yield from check_side(target, side, calls)


def has_failed(target: Target, side: Side) -> bool:
    """Whether the side was found wrong on any rank."""
    return target.ranks.any(side.is_wrong)


def weights_are_finite(target: Target) -> bool:
    for module in target.modules.values():
        for parameter in module.parameters(recurse=False):
            weight = storages.local_part(parameter.detach())
            can_tell = weight.is_floating_point() and weight.itemsize > 1 and not weight.is_meta
            if can_tell and not weight.isfinite().all():
                return False
    return True


def note_unchecked(side: Side, calls: Sequence[ReplayableCall], why: str) -> None:
    """These calls ran compiled, and there will be no chance to replay them."""
    if calls and side.check and not side.is_wrong:
        for call in calls:
            _add(side, call, _not_replayed(call, why))
        side.save_check(replace(_overall(side), last_step=side.check.last_step))


def compare(side: Side, calls: Sequence[ReplayableCall]) -> tuple[Check, list[Notice]]:
    """The side's check with these calls added to its earlier ones, and their warnings."""
    warnings: list[Notice] = []
    for call in calls:
        _add(side, call, _check_call(side, call, warnings))
    if not side.call_checks:
        reason = "the step calls no module or compiled function to replay"
        return Check(Outcome.SKIPPED, reason), [Notice("check-skipped", reason)]
    return _overall(side), warnings


def _ran_as_eager(target: Target, side: Side) -> bool:
    """Whether only Dynamo's graphs could set the side apart from eager, and there are none."""
    if side.candidate.params or not side.compiled.dynamo:
        return False
    with target.optional("no-compile-facts"):
        events = target.recorder.compile_log.events()
        return not any(event.kind is EventKind.GRAPH for event in events)
    return False


def _add(side: Side, call: ReplayableCall, found: CallCheck) -> None:
    earlier = side.call_checks.get(call.key)
    if earlier:
        found = replace(found, check=_worse(earlier.check, found.check))
    side.call_checks[call.key] = found


def _overall(side: Side) -> Check:
    results = list(side.call_checks.values())
    checks = [_named(each) if len(results) > 1 else each.check for each in results]
    return _with_rows(checks, [row for check in checks for row in check.rows])


def _check_call(side: Side, call: ReplayableCall, warnings: list[Notice]) -> CallCheck:
    try:
        with call.replaying() as replay:
            result = _compare(side, replay)
            warnings += result.warnings
            check = call.conclude(side, replay, result)
            check = wording.in_users_terms(check, replay.eager.subject.function)
            return CallCheck(call.name, call.title, check, was_replayed=True)
    except Exception as error:
        if not call.is_expendable:
            raise
        why = str(error) if isinstance(error, CannotReplayError) else failures.cause(error)
    found = _not_replayed(call, why)
    warnings += report.notices(found.check)
    return found


def _not_replayed(call: ReplayableCall, why: str) -> CallCheck:
    reason = f"the call of {call.title} cannot be replayed: {why}"
    rows = (TensorCheck.of(key, TensorOutcome.UNCHECKED, reason=why) for key in call.tensors())
    check = Check(Outcome.SKIPPED, reason, rows=tuple(rows))
    return CallCheck(call.name, call.title, check, was_replayed=False)


def _compare(side: Side, replay: Replay) -> CheckResult:
    eager, ours = replay.eager, replay.step_on(side)
    if replay.only_updates:
        check = update.check_alone(eager, ours, *replay.only_updates)
        return CheckResult(check, report.notices(check), set())
    settings = replace(
        replay.settings,
        is_control=side.is_eager and not side.candidate.params,
        lower_precision=side.overrides.lower_precision,
        is_frozen=side.backend.is_frozen,
    )
    result = checker.check(eager, ours, settings, replay.contents)
    if side.changes_optimizer and eager.subject.optimizer:
        return replace(result, check=update.with_update_checked(result.check, eager, ours))
    return result


def _named(result: CallCheck) -> Check:
    """The check with the call's title in its rows and its reason, for a step of several calls."""
    check, title = result.check, result.title
    rows = (replace(row, name=f"{title}: {row.name}", called=result.name) for row in check.rows)
    reason = check.reason
    if reason and result.was_replayed:
        reason = f"in {title}, {reason}"
    return replace(check, reason=reason, rows=tuple(rows))


def _worse(earlier: Check, later: Check) -> Check:
    rows = {row.key: row for row in earlier.rows}
    for row in later.rows:
        rows[row.key] = max(rows.get(row.key, row), row, key=report.badness)
    return _with_rows([earlier, later], list(rows.values()))


def _with_rows(checks: Sequence[Check], rows: Sequence[TensorCheck]) -> Check:
    """The worst of the checks, standing for them all."""
    worst = min(checks, key=lambda each: (_WORST_FIRST.index(each.outcome), -(each.max_error or 0)))
    return replace(
        worst,
        tensors=sum(row.outcome is not TensorOutcome.UNCHECKED for row in rows),
        rows=tuple(rows),
        frozen=any(check.frozen for check in checks),
    )
