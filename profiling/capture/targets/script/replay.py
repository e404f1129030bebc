"""Replaying copies of a script's own calls, between two of its steps."""

import contextlib
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from compiletui.profiling.backends import AS_WRITTEN
from compiletui.profiling.capture.check import report
from compiletui.profiling.capture.check.checker import CheckResult, CheckSettings
from compiletui.profiling.capture.engine.calls import CannotReplayError, Replay, ReplayableCall
from compiletui.profiling.capture.engine.ranks import RankGroup
from compiletui.profiling.capture.engine.side import Side
from compiletui.profiling.capture.hooks import live
from compiletui.profiling.capture.hooks.tensors import module_hook_tables, uncompiled
from compiletui.profiling.capture.model.state import gradient_name, hook_objects_of, objects_of
from compiletui.profiling.capture.model.step import Step
from compiletui.profiling.capture.model.workload import BuiltWorkload, roots
from compiletui.profiling.capture.scopes.variant import EAGER
from compiletui.profiling.capture.targets.script import gradients
from compiletui.profiling.capture.targets.script.kept_calls import CapturedCall
from compiletui.profiling.capture.targets.script.rehearsal import rehearse
from compiletui.profiling.capture.targets.script.steps.finder import Callee
from compiletui.profiling.capture.targets.script.steps.watcher import Watcher
from compiletui.profiling.records.measurements import Check, Outcome, TensorKey, TensorRole
from compiletui.workloads.loader import Call
from compiletui.workloads.parameters import Mode


class ScriptCall(ReplayableCall):
    """A script's calls of one callee. Replaying them leaves the script's state as it was."""

    is_expendable = True

    def __init__(
        self,
        captured: Sequence[CapturedCall],
        device: torch.device,
        watcher: Watcher,
        on_frozen: Callable[[Side, list[nn.Module]], None],
    ) -> None:
        """`on_frozen` is told of models whose weights a side has been found to keep."""
        self._captured, self._device, self._watcher = captured, device, watcher
        self._on_frozen = on_frozen
        self.name = self.title = captured[0].name
        self.key = captured[0].kind
        if watcher.trains and not captured[0].modes.grad:
            self.title += " without gradients"
        self.ranks: RankGroup | None = None
        """Set if every rank replays this call at the same time, so that it may communicate."""

    @property
    def plan(self) -> str:
        """Ranks with the same plan replay the same number of calls, in the same modes."""
        calls = [(each.modes.grad, isinstance(each.call, Call)) for each in self._captured]
        return repr((self.name, calls))

    def joined(self, later: Self) -> Self:
        captured = [*self._captured, *later._captured]
        return type(self)(captured, self._device, self._watcher, self._on_frozen)

    def tensors(self) -> list[TensorKey]:
        first, keys = self._captured[0], super().tensors()
        if not (first.modes.grad and self._watcher.trains):
            return keys
        subject = BuiltWorkload(_model_of(first.callee), [], self._device, Mode.TRAIN)
        return keys + [
            TensorKey(gradient_name(name), TensorRole.GRADIENT, name) for name in subject.trained
        ]

    @contextlib.contextmanager
    def replaying(self) -> Iterator[Replay]:
        with contextlib.ExitStack() as stack:
            yield self._rehearsed(stack)

    def conclude(self, side: Side, replay: Replay, result: CheckResult) -> Check:
        check = result.check
        if check.frozen:
            self._on_frozen(side, roots(replay.eager.subject))
        if check.frozen and check.outcome is Outcome.PASSED:
            # A few steps cannot show that a script will never load weights again.
            reason = f"it is right only while no weight changes: {report.FROZEN}"
            return replace(check, outcome=Outcome.SKIPPED, reason=reason)
        return check

    def _rehearsed(self, stack: contextlib.ExitStack) -> Replay:
        first, settings = self._captured[0], CheckSettings(has_run_before=True)
        obstacle, communicates = None, False
        try:
            eager = stack.enter_context(self._set_apart(first))
            communicates = rehearse(eager)
        except Exception as error:
            obstacle = error
        # Every rank must come to these meetings, whatever its own rehearsal gave.
        ranks = self.ranks
        if ranks and ranks.any(communicates) and not ranks.are_apart:
            settings = replace(settings, any_rank=ranks.any)
            stack.enter_context(ranks.inseparable())
            if obstacle:
                raise obstacle
            # The others learn here of an obstacle, before any begins a collective.
            ranks.gather(None)
        elif obstacle:
            raise obstacle
        elif communicates:
            raise CannotReplayError("it has collectives, and the other ranks do not replay it too")
        if len(self._captured) > 1:
            alike = (each.call for each in self._captured)
            eager = eager.on([call for call in alike if isinstance(call, Call)])

        def step_on(side: Side) -> Step:
            # Once one step has been marked for CUDA graphs, all must be, as the script's are.
            marked = marks_steps(side, self._device)
            return Step(eager.subject, first.callee, marked, side.compiled.variant)

        return Replay(eager, step_on, settings)

    @contextlib.contextmanager
    def _set_apart(self, captured: CapturedCall) -> Iterator[Step]:
        """The call as an eager step, which inside this block can run apart from the script."""
        callee = captured.callee
        if isinstance(captured.call, str):
            raise CannotReplayError(captured.call)
        if callee in self._watcher.loads_inside:
            raise CannotReplayError("it reads from a DataLoader, and would use up batches")
        subject = BuiltWorkload(
            _model_of(callee),
            [captured.call],
            self._device,
            Mode.INFERENCE,
            captured.modes.autocast,
        )
        if callee in self._watcher.trains_inside:
            # It runs its own backward pass, and the weights that it changes are compared.
            subject.mode = Mode.FORWARD
            _require_restorable(subject, self._watcher.finder.stepped)
        elif captured.modes.grad:
            subject.mode = Mode.TRAIN if self._watcher.trains and subject.trained else Mode.FORWARD
        modules = _modules_of(callee, subject)
        subject.hook_tables = module_hook_tables(modules)
        leaves = _leaves(subject)
        # A call that runs its own backward pass or optimizer may read the gradients that it finds.
        fresh = leaves if subject.mode is Mode.TRAIN else subject.trained.values()
        with contextlib.ExitStack() as stack:
            stack.callback(EAGER.activate)
            stack.enter_context(torch.inference_mode(captured.modes.inference))
            for model, training in captured.modes.training:
                stack.enter_context(_in_mode(model, training))
            stack.enter_context(_outside_autocast(self._device))
            stack.enter_context(gradients.set_aside(fresh))
            if subject.mode is not Mode.INFERENCE:
                stack.enter_context(gradients.hooks_muted(leaves))
            stack.enter_context(_sharding_recovered(modules))
            for module in modules:
                if isinstance(module, DistributedDataParallel):
                    stack.enter_context(_without_synchronizing(module))
            yield Step(subject, callee)


