"""The stages that measure one cell, in order: compile, check, time, profile, label."""

import gc
import statistics
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import torch

from compiletui.profiling.backends import EAGER, BackendSpec
from compiletui.profiling.capture.backends import dispatch, dynamo
from compiletui.profiling.capture.backends.compiled import Compiled
from compiletui.profiling.capture.check import checker, update
from compiletui.profiling.capture.device import nvml, peaks, precision
from compiletui.profiling.capture.hooks import inductor, switching
from compiletui.profiling.capture.model import overrides, workload
from compiletui.profiling.capture.model.step import Step
from compiletui.profiling.capture.model.warmup import StartingState
from compiletui.profiling.capture.process import pauses
from compiletui.profiling.capture.process.assignment import Assignment, Progress
from compiletui.profiling.capture.process.locks import LockMode
from compiletui.profiling.capture.recorder.known_tensors import OwnerReference, unfrozen_owners
from compiletui.profiling.capture.recorder.recorder import Recorder
from compiletui.profiling.capture.stages import memory, profile, shapes, timing
from compiletui.profiling.capture.stages.compile import seconds_for, settle
from compiletui.profiling.records.compilation import Compilation
from compiletui.profiling.records.layout import CellFolder
from compiletui.profiling.records.measurements import Check, Outcome, Timing
from compiletui.profiling.records.notice import Notice
from compiletui.workloads.loader import Builder


