"""The hooks through which a script's calls, batches, backward passes and updates are seen.

The script runs as it was written, compiled parts included. So a model's call is seen either by a
global module hook or at the entry to compiled code, inside which those hooks are taken away.
"""

import contextlib
import functools
import inspect
import threading
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as module_hooks

from compiletui.profiling.capture.hooks import live, switching
from compiletui.profiling.capture.hooks.watching import cuda_graphs, training
from compiletui.profiling.capture.targets.script.steps.watcher import is_model
from compiletui.profiling.capture.targets.script.trajectory.recording import TrajectoryRecorder


class _CompiledNesting(threading.local):
    calls = 0


class TrajectoryHooks:
    """Passes the outermost events of one thread on to a recorder."""

    def __init__(
        self, recorder: TrajectoryRecorder, pass_on: Callable[[Callable[[], None]], None]
    ) -> None:
        """Each event goes through `pass_on`, which runs it for as long as it is wanted."""
        self._recorder, self._pass_on = recorder, pass_on
        self._thread: int | None = None
        self._open: list[object] = []
        """The outermost call that is running, and then the modules' calls inside it."""
        self._backward_passes = self._optimizers = self._loaders = 0
        self._compiled = _CompiledNesting()
        self._hooks: list[Any] = []
        self._hidden = contextlib.ExitStack()

    def install(self) -> None:
        switching.intercept()
        switching.turn_to(switching.AS_WRITTEN)
        begins = training.uncompiled(self._compiled_begins)
        ends = training.uncompiled(self._compiled_ends)
        switching.listen(switching.CallListener(self._compiled, begins, ends))
        warnings.filterwarnings("ignore", r"Using `torch.compile\(module\)` when there are global")
        self._hooks = [
            module_hooks.register_module_forward_pre_hook(self._before_module),
            module_hooks.register_module_forward_hook(
                self._after_module, with_kwargs=True, always_call=True
            ),
        ]
        live.watch_optimizers(self._optimizer_created, self._before_step, self._after_step)
        live.watch_backward(self._before_backward, self._after_backward)
        training.watch_batches(self._loading)
        training.watch_clipping(functools.partial(self._tell, self._recorder.clipped))
        training.watch_autocast(self._recorder.arithmetic.allows_autocast)
        cuda_graphs.watch_captures(self._capture_starting, self._capture_ended)

    @property
    def _is_in_loop(self) -> bool:
        """Whether this is the script's own loop, and not a loader, a replica or a recomputation."""
        is_its_thread = self._thread in (None, threading.get_ident())
        return is_its_thread and not (self._backward_passes or self._loaders)

    def _tell(self, event: Callable[..., None], *args: Any) -> None:
        # A closure's calls are part of the update that the optimizer has yet to finish.
        self._recorder.is_updating = self._optimizers > 0
        if not self._recorder.awaits_optimizer:
            self._pass_on(functools.partial(event, *args))

    def _optimizer_created(self, optimizer: torch.optim.Optimizer) -> None:
        self._pass_on(functools.partial(self._recorder.optimizer_created, optimizer))

    def _before_module(self, module: nn.Module, args: tuple[Any, ...]) -> None:
        if torch.compiler.is_compiling() or not self._is_in_loop:
            return
        if self._open:
            self._open.append(module)
        elif is_model(module):
            self._begin(module, module, args, {})

    def _after_module(self, module: nn.Module, *rest: Any) -> None:
        """`rest` is the arguments, the keywords unless the call has raised, and the result."""
        if torch.compiler.is_compiling() or not self._is_in_loop:
            return
        if not self._open or self._open[-1] is not module:
            return
        self._open.pop()
        result = rest[-1]
        if self._open:
            self._tell(self._recorder.inner_call_ended, module, result)
        else:
            kwargs = rest[1] if len(rest) > 2 else {}
            self._tell(self._recorder.call_ended, result, kwargs)

    def _compiled_begins(self, function: Any, args: tuple[Any, ...], kwargs: Any) -> bool:
        if self._is_in_loop and not self._open:
            owner = getattr(inspect.unwrap(function), "__self__", None)
            if not isinstance(owner, torch.optim.Optimizer):
                callee = owner if isinstance(owner, nn.Module) else function
                self._begin(self._compiled, callee, args, kwargs)
        self._compiled.calls += 1
        self._hidden.enter_context(training.without_hooks(self._hooks))
        return True

    def _compiled_ends(self, result: Any) -> None:
        self._hidden.close()
        self._compiled.calls -= 1
        if self._is_in_loop and self._open == [self._compiled]:
            self._open.pop()
            self._tell(self._recorder.call_ended, result, {})

    def _begin(self, mark: object, callee: Any, args: tuple[Any, ...], kwargs: Any) -> None:
        self._thread = threading.get_ident()
        self._open.append(mark)
        self._tell(self._recorder.call_begins, callee, args, kwargs)

    def _before_backward(self, args: tuple[Any, ...]) -> None:
        if not self._backward_passes and args:
            roots = [args[0]] if isinstance(args[0], Tensor) else list(args[0])
            self._tell(self._recorder.backward_begins, roots)
        self._backward_passes += 1

    def _after_backward(self, _: Any, error: BaseException | None) -> None:
        self._backward_passes -= 1
        if not self._backward_passes and error is None:
            self._tell(self._recorder.backward_ended)

    def _before_step(self, args: tuple[Any, ...]) -> None:
        if not self._optimizers:
            self._tell(self._recorder.update_begins, args[0])
        self._optimizers += 1

    def _after_step(self, args: tuple[Any, ...], error: BaseException | None) -> None:
        self._optimizers -= 1
        if not self._optimizers and error is None:
            self._tell(self._recorder.update_ended, args[0])

    def _loading(self, load: Callable[[], Any], workers: int) -> Any:
        if not self._is_in_loop:
            return load()
        with self._inside_loader():
            batch = load()
        self._tell(self._recorder.batch_loaded, batch, workers)
        return batch

    @contextlib.contextmanager
    def _inside_loader(self) -> Iterator[None]:
        self._loaders += 1
        try:
            yield
        finally:
            self._loaders -= 1

    def _capture_starting(self) -> None:
        self._tell(self._recorder.capture_starting)

    def _capture_ended(self, graph: torch.cuda.CUDAGraph) -> None:
        events = self._recorder.capture_ended()
        # A graph that a model captures inside its own call is part of what that call does.
        if events and not self._open:
            after = functools.partial(self._after_replay, events)
            cuda_graphs.watch_replays(graph, self._before_replay, after)

    def _before_replay(self) -> None:
        if self._is_in_loop and not self._open:
            self._tell(self._recorder.replay_begins)

    def _after_replay(self, events: list[Callable[[], None]]) -> None:
        if self._is_in_loop and not self._open:
            self._tell(self._recorder.replayed, events)
