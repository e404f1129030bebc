"""A step whose parts can be made shorter, fitted to its time without a profiler."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from compiletui.errors import UsageError
from compiletui.profiling.analysis import wall_time
from compiletui.profiling.analysis.advice.replay import LaunchGraph
from compiletui.profiling.analysis.findings import data_loading
from compiletui.profiling.analysis.findings.finding import WORTH_SAYING, Evidence
from compiletui.profiling.analysis.step import python_lines
from compiletui.profiling.analysis.step.breakdown import step_kernels_ns
from compiletui.profiling.records.host.samples import HostActivity, PythonSamples
from compiletui.profiling.trace.kinds import Array

_SHORTEST_STEP_US = 1.0
_HALVINGS = 10


@dataclass(frozen=True)
class Loading:
    """A DataLoader's work for one step."""

    busy_us: float = 0.0
    """Summed over its workers."""
    workers: int = 0
    cores: int | None = None
    cpu_share: float = 1.0
    """The part of that work which needs a core, unlike waiting for a disk or a network."""

    def pace_us(self, step_us: float) -> float:
        """The shortest step that its workers keep up with. They share the cores with that step."""
        if not (self.workers and self.busy_us):
            return 0.0
        shared_us = (self.cpu_share * self.busy_us + step_us) / self.cores if self.cores else 0.0
        return max(self.busy_us / self.workers, shared_us)


@dataclass(frozen=True, eq=False)
class StepModel:
    """On the CPU there is no graph: one thing runs at a time, so the parts add up."""

    graph: LaunchGraph | None
    kernels: Array
    """The rows of `Trace.timed` that `kernel_us` is of."""
    kernel_us: Array
    dispatch_us: Array
    """For each node of the graph, the host's time in PyTorch before it."""
    python_us: Array
    """The same, in lines that run no operator."""
    waits: Array
    loading: Loading = Loading()
    rest_us: float = 0.0
    """What the profiled step does not show, such as work that comes on every tenth step."""

    @cached_property
    def work_us(self) -> float:
        """The step, if a loader's workers keep up."""
        host_us = self.dispatch_us + self.python_us
        if not self.loading.workers:
            host_us[0] += self.loading.busy_us
        if self.graph is None:
            return float(host_us.sum() + self.kernel_us.sum()) + self.rest_us
        return self.graph.step_us(host_us, self.kernel_us, self.waits) + self.rest_us

    @property
    def wall_us(self) -> float:
        return max(self.work_us, self.loading.pace_us(self.work_us), _SHORTEST_STEP_US)

    def scaled(self, dispatch: float | Array = 1.0, kernels: float | Array = 1.0) -> Self:
        dispatch_us, kernel_us = self.dispatch_us * dispatch, self.kernel_us * kernels
        return replace(self, dispatch_us=dispatch_us, kernel_us=kernel_us)

    def stretched(self, factor: float) -> Self:
        step = self.scaled(factor, factor)
        return replace(step, python_us=self.python_us * factor, rest_us=self.rest_us * factor)

    def shortened_to(self, work_us: float) -> Self:
        """The profiler slows the host far more than kernels, so they give way last.

        Where the GPU sets the pace, the host's time could be anything below it. The longest that
        fits is taken, so that faster kernels promise too little and never too much.
        """
        kernels = _largest(lambda factor: self.scaled(0.0, factor).work_us <= work_us)
        dispatch = _largest(lambda factor: self.scaled(factor, kernels).work_us <= work_us)
        return self.scaled(dispatch, kernels)


def fitted(evidence: Evidence) -> StepModel:
    """The model of the profiled step, scaled so that its `wall_us` is the timed step's."""
    profile, wall_us = evidence.profile, evidence.wall_us
    if wall_us is None:
        raise UsageError(f"{profile.title} was not timed")
    loading = _loading(evidence, wall_us)
    model = replace(_as_profiled(evidence), loading=loading)
    work_us = wall_us
    if data_loading.sets_the_pace(evidence) and loading.workers:
        work_us = _without_workers_us(evidence, wall_us, loading.workers)
    model = model.shortened_to(work_us)
    return replace(model, rest_us=work_us - model.work_us)


