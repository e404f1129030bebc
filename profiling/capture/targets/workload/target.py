"""One cell of a workload, built in this process."""

import contextlib
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Protocol

import torch
from torch import nn

from compiletui.profiling.candidate import Candidate
from compiletui.profiling.capture.backends import dispatch, dynamo
from compiletui.profiling.capture.check.checker import CheckResult, CheckSettings
from compiletui.profiling.capture.device import nvml
from compiletui.profiling.capture.engine import compiling, memory
from compiletui.profiling.capture.engine.calls import Replay, ReplayableCall
from compiletui.profiling.capture.engine.ranks import RankGroup
from compiletui.profiling.capture.engine.sampling import Sampler
from compiletui.profiling.capture.engine.side import Side
from compiletui.profiling.capture.engine.steps import RanStep, Steps
from compiletui.profiling.capture.engine.target import ProfileLength, Target
from compiletui.profiling.capture.hooks import inductor, switching
from compiletui.profiling.capture.model import workload
from compiletui.profiling.capture.model.step import Step
from compiletui.profiling.capture.model.warmup import StartingState
from compiletui.profiling.capture.process import pauses
from compiletui.profiling.capture.process.locks import LockMode
from compiletui.profiling.capture.recorder import profiler
from compiletui.profiling.capture.recorder.compile_history import CompileHistory
from compiletui.profiling.capture.recorder.known_tensors import (
    HeldMemory,
    OwnerReference,
    unfrozen_owners,
)
from compiletui.profiling.capture.recorder.profiler import ProfiledSteps
from compiletui.profiling.capture.recorder.recorder import LabelledSteps, Recorder
from compiletui.profiling.capture.targets.workload.sampler import BlockSampler, TimedWorkload
from compiletui.profiling.records.layout import CellFolder, RunFolder
from compiletui.profiling.records.measurements import Check, Outcome
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.plan import CellPlan, Settings
from compiletui.profiling.records.state import GpuMemory, Status
from compiletui.workloads.loader import Builder

_PROFILED_STEPS = 5
_MOST_PROFILED_INPUTS = 20
_QUIET_PHASES = ("timing", "profiling")


class Host(Protocol):
    """The process around a workload: it reports progress, and shares the machine with others."""

    def enter(self, phase: str, mode: LockMode) -> bool:
        """Waits for that lock. True if other workers have just been paused for it."""

    def before_compiling(self) -> None: ...

    def note_memory(self, memory: GpuMemory | None) -> None: ...

    def ran_short_of_memory(self) -> None:
        """Returns only if no other cell can be the cause."""

    def warn(self, notice: Notice) -> None: ...

    def optional(self, code: str) -> contextlib.AbstractContextManager[None]: ...

    def finish(self, status: Status, error: str | None) -> None: ...


