"""Changes to a script's DataLoader."""

import math
from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from compiletui.nouns import counted
from compiletui.profiling.analysis.advice.change import StepChange
from compiletui.profiling.analysis.advice.model import Loading, StepModel
from compiletui.profiling.analysis.findings.finding import Evidence
from compiletui.profiling.analysis.step import python_lines
from compiletui.profiling.analysis.text import duration
from compiletui.profiling.records.host.samples import HostActivity
from compiletui.profiling.records.labels import SourceLocation

_HANDOVER_US = 1500.0
"""What it costs a step to take its batch from another process."""
_HEADROOM = 2
"""Workers slow each other, and the step may get much shorter than its profile shows: ResNet-50's
comes to 0.7 of what its plan expects. A spare worker sleeps once its queue is full."""
_CORES_OF_THE_STEP = 2
"""For its own thread, and for the one that pins memory."""


def workers_for(loading: Loading, step_us: float) -> int | None:
    """The workers that keep up with this step, at most one a core. None if it has enough."""
    needed = loading.busy_us / max(step_us, 1.0)
    workers = math.ceil(needed)
    if loading.cores:
        with_headroom = min(math.ceil(_HEADROOM * needed), loading.cores - _CORES_OF_THE_STEP)
        workers = min(max(workers, with_headroom), loading.cores)
    return workers if workers > loading.workers else None


def more_workers(evidence: Evidence, loading: Loading, workers: int | None) -> Iterator[StepChange]:
    timing = evidence.profile.timing
    if timing is None or timing.loader is None or workers is None:
        return

    def with_workers(step: StepModel) -> StepModel:
        rest_us = step.rest_us + (0.0 if loading.workers else _HANDOVER_US)
        return replace(step, loading=replace(step.loading, workers=workers), rest_us=rest_us)

    yield StepChange(
        "data-wait",
        f"give the DataLoader {counted(workers, 'worker')}",
        f"Loading takes {duration(loading.busy_us)} for each step, {_who_loads(loading)}.",
        with_workers,
        SourceLocation("", timing.loader.file, timing.loader.line),
    )


def cheaper_loading(evidence: Evidence, model: StepModel) -> Iterator[StepChange]:
    """The function that has most of the loader's time: the user's own, or else a library's."""
    lines = python_lines.sampled_lines(evidence.profile)
    in_loader = lines["activity"] == HostActivity.LOADER
    lines = lines[lines["in_worker"] if model.loading.workers else in_loader]
    if lines.empty:
        return
    total_us = lines["host_us"].sum()
    lines = _in_loader_code(lines)
    if lines.empty:
        return
    functions = (rows for _, rows in lines.groupby(["file", "function"]))
    costliest = max(functions, key=lambda rows: rows["host_us"].sum())
    share = float(costliest["host_us"].sum() / total_us)
    by_line = costliest.groupby(python_lines.PLACE)["host_us"].sum()
    hottest = by_line.nlargest(1).reset_index().iloc[0]

    def without_it(step: StepModel) -> StepModel:
        loading = replace(step.loading, busy_us=step.loading.busy_us * (1 - share))
        return replace(step, loading=loading)

    yield StepChange(
        "slow-data-code",
        f"make {hottest['function']} cheaper, or do its work ahead of time",
        f"It has {share:.0%} of the loader's {duration(model.loading.busy_us)} for each step. "
        "The expected step is without any of that.",
        without_it,
        SourceLocation("", hottest["file"], int(hottest["line"])),
        needs=("data-wait",),
    )


def _in_loader_code(lines: pd.DataFrame) -> pd.DataFrame:
    """Where a sample has no line of the user's own, the library's takes its place."""
    own, library = python_lines.PLACE, python_lines.LIBRARY_PLACE
    others = lines[lines["file"] == ""].drop(columns=own)
    others = others.rename(columns=dict(zip(library, own, strict=True)))
    both = pd.concat([lines, others])
    return both[both["file"] != ""]


def _who_loads(loading: Loading) -> str:
    if not loading.workers:
        return "in the training process itself"
    return f"shared by {counted(loading.workers, 'worker')}"
