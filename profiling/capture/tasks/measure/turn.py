"""One backend's turn in a live script: timing it against eager, then profiling and labelling."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace

from compiletui.errors import CompiletuiError
from compiletui.profiling.capture.backends import dispatch
from compiletui.profiling.capture.device import nvml
from compiletui.profiling.capture.recorder.profiler import ProfiledSteps
from compiletui.profiling.capture.recorder.recorder import Recorder
from compiletui.profiling.capture.scopes.program import Program
from compiletui.profiling.capture.script import profiles
from compiletui.profiling.capture.script.alternation import Alternation
from compiletui.profiling.capture.script.live_backend import LiveBackend
from compiletui.profiling.capture.script.live_steps import LiveSteps, Steps
from compiletui.profiling.capture.script.reporter import Reporter
from compiletui.profiling.capture.script.steps.watcher import Watcher
from compiletui.profiling.records.layout import CellFolder

_PROFILED_STEPS = 3
_PROFILED_STEPS_OF_VARYING_SIZE = 6
_STEPS_TO_WAIT_FOR_A_PROFILER = 20
_UNLIKE_SIZES = 1.1
_OWN_PROFILER = "the script runs torch.profiler itself"


@dataclass(frozen=True)
class ScriptTools:
    """What all turns in one process share."""

    steps: LiveSteps
    watcher: Watcher
    reporter: Reporter
    recorder: Recorder


class Turn:
    """Fills one backend's cell. With no backend, eager is timed against itself."""

    def __init__(
        self,
        cell: str,
        backend: LiveBackend | None,
        eager: CellFolder | None,
        tools: ScriptTools,
        monitor: nvml.Monitor,
    ) -> None:
        """`eager` is the eager cell's folder, if this turn is to fill that too."""
        self.cell, self.backend, self.eager = cell, backend, eager
        self._steps, self._ranks = tools.steps, tools.steps.ranks
        self._watcher, self._reporter, self._recorder = (
            tools.watcher,
            tools.reporter,
            tools.recorder,
        )
        self._monitor = monitor
        self._alternation = Alternation(self._steps, self._after_run)
        folders = {False: eager, True: backend.folder if backend else None}
        self._folders = {compiled: folder for compiled, folder in folders.items() if folder}
        """Where the results go, by whether they are of the compiled steps."""

    def take_first_pairs(self) -> Steps[None]:
        self._reporter.update(phase="timing")
        for _ in range(_STEPS_TO_WAIT_FOR_A_PROFILER):
            if not self._ranks.any(self._steps.script_is_profiling):
                break
            yield from self._steps.one()
        else:
            self._alternation.accepts_profiler = True
        yield from self._alternation.take_first_pairs()

    def refine(self, budget_s: float, reserve: int | None) -> Steps[None]:
        """Samples on while the interval is wide. `reserve` steps must be left for what follows."""
        self._reporter.update(phase="timing")
        yield from self._alternation.refine(budget_s, reserve)

    def conclude_timing(self) -> None:
        if self._ranks.decide(self._alternation.timing() is None):
            raise CompiletuiError(
                "its steps are too unlike to be paired: they keep compiling, or differ in size "
                "or in the models that they call. --step-at can name a step that recurs"
            )
        for notice in self._monitor.disturbances() if self._ranks.size == 1 else ():
            self._reporter.warn(notice.code, notice.message)

    def _after_run(self) -> None:
        """Saves the timing so far, so that it is kept however the script ends."""
        self._monitor.read_clock()
        if self._watcher.script_has_profiled:
            self._warn_of_profiler()
        if not (timing := self._alternation.timing()):
            return
        if self.backend and dispatch.has_foreign_memory(self.backend.choice):
            timing = replace(timing, backend=replace(timing.backend, peak_bytes=None))
        eager_alone = replace(timing, backend=timing.eager, inputs=())
        for compiled, folder in self._folders.items():
            is_own = compiled or self.backend is None
            if self._is_measured(compiled):
                folder.timing.write(timing if is_own else eager_alone)
        if self.backend and self._alternation.compile_s:
            self.backend.save(self._alternation.compile_s)

    def _is_measured(self, compiled: bool) -> bool:
        """Once eager stands in for a stale backend, its steps only keep the ranks together."""
        return not (compiled and self.backend and self.backend.is_stale)

    def _warn_of_profiler(self) -> None:
        if self._alternation.accepts_profiler:
            effect = "so all steps were timed under it, which overstates a speed-up"
        else:
            effect = "so the steps under it were left out; on a GPU it slows later ones too"
        self._reporter.warn("own-profiler", f"{_OWN_PROFILER}, {effect}")

    def profile_and_label(self) -> Steps[None]:
        recorder, device, warm_up = self._recorder, self._steps.device, profiles.WARM_UP_STEPS
        varies = self._ranks.any(len({step.size for step in self._alternation.samples}) > 2)
        count = _PROFILED_STEPS_OF_VARYING_SIZE if varies else _PROFILED_STEPS
        self._reporter.update(phase="profiling")
        sizes = yield from self._take(
            "no-profile", lambda: recorder.profile(device, count, warm_up)
        )
        if len(sizes) == 2 and max(sizes) > _UNLIKE_SIZES * min(sizes):
            self._reporter.warn(
                "unlike-batches",
                f"the profiled batches were {sizes[1] / sizes[0]:.2f}x the size of eager's, which "
                "shifts the times of kernels and lines; the speed-up is not affected",
            )
        if self._ranks.any(len(sizes) < len(self._folders)):
            return
        self._reporter.update(phase="labelling")
        members = Program.of(self._watcher.roots).members.values()
        modules = {member.name: member.module for member in members}
        yield from self._take(
            "no-labels", functools.partial(recorder.label, device, 1, warm_up, modules)
        )

    def _take(self, code: str, begin: Callable[[], ProfiledSteps]) -> Steps[list[float]]:
        """Saves a profile of each side, and returns the mean size of each side's inputs."""
        samples, sizes = self._alternation.samples, []
        for compiled, folder in self._folders.items():
            with self._reporter.optional(code):
                taken = yield from profiles.take(self._steps, compiled, begin, samples)
                if taken is None:
                    self._reporter.warn("own-profiler", f"{_OWN_PROFILER}, so ours could not run")
                    break
                if self._is_measured(compiled):
                    taken[0].save(folder)
                taken[0].release()
                sizes.append(profiles.mean_size(taken[1]))
        return sizes
