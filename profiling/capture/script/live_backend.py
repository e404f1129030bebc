"""A backend on a live script: applying it, compiling, and checking its results."""

import functools
from dataclasses import replace

import torch

from compiletui.profiling.backends import AS_WRITTEN, BackendSpec
from compiletui.profiling.capture.backends import dispatch, dynamo
from compiletui.profiling.capture.device import precision
from compiletui.profiling.capture.failures import UnavailableError
from compiletui.profiling.capture.model import storages
from compiletui.profiling.capture.model.overrides import Overrides
from compiletui.profiling.capture.recorder.recorder import Recorder
from compiletui.profiling.capture.scopes.program import Program
from compiletui.profiling.capture.scopes.variant import EAGER
from compiletui.profiling.capture.script.frozen import FrozenWeights
from compiletui.profiling.capture.script.live_steps import LiveSteps, RanStep, Steps
from compiletui.profiling.capture.script.replay import CallCapture, Replayer
from compiletui.profiling.capture.script.reporter import Reporter
from compiletui.profiling.capture.script.steps.watcher import Watcher
from compiletui.profiling.records.compilation import Compilation, EventKind
from compiletui.profiling.records.layout import CellFolder
from compiletui.profiling.records.measurements import Check, Outcome

_MOST_WARM_UP_STEPS = 12
_NOT_FINITE = "its first step left NaN or infinity in weights that eager's steps had kept finite"


