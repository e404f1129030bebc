"""What is done over a live script's steps: compile, check, time, profile and label, in order."""

import functools
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch

from compiletui.errors import CompiletuiError
from compiletui.profiling.backends import AS_WRITTEN, DEFAULT, EAGER, BackendSpec
from compiletui.profiling.capture.backends import dispatch
from compiletui.profiling.capture.device import nvml, peaks
from compiletui.profiling.capture.device.environment import environment, gpus
from compiletui.profiling.capture.hooks import inductor, live, switching
from compiletui.profiling.capture.model.overrides import Overrides
from compiletui.profiling.capture.recorder.profiler import ProfiledSteps
from compiletui.profiling.capture.recorder.recorder import Recorder
from compiletui.profiling.capture.scopes import variant
from compiletui.profiling.capture.scopes.program import Program
from compiletui.profiling.capture.script import profiles
from compiletui.profiling.capture.script.alternation import Alternation
from compiletui.profiling.capture.script.live_backend import LiveBackend, eager_compilation
from compiletui.profiling.capture.script.live_steps import LiveSteps, Steps
from compiletui.profiling.capture.script.ranks import RankGroup
from compiletui.profiling.capture.script.reporter import Reporter
from compiletui.profiling.capture.script.steps.watcher import Watcher
from compiletui.profiling.capture.tasks import rebuild
from compiletui.profiling.records.jobs.folder import JobFolder
from compiletui.profiling.records.launch import FoundStep, LaunchFolder, Order
from compiletui.profiling.records.layout import CellFolder
from compiletui.profiling.records.measurements import Check, Outcome, Timing
from compiletui.workloads.parameters import Mode

_PROFILED_STEPS = 3
_PROFILED_STEPS_OF_VARYING_SIZE = 6
_STEPS_AFTER_TIMING = 16
_STEPS_TO_WAIT_FOR_A_PROFILER = 20
_UNLIKE_SIZES = 1.1
_OWN_PROFILER = "the script runs torch.profiler itself"


