"""Checking a backend on copies of a script's own calls, between two of its steps."""

import contextlib
import copy
import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from compiletui.profiling.capture import failures
from compiletui.profiling.capture.check import checker, report
from compiletui.profiling.capture.hooks import live
from compiletui.profiling.capture.hooks.tensors import module_hook_tables, uncompiled
from compiletui.profiling.capture.model import storages, traversal
from compiletui.profiling.capture.model.state import hook_objects_of, objects_of
from compiletui.profiling.capture.model.step import Step
from compiletui.profiling.capture.model.workload import BuiltWorkload, roots
from compiletui.profiling.capture.scopes.variant import EAGER, Variant
from compiletui.profiling.capture.script import gradients
from compiletui.profiling.capture.script.ranks import RankGroup
from compiletui.profiling.capture.script.rehearsal import CannotReplayError, rehearse
from compiletui.profiling.capture.script.steps.finder import Target, name_of
from compiletui.profiling.capture.script.steps.watcher import Watcher
from compiletui.profiling.records.measurements import Check, Outcome
from compiletui.profiling.records.notice import Notice
from compiletui.workloads.loader import Call
from compiletui.workloads.parameters import Mode

_MOST_CALLS = 6
_SHARED = (Optimizer, torch.optim.lr_scheduler.LRScheduler, torch.amp.GradScaler)
_WORST_FIRST = (Outcome.FAILED, Outcome.SKIPPED, Outcome.PASSED)


@dataclass(frozen=True)
class CapturedCall:
    """A copy of one call's arguments, and the modes that it was made in."""

    target: Target
    call: Call | str
    """The arguments, or why they could not be copied."""
    grad: bool
    inference: bool
    autocast: torch.dtype | None


