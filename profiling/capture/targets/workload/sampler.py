"""A workload's sampling policy: blocks of replayed steps, and each side's peak memory."""

import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch

from compiletui.profiling.capture.engine import memory
from compiletui.profiling.capture.engine.sampling import BetweenRounds, Sampler
from compiletui.profiling.capture.engine.steps import RanStep, Steps, run_to_end
from compiletui.profiling.capture.model.step import Step
from compiletui.profiling.capture.targets.workload import blocks, shapes
from compiletui.profiling.records.measurements import Samples, Timing
from compiletui.profiling.records.notice import Notice

_SLOW = 1.25
"""A CPU profile whose steps take this many times as long as the timed ones is taken again."""
_LONGEST_RETAKE_US = 1e6


@dataclass(frozen=True)
class TimedWorkload:
    """What the sampler needs from its target."""

    eager: Step
    backend: Step
    restore: Callable[[], None]
    compiles: Callable[[], int]
    compile_again: Callable[[], Steps[Step]]
    on_no_room: Callable[[], None]
    warn: Callable[[Notice], None]
    eager_peak: int | None
    """On a GPU, from before the backend held any memory."""
    harness_bytes: Callable[[], int]


class BlockSampler(Sampler):
    """Alternates blocks of both sides. If they do not fit together, it times each alone."""

    def __init__(self, workload: TimedWorkload) -> None:
        self._workload, self._backend = workload, workload.backend
        self._on_gpu = workload.eager.subject.device.type == "cuda"
        self._timing: Timing | None = None

    def refine(
        self, budget_s: float, reserve: int | None, after_round: BetweenRounds
    ) -> Steps[None]:
        work = self._workload

        def sample(*steps: Step) -> list[Samples]:
            sides = [blocks.TimedSide(step, work.restore, budget_s) for step in steps]
            if blocks.sample(sides, budget_s, work.compiles, lambda: run_to_end(after_round())):
                message = "it compiled during timing; those blocks were dropped"
                work.warn(Notice("compiled-while-timing", message))
            return [side.samples() for side in sides]

        try:
            both = sample(work.eager, self._backend)
        except torch.OutOfMemoryError:
            both = None
        if both:
            inputs = shapes.time_each(
                work.eager, self._backend, work.restore, budget_s, work.compiles
            )
            timing = Timing(both[0], both[1], inputs=inputs, is_mean=True)
        else:
            timing = yield from self._one_after_the_other(sample)
        self._timing = replace(timing, batch=shapes.batch_of(work.eager.subject.calls))
        if self._on_gpu:
            self._set_peaks(work.eager_peak, memory.gpu_peak(self._backend, work.harness_bytes()))

    def timing(self) -> Timing | None:
        return self._timing

    def are_typical(self, steps: Sequence[RanStep]) -> bool:
        if self._on_gpu or self._timing is None:
            return True
        profiled_us = sum(step.time().us for step in steps)
        timed_us = statistics.fmean(self._timing.backend.blocks_us) * len(steps)
        return not _SLOW * timed_us < profiled_us < _LONGEST_RETAKE_US

    def after_profiling(self) -> None:
        if not self._on_gpu:
            self._set_peaks(memory.cpu_peak(self._workload.eager), memory.cpu_peak(self._backend))

    def _one_after_the_other(self, sample: Callable[[Step], list[Samples]]) -> Steps[Timing]:
        work = self._workload
        work.on_no_room()
        message = "the two sides do not fit in memory together, so were timed in turn"
        work.warn(Notice("unpaired", message))
        torch.compiler.reset()
        memory.release()
        (eager,) = sample(work.eager)
        memory.release()
        self._backend = yield from work.compile_again()
        (backend,) = sample(self._backend)
        return Timing(eager, backend, paired=False, is_mean=True)

    def _set_peaks(self, eager_bytes: int | None, backend_bytes: int) -> None:
        assert self._timing is not None
        self._timing = replace(
            self._timing,
            eager=replace(self._timing.eager, peak_bytes=eager_bytes),
            backend=replace(self._timing.backend, peak_bytes=backend_bytes),
        )
