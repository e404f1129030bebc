"""Running a side until the compiler has nothing left to do, and saving what that took."""

from dataclasses import replace

from compiletui.profiling.capture.backends import dynamo
from compiletui.profiling.capture.device import precision
from compiletui.profiling.capture.engine import checking
from compiletui.profiling.capture.engine.calls import ReplayableCall
from compiletui.profiling.capture.engine.side import Side
from compiletui.profiling.capture.engine.steps import Steps
from compiletui.profiling.capture.engine.target import Target
from compiletui.profiling.capture.process import pauses
from compiletui.profiling.records.compilation import Compilation, EventKind
from compiletui.profiling.records.notice import Notice

_MOST_PASSES = 12
"""More than Dynamo's limit of 8 recompiles, and the passes that a CUDA graph then needs."""


def compile_side(target: Target, side: Side) -> Steps[list[ReplayableCall]]:
    """Gives the side its turn and compiles it. Returns the calls that have yet to be checked.

    A live target is checked after its very first step, so that a wrong backend trains no further.
    """
    target.enter("compiling")
    yield from target.begin_turn(side)
    target.recorder.save_progress_in(None if side.is_eager else side.folder)
    was_finite = target.is_live and checking.weights_are_finite(target)
    target.switch(side)
    with target.keeping_calls() as unchecked:
        seconds, _ = yield from _timed_step(target, 0)
    if not side.is_eager:
        side.first_call_s += seconds
    side.compile_s = side.first_call_s
    if target.is_live:
        save(target, side)
        yield from checking.check_first_step(target, side, unchecked, was_finite)
        if checking.has_failed(target, side):
            return []
        target.enter("compiling")
        unchecked = []
    seconds, recompiled = yield from settle(target, side)
    side.compile_s += seconds
    save(target, side)
    return recompiled if target.is_live else unchecked


def compile_again(target: Target, side: Side) -> Steps[None]:
    """Brings a side's graphs back after Dynamo was reset. What was saved of compiling stays."""
    yield from target.begin_turn(side)
    yield from settle(target, side)


def settle(target: Target, side: Side) -> Steps[tuple[float, list[ReplayableCall]]]:
    """Runs passes over the inputs until none compiles.

    It returns the time of the steps that did, and the calls of those that gave a new graph.
    """
    # CUDA graphs warm up on one pass, record on the next, and only then replay.
    quiet_needed = 2 if target.device.type == "cuda" else 1
    quiet_passes, total_s, graphs = 0, 0.0, _graph_count(target)
    recompiled: list[ReplayableCall] = []
    target.switch(side)
    for _ in range(_MOST_PASSES):
        quiet_passes += 1
        for index in range(target.steps_in_a_pass):
            with target.keeping_calls() as calls:
                seconds, has_compiled = yield from _timed_step(target, index)
            if has_compiled:
                total_s += seconds
            if target.ranks.any(has_compiled):
                quiet_passes = 0
                graphs_before, graphs = graphs, _graph_count(target)
                if target.ranks.any(graphs > graphs_before):
                    recompiled += calls
        if quiet_passes == quiet_needed:
            break
    return total_s, recompiled


def save(target: Target, side: Side) -> None:
    """Writes what is known so far of how the side compiled, and gives the backend's warnings."""
    if side.folder is None:
        return
    compiled, on_gpu = side.compiled, target.device.type == "cuda"
    compilation = Compilation(
        first_call_s=side.first_call_s,
        compile_s=None if side.is_eager else side.compile_s,
        dynamo=compiled.dynamo,
        graph_nodes=compiled.graph_nodes(),
        cache="cold" if target.settings.cold else "shared",
        alone=target.compiles_alone,
        tf32_matmul=precision.tf32_matmul() if on_gpu else None,
        tf32_convolution=precision.tf32_convolution() if on_gpu else None,
        scope=compiled.variant.scope,
        added_options=compiled.variant.added_options,
        own_compiles=dynamo.own_compiles(),
        bypassed_compiles=target.bypassed_compiles,
        has_loss=target.has_loss,
        variables=target.variables,
    )
    if compiled.dynamo:
        with target.optional("no-compile-facts"):
            compilation = target.recorder.with_compile_events(compilation)
            if target.history and not target.settings.cold:
                misses = target.history.misses(target.recorder.cache_log.lookups)
                compilation = replace(compilation, cache_misses=misses)
    for notice in (*compiled.warnings, *compiled.variant.notices, *dynamo.baseline_notices()):
        target.warn(notice)
    if compiled.cuda_graphs and not on_gpu:
        target.warn(Notice("cudagraph-skipped", "CUDA graphs need a GPU, so none were used"))
    side.folder.compilation.write(compilation)


def _timed_step(target: Target, index: int) -> Steps[tuple[float, bool]]:
    """Its seconds, apart from pauses and the search for hidden breaks, and whether it compiled."""
    breaks = target.recorder.compile_log.breaks
    began = pauses.working_s() - breaks.searched_s
    step = yield from target.step(index)
    target.synchronize()
    return pauses.working_s() - breaks.searched_s - began, step.compiles


def _graph_count(target: Target) -> int:
    with target.optional("no-compile-facts"):
        return sum(event.kind is EventKind.GRAPH for event in target.recorder.compile_log.events())
    return 0
