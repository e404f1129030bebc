"""One guarded eager run of a script's call, which shows whether replaying it can be undone.

Hooks on modules and on activations may be part of what the model computes, so a replay has to fire
them. What they do to tensors and Python objects is put back. The guard stops a hook just before it
does anything else, such as write to a file, and the call is then not replayed.
"""

import contextlib
import functools
import inspect
import io
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.optim.optimizer import register_optimizer_step_pre_hook

from compiletui.profiling.capture import python_profiler
from compiletui.profiling.capture.engine.calls import CannotReplayError
from compiletui.profiling.capture.engine.ranks import is_in_a_job
from compiletui.profiling.capture.hooks import live
from compiletui.profiling.capture.hooks.tensors import hook_function
from compiletui.profiling.capture.model import traversal
from compiletui.profiling.capture.model.state import State, restored
from compiletui.profiling.capture.model.step import Step
from compiletui.profiling.capture.model.workload import BuiltWorkload
from compiletui.profiling.capture.scopes.variant import assigned

Hook = Callable[..., Any]

_TRUSTED_HOOKS = ("torch.", "compiletui.profiling.")
_FUNCTIONS_THAT_REACH_OUT = {"print", "open", "write", "system", "fork_exec", "start_new_thread"}
_PACKAGES_THAT_REACH_OUT = {"_thread", "_queue", "_multiprocessing", "socket", "_ssl", "sqlite3"}
"""A lock is taken before anything is logged, or handed to another thread."""
_CLEAN_UP = {"release", "close", "__exit__"}
_MOST_DOTS = 4
"""How many attributes deep a hook's use of an object is followed, as in `self.a.b.c.d`."""


class _Communicates(Exception):
    pass


class _Stopped(BaseException):
    """Not an `Exception`, so that a hook's own error handling lets it through."""


def rehearse(eager: Step) -> bool:
    """Raises if a replay could not be undone. Otherwise returns whether the call has collectives.

    It talks to no other rank, and leaves the script's state as it was.
    """
    subject = eager.subject
    _require_restorable_weights(subject)
    # Interrupting FSDP2 would leave it in disorder, so its weights must tell.
    communicates = _is_sharded(subject) or _run_guarded(eager)
    hooks = [hook for table in subject.hook_tables for hook in table.values()]
    foreign = list(filter(_is_foreign, hooks))
    if communicates and foreign:
        raise CannotReplayError(
            f"it communicates with other ranks, so what its hook {_name(foreign[0])} does "
            "cannot be tried out safely"
        )
    return communicates


def _require_restorable_weights(subject: BuiltWorkload) -> None:
    if any(type(m).__name__ == "FullyShardedDataParallel" for m in subject.modules.values()):
        raise CannotReplayError("FSDP1 keeps state that cannot be restored; FSDP2 can be checked")
    for name, weight in subject.weights.items():
        if hasattr(weight, "ds_status"):
            raise CannotReplayError("DeepSpeed's ZeRO-3 keeps state that cannot be restored")
        if type(weight) is torch.nn.Parameter and weight.is_cpu and _is_shared(weight):
            raise CannotReplayError(
                f"{name} is in shared memory, where other processes would see the check change it"
            )


def _is_shared(weight: Tensor) -> bool:
    return weight.layout is torch.strided and bool(weight.is_shared())


def _is_sharded(subject: BuiltWorkload) -> bool:
    if any(hasattr(weight, "device_mesh") for weight in subject.weights.values()):
        return True
    return any(hasattr(module, "reshard") for module in subject.modules.values())


def _run_guarded(eager: Step) -> bool:
    """Whether the run ended at a collective."""
    with contextlib.ExitStack() as stack:
        guard = _HookGuard(stack.enter_context(restored(eager.subject)))
        stack.enter_context(guard.watching(eager.subject))
        if is_in_a_job():
            stack.enter_context(live.refusing_collectives(_Communicates()))
        try:
            with contextlib.suppress(_Stopped):
                eager.run(1)
        except _Communicates:
            return True
    if guard.refusal:
        raise CannotReplayError(guard.refusal)
    return False


