"""Findings about a CPU-bound step, in which the GPU waits for the host."""

from collections.abc import Iterator

from compiletui.nouns import counted
from compiletui.profiling.analysis.events import intervals
from compiletui.profiling.analysis.findings.finding import (
    CPU_BOUND,
    NOTICEABLE,
    WORTH_SAYING,
    Evidence,
    Finding,
)
from compiletui.profiling.analysis.step import syncs
from compiletui.profiling.analysis.text import duration
from compiletui.profiling.analysis.timeline import host, idle, traced_step
from compiletui.profiling.analysis.timeline.host import Task
from compiletui.profiling.backends import GRAPH, WHOLE_STEP, BackendSpec
from compiletui.profiling.candidate import Candidate
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.trace.model import Trace

_OVERHEAD = [Task.GUARDS, Task.ENTERING, Task.GENERATED]
_MOST_SYNCS = 5
_COPIES = ("aten::to", "aten::_to_copy", "aten::copy_")
_COPY_ADVICE = (
    "Copy to the GPU from pinned memory, with non_blocking=True. Copy results back after the step."
)
_READ_ADVICE = "Keep the value on the GPU, with torch.where or a mask, or read it after the step."
_FEWEST_TO_REPLAY = 4
"""Replaying a CUDA graph takes a launch or two itself, so fewer launches leave nothing to save."""


def host_bound(evidence: Evidence) -> Iterator[Finding]:
    trace, wall = evidence.trace, evidence.wall_us
    if trace is None:
        return
    if not trace.on_gpu:
        yield from _overhead_bound(evidence, trace)
        return
    waiting = evidence.idle_us
    if waiting is None or wall is None:
        waiting, wall = _traced_wait_us(trace)
    if waiting <= CPU_BOUND * (wall - evidence.data_wait_us):
        return
    launches = host.launches(trace)
    message = _host_bound_message(evidence, trace, waiting)
    spec = evidence.profile.backend
    asks_for_graphs = spec is not None and (spec.cuda_graphs or spec.captures_step)
    has_graphs = asks_for_graphs or host.replayed_share(trace) > 0.5
    if trace.steps["by_server"].any() and not has_graphs:
        advice = "Let the server use CUDA graphs at this batch size, or batch more requests."
        yield Finding("host-bound", message, waiting, advice)
        return
    whole_step = whole_step_graph(evidence)
    can_replay = not has_graphs and launches >= _FEWEST_TO_REPLAY
    if whole_step and can_replay and syncs.in_operators(trace).empty:
        advice = "Replay the whole step as one CUDA graph, or use a larger batch."
        yield Finding("host-bound", message, waiting, advice, candidate=whole_step)
        return
    # The compiler's CUDA graph takes the place of compiled code, and leaves the Python around it.
    replaced_us = host.compiled_code_us(trace) or waiting
    if not can_replay or replaced_us < WORTH_SAYING * waiting:
        advice = "Give each step more work, such as a larger batch, or compile more of it at once."
        yield Finding("host-bound", message, waiting, advice)
        return
    candidate = Candidate(BackendSpec("reduce-overhead")) if spec else None
    if spec and spec.options:
        candidate = evidence.with_option("triton.cudagraphs", True) or candidate
    advice = 'Replay it as a CUDA graph, with mode="reduce-overhead", or use a larger batch.'
    yield Finding("host-bound", message, min(waiting, replaced_us), advice, candidate=candidate)


def whole_step_graph(evidence: Evidence) -> Candidate | None:
    """This cell's backend with `graph=step`, if it is a workload's and can take that."""
    plan, spec = evidence.profile.plan, evidence.profile.backend
    if plan is None or plan.in_script or spec is None or not spec.can_capture_step:
        return None
    return Candidate(spec.with_option(GRAPH, WHOLE_STEP))


def _traced_wait_us(trace: Trace) -> tuple[float, float]:
    """Per step and GPU, the wait for the host, and the time from the first kernel to the last."""
    causes, gpus = idle.idle_by_cause(trace), trace.work.groupby("device")
    waiting_ns = int(causes["total_ns"][causes["cause"] == idle.Cause.HOST].sum())
    busy_ns = sum(intervals.busy_ns(trace, work) for _, work in gpus)
    span_ns = busy_ns + int(causes["total_ns"].sum())
    count = max(gpus.ngroups, 1)
    return trace.step_us(waiting_ns) / count, trace.step_us(span_ns) / count


def _host_bound_message(evidence: Evidence, trace: Trace, waiting_us: float) -> str:
    """Its share is that of all the idle time, as on every other screen."""
    launches, wall_us = counted(host.launches(trace), "launch"), evidence.wall_us
    share = traced_step.idle_share(trace) or 0.0
    if wall_us:
        share = (waiting_us + evidence.data_wait_us) / wall_us
    message = f"The GPU idles for {share:.0%} of the step"
    if wall_us and not evidence.data_wait_us:
        message += f" while the host makes {launches}."
    else:
        message += f". For {duration(waiting_us)} it waits while the host makes {launches}."
    if not wall_us:
        message += " The profiler slows the host, so this is an upper bound."
    if evidence.profile.shared_gpu:
        message += " Some of that may have gone to the other processes on the GPU."
    return message


def _overhead_bound(evidence: Evidence, trace: Trace) -> Iterator[Finding]:
    """It goes by the median step, since one preemption can outlast the overhead of all steps."""
    wall_us = evidence.wall_us
    if evidence.ran_no_graph or not wall_us:
        return
    steps_us = host.host_ns(trace) / 1000
    overhead_us = steps_us[_OVERHEAD].sum(axis="columns").median()
    # Where a few long steps take most of the time, the median one does not stand for the job.
    step_us = max(steps_us.sum(axis="columns").median(), wall_us)
    share = float(overhead_us / step_us)
    if share > CPU_BOUND:
        message = f"Guards and calls into compiled code take {share:.0%} of the profiled step."
        advice = "Compile a larger piece of the program, or give each call more work."
        yield Finding("host-bound", message, share * wall_us, advice)


def host_sync(evidence: Evidence) -> Iterator[Finding]:
    trace = evidence.trace
    if trace is None:
        return
    places = syncs.places(evidence.profile)
    by_place: dict[tuple[str, SourceLocation, str], list[int]] = {}
    for _, in_step in syncs.in_operators(trace).groupby("step"):
        for index, sync in enumerate(in_step.to_dict("records")):
            place = places[index] if len(places) == len(in_step) else SourceLocation()
            key = sync["operator"], place, sync["frame"]
            by_place.setdefault(key, []).append(sync["idle_ns"])
    worst = sorted(by_place.items(), key=lambda item: -sum(item[1]))[:_MOST_SYNCS]
    scale = host.unprofiled_scale(trace, evidence.wall_us)
    for (operator, place, frame), pauses in worst:
        stake = trace.step_us(sum(pauses)) * scale
        if evidence.wall_us and stake < NOTICEABLE * evidence.wall_us:
            continue
        if evidence.idle_us is not None:
            stake = min(stake, evidence.idle_us)
        times = len(pauses) / trace.step_count
        how_often = "once" if times == 1 else f"{times:.3g} times"
        caller = f"{operator} in {frame}" if frame else operator
        message = (
            f"{caller} makes the host wait for the GPU {how_often} a step, which empties its queue."
        )
        advice = _COPY_ADVICE if operator in _COPIES else _READ_ADVICE
        yield Finding("host-sync", message, stake, advice, place)
