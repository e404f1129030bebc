"""Comparing a side's results with eager's, on calls that the target can replay."""

from collections.abc import Sequence
from dataclasses import replace

from compiletui.profiling.capture import failures
from compiletui.profiling.capture.check import checker, update
from compiletui.profiling.capture.engine.calls import CannotReplayError, ReplayableCall
from compiletui.profiling.capture.engine.side import Side
from compiletui.profiling.capture.engine.steps import Steps
from compiletui.profiling.capture.engine.target import Target
from compiletui.profiling.capture.model import storages
from compiletui.profiling.records.measurements import Check, Outcome
from compiletui.profiling.records.notice import Notice

_WORST_FIRST = (Outcome.FAILED, Outcome.SKIPPED, Outcome.PASSED)
_NOT_FINITE = "its first step left NaN or infinity in weights that eager's steps had kept finite"


def check_side(target: Target, side: Side, calls: Sequence[ReplayableCall]) -> Steps[None]:
    target.enter("checking")
    yield from target.before_replaying(calls)
    with target.recorder.compile_log.ignoring():
        check, warnings = compare(side, calls)
    for notice in warnings:
        target.warn(notice)
    side.save_check(check)


def check_first_step(
    target: Target, side: Side, calls: Sequence[ReplayableCall], was_finite: bool
) -> Steps[None]:
    """A replay cannot judge a side whose first step has ruined the weights: eager fails too."""
    if target.ranks.any(was_finite and not weights_are_finite(target)):
        side.has_ruined_weights = True
        side.save_check(Check(Outcome.FAILED, _NOT_FINITE))
    else:
        yield from check_side(target, side, calls)


def has_failed(target: Target, side: Side) -> bool:
    """Whether the side was found wrong on any rank."""
    return target.ranks.any(side.is_wrong)


def weights_are_finite(target: Target) -> bool:
    for module in target.modules.values():
        for parameter in module.parameters(recurse=False):
            weight = storages.local_part(parameter.detach())
            if weight.is_floating_point() and weight.itemsize > 1 and not weight.isfinite().all():
                return False
    return True


def compare(side: Side, calls: Sequence[ReplayableCall]) -> tuple[Check, list[Notice]]:
    """One check of all the calls, which has the worst outcome of any, and its warnings."""
    warnings: list[Notice] = []
    checks = []
    for call in calls:
        try:
            check = _compare_call(side, call, warnings)
        except Exception as error:
            if not call.is_expendable:
                raise
            why = str(error) if isinstance(error, CannotReplayError) else failures.cause(error)
            check = _skipped(f"the call of {call.name} cannot be replayed: {why}", warnings)
        else:
            if len(calls) > 1:
                check = _named(check, call.name)
        checks.append(check)
    if not checks:
        reason = "the step calls no module or compiled function to replay"
        return _skipped(reason, warnings), warnings
    return _merged(checks), warnings


def _compare_call(side: Side, call: ReplayableCall, warnings: list[Notice]) -> Check:
    with call.replaying() as replay:
        settings = replace(
            replay.settings,
            is_control=side.is_eager and not side.candidate.params,
            lower_precision=side.overrides.lower_precision,
            is_frozen=side.backend.is_frozen,
        )
        eager, ours = replay.eager, replay.step_on(side)
        result = checker.check(eager, ours, settings, replay.contents)
        if side.changes_optimizer and eager.subject.optimizer:
            result = replace(result, check=update.with_update_checked(result.check, eager, ours))
        elif side.changes_optimizer:
            kind = "compiled" if side.backend.compiles_optimizer else "fused"
            message = f"the {kind} optimizer's updates were not checked"
            warnings.append(Notice("check-partial", message))
        warnings += result.warnings
        return call.conclude(side, replay, result)


def _skipped(reason: str, warnings: list[Notice]) -> Check:
    warnings.append(Notice("check-skipped", reason))
    return Check(Outcome.SKIPPED, reason)


def _named(check: Check, name: str) -> Check:
    """Says which of several calls it is of."""
    rows = tuple(replace(row, name=f"{name}: {row.name}", called=name) for row in check.rows)
    return replace(check, reason=check.reason and f"in {name}, {check.reason}", rows=rows)


def _merged(checks: Sequence[Check]) -> Check:
    worst = min(checks, key=lambda each: (_WORST_FIRST.index(each.outcome), -(each.max_error or 0)))
    return replace(
        worst,
        tensors=sum(check.tensors for check in checks),
        rows=tuple(row for check in checks for row in check.rows),
        frozen=any(check.frozen for check in checks),
    )