class LiveBackend:
    """Takes one backend from its name to the point at which it can be timed."""

    def __init__(
        self,
        choice: BackendSpec,
        folder: CellFolder,
        steps: LiveSteps,
        watcher: Watcher,
        recorder: Recorder,
        reporter: Reporter,
        cold: bool,
        overrides: Overrides,
    ) -> None:
        self._overrides = overrides
        self.choice, self.folder, self._steps = choice, folder, steps
        self._watcher, self._recorder, self._reporter = watcher, recorder, reporter
        self._cold, self._on_gpu = cold, steps.device.type == "cuda"
        self._first_s = self._compile_s = 0.0
        self._variant = EAGER
        self.has_ruined_weights = False
        """Whether its step left weights that no other side could be checked on."""
        self.is_stale = False
        """Whether the script has changed weights that the backend froze. Eager then stands in."""

    def apply(self, program: Program, trains: bool) -> None:
        """Puts the backend in place. It has no effect until `enter`."""
        choice = self.choice
        dispatch.require(choice, self._steps.device)
        if trains and (choice.backend.inference_only or choice.freezes):
            raise UnavailableError(f"{choice} has no autograd, and this script trains")
        variant = dynamo.variant(choice, program, self._steps.device)
        self._variant = self._overrides.added_to(variant, program.optimizers)
        if choice.compiles_optimizer or "optimizer" in self._overrides.params:
            kind = "compiled" if choice.compiles_optimizer else "fused"
            self._reporter.warn("check-partial", f"the {kind} optimizer's updates were not checked")

    def enter(self) -> None:
        """Makes this the backend of the script's compiled steps."""
        self._steps.backend = self._variant
        self._steps.replays_graphs = self._uses_cuda_graphs
        # The snippet marks steps too. Code that runs as written decides that for itself.
        self._steps.marks_steps = self._uses_cuda_graphs and self.choice.name != AS_WRITTEN

    def leave(self) -> None:
        """Makes every step an eager one."""
        self._steps.backend, self._steps.before_step = EAGER, None
        self._steps.replays_graphs = self._steps.marks_steps = False
        self._steps.switch(compiled=False)

    def compile_and_check(self, trains: bool) -> Steps[bool]:
        """Runs the backend until it stops compiling. False if its results are wrong on any rank.

        The check comes after the very first step, so that a wrong backend trains no further.
        """
        was_finite = self._weights_are_finite()
        self._reporter.update(phase="compiling")
        first, capture = yield from self._compiled_step()
        self._first_s = self._compile_s = first.time().us / 1e6
        self.save()
        if self._steps.ranks.any(was_finite and not self._weights_are_finite()):
            self.has_ruined_weights = True
            check = Check(Outcome.FAILED, _NOT_FINITE)
        else:
            check = yield from self._check(capture, trains)
        if not self._passes(check):
            return False
        self._reporter.update(phase="compiling")
        compile_s, recompiled = yield from self._warm_up()
        self._compile_s += compile_s
        self.save()
        if self._steps.ranks.any(self.is_stale):
            return False
        # Inputs of another shape have given a new graph, which is the one that will be timed.
        return not recompiled or self._passes((yield from self._check(recompiled, trains)))

    def compile_again(self) -> Steps[None]:
        """Brings its graphs back after Dynamo was reset. What was saved of compiling stays."""
        yield from self._compiled_step()
        yield from self._warm_up()

    def _warm_up(self) -> Steps[tuple[float, CallCapture | None]]:
        """The time of the steps that compiled, and the calls of the last that gave a new graph."""
        # CUDA graphs warm up on one step, record on the next, and only then replay.
        needed = 2 if self._uses_cuda_graphs else 1
        quiet, compile_s, recompiled = 0, 0.0, None
        for _ in range(_MOST_WARM_UP_STEPS):
            graphs = self._graphs()
            step, capture = yield from self._compiled_step()
            if step.compiles:
                compile_s += step.time().us / 1e6
            if self._steps.ranks.any(self._graphs() > graphs):
                recompiled = capture
            quiet = 0 if self._steps.ranks.any(step.compiles) else quiet + 1
            if quiet == needed:
                break
        return compile_s, recompiled

    def save(self, later_compile_s: float = 0.0) -> None:
        if self.is_stale:
            return
        compilation = replace(
            eager_compilation(self._first_s, self._steps.device, self._cold),
            compile_s=self._compile_s + later_compile_s,
            dynamo=True,
            scope=self._steps.backend.scope,
            added_options=self._steps.backend.added_options,
        )
        with self._reporter.optional("no-compile-facts"):
            compilation = self._recorder.with_compile_events(compilation)
        for notice in (*self._steps.backend.notices, *dynamo.baseline_notices()):
            self._reporter.warn(notice.code, notice.message)
        if dynamo.uses_cuda_graphs(self.choice) and not self._on_gpu:
            self._reporter.warn("cudagraph-skipped", "CUDA graphs need a GPU, so none were used")
        self.folder.compilation.write(compilation)

    @property
    def _uses_cuda_graphs(self) -> bool:
        return self._on_gpu and dynamo.uses_cuda_graphs(self.choice)

    def _compiled_step(self) -> Steps[tuple[RanStep, CallCapture]]:
        self._steps.switch(compiled=True)
        self._steps.on_call = capture = CallCapture(self._steps.device)
        step = yield from self._steps.one()
        self._steps.on_call = None
        return step, capture

    def _check(self, capture: CallCapture, trains: bool) -> Steps[Check]:
        self._reporter.update(phase="checking")
        # The script has yet to read this step's loss, which replaying a CUDA graph would overwrite.
        self._steps.switch(compiled=False)
        yield from self._steps.one()
        replayer = Replayer(
            self._steps.device,
            self._steps.ranks,
            self._watcher,
            self._steps.backend,
            self._steps.marks_steps,
            trains,
            lambda notice: self._reporter.warn(notice.code, notice.message),
            self._overrides.lower_precision,
            self.choice.is_frozen,
        )
        with self._recorder.compile_log.ignoring():
            check = replayer.check(list(capture.calls.values()))
        if replayer.frozen_models and not self.is_stale:
            weights = FrozenWeights(replayer.frozen_models)
            self._steps.before_step = functools.partial(self._stop_if_changed, weights)
        return check

    def _stop_if_changed(self, weights: FrozenWeights) -> None:
        """The script must not run on with the old weights, not even for one step."""
        name = weights.changed()
        if name is None:
            return
        self.is_stale = True
        self._steps.before_step = None
        self._steps.backend = EAGER
        self._steps.switch(self._steps.compiled)
        reason = f"the script changed {name}, but the backend keeps the weights that it compiled"
        self.folder.check.write(Check(Outcome.FAILED, reason, frozen=True))

    def _passes(self, check: Check) -> bool:
        if not self.is_stale:
            self.folder.check.write(check)
        return not self._steps.ranks.any(self.is_stale or check.outcome is Outcome.FAILED)

    def _graphs(self) -> int:
        with self._reporter.optional("no-compile-facts"):
            return sum(e.kind is EventKind.GRAPH for e in self._recorder.compile_log.events())
        return 0

    def _weights_are_finite(self) -> bool:
        weights = (p.detach() for root in self._watcher.roots for p in root.parameters())
        local = map(storages.local_part, weights)
        return all(
            bool(w.isfinite().all()) for w in local if w.is_floating_point() and w.itemsize > 1
        )


def eager_compilation(first_call_s: float, device: torch.device, cold: bool) -> Compilation:
    """The facts that every cell's `Compilation` has, whether or not it compiled."""
    on_gpu = device.type == "cuda"
    return Compilation(
        first_call_s,
        cache="cold" if cold else "shared",
        tf32_matmul=precision.tf32_matmul() if on_gpu else None,
        tf32_convolution=precision.tf32_convolution() if on_gpu else None,
        own_compiles=dynamo.own_compiles(),
    )
