"""A live script whose step has been found. It is measured on the steps that it takes anyway."""

import contextlib
import functools
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from compiletui.errors import CompiletuiError
from compiletui.profiling.backends import AS_WRITTEN, DEFAULT, EAGER, BackendSpec, ScopeName
from compiletui.profiling.candidate import Candidate
from compiletui.profiling.capture.backends import dispatch, dynamo
from compiletui.profiling.capture.backends.compiled import Compiled
from compiletui.profiling.capture.device import nvml
from compiletui.profiling.capture.device.environment import environment, gpus
from compiletui.profiling.capture.engine import checking, compiling, memory
from compiletui.profiling.capture.engine.calls import ReplayableCall
from compiletui.profiling.capture.engine.ranks import RankGroup
from compiletui.profiling.capture.engine.sampling import Sampler
from compiletui.profiling.capture.engine.side import Side
from compiletui.profiling.capture.engine.steps import RanStep, Steps
from compiletui.profiling.capture.engine.target import ProfileLength, ProfilerInUseError, Target
from compiletui.profiling.capture.failures import UnavailableError
from compiletui.profiling.capture.hooks import inductor, live, switching
from compiletui.profiling.capture.model import traversal
from compiletui.profiling.capture.recorder.compile_history import CompileHistory
from compiletui.profiling.capture.recorder.profiler import ProfiledSteps
from compiletui.profiling.capture.recorder.recorder import LabelledSteps, Recorder
from compiletui.profiling.capture.scopes import variant
from compiletui.profiling.capture.scopes.program import Program
from compiletui.profiling.capture.scopes.survey import Survey
from compiletui.profiling.capture.scopes.variables import variables_of
from compiletui.profiling.capture.targets.script.alternation import Alternation
from compiletui.profiling.capture.targets.script.code.tracer import CodeTracer
from compiletui.profiling.capture.targets.script.frozen import FrozenWatch
from compiletui.profiling.capture.targets.script.kept_calls import CallKeeper
from compiletui.profiling.capture.targets.script.live_steps import LiveSteps
from compiletui.profiling.capture.targets.script.optimizer_call import OptimizerCall
from compiletui.profiling.capture.targets.script.replay import ScriptCall, marks_steps
from compiletui.profiling.capture.targets.script.reporter import Reporter
from compiletui.profiling.capture.targets.script.stacks import steps as stacks
from compiletui.profiling.capture.targets.script.steps.watcher import Watcher
from compiletui.profiling.records.compilation import BypassedCompile, Variables
from compiletui.profiling.records.launch import FoundStep, LaunchFolder, Order
from compiletui.profiling.records.layout import CellFolder
from compiletui.profiling.records.measurements import Check, Outcome
from compiletui.profiling.records.notice import Notice
from compiletui.profiling.records.plan import Settings
from compiletui.profiling.records.state import Status
from compiletui.workloads.parameters import Mode

_OWN_GRAPH = (
    "the script replays a CUDA graph of its model, so both sides would run the same kernels"
)
_SAMPLED_SHARE = 0.5
"""Python is sampled for this share of the time that is allowed for timing."""
_WATCHED_STEPS = 3
_PROFILE = ProfileLength(warm_up=1, steps=3, tries=3)
_PROFILE_OF_VARYING_SIZES = ProfileLength(warm_up=1, steps=6, tries=3)


