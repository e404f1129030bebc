"""The order in which a live script's sides are measured, over the steps that it takes anyway.

The backends take turns, each alternating with eager. Dynamo forgets everything between two turns.
So no side can run another's code or use up its recompiles, and only one is in memory at a time.

On a GPU the profiler slows the host for good, so all are timed before any is profiled:

    CPU:  compile A, time A, profile A,  compile B, time B, profile B
    GPU:  compile A, time A,  compile B, time B, profile B,  compile A from the cache, profile A
"""

import gc
from collections.abc import Sequence
from pathlib import Path

import torch

from compiletui.errors import CompiletuiError
from compiletui.profiling.backends import AS_WRITTEN, DEFAULT, EAGER, BackendSpec, ScopeName
from compiletui.profiling.capture.device import nvml, peaks
from compiletui.profiling.capture.device.environment import environment, gpus
from compiletui.profiling.capture.failures import UnavailableError
from compiletui.profiling.capture.hooks import inductor, live, switching
from compiletui.profiling.capture.model.overrides import Overrides
from compiletui.profiling.capture.recorder.recorder import Recorder
from compiletui.profiling.capture.scopes import variant
from compiletui.profiling.capture.scopes.program import Program
from compiletui.profiling.capture.scopes.survey import Survey
from compiletui.profiling.capture.script.live_backend import LiveBackend, eager_compilation
from compiletui.profiling.capture.script.live_steps import LiveSteps, Steps
from compiletui.profiling.capture.script.ranks import RankGroup
from compiletui.profiling.capture.script.reporter import Reporter
from compiletui.profiling.capture.script.steps.watcher import Watcher
from compiletui.profiling.capture.tasks import rebuild
from compiletui.profiling.capture.tasks.measure.turn import ScriptTools, Turn
from compiletui.profiling.records.jobs.folder import JobFolder
from compiletui.profiling.records.launch import STEPS_FOR_A_SIDE, FoundStep, LaunchFolder, Order
from compiletui.profiling.records.layout import CellFolder
from compiletui.profiling.records.measurements import Check, Outcome
from compiletui.profiling.records.state import Status
from compiletui.workloads.parameters import Mode

_STEPS_AFTER_TIMING = 16