class _HookGuard:
    """Follows every call that a hook makes, and raises in place of one that cannot be undone."""

    def __init__(self, state: State) -> None:
        self.refusal: str | None = None
        self._snapshots = state.objects, state.hook_objects
        self._unsaved = state.objects.unsaved | state.hook_objects.unsaved
        self._running: Hook | None = None

    @contextlib.contextmanager
    def watching(self, subject: BuiltWorkload) -> Iterator[None]:
        """Restoring the state afterwards takes the guard out of the modules' hook tables."""
        for table in subject.hook_tables:
            for key, hook in list(table.items()):
                table[key] = self._guarded(hook)
        with contextlib.ExitStack() as stack:
            for name in ("register_hook", "register_post_accumulate_grad_hook"):
                stack.enter_context(assigned(Tensor, name, self._guarding(getattr(Tensor, name))))
            stack.enter_context(register_optimizer_step_pre_hook(self._before_optimizer))
            # On a GPU, backward hooks would otherwise run on autograd's own threads.
            stack.enter_context(torch.autograd.set_multithreading_enabled(False))
            yield

    def _guarding(self, register: Callable[..., Any]) -> Callable[..., Any]:
        return lambda tensor, hook: register(tensor, self._guarded(hook))

    def _guarded(self, hook: Hook) -> Hook:
        if not _is_foreign(hook):
            return hook

        def guarded(*args: Any, **kwargs: Any) -> Any:
            outer_hook, outer_profiler = self._running, sys.getprofile()
            self._running = hook
            sys.setprofile(self._before_call)
            try:
                return hook(*args, **kwargs)
            finally:
                python_profiler.resume(outer_profiler)
                self._running = outer_hook

        return guarded

    def _before_call(self, frame: FrameType, event: str, function: Any) -> None:
        if event == "c_call" and _reaches_out(function):
            self._stop(f"calls {function.__qualname__}, which cannot be undone")
        if event != "call":
            return
        if frame.f_code is torch.save.__code__:
            self._stop("calls torch.save, which cannot be undone")
        if not self._unsaved:
            return
        for value in _named_by(frame):
            if id(value) in self._unsaved:
                self._stop(f"uses a {type(value).__name__}, whose state cannot be restored")

    def _before_optimizer(self, optimizer: Optimizer, *_: Any) -> None:
        if self._running:
            self._stop("steps an optimizer")
        if not any(snapshot.holds(optimizer.state) for snapshot in self._snapshots):
            self._stop("trains, and its optimizer's state could not be restored")

    def _stop(self, deed: str) -> None:
        who = f"its hook {_name(self._running)}" if self._running else "it"
        self.refusal = self.refusal or f"{who} {deed}"
        raise _Stopped


def _reaches_out(function: Any) -> bool:
    """Whether a function that is written in C acts on a file, a socket or another thread."""
    owner = getattr(function, "__self__", None)
    if owner is None or inspect.ismodule(owner):
        return function.__name__ in _FUNCTIONS_THAT_REACH_OUT
    if function.__name__ in _CLEAN_UP or isinstance(owner, io.StringIO | io.BytesIO):
        return False
    return isinstance(owner, io.IOBase) or type(owner).__module__ in _PACKAGES_THAT_REACH_OUT


def _named_by(frame: FrameType) -> list[Any]:
    """The objects that a function's code can name: its variables, and their attributes."""
    names = traversal.global_names(frame.f_code)
    latest = [*frame.f_locals.values(), *map(frame.f_globals.get, names)]
    found = list(latest)
    for _ in range(_MOST_DOTS):
        tables = [getattr(value, "__dict__", {}) for value in latest]
        latest = [table[name] for table in tables for name in names if name in table]
        found += latest
    return found


def _is_foreign(hook: Hook) -> bool:
    """Torch's own hooks, such as those of pruning and FSDP2, change only the module."""
    package = getattr(_function_of(hook), "__module__", None)
    return not str(package).startswith(_TRUSTED_HOOKS)


def _function_of(hook: Hook) -> Hook:
    function = hook_function(hook)
    return function.func if isinstance(function, functools.partial) else function


def _name(hook: Hook) -> str:
    function = _function_of(hook)
    return getattr(function, "__qualname__", type(function).__name__)
