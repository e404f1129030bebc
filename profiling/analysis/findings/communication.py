"""The finding that a step waits for collectives."""

from collections.abc import Iterator

from compiletui.profiling.analysis.findings.finding import WORTH_SAYING, Evidence, Finding
from compiletui.profiling.analysis.kernels.families import Family
from compiletui.profiling.analysis.step.critical import CriticalPaths
from compiletui.profiling.analysis.step.parts import StepPart
from compiletui.profiling.analysis.text import duration
from compiletui.profiling.analysis.timeline import communication, traced_step

_ADVICE = (
    "A collective's time includes waiting for the slowest rank, so look at the `ranks` view first. "
    "If the ranks are even, start collectives earlier and wait for them later (async_op=True, "
    "FSDP's prefetching, DDP's bucket_cap_mb), or run fewer (no_sync() while accumulating)."
)


def exposed_communication(evidence: Evidence) -> Iterator[Finding]:
    """Only the critical path counts: a GPU that waits for its host exposes collectives for free."""
    trace = evidence.trace
    if trace is None or not trace.on_gpu:
        return
    collectives = (evidence.profile.families == Family.COMMUNICATION).to_numpy()
    if not collectives.any():
        return
    times_ns = CriticalPaths(trace).ns_by_part()
    exposed_us = max(device.exposed for device in communication.breakdowns(trace).values())
    cost_us = min(float(trace.step_us(times_ns[StepPart.COMMUNICATION])), exposed_us)
    share = cost_us / traced_step.step_us(trace)
    if share < WORTH_SAYING:
        return
    message = (
        f"Collectives hold up the step for {duration(cost_us)} with no compute beside them: "
        f"{share:.0%} of it, under the profiler."
    )
    place = evidence.location_of(collectives.nonzero()[0])
    yield Finding("exposed-communication", message, cost_us, _ADVICE, place)