class WorkloadTarget(Target):
    """Both sides run one copy of the workload, which is put back to its starting state for each."""

    is_live = False

    def __init__(
        self,
        builder: Builder,
        cell: CellPlan,
        folder: CellFolder | None,
        settings: Settings,
        cache: Path,
        host: Host,
        compile_threads: int,
        compiles_alone: bool = True,
    ) -> None:
        """Builds the workload and runs it in eager, so that its own errors show as its own."""
        self.settings, self.cache, self.compiles_alone = settings, cache, compiles_alone
        self._host, self._compile_threads = host, compile_threads
        self.device = device = torch.device(cell.device)
        self.eager, side = Side(), Side(Candidate.of_cell(cell), cell.id, folder)
        self.sides, self.ranks = [side], RankGroup(alone=True)
        dispatch.require(side.backend, device)
        if device.type == "cuda":
            torch.cuda.set_device(device)
        self.monitor = nvml.Monitor(device, str(cache))
        self._exact_strides = bool(builder.built_in and builder.built_in.exact_strides)
        self._subject = built = workload.build(builder, cell.params | cell.baseline, device)
        self.steps_in_a_pass = len(built.calls)
        self._steps = {self.eager: Step(built, built.function)}
        self._running = self.eager
        self._owners: list[OwnerReference] | None = None
        self.recorder = Recorder()
        if folder:
            self.history = CompileHistory(cache, cell.workload, RunFolder(folder.path.parents[1]))
        # A compiled function that only built the model is no part of the step.
        switching.forget_own_compiles()
        # Even in eager, torch traces `torch.cond` and `flex_attention` with Dynamo.
        with self.recorder.compile_log.ignoring():
            self._start = StartingState(self._steps[self.eager], self._first_pass)
        losses = (notice for loss in built.losses.values() for notice in loss.notices())
        for notice in dict.fromkeys([*self._start.notices(), *losses]):
            host.warn(notice)
        self._eager_peak = None
        if device.type == "cuda":
            self._eager_peak = memory.gpu_peak(self._steps[self.eager], self._harness_bytes())

    @property
    def modules(self) -> Mapping[str, nn.Module]:
        return self._subject.modules

    @property
    def has_loss(self) -> bool:
        return not self._subject.cotangents

    def enter(self, phase: str) -> None:
        mode = LockMode.EXCLUSIVE if phase in _QUIET_PHASES else LockMode.SHARED
        if phase == "compiling" and dynamo.autotunes(self.sides[0].backend):
            # Autotuning times kernels, so it needs the device to itself.
            mode = LockMode.EXCLUSIVE_TO_COMPILE
        if phase == "timing":
            self._get_ready_to_time()
        self._host.note_memory(memory.gpu_use(self.device))
        if self._host.enter(phase, mode):
            self.monitor.wait_until_idle()

    def warn(self, notice: Notice) -> None:
        self._host.warn(notice)

    def optional(self, code: str) -> contextlib.AbstractContextManager[None]:
        return self._host.optional(code)

    def finish(self, side: Side) -> None:
        if side.check and side.is_wrong:
            self._host.finish(Status.WRONG, side.check.reason)
        else:
            self._host.finish(Status.OK, None)

    def prepare(self, sides: Sequence[Side]) -> Steps[list[Side]]:
        with_provenance = self.settings.compiles_for_profile
        inductor.configure(self.device, self._compile_threads, with_provenance)
        # With the cell's own settings, a later task gets the very code that the cell got.
        if with_provenance and sides:
            with self.optional("no-provenance"):
                self.recorder.follow_provenance()
        yield from ()
        return list(sides)

    def apply(self, side: Side) -> None:
        """A backend without Dynamo compiles here."""
        self._start.restore()
        side.compiled = dispatch.apply(side.backend, self._subject)
        self._steps[side] = side.overrides.applied_to(side.compiled.step(self._subject))
        self._start.restore()

    def begin_turn(self, side: Side) -> Steps[None]:
        began = pauses.working_s()
        self.apply(side)
        side.first_call_s = pauses.working_s() - began
        if side.is_eager:
            side.first_call_s = self.eager.first_call_s
        yield from ()

    def switch(self, side: Side) -> None:
        self._start.restore()
        self._running = side
        # Switching may copy tensors, which is no part of a step.
        self._steps[side].variant.activate()

    def step(self, index: int = 0) -> Steps[RanStep]:
        compiles, step = self.recorder.compile_log.compiles, self._steps[self._running]
        before = compiles()
        ran = RanStep(index, self._running is not self.eager, time.perf_counter_ns())
        with step.grad_mode():
            step.once(index)
        ran.ended, ran.compiles = time.perf_counter_ns(), compiles() != before
        yield from ()
        return ran

    @contextlib.contextmanager
    def keeping_calls(self, only_new: bool = False) -> Iterator[list[ReplayableCall]]:
        settings = CheckSettings(may_widen=True, exact_strides=self._exact_strides)
        replay = Replay(
            self._steps[self.eager], self._steps.__getitem__, settings, self._start.contents
        )
        yield [_WholeStep(replay, self._start, self._host)]

    def sampler(self, side: Side) -> Sampler:
        def compile_again() -> Steps[Step]:
            with self.recorder.compile_log.ignoring():
                self.apply(side)
                yield from compiling.settle(self, side)
            return self._steps[side]

        def on_no_room() -> None:
            self._host.ran_short_of_memory()
            self._host.before_compiling()

        timed = TimedWorkload(
            eager=self._steps[self.eager],
            backend=self._steps[side],
            restore=self._start.restore,
            compiles=self.recorder.compile_log.compiles,
            compile_again=compile_again,
            on_no_room=on_no_room,
            warn=self.warn,
            eager_peak=self._eager_peak,
            harness_bytes=self._harness_bytes,
        )
        return BlockSampler(timed)

    def profile_length(self, sampler: Sampler) -> ProfileLength:
        """Whole passes over the inputs, so that their mix is the one that was timed."""
        inputs = self._profiled_inputs
        steps = math.ceil(_PROFILED_STEPS / inputs) * inputs
        return ProfileLength(profiler.WARM_UP_STEPS, steps, tries=2)

    def labelled_steps(self, side: Side) -> LabelledSteps:
        subject = self._steps[side].subject
        inputs = [*subject.inputs.values(), *subject.cotangents.values()]
        weights = list(subject.weights.values())
        return self.recorder.label(
            self.device,
            self._profiled_inputs,
            modules=subject.modules,
            trained=subject.trained.values(),
            held=HeldMemory(weights, inputs, self._harness_bytes(), self._owners),
        )

    @contextlib.contextmanager
    def profiling(self, profile: ProfiledSteps, is_retake: bool) -> Iterator[None]:
        """On the CPU the profiler's own allocations can move tensors to fresh pages, whose faults
        then count as operators' time. So a retake gets a heap with room to spare."""
        side, step = self._running, self._steps[self._running]
        if isinstance(profile, LabelledSteps):
            # A replay hides the code that launched each kernel.
            self._steps[side] = step.uncaptured()
        else:
            self.monitor.wait_for_clock()
        try:
            with memory.padded_heap() if is_retake else contextlib.nullcontext(), profile:
                yield
        finally:
            self._steps[side] = step

    @property
    def _profiled_inputs(self) -> int:
        return min(self.steps_in_a_pass, _MOST_PROFILED_INPUTS)

    def _first_pass(self) -> None:
        step, began = self._steps[self.eager], pauses.working_s()
        step.run(1)
        step.synchronize()
        self.eager.first_call_s = pauses.working_s() - began
        step.run(self.steps_in_a_pass - 1, first=1)

    def _get_ready_to_time(self) -> None:
        inductor.stop_compile_workers()
        if self.device.type != "cuda":
            memory.keep_freed_pages()
        if self.settings.profile and self._owners is None:
            # Timing freezes these, among the far more numerous objects that the runner imported.
            self._owners = unfrozen_owners(self.modules.values())

    def _harness_bytes(self) -> int:
        """The memory that compiletui itself holds, which a real job would not."""
        return self._start.contents.bytes_on(self.device) + self.sides[0].overrides.spare_bytes


class _WholeStep(ReplayableCall):
    name = title = key = "the workload"

    def __init__(self, replay: Replay, start: StartingState, host: Host) -> None:
        self._replay, self._start, self._host = replay, start, host

    @contextlib.contextmanager
    def replaying(self) -> Iterator[Replay]:
        self._start.restore()
        yield self._replay

    def conclude(self, side: Side, replay: Replay, result: CheckResult) -> Check:
        if side.changes_optimizer:
            self._start.restore()
        has_passed = result.check.outcome is Outcome.PASSED
        if not has_passed and memory.has_run_out(replay.eager.subject.device):
            self._host.ran_short_of_memory()
        self._start.keep_only(result.mutated)
        memory.release()
        return result.check
