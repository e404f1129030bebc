"""Changes to what the training process does between its launches."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from compiletui.nouns import counted
from compiletui.profiling.analysis.advice.change import StepChange
from compiletui.profiling.analysis.advice.model import StepModel
from compiletui.profiling.analysis.advice.replay import LaunchGraph
from compiletui.profiling.analysis.findings import slow_python
from compiletui.profiling.analysis.findings.finding import Evidence
from compiletui.profiling.analysis.findings.host import whole_step_graph
from compiletui.profiling.analysis.step import syncs
from compiletui.profiling.analysis.text import duration
from compiletui.profiling.analysis.timeline import host
from compiletui.profiling.backends import BackendSpec
from compiletui.profiling.candidate import Candidate
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.trace.kinds import Array

_PINNED_BYTES_PER_US = 25_000
"""PCIe 4. A newer bus is faster still."""
_NODE_US = 0.5
"""What each kernel of a CUDA graph adds to the time that the host takes to launch it."""


def less_python(evidence: Evidence, model: StepModel) -> Iterator[StepChange]:
    total_us = float(model.python_us.sum())
    for slow in slow_python.slow_functions(evidence.profile, "host_us"):
        code, action = "slow-python", f"vectorize {slow.function}, or take it out of the step"
        if slow.is_in_library:
            action = "make this call less often, for many items at once, or outside the step"
        if slow.is_garbage:
            code, action = "garbage-collection", "call gc.freeze() before the loop"
        reason = (
            f"{slow.subject} takes {duration(slow.cost_us)} and runs no operator. "
            "The expected step is without any of that."
        )
        saved_us = model.python_us * min(slow.cost_us / (total_us or 1.0), 1.0)
        yield StepChange(code, action, reason, partial(_less_python, saved_us), slow.location)


def _less_python(saved_us: Array, step: StepModel) -> StepModel:
    return replace(step, python_us=(step.python_us - saved_us).clip(min=0.0))


def fewer_waits(evidence: Evidence, model: StepModel) -> Iterator[StepChange]:
    """All the waits of a kind go together, since one that stays empties the queue just as well."""
    graph, work = model.graph, evidence.profile.trace.work
    if graph is None:
        return
    is_upload = work["name"].str.startswith("Memcpy HtoD").to_numpy(bool)[graph.kernels]
    uploads = graph.waits & _last_launched(graph, is_upload)
    reads = graph.waits & ~uploads
    if uploads.any():
        pinned_us = work["bytes"].to_numpy(float)[graph.kernels] / _PINNED_BYTES_PER_US
        limits_us = np.where(is_upload & (pinned_us > 0), pinned_us, np.inf)
        yield StepChange(
            "unpinned-copy",
            "copy from pinned memory, with non_blocking=True",
            "Each copy to the GPU makes the host wait until the GPU has finished all its work.",
            lambda step: replace(
                step, waits=step.waits & ~uploads, kernel_us=step.kernel_us.clip(max=limits_us)
            ),
            _line_of(evidence, graph.calls[uploads]),
        )
    if reads.any():
        # A read is a copy that blocks, and then a synchronize.
        times = counted(int((reads & ~np.roll(reads, 1)).sum()) or 1, "time")
        yield StepChange(
            "host-sync",
            "keep values on the GPU, and read them only to print",
            f"The host waits for the GPU {times} a step, which empties its queue.",
            lambda step: replace(step, waits=step.waits & ~reads),
            _line_of(evidence, graph.calls[reads]),
        )


def cuda_graph(evidence: Evidence, model: StepModel) -> Iterator[StepChange]:
    """A graph replays one set of shapes, so a job whose batches vary gets none."""
    profile, graph = evidence.profile, model.graph
    batch = profile.timing.batch if profile.timing else None
    if graph is None or host.replayed_share(profile.trace) > 0.5 or (batch and batch.shapes_vary):
        return

    # A graph replaces all of PyTorch's work on the host, but for operators on CPU tensors.
    left_share = graph.computing_us / graph.host_us.clip(min=_NODE_US)

    def replayed(step: StepModel) -> StepModel:
        left_us = (step.dispatch_us * left_share).clip(min=_NODE_US)
        return replace(step, dispatch_us=np.minimum(step.dispatch_us, left_us))

    launches = counted(host.launches(profile.trace), "launch")
    yield StepChange(
        "host-bound",
        "replay the whole step as one CUDA graph",
        f"The host takes {duration(float(model.dispatch_us.sum()))} a step to make {launches}.",
        replayed,
        evidence.location_of(graph.kernels),
        needs=("host-sync",),
        candidate=whole_step_graph(evidence) or Candidate(BackendSpec("reduce-overhead")),
    )


def _last_launched(graph: LaunchGraph, kernels: Array) -> Array:
    """For each node, whether the last kernel that was launched by then is one of these."""
    last = np.searchsorted(graph.node, np.arange(len(graph.calls)), side="right") - 1
    return np.asarray(np.append(kernels, False)[last])


def _line_of(evidence: Evidence, calls: Array) -> SourceLocation:
    """The line of the wait, among these, after which the GPU was idle for longest."""
    profile = evidence.profile
    launched = np.flatnonzero(profile.trace.timed["launch"].isin(calls))
    return syncs.costliest_place(profile, calls) or evidence.location_of(launched)
