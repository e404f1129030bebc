"""Timing one side against eager, by the target's sampling policy, and saving the samples."""

from dataclasses import replace

from compiletui.errors import CompiletuiError
from compiletui.profiling.capture.backends import dispatch
from compiletui.profiling.capture.engine import checking, compiling
from compiletui.profiling.capture.engine.side import Side
from compiletui.profiling.capture.engine.steps import Steps
from compiletui.profiling.capture.engine.target import Target
from compiletui.profiling.records.notice import Notice

_TOO_UNLIKE = (
    "its steps are too unlike to be paired: they keep compiling, or differ in size or in the "
    "models that they call. --step-at can name a step that recurs"
)


class Match:
    """One side against eager."""

    def __init__(self, target: Target, side: Side, fills_eager: bool) -> None:
        """With `fills_eager`, the target's eager cell gets its results from this match too."""
        self._target, self.side, self.fills_eager = target, side, fills_eager
        self.filled = [side]
        """The sides whose cells it fills, eager first."""
        if fills_eager:
            self.filled.insert(0, target.eager)
        self._compile_s = side.compile_s
        target.enter("timing")
        self.sampler = target.sampler(side)

    def take_first_samples(self) -> Steps[None]:
        yield from self.sampler.take_first_samples(self._after_round)

    def refine(self, reserve: int | None) -> Steps[None]:
        """Samples on while the interval is wide. `reserve` steps must be left for what follows."""
        settings = self._target.settings
        # A script's tuning only plans from its baseline. Each trial times the script again.
        budget_s = settings.timing_s / 3 if settings.watches_code else settings.timing_s
        yield from self.sampler.refine(budget_s, reserve, self._after_round)
        self.save()

    def conclude(self) -> None:
        """Raises if the samples give no answer, and warns of whatever disturbed them."""
        target = self._target
        if target.ranks.decide(self.sampler.timing() is None):
            raise CompiletuiError(_TOO_UNLIKE)
        for notice in self.disturbances():
            target.warn(notice)

    def disturbances(self) -> list[Notice]:
        """In a job, the other ranks would be taken for strangers on the GPU."""
        return self._target.monitor.disturbances() if self._target.ranks.size == 1 else []

    def save(self) -> None:
        timing = self.sampler.timing()
        if timing is None:
            return
        if dispatch.has_foreign_memory(self.side.backend):
            # Its runtime has an allocator of its own, so torch's figure would be far too low.
            timing = replace(timing, backend=replace(timing.backend, peak_bytes=None))
        eager_alone = replace(timing, backend=timing.eager, inputs=())
        for side in self.filled:
            if side.folder:
                side.folder.timing.write(timing if side is self.side else eager_alone)
        compile_s = self._compile_s + self.sampler.compile_s
        if compile_s != self.side.compile_s or not self._target.is_live:
            self.side.compile_s = compile_s
            compiling.save(self._target, self.side)

    def _after_round(self) -> Steps[None]:
        self._target.monitor.read_clock()
        if self._target.is_live:
            yield from checking.check_late_graphs(self._target, self.side, "timing")
            self.save()
