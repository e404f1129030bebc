"""Measuring: each side is compiled, checked, timed against eager, profiled and labelled.

The sides take turns, and Dynamo forgets everything between two turns. So no side can run another's
code or use up its recompiles, and only one is in memory at a time.

On a GPU the profiler slows the host for good, so all are timed before any is profiled:

    CPU:  compile A, time A, profile A,  compile B, time B, profile B
    GPU:  compile A, time A,  compile B, time B, profile B,  compile A from the cache, profile A
"""

import contextlib
from collections.abc import Iterator

from compiletui.profiling.capture.engine import checking, compiling, profiling
from compiletui.profiling.capture.engine.checking import WrongSideError
from compiletui.profiling.capture.engine.side import Side
from compiletui.profiling.capture.engine.steps import Steps
from compiletui.profiling.capture.engine.target import Target
from compiletui.profiling.capture.engine.timing import Match
from compiletui.profiling.records.launch import STEPS_FOR_A_SIDE

_STEPS_TO_PROFILE = 18


def measure(target: Target) -> Steps[None]:
    sides = yield from target.prepare(target.sides)
    fills_eager = target.eager.folder is not None
    timed: list[Match] = []
    for number, side in enumerate(sides, 1):
        steps_for_others = (len(sides) - number) * STEPS_FOR_A_SIDE
        with _stopping_if_wrong(target, side):
            yield from _compile_and_check(target, side)
            match = yield from _time(target, side, fills_eager, steps_for_others)
            fills_eager = False
            if target.device.type == "cuda":
                timed.append(match)
            else:
                yield from _complete(target, match, steps_for_others)
        if side.has_ruined_weights and steps_for_others:
            return
    for match in reversed(timed):
        if match.side is not sides[-1]:
            yield from compiling.compile_again(target, match.side)
        with _stopping_if_wrong(target, match.side):
            yield from _complete(target, match, 0)
    if fills_eager:
        yield from target.begin_turn(target.eager)
        match = yield from _time(target, target.eager, False, 0)
        yield from _complete(target, match, 0)


@contextlib.contextmanager
def _stopping_if_wrong(target: Target, side: Side) -> Iterator[None]:
    """A live job must not train on with wrong results."""
    try:
        yield
    except WrongSideError:
        target.retire(side)
        target.finish(side)


def _compile_and_check(target: Target, side: Side) -> Steps[None]:
    """A workload's side goes on to be timed even if it is wrong."""
    unchecked = yield from compiling.compile_side(target, side)
    if target.ranks.any(bool(unchecked)):
        yield from checking.check_side(target, side, unchecked)
    if target.is_live and checking.has_failed(target, side):
        raise WrongSideError


def _time(target: Target, side: Side, fills_eager: bool, steps_for_others: int) -> Steps[Match]:
    match = Match(target, side, fills_eager)
    yield from match.take_first_samples()
    if not _refines_last(target):
        yield from match.refine(_STEPS_TO_PROFILE + steps_for_others)
    match.conclude()
    yield from _check_again(target, side)
    return match


def _complete(target: Target, match: Match, steps_for_others: int) -> Steps[None]:
    if target.settings.profile:
        yield from profiling.profile_and_label(target, match)
    if match.fills_eager:
        target.finish(target.eager)
    yield from checking.check_late_graphs(target, match.side, "labelling")
    if _refines_last(target):
        target.enter("timing")
        yield from match.refine(steps_for_others or None)
        for side in match.filled:
            with target.optional("no-samples"):
                yield from target.resample_python(side, match.sampler, steps_for_others)
        yield from checking.check_late_graphs(target, match.side, "timing")
        yield from _check_again(target, match.side)
    target.finish(match.side)


def _check_again(target: Target, side: Side) -> Steps[None]:
    if target.is_live and side is not target.eager:
        yield from checking.check_again(target, side)


def _refines_last(target: Target) -> bool:
    """A short script has then already given its profile. On a GPU, timing must come first."""
    return target.is_live and target.device.type != "cuda"