def _as_profiled(evidence: Evidence) -> StepModel:
    """The profiled step of median length, with its plain Python as it was sampled."""
    profile, trace = evidence.profile, evidence.profile.trace
    if trace.steps.empty:
        raise UsageError(f"the profile of {profile.title} has no steps")
    step = int(np.argsort(trace.steps["dur_ns"].to_numpy())[(len(trace.steps) - 1) // 2])
    python_us = float(python_lines.plain_python(profile)["host_us"].sum())
    graph = LaunchGraph.of(trace, step) if trace.on_gpu else None
    if graph and len(graph.calls):
        kernel_us = trace.work["dur_ns"].to_numpy()[graph.kernels] / 1000
        plain_us = _spread_over_longest(graph.host_us, python_us)
        dispatch_us = (graph.host_us - plain_us).clip(min=0.0)
        return StepModel(graph, graph.kernels, kernel_us, dispatch_us, plain_us, graph.waits)
    kernel_us = step_kernels_ns(profile) / 1000 / trace.step_count
    step_us = wall_time.wall_us(profile) or 0.0
    work_us = max(step_us - evidence.data_wait_us, 0.0)
    # Few samples can miss short operators altogether, which then seem to take no time.
    python_us = min(python_us, work_us - min(kernel_us.sum(), WORTH_SAYING * work_us))
    between_us = max(work_us - python_us - kernel_us.sum(), 0.0)
    rows, never = np.arange(len(kernel_us)), np.array([False])
    return StepModel(None, rows, kernel_us, np.array([between_us]), np.array([python_us]), never)


def _spread_over_longest(gaps_us: Array, total_us: float) -> Array:
    """Takes `total_us` off the longest gaps, since samples do not say when a slow line ran."""
    longest = float(gaps_us.max())
    level = longest * _largest(lambda share: (gaps_us - share * longest).clip(0).sum() >= total_us)
    above = (gaps_us - level).clip(min=0.0)
    return np.asarray(above * total_us / (above.sum() or 1.0))


def _loading(evidence: Evidence, wall_us: float) -> Loading:
    profile = evidence.profile
    loader = profile.timing.loader if profile.timing else None
    if loader is None:
        return Loading()
    lines, cores = python_lines.sampled_lines(profile), profile.cores
    if not loader.workers:
        # On a GPU the wait counts only while the GPU was idle, and the samples have all of it.
        sampled_us = lines["host_us"][lines["activity"] == HostActivity.LOADER].sum()
        hidden_us = float(sampled_us) if profile.trace.on_gpu else 0.0
        return Loading(min(max(evidence.data_wait_us, hidden_us), wall_us), 0, cores)
    most_us, cpu_share = loader.workers * wall_us, _cpu_share(profile.python_samples)
    if cores:
        free_us = cores * wall_us - _without_workers_us(evidence, wall_us, loader.workers)
        most_us = min(most_us, free_us / cpu_share)
    sampled_us = float(lines["host_us"][lines["in_worker"]].sum())
    busy_us = most_us if data_loading.sets_the_pace(evidence) else min(sampled_us, most_us)
    return Loading(busy_us, loader.workers, cores, cpu_share)


def _cpu_share(samples: PythonSamples | None) -> float:
    if not (samples and samples.workers.cpu_us and samples.workers.total_us):
        return 1.0
    # A worker that waits for a core is not waiting for a disk.
    cpu_us = samples.workers.cpu_us
    return cpu_us / max(samples.workers.total_us - samples.workers.queued_us, cpu_us)


def _without_workers_us(evidence: Evidence, wall_us: float, workers: int) -> float:
    """Workers that have every core also hold up a step on the CPU while it computes."""
    profile, work_us = evidence.profile, max(wall_us - evidence.data_wait_us, 0.0)
    samples, cores = profile.python_samples, profile.cores
    if samples is None or cores is None or workers < cores or profile.trace.on_gpu:
        return work_us
    had_a_core = 1 - samples.main.queued_us / (samples.main.total_us or 1.0)
    # Cores are shared fairly, so any longer wait was for other programs.
    return work_us * max(had_a_core, cores / (workers + 1))


def _largest(fits: Callable[[float], bool]) -> float:
    """The largest factor from 0 to 1 that fits, or else 0."""
    if fits(1.0):
        return 1.0
    low, high = 0.0, 1.0
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if fits(middle) else (low, middle)
    return low