class CallCapture:
    """Keeps the first call of each model in a step. One with gradients replaces one without."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self.calls: dict[Target, CapturedCall] = {}

    def __call__(self, target: Target, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        known, grad, kind = self.calls.get(target), torch.is_grad_enabled(), self._device.type
        if (known.grad or not grad) if known else len(self.calls) >= _MOST_CALLS:
            return
        call: Call | str
        try:
            call = _copied(Call(args, kwargs))
        except Exception as error:
            call = f"its arguments cannot be copied ({failures.cause(error)})"
        autocast = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None
        inference = torch.is_inference_mode_enabled()
        self.calls[target] = CapturedCall(target, call, grad, inference, autocast)


@dataclass
class Replayer:
    """Runs captured calls on both sides, and leaves the script's state as it was."""

    device: torch.device
    ranks: RankGroup
    watcher: Watcher
    backend: Variant
    marks_steps: bool
    """Once one step has been marked for CUDA graphs, all must be. So this follows the script."""
    trains: bool
    """Whether the script's steps have a backward pass."""
    warn: Callable[[Notice], None]
    lower_precision: torch.dtype | None = None
    is_frozen: bool = False
    """Whether the backend is known to ignore changes to the weights."""
    frozen_models: list[nn.Module] = field(default_factory=list)
    """The models whose weights the check has found the backend to keep."""

    def check(self, calls: Sequence[CapturedCall]) -> Check:
        """The worst outcome of any call."""
        checks = []
        # A call that communicates can be replayed only if every rank replays the same calls.
        plans = self.ranks.gather([[name_of(c.target), isinstance(c.call, str)] for c in calls])
        ranks_alike = all(plan == plans[0] for plan in plans)
        for captured in calls:
            name = name_of(captured.target)
            try:
                check = self._check(captured, ranks_alike)
                if len(calls) > 1:
                    rows = tuple(
                        replace(row, name=f"{name}: {row.name}", called=name) for row in check.rows
                    )
                    reason = check.reason and f"in {name}, {check.reason}"
                    check = replace(check, reason=reason, rows=rows)
            except Exception as error:
                why = str(error) if isinstance(error, CannotReplayError) else failures.cause(error)
                check = self._skipped(f"the call of {name} cannot be replayed: {why}")
            checks.append(check)
        if not checks:
            return self._skipped("the step calls no module or compiled function to replay")
        worst = min(checks, key=lambda c: (_WORST_FIRST.index(c.outcome), -(c.max_error or 0)))
        rows = tuple(row for check in checks for row in check.rows)
        tensors = sum(check.tensors for check in checks)
        return replace(worst, tensors=tensors, rows=rows, frozen=any(c.frozen for c in checks))

    def _skipped(self, reason: str) -> Check:
        self.warn(Notice("check-skipped", reason))
        return Check(Outcome.SKIPPED, reason)

    def _check(self, captured: CapturedCall, ranks_alike: bool) -> Check:
        with contextlib.ExitStack() as stack:
            obstacle, communicates = None, False
            try:
                eager = stack.enter_context(self.replaying(captured))
                communicates = rehearse(eager)
            except Exception as error:
                obstacle = error
            settings = checker.CheckSettings(
                lower_precision=self.lower_precision, is_frozen=self.is_frozen
            )
            # Every rank must come to these meetings, whatever its own rehearsal gave.
            if ranks_alike and self.ranks.any(communicates):
                settings = replace(settings, any_rank=self.ranks.any)
                if self.ranks.any(obstacle is not None):
                    raise obstacle or CannotReplayError("another rank cannot replay it")
            if obstacle:
                raise obstacle
            if communicates and not ranks_alike:
                raise CannotReplayError("it communicates with ranks that make other calls")
            ours = Step(eager.subject, captured.target, self.marks_steps, self.backend)
            result = checker.check(eager, ours, settings)
            for notice in result.warnings:
                self.warn(notice)
            if result.check.frozen:
                self.frozen_models += roots(eager.subject)
            if result.check.frozen and result.check.outcome is Outcome.PASSED:
                # A few steps cannot show that a script will never load weights again.
                reason = f"it is right only while no weight changes: {report.FROZEN}"
                return replace(result.check, outcome=Outcome.SKIPPED, reason=reason)
            return result.check

    @contextlib.contextmanager
    def replaying(self, captured: CapturedCall) -> Iterator[Step]:
        """The call as an eager step, which inside this block can run apart from the script."""
        target = captured.target
        if isinstance(captured.call, str):
            raise CannotReplayError(captured.call)
        if target in self.watcher.loads_inside:
            raise CannotReplayError("it reads from a DataLoader, and would use up batches")
        subject = BuiltWorkload(
            _model_of(target), [captured.call], self.device, Mode.INFERENCE, captured.autocast
        )
        if target in self.watcher.trains_inside:
            # It runs its own backward pass, and the weights that it changes are compared.
            subject.mode = Mode.FORWARD
            _require_restorable(subject, self.watcher.finder.stepped)
        elif captured.grad:
            subject.mode = Mode.TRAIN if self.trains and subject.trained else Mode.FORWARD
        modules = _modules_of(target, subject)
        subject.hook_tables = module_hook_tables(modules)
        leaves = _leaves(subject)
        # A call that runs its own backward pass or optimizer may read the gradients that it finds.
        fresh = leaves if subject.mode is Mode.TRAIN else subject.trained.values()
        with contextlib.ExitStack() as stack:
            stack.callback(EAGER.activate)
            stack.enter_context(torch.inference_mode(captured.inference))
            stack.enter_context(_outside_autocast(self.device))
            stack.enter_context(gradients.set_aside(fresh))
            if subject.mode is not Mode.INFERENCE:
                stack.enter_context(gradients.hooks_muted(leaves))
            stack.enter_context(_sharding_recovered(modules))
            for module in modules:
                if isinstance(module, DistributedDataParallel):
                    stack.enter_context(_without_synchronizing(module))
            yield Step(subject, target)


def _model_of(target: Target) -> Target:
    """What holds the call's weights, without the wrappers of DDP, of the compiler or of ours."""
    if not isinstance(target, nn.Module):
        model: Target = inspect.unwrap(target)
        return model
    module = uncompiled(target)
    return uncompiled(module.module) if isinstance(module, DistributedDataParallel) else module


def _modules_of(target: Target, subject: BuiltWorkload) -> list[nn.Module]:
    """Those that the call may run, with the wrappers around the model."""
    wrappers = target.modules() if isinstance(target, nn.Module) else ()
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


def _copied(call: Call) -> Call:
    """A deep copy that is cut off from autograd. Modules and optimizers are shared."""
    shared = (each for each in (*call.args, *call.kwargs.values()) if isinstance(each, _SHARED))
    memo: dict[int, Any] = {id(each): each for each in shared}
    for _, leaf in traversal.leaves((call.args, call.kwargs), ""):
        if isinstance(leaf, nn.Module | nn.Parameter):
            memo[id(leaf)] = leaf
        elif isinstance(leaf, Tensor):
            memo[id(leaf)] = _same_layout(leaf).requires_grad_(leaf.requires_grad)
    return copy.deepcopy(call, memo)


def _same_layout(tensor: Tensor) -> Tensor:
    """A copy with the same strides, so that it runs the very graph that the script's call ran."""
    tensor = tensor.detach()
    if not storages.is_plain(tensor) or not tensor.numel():
        return tensor.clone()
    span = 1 + sum(
        (size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True)
    )
    flat = tensor.as_strided((span,), (1,)).clone()
    return flat.as_strided(tensor.shape, tensor.stride()).detach()
