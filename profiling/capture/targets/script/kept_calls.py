"""Which of a script's calls are copied, so that the check can replay them.

A call is copied before it runs if the check has asked for the whole step. Any other call is copied
once it turns out to have compiled a graph, as an evaluation or a new shape does.
"""

import copy
import inspect
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from compiletui.profiling.capture import failures
from compiletui.profiling.capture.hooks import inductor, switching
from compiletui.profiling.capture.model import storages, traversal
from compiletui.profiling.capture.targets.script.steps.finder import Callee, name_of
from compiletui.profiling.capture.targets.script.steps.watcher import Watcher
from compiletui.workloads.loader import Call

_MOST_CALLS = 16
"""Between two checks. Any more are named as not compared."""
_SHARED = (Optimizer, torch.optim.lr_scheduler.LRScheduler, torch.amp.GradScaler)


@dataclass(frozen=True)
class CallModes:
    """What was in force when a call was made, and must be again when it is replayed."""

    grad: bool
    inference: bool
    autocast: torch.dtype | None
    training: tuple[tuple[nn.Module, bool], ...]
    """Whether each model that it may run was in training mode."""


@dataclass(frozen=True)
class CapturedCall:
    """A copy of one call's arguments, and the modes that it was made in."""

    callee: Callee
    call: Call | str
    """The arguments, or why they were not copied."""
    modes: CallModes

    @property
    def kind(self) -> Hashable:
        """The same for calls that differ only in their inputs."""
        return self.callee, self.modes, isinstance(self.call, Call)

    @property
    def name(self) -> str:
        inner = inspect.unwrap(self.callee)
        owner = getattr(inner, "__self__", inner)
        return name_of(owner if isinstance(owner, nn.Module) else self.callee)


class CallKeeper:
    """Hears of each outermost call, and of each graph that Dynamo hands to a backend."""

    def __init__(self, device: torch.device, roots: Callable[[], Sequence[nn.Module]]) -> None:
        self._device, self._roots = device, roots
        self.keeps_each_kind = False
        """Whether to copy the first call of each model, in each mode, in every step."""
        self.keeps_new_shapes = False
        """Whether to copy each call whose inputs have shapes that no copied call had."""
        self._kept: list[CapturedCall] = []
        self._kinds_in_step: set[Hashable] = set()
        self._shapes_seen: set[Hashable] = set()
        self._running: tuple[Callee, tuple[Any, ...], dict[str, Any], CallModes] | None = None
        self._has_compiled = False

    def listen(self, watcher: Watcher, is_stepping: Callable[[], bool]) -> switching.CallListener:
        """Begins to hear of graphs. The result hears of calls outside any watched model."""
        inductor.before_each_compile(self.graph_compiles)
        is_inside = False

        def begins(callee: Callee, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
            nonlocal is_inside
            is_optimizer = any(callee is vars(each).get("step") for each in watcher.finder.stepped)
            if is_inside or is_optimizer or watcher.is_in_model or not is_stepping():
                return False
            self.call_begins(callee, args, kwargs)
            is_inside = True
            return True

        def ends(_: object) -> None:
            nonlocal is_inside
            is_inside = False
            self.call_ended()

        hidden: Any = torch.compiler.disable
        return switching.CallListener(watcher.nesting, hidden(begins), hidden(ends))

    def call_begins(
        self, callee: Callee, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> CallModes:
        modes = self._modes(callee)
        self.call_repeats(callee, args, kwargs, modes)
        if self.keeps_each_kind or self.keeps_new_shapes:
            call = Call(args, kwargs)
            if self._is_wanted((callee, modes), call):
                self._running = None
                self._keep(callee, call, modes)
        return modes

    def call_repeats(
        self, callee: Callee, args: tuple[Any, ...], kwargs: dict[str, Any], modes: CallModes
    ) -> None:
        """A quicker `call_begins`, for a call like one that this step has already made."""
        if self._has_compiled:
            self.call_ended()
        self._running = callee, args, kwargs, modes

    def graph_compiles(self) -> None:
        self._has_compiled = True

    def call_ended(self) -> None:
        running, self._running = self._running, None
        if running and self._has_compiled:
            callee, args, kwargs, modes = running
            self._keep(callee, Call(args, kwargs), modes)
        self._has_compiled = False

    def step_ended(self, was_compiled: bool) -> None:
        """Even in eager, torch compiles `torch.cond` and `flex_attention`."""
        self._has_compiled &= was_compiled
        self.call_ended()
        self._kinds_in_step.clear()

    def take(self) -> list[list[CapturedCall]]:
        """The calls that were copied since the last time, by kind."""
        by_kind: dict[Hashable, list[CapturedCall]] = {}
        for captured in self._kept:
            by_kind.setdefault(captured.kind, []).append(captured)
        self._kept = []
        return list(by_kind.values())

    def _is_wanted(self, kind: Hashable, call: Call) -> bool:
        is_wanted = self.keeps_each_kind and kind not in self._kinds_in_step
        self._kinds_in_step.add(kind)
        if self.keeps_new_shapes:
            shapes = kind, tuple(traversal.shapes_in((call.args, call.kwargs)))
            is_wanted |= shapes not in self._shapes_seen
            self._shapes_seen.add(shapes)
        return is_wanted

    def _keep(self, callee: Callee, call: Call, modes: CallModes) -> None:
        copies = [each for each in self._kept if isinstance(each.call, Call)]
        if len(copies) >= _MOST_CALLS and self.keeps_new_shapes:
            # The fault that is being looked for came last. The first calls shape the graphs.
            dropped = copies[_MOST_CALLS // 2]
            self._kept = [each for each in self._kept if each is not dropped]
        elif len(copies) >= _MOST_CALLS:
            reason = f"only {_MOST_CALLS} calls are copied between two checks"
            self._kept.append(CapturedCall(callee, reason, modes))
            return
        copied: Call | str
        try:
            with torch.inference_mode(modes.inference):
                copied = _copied(call)
        except Exception as error:
            copied = f"its arguments cannot be copied ({failures.cause(error)})"
        self._kept.append(CapturedCall(callee, copied, modes))

    def _modes(self, callee: Callee) -> CallModes:
        kind = self._device.type
        models = [callee] if isinstance(callee, nn.Module) else self._roots()
        return CallModes(
            torch.is_grad_enabled(),
            torch.is_inference_mode_enabled(),
            torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else None,
            tuple((model, model.training) for model in models),
        )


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
    flat = tensor.as_strided((storages.span(tensor),), (1,)).clone()
    return flat.as_strided(tensor.shape, tensor.stride()).detach()
