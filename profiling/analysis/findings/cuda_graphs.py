"""Findings about CUDA graphs."""

from collections.abc import Iterator
from dataclasses import replace

from compiletui.nouns import counted
from compiletui.profiling.analysis.events.cuda_graphs import replays
from compiletui.profiling.analysis.findings.finding import Evidence, Finding
from compiletui.profiling.analysis.timeline import host
from compiletui.profiling.candidate import Candidate
from compiletui.profiling.records.compilation import EventKind
from compiletui.profiling.records.labels import SourceLocation

_WELL_COVERED = 0.5
_COSTLY_COPIES = 0.15
_WITHOUT_GRAPHS = {
    "reduce-overhead": "inductor",
    "max-autotune": "max-autotune-no-cudagraphs",
    "cudagraphs": "aot_eager",
}


def cudagraph_skipped(evidence: Evidence) -> Iterator[Finding]:
    spec, trace = evidence.profile.backend, evidence.trace
    if spec is None or not spec.cuda_graphs or (trace and not trace.on_gpu):
        return
    if evidence.ran_no_graph:
        return
    # PyTorch may count no skips even when it captured nothing, so the trace is checked too.
    skips = evidence.profile.events(EventKind.SKIP)
    share = host.replayed_share(trace) if trace else None
    if share:
        share /= 1 - evidence.profile.input_copies.mean()
    explained = evidence.profile.events(EventKind.PARTITION)
    if skips or (share is not None and share < _WELL_COVERED and not explained):
        covered = "" if share is None else f"CUDA graphs hold {share:.0%} of the kernels. "
        reason = f"Skipped because of {skips[0].reason}." if skips else "PyTorch gave no reason."
        advice = "CUDA graphs need GPU tensors, fixed shapes, no host syncs and unchanged inputs."
        place = skips[0].location if skips else SourceLocation()
        yield Finding("cudagraph-skipped", covered + reason, evidence.idle_us, advice, place)


def cudagraph_partitioned(evidence: Evidence) -> Iterator[Finding]:
    events = evidence.profile.events(EventKind.PARTITION)
    if not events:
        return
    trace, split = evidence.trace, ""
    if trace and trace.on_gpu:
        split = f" A step replays {counted(replays(trace) / trace.step_count, 'CUDA graph')}."
    advice = (
        "Keep this work on the GPU with fixed shapes, or move it out of the compiled function, so "
        "that one CUDA graph holds the whole step."
    )
    for event in events:
        message = f"Inductor splits the CUDA graph here, to leave out {event.reason}.{split}"
        yield Finding("cudagraph-partitioned", message, evidence.idle_us, advice, event.location)


def input_copies(evidence: Evidence) -> Iterator[Finding]:
    if evidence.trace is None or evidence.profile.backend is None:
        return
    micros, share = evidence.weigh(evidence.profile.input_copies)
    if share > _COSTLY_COPIES:
        message = (
            f"A CUDA graph reads fixed addresses, so each step first copies its inputs there: "
            f"{share:.0%} of the GPU time."
        )
        advice = (
            "Do without CUDA graphs, or fill the same tensors each step and pass them to "
            "torch._dynamo.mark_static_address."
        )
        name = _WITHOUT_GRAPHS.get(evidence.profile.backend.name)
        candidate = Candidate(replace(evidence.profile.backend, name=name)) if name else None
        yield Finding("input-copies", message, micros, advice, candidate=candidate)