class Schedule:
    """Measures each of an order's backends against eager, in one process."""

    def __init__(
        self,
        launch: LaunchFolder,
        order: Order,
        watcher: Watcher,
        reporter: Reporter,
        ranks: RankGroup,
    ) -> None:
        self._launch, self._order = launch, order
        self._watcher, self._reporter, self._ranks = watcher, reporter, ranks
        compiles_itself = ranks.any(bool(switching.own_compiles()))
        default = AS_WRITTEN if compiles_itself else DEFAULT[0]
        self._names = {side.cell: side.backend or default for side in order.sides}
        self._device = device = _device_of(watcher)
        self._trains = bool(watcher.backward_passes or watcher.finder.stepped)
        found = FoundStep(
            description=watcher.finder.describe(watcher.backward_passes),
            mode=Mode.TRAIN if self._trains else Mode.INFERENCE,
            device=str(device),
            compiles_itself=compiles_itself,
            backend=self._names[order.sides[0].cell],
            environment=environment(gpus() if device.type == "cuda" else []),
        )
        reporter.update(found=found, phase="compiling", cell=order.sides[0].cell)
        reporter.update(finished=(), is_fresh=True, eager_done=False)
        self._eager = self._folder(order.eager_cell) if order.eager_cell else None
        """Eager's folder, until a turn has taken it to fill."""
        self._recorder = Recorder(quiet=True)
        compiles = self._recorder.compile_log.compiles
        self.steps = LiveSteps(device, ranks, compiles, lambda: watcher.profilers)
        self._tools = ScriptTools(self.steps, watcher, reporter, self._recorder)
        self._backends: dict[str, LiveBackend] = {}
        """By cell, for each side that could be applied."""
        self._compiled: str | None = None
        """The cell whose graphs Dynamo holds."""
        self._program = self._run()
        if order.job:
            job = JobFolder(launch.run.path)
            self._program = rebuild.on_script(job, order.job, self.steps, watcher, self._prepare)

    @property
    def backend(self) -> str:
        """The name of the backend whose turn it is."""
        return self._names.get(self._reporter.report.cell, EAGER)

    def advance(self) -> bool:
        """Call it at the end of each step. True once this process has nothing more to measure."""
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
        for cell in filter(None, (self._order.eager_cell, *self._names)):
            folder = self._folder(cell)
            for path in folder.path.glob("*.json*"):
                if path != folder.state.path:
                    path.unlink()

    def _run(self) -> Steps[None]:
        yield from self._apply_backends()
        timed: list[Turn] = []
        for number, (cell, backend) in enumerate(self._backends.items(), 1):
            later = len(self._backends) - number
            yield from self._give_way_to(cell)
            if not (yield from backend.compile_and_check(self._trains)):
                # The script must not train on with wrong results.
                backend.leave()
                self._reporter.finish_side()
                if backend.has_ruined_weights and later:
                    return
                continue
            turn = self._turn(cell, backend)
            yield from self._time(turn, later * STEPS_FOR_A_SIDE)
            if self._device.type == "cuda":
                timed.append(turn)
            else:
                yield from self._complete(turn, later * STEPS_FOR_A_SIDE)
        for turn in reversed(timed):
            if turn.backend and turn.cell != self._compiled:
                yield from self._give_way_to(turn.cell)
                yield from turn.backend.compile_again()
            yield from self._complete(turn, 0)
        if self._eager and self._order.eager_cell:
            self._reporter.update(cell=self._order.eager_cell, is_fresh=self._compiled is None)
            turn = self._turn(self._order.eager_cell, None)
            yield from self._time(turn, 0)
            yield from self._complete(turn, 0)

    def _prepare(self) -> Steps[None]:
        """Brings a job's one side to the point at which it would be timed."""
        yield from self._apply_backends()
        for cell, backend in self._backends.items():
            yield from self._give_way_to(cell)
            if not (yield from backend.compile_and_check(self._trains)):
                backend.leave()

    def _apply_backends(self) -> Steps[None]:
        """All are put in place at once, beneath the watcher. None compiles before its turn."""
        names = {cell: name for cell, name in self._names.items() if name != EAGER}
        if names:
            program = yield from self._survey([BackendSpec.parse(name) for name in names.values()])
            self._prepare_the_compiler()
        for side in self._order.sides:
            if side.cell in names:
                self._apply(side.cell, Overrides(side.changed_params), program)
        self._reporter.update(cell=next(iter(self._backends), self._order.sides[0].cell))
        self._watcher.focus()
        # The call that ended the search has already begun, and runs eagerly.
        first = yield from self.steps.one()
        if self._eager:
            compilation = eager_compilation(first.time().us / 1e6, self._device, self._order.cold)
            self._eager.compilation.write(compilation)
            self._eager.check.write(Check(Outcome.SKIPPED, "eager is the baseline"))

    def _survey(self, choices: Sequence[BackendSpec]) -> Steps[Program]:
        survey = None
        if any(ScopeName.BLOCKS_AND_LOSS in choice.scopes for choice in choices):
            with Survey() as survey:
                yield from self.steps.one()
        return Program.of(self._watcher.roots, self._watcher.finder.stepped, survey)

    def _prepare_the_compiler(self) -> None:
        if self._device.type == "cpu":
            inductor.show_cpp_kernels()
            live.keep_precompiled_headers_in(Path(self._order.cache) / "tmp")
        with self._reporter.optional("no-provenance"):
            self._recorder.follow_provenance()

    def _apply(self, cell: str, overrides: Overrides, program: Program) -> None:
        self._reporter.update(cell=cell, used_backend=True)
        backend = LiveBackend(
            BackendSpec.parse(self._names[cell]),
            self._folder(cell),
            self.steps,
            self._watcher,
            self._recorder,
            self._reporter,
            self._order.cold,
            overrides,
        )
        try:
            backend.apply(program, self._trains)
        except CompiletuiError as error:
            if self._order.job:
                raise
            status = Status.UNAVAILABLE if isinstance(error, UnavailableError) else Status.FAILED
            self._reporter.finish_side(status, str(error))
        else:
            self._backends[cell] = backend

    def _give_way_to(self, cell: str) -> Steps[None]:
        """Makes this cell's backend the one that alternates with eager, in a clean Dynamo."""
        self._reporter.update(cell=cell, phase="compiling", is_fresh=self._compiled is None)
        if self._compiled is not None:
            self._backends[self._compiled].leave()
            # The script may still hold outputs of the last side's CUDA graphs.
            yield from self.steps.one()
            self.steps.synchronize()
            torch.compiler.reset()
            gc.collect()
            torch.cuda.empty_cache()
            # Even in eager, torch traces `torch.cond` and `flex_attention` with Dynamo.
            yield from self.steps.one()
            self._recorder.start_again()
        self._compiled = cell
        self._backends[cell].enter()

    def _turn(self, cell: str, backend: LiveBackend | None) -> Turn:
        eager, self._eager = self._eager, None
        monitor = nvml.Monitor(self._device, self._order.cache)
        return Turn(cell, backend, eager, self._tools, monitor)

    def _time(self, turn: Turn, steps_for_others: int) -> Steps[None]:
        yield from turn.take_first_pairs()
        if self._device.type == "cuda":
            yield from turn.refine(self._order.timing_s, _STEPS_AFTER_TIMING + steps_for_others)
        turn.conclude_timing()

    def _complete(self, turn: Turn, steps_for_others: int) -> Steps[None]:
        yield from turn.profile_and_label()
        if turn.eager:
            self._reporter.update(eager_done=True)
        if self._device.type != "cuda":
            # Timing goes on last, so that a short script has already given its profile.
            yield from turn.refine(self._order.timing_s, steps_for_others or None)
        if self._ranks.rank == 0 and turn.eager:
            with self._reporter.optional("no-limits"), torch.inference_mode(False):
                with torch.autocast(self._device.type, enabled=False):
                    limits = peaks.of(self._device, Path(self._order.cache))
                turn.eager.limits.write(limits)
        self._reporter.finish_side()

    def _folder(self, cell: str) -> CellFolder:
        folder = self._launch.run.cell(cell).rank(self._ranks.rank)
        folder.path.mkdir(parents=True, exist_ok=True)
        return folder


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
