"""The hooks in a live script, which tell a listener of each step, model call and batch."""

import contextlib
import functools
import inspect
import threading
import warnings
import weakref
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any, Protocol

import torch
from torch import nn
from torch.nn.modules import module as module_hooks

from compiletui.profiling.capture import sources
from compiletui.profiling.capture.hooks import live, switching
from compiletui.profiling.capture.hooks.watching import cuda_graphs, replicas, traffic
from compiletui.profiling.capture.targets.script.steps import compiled_calls, step_at
from compiletui.profiling.capture.targets.script.steps.bypasses import Bypasses
from compiletui.profiling.capture.targets.script.steps.finder import Callee, StepFinder
from compiletui.profiling.capture.targets.script.steps.wrappers import OpenCall, Wrappers


class StepListener(Protocol):
    """What a `Watcher` reports to."""

    def progressed(self) -> None:
        """A model call, backward pass or optimizer step is about to begin."""

    def step_ended(self) -> None: ...

    def called(self, callee: Callee, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None: ...

    def loading(self, iterator: Any) -> contextlib.AbstractContextManager[object]: ...

    def failed(self, error: BaseException) -> None:
        """A model call, backward pass or optimizer step raised. The script has not seen it yet."""

    def profiler_starting(self) -> None:
        """The script is about to start a profiler of its own."""

    def capture_starting(self) -> None:
        """The script is about to capture a CUDA graph, which will keep what runs meanwhile."""


class _Nesting(threading.local):
    """How many calls of each kind this thread is inside."""

    calls = optimizers = loaders = 0

    def __init__(self) -> None:
        self.modules: list[OpenCall] = []
        """Only the search sees these."""

    @property
    def is_in_module(self) -> bool:
        return bool(self.modules) and self.modules[-1].is_in_model


class Watcher:
    """Watches one process from its import of torch on.

    Until the step is known, global module hooks show which modules are outermost. They slow every
    module and would be compiled in, so `focus` then replaces them by wrappers on those few.
    """

    def __init__(
        self, finder: StepFinder, listener: StepListener, runs_as_written: bool = False
    ) -> None:
        """With `runs_as_written`, the script's own compile calls take effect during the search."""
        self.finder, self._listener, self._runs_as_written = finder, listener, runs_as_written
        self.roots: list[nn.Module] = []
        """The outermost modules that the last whole step called."""
        self.backward_passes = 0
        """In the last whole step."""
        self.trains_inside: set[Callee] = set()
        """The callees that run a backward pass or an optimizer themselves."""
        self.loads_inside: set[Callee] = set()
        """The callees that read from a DataLoader themselves."""
        self.profilers = 0
        """How many profilers have been started and not yet stopped."""
        self.script_has_profiled = False
        self.bypasses = Bypasses()
        self.has_own_graph = False
        """Whether the script has captured a model's call in a CUDA graph."""
        self._captured: list[Callable[[], None]] | None = None
        """The events that a replay of the graph that is being captured will stand for."""
        self._wrappers = Wrappers()
        self._roots: MutableMapping[nn.Module, int] = {}
        self._backward_passes = self._in_backward = 0
        self._inside = _Nesting()
        self._current: Callee | None = None
        self._step_after_backward = self._paused = False
        self._global_hooks: list[Any] = []
        self._hiding_hooks = compiled_calls.hiding(
            self._global_hooks, self._before_module, self._after_module
        )
        self._wrapped: weakref.WeakSet[nn.Module] = weakref.WeakSet()
        self._stop_waiting: Callable[[], None] = lambda: None

    @property
    def is_in_model(self) -> bool:
        """Whether a model's call or a backward pass is running."""
        return self._current is not None or self._in_backward > 0

    @property
    def nesting(self) -> Any:
        """Its `calls` counts the watched calls that this thread is inside."""
        return self._inside

    @property
    def trains(self) -> bool:
        return bool(self.backward_passes or self.finder.stepped)

    def install(self) -> None:
        switching.intercept()
        self._watch_compiled_functions()
        live.watch_optimizers(self.finder.optimizer_created, self._before_step, self._after_step)
        live.watch_backward(self._before_backward, self._after_backward)
        traffic.count_messages()
        # Without the following, steps can still be timed.
        with contextlib.suppress(AttributeError):
            cuda_graphs.watch_captures(self._capture_starting, self._capture_ended)
        with contextlib.suppress(AttributeError):
            replicas.detach_from_their_originals()
        with contextlib.suppress(AttributeError):
            self._watch_loaders()
        with contextlib.suppress(AttributeError):
            live.watch_profilers(self._profiler_starting, self._profiler_stopped)
        if self.finder.step_at:
            self._stop_waiting = step_at.watch(self.finder.step_at, self._named_function_called)
        self.search()

    def search(self) -> None:
        """Looks at every module's call, to find the outermost ones."""
        warnings.filterwarnings("ignore", r"Using `torch.compile\(module\)` when there are global")
        if self._global_hooks:
            return
        self._global_hooks += [
            module_hooks.register_module_forward_pre_hook(self._before_module),
            module_hooks.register_module_forward_hook(self._after_module, always_call=True),
        ]
        if self._runs_as_written:
            switching.turn_to(switching.AS_WRITTEN)
            switching.listen(self._hiding_hooks)

    def focus(self) -> None:
        """Watches only the `roots` from now on. Call it after applying a backend to them."""
        self._end_search()
        for root in self.roots:
            if root not in self._wrapped:
                self._wrapped.add(root)
                live.wrap_calls(root, functools.partial(self._watched, callee=root))

    def leave(self) -> None:
        """Lets this process run as if it were not watched."""
        self._paused = True
        self._end_search()
        switching.turn_to(switching.AS_WRITTEN)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """For our own calls of the script's model, which are no part of its steps."""
        before, self._paused = self._paused, True
        try:
            yield
        finally:
            self._paused = before

    def _end_search(self) -> None:
        switching.listen(None)
        while self._global_hooks:
            self._global_hooks.pop().remove()
        self._inside.modules.clear()

    def _watch_loaders(self) -> None:
        live.watch_loaders(self._loading)

    def _watch_compiled_functions(self) -> None:
        real = torch.compile

        @functools.wraps(real)
        def compile_and_watch(*args: Any, **kwargs: Any) -> Any:
            compiled = real(*args, **kwargs)
            self.bypasses.compiled(args[0] if args else kwargs.get("model"), compiled)
            is_own = inspect.isfunction(compiled) and hasattr(compiled, "compiletui_versions")
            if is_own and not (args and live.is_module_call(args[0])):
                return self._watched(compiled, callee=compiled)
            return compiled

        torch.compile = compile_and_watch

    def _watched(self, function: Callable[..., Any], callee: Callee) -> Callable[..., Any]:
        inside, is_module = self._inside, isinstance(callee, nn.Module)

        @functools.wraps(function)
        def watched(*args: Any, **kwargs: Any) -> Any:
            if isinstance(callee, nn.Module) and self._wrappers.is_redirected(callee):
                return live.call_plainly(callee, *args, **kwargs)
            searching = self._global_hooks and (is_module or inside.is_in_module)
            if inside.calls or inside.loaders or self._in_backward or self._paused or searching:
                return function(*args, **kwargs)
            inside.calls += 1
            try:
                self._outermost_call(callee)
                self._listener.called(callee, args, kwargs)
                self._current = callee
                return function(*args, **kwargs)
            except Exception as error:
                self._listener.failed(error)
                raise
            finally:
                inside.calls -= 1
                self._current = None

        live.hide_from_dynamo(watched, function)
        return watched

    def _before_module(self, module: nn.Module, _: Any) -> None:
        if torch.compiler.is_compiling():
            return
        inside = self._inside
        self.bypasses.called(module)
        call = self._wrappers.begin(module, inside.modules)
        is_outermost = call.is_in_model and not inside.is_in_module
        inside.modules.append(call)
        if not is_outermost or inside.loaders or self._in_backward or not is_model(module):
            return
        for wrapper in inside.modules[:-1]:
            self._roots.pop(wrapper.module, None)
        if not inside.calls:
            self._outermost_call(module)
        self._roots[module] = threading.get_ident()

    def _after_module(self, module: nn.Module, *_: Any) -> None:
        if torch.compiler.is_compiling():
            return
        begun = self._inside.modules
        if begun and begun[-1].module is module:
            begun.pop()

    def _outermost_call(self, callee: Callee) -> None:
        if self._captured is not None:
            self.has_own_graph = True
            self._captured.append(functools.partial(self._replayed_call, callee))
            return
        self._listener.progressed()
        self._end_step_if(not self._paused and self.finder.called(callee))

    def _named_function_called(self) -> None:
        if self.finder.step_at:
            self._end_step_if(self.finder.fires(self.finder.step_at))

    def _before_backward(self, _: Any) -> None:
        if not self._paused and not self._in_backward:
            self._now_or_in_replays(self._backward_begins)
        self._in_backward += 1

    def _backward_begins(self) -> None:
        self._end_step_if(self.finder.backward_begins())
        self._backward_passes += 1
        self._note_training()

    def _after_backward(self, _: Any, error: BaseException | None) -> None:
        self._in_backward -= 1
        if error and not self._paused:
            self._listener.failed(error)
        if self._step_after_backward and not self._in_backward:
            self._step_after_backward = False
            self._end_step_if(error is None)

    def _before_step(self, _: Any) -> None:
        self._inside.optimizers += 1
        if not self._paused:
            self._note_training()

    def _after_step(self, args: tuple[Any, ...], error: BaseException | None) -> None:
        self._inside.optimizers -= 1
        if self._paused:
            return
        if error:
            self._listener.failed(error)
            return
        is_outermost = not self._inside.optimizers
        self._now_or_in_replays(functools.partial(self._optimizer_stepped, args[0], is_outermost))

    def _optimizer_stepped(self, optimizer: torch.optim.Optimizer, is_outermost: bool) -> None:
        ends = self.finder.optimizer_stepped(optimizer, is_outermost)
        if self._in_backward:
            # The optimizer runs in a gradient hook, and sides cannot be switched from there.
            self._step_after_backward |= ends
        else:
            self._end_step_if(ends)

    def _now_or_in_replays(self, event: Callable[[], None]) -> None:
        if self._captured is None:
            event()
        else:
            self._captured.append(event)

    def _capture_starting(self) -> None:
        # A graph that a model captures inside its own call is part of what that call does.
        if self._paused or self._inside.calls or self._inside.is_in_module:
            return
        if not self.has_own_graph:
            self._listener.capture_starting()
        self._captured = []

    def _capture_ended(self, graph: torch.cuda.CUDAGraph) -> None:
        events, self._captured = self._captured, None
        if events:
            cuda_graphs.watch_replays(graph, functools.partial(self._before_replay, events))

    def _before_replay(self, events: list[Callable[[], None]]) -> None:
        """A replay counts as the calls, backward passes and optimizer steps that were captured."""
        if self._paused or self._inside.calls or self._inside.is_in_module or self._in_backward:
            return
        for event in events:
            event()

    def _replayed_call(self, callee: Callee) -> None:
        self._outermost_call(callee)
        if isinstance(callee, nn.Module):
            self._roots[callee] = threading.get_ident()

    def _note_training(self) -> None:
        self._listener.progressed()
        if self._current is not None:
            self.trains_inside.add(self._current)

    def _end_step_if(self, ended: bool) -> None:
        if not ended or self._paused:
            return
        if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
            return
        if self._global_hooks:
            called = [m for m, thread in self._roots.items() if thread == threading.get_ident()]
            inner = {sub for root in called for sub in root.modules() if sub is not root}
            self.roots = [root for root in called if root not in inner]
        self.backward_passes, self._backward_passes = self._backward_passes, 0
        self._roots.clear()
        self._listener.step_ended()

    @contextlib.contextmanager
    def _loading(self, iterator: Any) -> Iterator[None]:
        is_outermost = not (self._inside.loaders or self._paused)
        if is_outermost and self._current is not None and self._inside.calls:
            self.loads_inside.add(self._current)
        self._inside.loaders += 1
        try:
            with self._listener.loading(iterator) if is_outermost else contextlib.nullcontext():
                yield
        finally:
            self._inside.loaders -= 1

    def _profiler_starting(self) -> None:
        # Ours is only ever started between steps.
        if not self._paused:
            self.script_has_profiled = True
            self._listener.profiler_starting()
        self.profilers += 1

    def _profiler_stopped(self) -> None:
        self.profilers = max(self.profilers - 1, 0)


def is_model(module: nn.Module) -> bool:
    """A library's module that has no weights is a transform, a metric or a loss."""
    if next(module.parameters(), None) is not None:
        return True
    code = getattr(inspect.unwrap(module.forward), "__code__", None)
    file = code.co_filename if code else "<unknown>"
    is_container = isinstance(module, nn.Sequential) or not file.endswith(".py")
    return is_container or sources.is_users_code(file)