def marks_steps(side: Side, device: torch.device) -> bool:
    """Whether CUDA graphs are told where each step begins, as the snippet tells them.

    Code that runs as written decides that for itself.
    """
    return device.type == "cuda" and side.compiled.cuda_graphs and side.backend.name != AS_WRITTEN


def _model_of(callee: Callee) -> Callee:
    """What holds the call's weights, without the wrappers of DDP, of the compiler or of ours."""
    if not isinstance(callee, nn.Module):
        model: Callee = inspect.unwrap(callee)
        return model
    module = uncompiled(callee)
    return uncompiled(module.module) if isinstance(module, DistributedDataParallel) else module


def _modules_of(callee: Callee, subject: BuiltWorkload) -> list[nn.Module]:
    """Those that the call may run, with the wrappers around the model."""
    wrappers = callee.modules() if isinstance(callee, nn.Module) else ()
    return list(dict.fromkeys([*wrappers, *subject.modules.values()]))


def _require_restorable(subject: BuiltWorkload, optimizers: Sequence[Optimizer]) -> None:
    """A replay may step these optimizers, so the check must be able to put their state back."""
    objects = objects_of(subject)
    if not all(objects.holds(optimizer.state) for optimizer in optimizers):
        raise CannotReplayError("it trains, and its optimizer's state could not be restored")


def _leaves(subject: BuiltWorkload) -> list[Tensor]:
    """Every tensor in reach of the call, or of its hooks, that backward could give a gradient."""
    objects = objects_of(subject)
    tensors = subject.tensors, objects.tensors, hook_objects_of(subject, objects).tensors
    found = {id(tensor): tensor for named in tensors for tensor in named.values()}
    built = (tensor for tensor in found.values() if not nn.parameter.is_lazy(tensor))
    return [tensor for tensor in built if tensor.requires_grad and tensor.is_leaf]


@contextlib.contextmanager
def _in_mode(model: nn.Module, training: bool) -> Iterator[None]:
    """It sets the flags, since a model's own `train` may do more, such as merge an adapter."""
    before = {module: module.training for module in model.modules()}
    if model.training != training:
        for module in before:
            module.training = training
    try:
        yield
    finally:
        for module, flag in before.items():
            module.training = flag


@contextlib.contextmanager
def _sharding_recovered(modules: Sequence[nn.Module]) -> Iterator[None]:
    """FSDP2 follows each pass in objects of its own, which an error leaves half-way."""
    try:
        yield
    except BaseException:
        live.reset_sharding(modules)
        raise


@contextlib.contextmanager
def _without_synchronizing(module: DistributedDataParallel) -> Iterator[None]:
    """Ranks replay different numbers of times, so DDP must neither reduce nor broadcast."""
    broadcasts, module.require_forward_param_sync = module.require_forward_param_sync, False
    try:
        with module.no_sync():
            yield
    finally:
        module.require_forward_param_sync = broadcasts


@contextlib.contextmanager
def _outside_autocast(device: torch.device) -> Iterator[None]:
    """Inside the script's own autocast block, casts of weights would be cached across replays."""
    with torch.autocast(device.type, enabled=False):
        depth = torch.autocast_increment_nesting()
        while torch.autocast_decrement_nesting():
            pass
        torch.clear_autocast_cache()
        try:
            yield
        finally:
            torch.clear_autocast_cache()
            for _ in range(depth - 1):
                torch.autocast_increment_nesting()
