"""One version of a job, timed against other processes: it runs some steps whenever it has the turn.

Its first turn is not timed. When the supervisor has enough of the others, it asks for a profile.
"""

import itertools
import time
from dataclasses import replace

import torch

from compiletui.profiling.capture.engine import compiling, memory, profiling
from compiletui.profiling.capture.engine.samples import ENOUGH_ROUNDS
from compiletui.profiling.capture.engine.side import Side
from compiletui.profiling.capture.engine.steps import Steps
from compiletui.profiling.capture.engine.timing import Match
from compiletui.profiling.capture.hooks import switching
from compiletui.profiling.capture.targets.script.alternation import Alternation
from compiletui.profiling.capture.targets.script.runs import StepRuns
from compiletui.profiling.capture.targets.script.steps import pairing, periods
from compiletui.profiling.capture.targets.script.target import ScriptTarget
from compiletui.profiling.records.launch import NextTurn, TakenTurns, TurnOrder, TurnTime

_POLL_S = 0.005
_CATCHING_UP_S = 0.5
"""Workers run on briefly after a turn. That hardly matters to a batch that takes this long."""


def take_turns(target: ScriptTarget, order: TurnOrder) -> Steps[None]:
    """Its times go to the supervisor, which pairs them up."""
    (side,) = yield from target.prepare(target.sides)
    yield from target.begin_turn(side)
    target.recorder.save_progress_in(side.folder)
    earlier_s = 0.0
    if order.has_own_graph:
        # It has compiled before its graph was captured, and so before its step was known.
        with target.optional("no-compile-facts"):
            earlier_s = target.recorder.compile_log.total_s()
    settling_s, _ = yield from compiling.settle(target, side)
    side.compile_s = earlier_s + settling_s
    if switching.own_compiles():
        # A tuning needs the compile time even of a version that it does not go on to profile.
        compiling.save(target, side)
    match = Match(target, side, fills_eager=False)
    assert isinstance(match.sampler, Alternation)
    runs, on_gpu = match.sampler.runs, target.device.type == "cuda"
    if on_gpu:
        torch.cuda.reset_peak_memory_stats(target.device)
    for count in itertools.count():
        peak_bytes = memory.peak_so_far(target.device) if on_gpu else None
        taken = _taken(target, runs, count, peak_bytes)
        if runs.runs:
            target.monitor.read_clock()
            taken = replace(taken, disturbances=tuple(match.disturbances()))
        target.reporter.update(turns=taken)
        if not (yield from _wait_for_turn(target, count)):
            break
        if count:
            told = target.launch.turn(count).read() or NextTurn()
            runs.adopt_period(told.loop_period)
            yield from _timed_turn(target, runs, order)
        elif target.ranks.decide(runs.draining_steps) and not order.saves_steps:
            # Only now does it have the device to itself, and so asks for batches at its own pace.
            # If the workers cannot keep up with that, each later turn first uses up their store.
            yield from runs.drain(compiled=True)
    if not runs.seen:
        yield from runs.take(compiled=True, seconds=0)
    match.filled = _sides_to_profile(target, side, order)
    yield from profiling.profile_and_label(target, match)


def _timed_turn(target: ScriptTarget, runs: StepRuns, order: TurnOrder) -> Steps[None]:
    seconds = 0 if order.saves_steps else target.settings.timing_s / ENOUGH_ROUNDS / 2
    if not (runs.shape.held_up or order.saves_steps):
        # Workers finish their batches between two turns, and are busy again only after these.
        catching_up_s = min(target.steps.prefetched * runs.step_s(True), _CATCHING_UP_S)
        yield from target.steps.several(target.ranks.decide(runs.steps_in(True, catching_up_s)))
        seconds = max(seconds, catching_up_s)
    yield from runs.take(compiled=True, seconds=seconds, stored_s=_CATCHING_UP_S)


def _wait_for_turn(target: ScriptTarget, number: int) -> Steps[bool]:
    """The supervisor stops this process meanwhile. False means that the turns are over."""
    launch = target.launch
    while not launch.turn(number).path.exists():
        if launch.turns_over.exists():
            return False
        if target.reporter.stopping:
            target.reporter.park()
        if target.ranks.are_apart:
            # Another rank may need this one to finish its own turn.
            yield from target.steps.one()
        else:
            time.sleep(_POLL_S)
    return True


def _sides_to_profile(target: ScriptTarget, side: Side, order: TurnOrder) -> list[Side]:
    """Compiled kernels get their modules and lines from a profile with nothing compiled."""
    assert side.folder is not None
    if not target.ranks.any(bool(switching.own_compiles())):
        target.eager.folder = side.folder
        sides = [target.eager]
    elif order.has_own_graph:
        sides = [side]
    else:
        target.eager.folder = side.folder.uncompiled()
        target.eager.folder.path.mkdir(exist_ok=True)
        sides = [target.eager, side]
    for each in sides:
        compiling.save(target, each)
    return sides


def _taken(target: ScriptTarget, runs: StepRuns, count: int, peak_bytes: int | None) -> TakenTurns:
    times = []
    for turn, run in enumerate(runs.runs):
        steps = [step for piece in runs.whole_periods(run, run.shape.period) for step in piece]
        if steps and run.shape == runs.shape:
            mean = pairing.merged(steps)
            times.append(TurnTime(turn, mean.us, mean.wait_us, len(steps)))
    return TakenTurns(
        count,
        tuple(times),
        runs.shape.period,
        runs.rare_steps,
        len(runs.seen),
        target.steps.loader,
        peak_bytes,
        queued_share=runs.queued_share(compiled=True),
        loop_period=runs.loop_period,
        step_us=1e6 * runs.step_s(compiled=True),
        batch=periods.usual_batch(runs.seen),
    )
