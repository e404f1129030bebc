"""One side of a timing whose sides are processes: it runs some steps whenever it has the turn."""

import itertools
import statistics

import torch

from compiletui.profiling.capture.engine import compiling, memory
from compiletui.profiling.capture.engine.samples import ENOUGH_ROUNDS
from compiletui.profiling.capture.engine.steps import Steps
from compiletui.profiling.capture.targets.script.runs import StepRuns
from compiletui.profiling.capture.targets.script.steps import pairing
from compiletui.profiling.capture.targets.script.target import ScriptTarget
from compiletui.profiling.records.launch import TakenTurns, TurnTime

_LONGEST_TURN_S = 5.0


def take_turns(target: ScriptTarget) -> Steps[None]:
    """It never ends by itself. Its times go to the supervisor, which pairs them up."""
    (side,) = yield from target.prepare(target.sides)
    yield from target.begin_turn(side)
    yield from compiling.settle(target, side)
    target.enter("timing")
    runs, on_gpu = StepRuns(target.steps), target.device.type == "cuda"
    if target.ranks.decide(runs.draining_steps):
        # Workers that sleep or wait for a disk go on while they are stopped, and so build a store.
        yield from runs.drain(compiled=True)
    if on_gpu:
        torch.cuda.reset_peak_memory_stats(target.device)
    for count in itertools.count():
        peak_bytes = memory.peak_so_far(target.device) if on_gpu else None
        yield from target.wait_for_turn(_taken(target, runs, count, peak_bytes))
        yield from runs.take(compiled=True, seconds=_turn_s(target, runs))


def _turn_s(target: ScriptTarget, runs: StepRuns) -> float:
    """Until a side is known to wait for its loader, a turn outlasts what a pause has stored."""
    usual_s = target.settings.timing_s / ENOUGH_ROUNDS / 2
    if runs.shape.held_up or not runs.seen:
        return usual_s
    step_s = statistics.fmean(step.us for step in runs.seen) / 1e6
    return max(usual_s, min(runs.draining_steps * step_s, _LONGEST_TURN_S))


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
    )
