"""The finding that a recorded script's step waits for its DataLoader."""

import math
from collections.abc import Iterator
from dataclasses import replace

from compiletui.nouns import counted
from compiletui.profiling.analysis.findings.finding import WORTH_SAYING, Evidence, Finding
from compiletui.profiling.analysis.text import duration
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.records.measurements import LoaderSettings

_SHORTEST_US = 3000
"""Even a loader that keeps up takes a millisecond or two to hand its batches over."""


def data_wait(evidence: Evidence) -> Iterator[Finding]:
    """The wait was measured with no profiler, and on a GPU counts only while the GPU was idle."""
    loader, wall_us = _slow_loader(evidence), evidence.wall_us
    if loader is None or wall_us is None:
        return
    # Where a saved run has the median as its step time, the mean wait can exceed that.
    wait_us = min(evidence.data_wait_us, wall_us)
    workers = counted(loader.workers, "worker") if loader.workers else "no workers"
    message = (
        f"The step waits {duration(wait_us)} for its DataLoader, which has {workers}. That is "
        f"{wait_us / wall_us:.0%} of the step, and no compiler can shorten it."
    )
    advice = _advice(loader.workers, evidence.profile.cores, wait_us, wall_us)
    on_gpu = evidence.profile.plan is not None and evidence.profile.plan.device != "cpu"
    if on_gpu and not loader.pin_memory:
        advice += " Set pin_memory=True too."
    if loader.workers and not sets_the_pace(evidence):
        advice = f"If it waits as each epoch begins, set persistent_workers=True. If not: {advice}"
    yield Finding(
        "data-wait", message, wait_us, advice, SourceLocation("", loader.file, loader.line)
    )


def sets_the_pace(evidence: Evidence) -> bool:
    """Whether a quicker step would only wait longer for the loader's workers.

    Workers that fall behind hold up a step at least once in each round of their batches. A rarer
    wait, as when an epoch begins, adds to the step like any other work. So does loading without
    workers.
    """
    loader, timing = _slow_loader(evidence), evidence.profile.timing
    if loader is None or timing is None or timing.period > loader.workers:
        return False
    return not _workers_have_time_to_spare(evidence)


def _workers_have_time_to_spare(evidence: Evidence) -> bool:
    """Whether they were seen to work for far less than the step waits.

    The wait is then for the handover of a batch, as on a machine whose cores are all taken.
    """
    samples = evidence.profile.python_samples
    if samples is None or not samples.workers.steps:
        return False
    busy_us = samples.workers.total_us / samples.workers.steps
    return busy_us < evidence.data_wait_us / 2


def held_back(finding: Finding) -> Finding:
    """A finding as it stands while the loader sets the pace."""
    if not finding.at_stake_us:
        return finding
    later = f"A fix saves up to {duration(finding.at_stake_us)}, but only once the loader keeps up."
    return replace(finding, message=f"{finding.message} {later}", at_stake_us=0.0)


def _slow_loader(evidence: Evidence) -> LoaderSettings | None:
    timing, wall_us = evidence.profile.timing, evidence.wall_us
    if timing is None or wall_us is None:
        return None
    is_slow = evidence.data_wait_us >= max(_SHORTEST_US, WORTH_SAYING * wall_us)
    return timing.loader if is_slow else None


def _advice(workers: int, cores: int | None, wait_us: float, wall_us: float) -> str:
    """It never asks for more workers than the job had cores."""
    work_us = max(wall_us - wait_us, WORTH_SAYING * wall_us)
    # Workers run beside the step, so with any, a batch takes them as long as a whole step.
    loading_us = workers * wall_us if workers else wait_us
    needed = max(math.ceil(loading_us / work_us), workers + 1)
    less_work = "do less work for each sample"
    if cores is None:
        return f"Give the DataLoader num_workers={needed} if it has the cores, or {less_work}."
    if needed <= cores:
        return f"Give the DataLoader num_workers={needed} or more, or {less_work}."
    if workers < cores:
        return (
            f"Give the DataLoader num_workers={cores}, one for each core. "
            f"That will not end the wait, so also {less_work}."
        )
    return (
        f"The job has only {counted(cores, 'core')}, so {less_work}, or give it more cores. "
        "More workers help only if they wait, as for a disk or a network."
    )