class ScriptTarget(Target):
    """Every side compiles the script's own modules in place, behind one switch."""

    is_live = True

    def __init__(
        self,
        launch: LaunchFolder,
        order: Order,
        watcher: Watcher,
        reporter: Reporter,
        ranks: RankGroup,
    ) -> None:
        self.launch, self.ranks = launch, ranks
        self._order, self._watcher, self.reporter = order, watcher, reporter
        self.settings = Settings(
            cold=order.cold, timing_s=order.timing_s, watches_code=order.watches_code
        )
        self.cache, self.device = Path(order.cache), _device_of(watcher)
        compiles_itself = ranks.any(bool(switching.own_compiles() or self.bypassed_compiles))
        default = AS_WRITTEN if compiles_itself else DEFAULT[0]
        self.eager = Side()
        if order.eager_cell:
            self.eager = Side(Candidate(), order.eager_cell, self._folder(order.eager_cell))
        self.sides = []
        for ordered in order.sides:
            if ordered.backend != EAGER:
                backend = BackendSpec.parse(ordered.backend or default)
                candidate = Candidate(backend, ordered.changed_params)
                self.sides.append(Side(candidate, ordered.cell, self._folder(ordered.cell)))
        self._first_phase = "warming up" if order.turns and not compiles_itself else "compiling"
        self._report_step(compiles_itself, order.sides[0].backend or default)
        self.recorder = Recorder(quiet=True)
        self.history = CompileHistory(self.cache, str(Path(sys.argv[0]).absolute()), launch.run)
        compiles = self.recorder.compile_log.compiles
        keeper = CallKeeper(self.device, lambda: watcher.roots)
        self.steps = LiveSteps(self.device, ranks, keeper, compiles, lambda: watcher.profilers)
        self.steps.unwatched_calls = keeper.listen(watcher, lambda: self.steps.is_stepping)
        self.turn: Side | None = None
        """The side whose graphs Dynamo holds."""
        self._program = Program({})
        self._frozen = FrozenWatch(self.steps, lambda: self.steps_so_far)

    @property
    def modules(self) -> Mapping[str, nn.Module]:
        members = Program.of(self._watcher.roots).members.values()
        return {member.name: member.module for member in members}

    @functools.cached_property
    def variables(self) -> Variables:
        return variables_of(Program.of(self._watcher.roots, self._watcher.finder.stepped))

    @property
    def steps_so_far(self) -> int:
        return self.reporter.steps

    @property
    def bypassed_compiles(self) -> tuple[BypassedCompile, ...]:
        return self._watcher.bypasses.found()

    def note_failure(self) -> None:
        """Saves how far the side came, so that bisecting can get there again."""
        if self.turn and self.turn.check:
            with contextlib.suppress(OSError):
                self.turn.save_check(replace(self.turn.check, last_step=self.steps_so_far))

    def note_exit(self) -> None:
        if self.turn:
            self.steps.keeper.step_ended(self.steps.runs_backend)
            why = "the script ended just after that call had compiled a new graph"
            checking.note_unchecked(self.turn, self.take_late_calls(), why)

    def abandon(self) -> None:
        """Discards what was measured, and goes back to eager."""
        variant.EAGER.activate()
        for cell in filter(None, (self.eager.cell, *(side.cell for side in self.sides))):
            folder = self._folder(cell)
            for path in folder.path.glob("*.json*"):
                if path != folder.state.path:
                    path.unlink()

    def enter(self, phase: str) -> None:
        self.reporter.update(phase=phase)

    def warn(self, notice: Notice) -> None:
        self.reporter.warn(notice)

    def optional(self, code: str) -> contextlib.AbstractContextManager[None]:
        return self.reporter.optional(code)

    def finish(self, side: Side) -> None:
        if side is self.eager:
            self.reporter.update(eager_done=True)
        if side.cell == self.reporter.report.cell:
            self.reporter.finish_side()

    def prepare(self, sides: Sequence[Side]) -> Steps[list[Side]]:
        """All are put in place at once, beneath the watcher. None compiles before its turn."""
        self._program = yield from self._survey()
        if self.device.type == "cpu":
            live.keep_precompiled_headers_in(self.cache / "tmp")
        if any(side.backend.name != AS_WRITTEN for side in sides) or switching.own_compiles():
            self._prepare_the_compiler()
        applied = [side for side in sides if self._try_to_apply(side)]
        self.reporter.update(cell=applied[0].cell if applied else self._order.sides[0].cell)
        self._watcher.focus()
        # The call that ended the search has already begun, and runs eagerly.
        first = yield from self.steps.one()
        self.eager.first_call_s = first.time().us / 1e6
        compiling.save(self, self.eager)
        self.eager.save_check(Check(Outcome.SKIPPED, "eager is the baseline"))
        if not (self._order.job or self._order.turns):
            yield from self.steps.count_page_faults()
        return applied

    def apply(self, side: Side) -> None:
        backend, program = side.backend, self._program
        dispatch.require(backend, self.device)
        differs_from_eager = backend.name != AS_WRITTEN or switching.own_compiles()
        if self._watcher.has_own_graph and differs_from_eager and not self._order.turns:
            raise UnavailableError(_OWN_GRAPH, "turn the script's capture off to compare backends")
        if self._watcher.trains and (backend.backend.inference_only or backend.freezes):
            raise UnavailableError(f"{backend} has no autograd, and this script trains")
        placed = dynamo.variant(backend, program, self.device)
        side.compiled = Compiled(
            dynamo=True,
            variant=side.overrides.added_to(placed, program.optimizers),
            cuda_graphs=dynamo.uses_cuda_graphs(backend),
        )

    def begin_turn(self, side: Side) -> Steps[None]:
        self.reporter.update(cell=side.cell, is_fresh=self.turn is None)
        self._warn_of_what_stays_uncompiled(side)
        if side is self.eager:
            return
        self.enter(self._first_phase)
        if self.turn:
            self.retire(self.turn)
            yield from self._reset_dynamo()
        self.turn = side
        self._frozen.clear()
        self.steps.keeper.take()
        self.steps.backend = side.compiled.variant
        self.steps.replays_graphs = side.compiled.cuda_graphs and self.device.type == "cuda"
        self.steps.marks_steps = marks_steps(side, self.device)

    def retire(self, side: Side) -> None:
        self.steps.backend, self.steps.before_step = variant.EAGER, None
        self.steps.replays_graphs = self.steps.marks_steps = False
        self.steps.switch(compiled=False)

    def switch(self, side: Side) -> None:
        self.steps.switch(compiled=side is not self.eager)

    def step(self, index: int = 0) -> Steps[RanStep]:
        return (yield from self.steps.one())

    @contextlib.contextmanager
    def keeping_calls(self, only_new: bool = False) -> Iterator[list[ReplayableCall]]:
        keeper = self.steps.keeper
        calls: list[ReplayableCall] = []
        keeper.keeps_each_kind, keeper.keeps_new_shapes = not only_new, only_new
        try:
            yield calls
        finally:
            keeper.keeps_each_kind = keeper.keeps_new_shapes = False
        calls += self.take_late_calls()
        if self.steps.compiled and self.turn and self.turn.changes_optimizer:
            modules = self.modules
            calls += (OptimizerCall(o, self.device, modules) for o in self._program.optimizers)

    def take_late_calls(self) -> list[ReplayableCall]:
        return [
            ScriptCall(alike, self.device, self._watcher, self._frozen.add)
            for alike in self.steps.keeper.take()
        ]

    def before_replaying(self, calls: Sequence[ReplayableCall]) -> Steps[None]:
        # The script has yet to read this step's loss, which replaying a CUDA graph would overwrite.
        self.steps.switch(compiled=False)
        yield from self.steps.one()
        own = [call for call in calls if isinstance(call, ScriptCall)]
        plans = self.ranks.gather([call.plan for call in own])
        shared = set(plans[0]).intersection(*plans)
        # The ranks may replay those calls together only if all have them in the same order.
        orders = {tuple(each for each in plan if each in shared) for plan in plans}
        if len(orders) == 1:
            for call in own:
                if call.plan in shared:
                    call.ranks = self.ranks

    def sampler(self, side: Side) -> Sampler:
        self.monitor = nvml.Monitor(self.device, self._order.cache)
        is_baseline_of_tuning = self._order.watches_code and side is self.eager
        return Alternation(self.steps, self._warn_of_profiler, only_eager=is_baseline_of_tuning)

    def profile_length(self, sampler: Sampler) -> ProfileLength:
        assert isinstance(sampler, Alternation)
        varies = self.ranks.any(sampler.sizes_vary)
        return _PROFILE_OF_VARYING_SIZES if varies else _PROFILE

    def labelled_steps(self, side: Side) -> LabelledSteps:
        return self.recorder.label(self.device, 1, _PROFILE.warm_up, self.modules)

    @contextlib.contextmanager
    def profiling(self, profile: ProfiledSteps, is_retake: bool) -> Iterator[None]:
        steps = self.steps
        if self.ranks.any(steps.script_is_profiling):
            raise ProfilerInUseError
        steps.script_profiles = False
        with profile:
            steps.our_profile = profile
            yield
        if self.ranks.any(steps.script_profiles):
            raise ProfilerInUseError

    def sampling_workers(self) -> contextlib.AbstractContextManager[object]:
        return stacks.sampling_workers(self.launch)

    def sample_python(self, side: Side, sampler: Sampler) -> Steps[None]:
        assert isinstance(sampler, Alternation)
        yield from self._sample_stacks(side, sampler)
        if self._order.watches_code and side is self.eager and side.folder:
            tracer = CodeTracer(self.device.type)
            with tracer.tracing():
                for _ in range(_WATCHED_STEPS):
                    yield from self.steps.one()
                    tracer.step_ended()
            side.folder.code.write(tracer.result())

    def resample_python(self, side: Side, sampler: Sampler, reserve: int) -> Steps[None]:
        assert isinstance(sampler, Alternation)
        seconds, compiled = _SAMPLED_SHARE * self.settings.timing_s, side is not self.eager
        if stacks.is_worth_repeating(self.steps, sampler.runs, seconds, compiled, reserve):
            yield from self._sample_stacks(side, sampler)

    def _sample_stacks(self, side: Side, sampler: Alternation) -> Steps[None]:
        self.switch(side)
        seconds = _SAMPLED_SHARE * self.settings.timing_s
        yield from stacks.sample(self.steps, sampler.runs, seconds, self.launch, side.folder)

    def _report_step(self, compiles_itself: bool, first_backend: str) -> None:
        watcher = self._watcher
        found = FoundStep(
            description=watcher.finder.describe(watcher.backward_passes),
            mode=Mode.TRAIN if watcher.trains else Mode.INFERENCE,
            device=str(self.device),
            compiles_itself=compiles_itself,
            backend=first_backend,
            environment=environment(gpus() if self.device.type == "cuda" else []),
        )
        self.reporter.update(found=found, phase=self._first_phase, cell=self._order.sides[0].cell)
        self.reporter.update(finished=(), is_fresh=True, eager_done=False)

    def _survey(self) -> Steps[Program]:
        survey = None
        if any(ScopeName.BLOCKS_AND_LOSS in side.backend.scopes for side in self.sides):
            with Survey() as survey:
                yield from self.steps.one()
        return Program.of(self._watcher.roots, self._watcher.finder.stepped, survey)

    def _prepare_the_compiler(self) -> None:
        if self.device.type == "cpu":
            inductor.show_cpp_kernels()
        with self.optional("no-provenance"):
            self.recorder.follow_provenance()

    def _try_to_apply(self, side: Side) -> bool:
        self.reporter.update(cell=side.cell, used_backend=True)
        try:
            self.apply(side)
        except CompiletuiError as error:
            if self._order.job or self._order.turns:
                raise
            status = Status.UNAVAILABLE if isinstance(error, UnavailableError) else Status.FAILED
            self.reporter.finish_side(status, str(error))
            return False
        return True

    def _reset_dynamo(self) -> Steps[None]:
        # The script may still hold outputs of the last side's CUDA graphs.
        yield from self.steps.one()
        self.synchronize()
        torch.compiler.reset()
        memory.release()
        # Even in eager, torch traces `torch.cond` and `flex_attention` with Dynamo.
        yield from self.steps.one()
        self.recorder.start_again()

    def _warn_of_what_stays_uncompiled(self, side: Side) -> None:
        if self._watcher.has_own_graph and not self._order.turns:
            message = "the steps replay the script's own CUDA graph, captured with nothing compiled"
            self.warn(Notice("own-cuda-graph", message))
        wrappers = (each for each in self._program.members if isinstance(each, nn.DataParallel))
        if side is not self.eager and any(len(each.device_ids) > 1 for each in wrappers):
            message = (
                "nn.DataParallel runs new copies of the model in every call, and they are not "
                "compiled; DistributedDataParallel can be"
            )
            self.warn(Notice("data-parallel", message))

    def _warn_of_profiler(self, is_timed_too: bool) -> None:
        if not self._watcher.script_has_profiled:
            return
        if is_timed_too:
            effect = "so all steps were timed under it, which overstates a speed-up"
        else:
            effect = "so the steps under it were left out; on a GPU it slows later ones too"
        self.warn(Notice("own-profiler", f"the script runs torch.profiler itself, {effect}"))

    def _folder(self, cell: str) -> CellFolder:
        folder = self.launch.run.cell(cell).rank(self.ranks.rank)
        folder.path.mkdir(parents=True, exist_ok=True)
        return folder


def _device_of(watcher: Watcher) -> torch.device:
    """The GPU that holds the weights, if any does."""
    weights: list[torch.Tensor] = []
    for root in watcher.roots:
        weights += [*root.parameters(), *root.buffers()]
    for optimizer in watcher.finder.stepped:
        weights += traversal.optimized_by(optimizer)
    for weight in weights:
        if weight.is_cuda:
            return weight.device
    # With no weights, or with offloaded ones, only the allocator shows where the work is.
    if torch.cuda.is_initialized() and torch.cuda.max_memory_allocated():
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")