class CellMeasurement:
    """Measures one backend against eager on one workload, and writes the cell's folder."""

    def __init__(
        self, assignment: Assignment, builder: Builder, folder: CellFolder, progress: Progress
    ) -> None:
        """Builds the workload and runs it in eager, so that its own errors show as its own."""
        self._assignment, self._folder, self._progress = assignment, folder, progress
        cell = assignment.cell
        self._choice = BackendSpec.parse(cell.backend)
        self._device = device = torch.device(cell.device)
        self._on_gpu = device.type == "cuda"
        dispatch.require(self._choice, device)
        if self._on_gpu:
            torch.cuda.set_device(device)
        self._monitor = nvml.Monitor(device, assignment.cache)
        self._exact_strides = bool(builder.built_in and builder.built_in.exact_strides)
        self._subject = built = workload.build(builder, cell.params | cell.baseline, device)
        self._overrides = overrides.Overrides(cell.changed_params)
        self._eager = Step(built, built.function)
        self._recorder = Recorder()
        self._compile_log = self._recorder.compile_log
        # A compiled function that only built the model is no part of the step.
        switching.forget_own_compiles()
        # Even in eager, torch traces `torch.cond` and `flex_attention` with Dynamo.
        with self._compile_log.ignoring():
            self._start = StartingState(self._eager, self._first_pass)
        losses = (notice for loss in built.losses.values() for notice in loss.notices())
        for notice in dict.fromkeys([*self._start.notices(), *losses]):
            progress.warn(notice)
        self._eager_peak = self._gpu_peak(self._eager)

    def _first_pass(self) -> None:
        self._eager_first_s = seconds_for(self._eager, 0)
        self._eager.run(len(self._subject.calls) - 1, first=1)

    def run(self) -> Check:
        settings = self._assignment.settings
        threads = self._assignment.compile_threads
        inductor.configure(self._device, threads, settings.compiles_for_profile)
        if settings.compiles_for_profile:
            with self._progress.optional("no-provenance"):
                self._recorder.follow_provenance()
        # Autotuning times kernels, so it needs the device to itself.
        autotunes = dynamo.autotunes(self._choice)
        self._enter("compiling", LockMode.EXCLUSIVE_TO_COMPILE if autotunes else LockMode.SHARED)
        compiled, backend, compilation = self._compile()
        self._write_compilation(compiled, compilation)
        self._enter("checking", LockMode.SHARED)
        check = self._check(backend)
        inductor.stop_compile_workers()
        if not self._on_gpu:
            memory.keep_freed_pages()
        # Timing freezes these, among the far more numerous objects that the runner imported.
        owners = unfrozen_owners(self._subject.modules.values()) if settings.profile else None
        self._enter("timing", LockMode.EXCLUSIVE)
        backend, times = self._time(backend)
        self._folder.timing.write(times)
        self._write_compilation(compiled, compilation)
        if settings.profile:
            with self._progress.optional("no-profile"):
                self._profile(backend, times, owners)
        return check

    def _enter(self, phase: str, mode: LockMode) -> None:
        self._progress.note_memory(memory.gpu_use(self._device))
        if self._progress.enter(phase, mode):
            self._monitor.wait_until_idle()

    def _compile(self) -> tuple[Compiled, Step, Compilation]:
        self._start.restore()
        began = pauses.working_s()
        compiled = dispatch.apply(self._choice, self._subject)
        step = self._overrides.applied_to(compiled.step(self._subject))
        self._start.restore()
        seconds_for(step, 0)
        first_s = pauses.working_s() - began
        total_s = first_s + settle(step, self._compile_log.compiles)
        is_eager = self._choice.name == EAGER
        compilation = Compilation(
            first_call_s=self._eager_first_s if is_eager else first_s,
            compile_s=None if is_eager else total_s,
            dynamo=compiled.dynamo,
            cache="cold" if self._assignment.settings.cold else "shared",
            alone=self._assignment.compiles_alone,
            tf32_matmul=precision.tf32_matmul() if self._on_gpu else None,
            tf32_convolution=precision.tf32_convolution() if self._on_gpu else None,
            scope=compiled.variant.scope,
            added_options=compiled.variant.added_options,
            own_compiles=dynamo.own_compiles(),
            has_loss=not self._subject.cotangents,
        )
        return compiled, step, compilation

    def _write_compilation(self, compiled: Compiled, compilation: Compilation) -> None:
        compilation = replace(compilation, graph_nodes=compiled.graph_nodes())
        if compiled.dynamo:
            with self._progress.optional("no-compile-facts"):
                compilation = self._recorder.with_compile_events(compilation)
        for notice in (*compiled.warnings, *compiled.variant.notices, *dynamo.baseline_notices()):
            self._progress.warn(notice)
        if compiled.cuda_graphs and not self._on_gpu:
            self._warn("cudagraph-skipped", "CUDA graphs need a GPU, so none were used")
        self._folder.compilation.write(compilation)

    def _check(self, backend: Step) -> Check:
        settings = checker.CheckSettings(
            may_widen=True,
            exact_strides=self._exact_strides,
            is_control=self._choice.name == EAGER and not self._overrides.params,
            lower_precision=self._overrides.lower_precision,
            is_frozen=self._choice.is_frozen,
        )
        self._start.restore()
        with self._compile_log.ignoring():
            result = checker.check(self._eager, backend, settings, self._start.contents)
            if self._choice.compiles_optimizer or "optimizer" in self._overrides.params:
                checked = update.with_update_checked(result.check, self._eager, backend)
                result = replace(result, check=checked)
                self._start.restore()
        if result.check.outcome is not Outcome.PASSED and memory.has_run_out(self._device):
            self._progress.ran_short_of_memory()
        self._folder.check.write(result.check)
        for notice in result.warnings:
            self._progress.warn(notice)
        self._start.keep_only(result.mutated)
        self._release_memory()
        return result.check

    def _time(self, backend: Step) -> tuple[Step, Timing]:
        budget_s = self._assignment.settings.timing_s

        def side(step: Step) -> timing.TimedSide:
            return timing.TimedSide(step, self._start.restore, budget_s)

        def sample(*sides: timing.TimedSide) -> None:
            if timing.sample(sides, budget_s, self._compile_log.compiles, self._monitor.read_clock):
                self._warn(
                    "compiled-while-timing", "it compiled during timing; those blocks were dropped"
                )

        paired = True
        try:
            eager, ours = side(self._eager), side(backend)
            sample(eager, ours)
        except torch.OutOfMemoryError:
            paired = False
        if not paired:
            self._progress.ran_short_of_memory()
            self._progress.before_compiling()
            self._warn(
                "unpaired", "the two sides do not fit in memory together, so were timed in turn"
            )
            torch.compiler.reset()
            self._release_memory()
            sample(eager := side(self._eager))
            self._release_memory()
            with self._compile_log.ignoring():
                _, backend, _ = self._compile()
            sample(ours := side(backend))
        for notice in self._monitor.disturbances():
            self._progress.warn(notice)
        compiles, restore = self._compile_log.compiles, self._start.restore
        inputs = (
            shapes.time_each(self._eager, backend, restore, budget_s, compiles) if paired else ()
        )
        return backend, Timing(
            replace(eager.samples(), peak_bytes=self._eager_peak),
            replace(ours.samples(), peak_bytes=self._backend_peak(self._gpu_peak, backend)),
            paired,
            inputs=inputs,
        )

    def _profile(self, backend: Step, times: Timing, owners: list[OwnerReference] | None) -> None:
        def restore() -> None:
            self._start.restore()
            # Switching sides may copy tensors, which is no part of the step.
            backend.variant.activate()

        folder = self._folder
        self._enter("profiling", LockMode.EXCLUSIVE)
        wall_us = statistics.median(times.backend.blocks_us)
        self._monitor.wait_for_clock()
        steps = profile.profiled(self._recorder, backend, wall_us, restore)
        # The wait for the next lock can be long, and a run that is cancelled keeps its profile.
        steps.save(folder)
        if self._choice.name == EAGER:
            with self._progress.optional("no-limits"):
                folder.limits.write(peaks.of(self._device, Path(self._assignment.cache)))
        # Nothing is timed from here on, so other cells may use the device.
        self._enter("labelling", LockMode.SHARED)
        steps.save_totals(folder)
        steps.release()
        with self._progress.optional("no-labels"):
            harness_bytes = self._harness_bytes()
            profile.labelled(self._recorder, backend, restore, harness_bytes, owners).save(folder)
        if not self._on_gpu:
            eager = replace(times.eager, peak_bytes=memory.cpu_peak(self._eager))
            ours = replace(times.backend, peak_bytes=self._backend_peak(memory.cpu_peak, backend))
            folder.timing.write(replace(times, eager=eager, backend=ours))

    def _backend_peak(self, measure: Callable[[Step], int | None], backend: Step) -> int | None:
        """None for a runtime with its own allocator, where torch's figure would be far too low."""
        return None if dispatch.has_foreign_memory(self._choice) else measure(backend)

    def _gpu_peak(self, step: Step) -> int | None:
        if not self._on_gpu:
            return None
        return memory.gpu_peak(step, self._harness_bytes())

    def _harness_bytes(self) -> int:
        return self._start.contents.bytes_on(self._device) + self._overrides.spare_bytes

    def _release_memory(self) -> None:
        gc.collect()
        if self._on_gpu:
            torch.cuda.empty_cache()

    def _warn(self, code: str, message: str) -> None:
        self._progress.warn(Notice(code, message))
