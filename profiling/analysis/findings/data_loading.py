"""The finding that a recorded script's step waits for its DataLoader."""

import math
import statistics
from collections.abc import Iterator

from compiletui.nouns import counted
from compiletui.profiling.analysis.findings.finding import WORTH_SAYING, Evidence, Finding
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.records.measurements import LoaderSettings

_SHORTEST_US = 3000
"""Even a loader that keeps up takes a millisecond or two to hand its batches over."""


def data_wait(evidence: Evidence) -> Iterator[Finding]:
    """The wait was measured with no profiler, and on a GPU counts only while the GPU was idle."""
    timing, wall_us = evidence.profile.timing, evidence.wall_us
    if not (timing and timing.loader and timing.backend.data_waits_us and wall_us):
        return
    loader, waits_us = timing.loader, timing.backend.data_waits_us
    wait_us = statistics.fmean(waits_us)
    if wait_us < max(_SHORTEST_US, WORTH_SAYING * wall_us):
        return
    workers = counted(loader.workers, "worker") if loader.workers else "no workers"
    message = (
        f"The step waits {wait_us / 1000:.1f} ms for its DataLoader, which has {workers}. That is "
        f"{min(wait_us / wall_us, 1):.0%} of the step, and no compiler can shorten it."
    )
    on_gpu = evidence.profile.plan is not None and evidence.profile.plan.device != "cpu"
    advice = _advice(loader, wait_us, wall_us, on_gpu)
    yield Finding(
        "data-wait", message, wait_us, advice, SourceLocation("", loader.file, loader.line)
    )


def _advice(loader: LoaderSettings, wait_us: float, wall_us: float, on_gpu: bool) -> str:
    work_us = max(wall_us - wait_us, WORTH_SAYING * wall_us)
    # Workers run beside the step, so with any, a batch takes them as long as a whole step.
    loading_us = loader.workers * wall_us if loader.workers else wait_us
    needed = max(math.ceil(loading_us / work_us), loader.workers + 1)
    pin = " and pin_memory=True" if on_gpu and not loader.pin_memory else ""
    return (
        f"Give the DataLoader num_workers={needed} or more{pin}, if there are cores for them, "
        "or do less work for each sample."
    )