class Schedule:
    """Measures one backend, and eager beside it, over the steps that a script takes anyway."""

    def __init__(
        self,
        launch: LaunchFolder,
        order: Order,
        watcher: Watcher,
        reporter: Reporter,
        ranks: RankGroup,
    ) -> None:
        self._order, self._watcher, self._reporter, self._ranks = order, watcher, reporter, ranks
        compiles_itself = ranks.any(bool(switching.own_compiles()))
        self.backend = order.backend or (AS_WRITTEN if compiles_itself else DEFAULT[0])
        self._device = device = _device_of(watcher)
        self._trains = bool(watcher.backward_passes or watcher.finder.stepped)
        found = FoundStep(
            description=watcher.finder.describe(watcher.backward_passes),
            mode=Mode.TRAIN if self._trains else Mode.INFERENCE,
            device=str(device),
            compiles_itself=compiles_itself,
            backend=self.backend,
            environment=environment(gpus() if device.type == "cuda" else []),
        )
        reporter.update(found=found, phase="compiling", eager_done=False)
        cells = {False: order.eager_cell, True: None if self.backend == EAGER else order.cell}
        self._folders: dict[bool, CellFolder] = {}
        """Where each side's results go, by whether it is the compiled side."""
        for side, cell in cells.items():
            if cell:
                self._folders[side] = launch.run.cell(cell).rank(ranks.rank)
                self._folders[side].path.mkdir(parents=True, exist_ok=True)
        self._recorder = Recorder(quiet=True)
        compiles = self._recorder.compile_log.compiles
        self.steps = LiveSteps(device, ranks, compiles, lambda: watcher.profilers)
        self._monitor = nvml.Monitor(device, order.cache)
        self._alternation = Alternation(self.steps, self._after_run)
        self._live: LiveBackend | None = None
        self._program = self._run()
        if order.job:
            job = JobFolder(launch.run.path)
            self._program = rebuild.on_script(job, order.job, self.steps, watcher, self._prepare)

    def advance(self) -> bool:
        """Call it at the end of each step. True once everything has been measured."""
        try:
            next(self._program)
        except StopIteration:
            return True
        return False

    def close(self) -> None:
        """Stops a profiler that is still running."""
        self._program.close()

    def abandon(self) -> None:
        """Discards what was measured, and goes back to eager."""
        self.close()
        variant.EAGER.activate()
        for folder in self._folders.values():
            for path in folder.path.glob("*.json*"):
                if path != folder.state.path:
                    path.unlink()

    def _run(self) -> Steps[None]:
        yield from self._prepare()
        if not self._folders:
            return
        yield from self._time()
        yield from self._profile_and_label()
        self._reporter.update(eager_done=True)
        if self._device.type != "cuda":
            # On a GPU the profiler slows the host for good. Here timing can safely go on, and a
            # short script has then already given its profile.
            self._reporter.update(phase="timing")
            yield from self._alternation.refine(self._order.timing_s, reserve=None)
        if self._ranks.rank == 0 and False in self._folders:
            with self._reporter.optional("no-limits"), torch.inference_mode(False):
                with torch.autocast(self._device.type, enabled=False):
                    limits = peaks.of(self._device, Path(self._order.cache))
                self._folders[False].limits.write(limits)

    def _prepare(self) -> Steps[None]:
        if self.backend != EAGER:
            if self._device.type == "cpu":
                inductor.show_cpp_kernels()
                live.keep_precompiled_headers_in(Path(self._order.cache) / "tmp")
            with self._reporter.optional("no-provenance"):
                self._recorder.follow_provenance()
            self._live = LiveBackend(
                BackendSpec.parse(self.backend),
                self._folders[True],
                self.steps,
                self._watcher,
                self._recorder,
                self._reporter,
                self._order.cold,
                Overrides(self._order.changed_params),
            )
            yield from self._live.apply(self._trains)
        self._watcher.focus()
        # The call that ended the search has already begun, and runs eagerly.
        first = yield from self.steps.one()
        if False in self._folders:
            compilation = eager_compilation(first.time().us / 1e6, self._device, self._order.cold)
            self._folders[False].compilation.write(compilation)
            self._folders[False].check.write(Check(Outcome.SKIPPED, "eager is the baseline"))
        if self._live and not (yield from self._live.compile_and_check(self._trains)):
            # The script must not train on with wrong results. Eager alone is measured.
            self.steps.backend, self._live = variant.EAGER, None
            self.steps.switch(compiled=False)
            del self._folders[True]

    def _time(self) -> Steps[None]:
        steps, alternation = self.steps, self._alternation
        self._reporter.update(phase="timing")
        for _ in range(_STEPS_TO_WAIT_FOR_A_PROFILER):
            if not self._ranks.any(steps.script_is_profiling):
                break
            yield from steps.one()
        else:
            alternation.accepts_profiler = True
        yield from alternation.take_first_pairs()
        if self._device.type == "cuda":
            yield from alternation.refine(self._order.timing_s, reserve=_STEPS_AFTER_TIMING)
        if self._ranks.decide(alternation.timing() is None):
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
        if self._live and dispatch.has_foreign_memory(BackendSpec.parse(self.backend)):
            timing = replace(timing, backend=replace(timing.backend, peak_bytes=None))
        for compiled, folder in self._folders.items():
            is_own = compiled or self._live is None
            if self._is_measured(compiled):
                folder.timing.write(timing if is_own else _eager_alone(timing))
        if self._live and self._alternation.compile_s:
            self._live.save(self._alternation.compile_s)

    def _is_measured(self, compiled: bool) -> bool:
        """Once eager stands in for a stale backend, its steps only keep the ranks together."""
        return not (compiled and self._live and self._live.is_stale)

    def _warn_of_profiler(self) -> None:
        if self._alternation.accepts_profiler:
            effect = "so all steps were timed under it, which overstates a speed-up"
        else:
            effect = "so the steps under it were left out; on a GPU it slows later ones too"
        self._reporter.warn("own-profiler", f"{_OWN_PROFILER}, {effect}")

    def _profile_and_label(self) -> Steps[None]:
        recorder, device, warm_up = self._recorder, self._device, profiles.WARM_UP_STEPS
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
                taken = yield from profiles.take(self.steps, compiled, begin, samples)
                if taken is None:
                    self._reporter.warn("own-profiler", f"{_OWN_PROFILER}, so ours could not run")
                    break
                if self._is_measured(compiled):
                    taken[0].save(folder)
                taken[0].release()
                sizes.append(profiles.mean_size(taken[1]))
        return sizes


def _eager_alone(timing: Timing) -> Timing:
    return replace(timing, backend=timing.eager, inputs=())


def _device_of(watcher: Watcher) -> torch.device:
    """The GPU that holds the weights, if any does."""
    weights = [p for root in watcher.roots for p in (*root.parameters(), *root.buffers())]
    weights += [p for o in watcher.finder.stepped for g in o.param_groups for p in g["params"]]
    if on_gpu := next((weight.device for weight in weights if weight.is_cuda), None):
        return on_gpu
    # With no weights, or with offloaded ones, only the allocator shows where the work is.
    if torch.cuda.is_initialized() and torch.cuda.max_memory_allocated():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")
