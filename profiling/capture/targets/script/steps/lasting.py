"""Finding and following the steps of a real job, which must not feel it however long it runs.

A recording may keep a script's models alive, and resets Dynamo once it knows the step. Here nothing
of the script's is kept alive, and our module hooks are never compiled in.
"""

import functools
import time
import weakref
from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import nn

from compiletui.profiling.capture.hooks import live, switching
from compiletui.profiling.capture.hooks.watching import training
from compiletui.profiling.capture.targets.script.steps.finder import Callee, StepFinder, name_of
from compiletui.profiling.capture.targets.script.steps.watcher import StepListener, Watcher
from compiletui.profiling.capture.targets.script.steps.wrappers import Wrappers


class WeakStepFinder(StepFinder):
    """It knows each optimizer and model only by an empty stand-in of the same name."""

    def __init__(self, step_at: str | None) -> None:
        super().__init__(step_at)
        self._stand_ins: dict[int, Any] = {}
        self.trigger_lost: Callable[[], None] = lambda: None

    def optimizer_created(self, optimizer: torch.optim.Optimizer) -> None:
        super().optimizer_created(self._stand_in(optimizer))

    def optimizer_stepped(self, optimizer: torch.optim.Optimizer, outermost: bool = True) -> bool:
        return super().optimizer_stepped(self._stand_in(optimizer), outermost)

    def called(self, callee: Callee) -> bool:
        return super().called(self._stand_in(callee))

    def is_only_trigger(self, optimizer: torch.optim.Optimizer) -> bool:
        """Whether each of its updates ends a step, and no other optimizer has stepped."""
        known = self._stand_in(optimizer)
        is_alone = known is self.trigger and len(self.stepped) == 1
        return is_alone and known not in self._updates_in_parts

    def _stand_in(self, real: object) -> Any:
        known = self._stand_ins.get(id(real))
        if known is None:
            if isinstance(real, torch.optim.Optimizer):
                known = object.__new__(type(type(real).__name__, (torch.optim.Optimizer,), {}))
            else:
                known = type(name_of(real), (), {})
            self._stand_ins[id(real)] = known
            weakref.finalize(real, self._forget, id(real)).atexit = False
        return known

    def _forget(self, key: int) -> None:
        stand_in = self._stand_ins.pop(key)
        self.stepped = [each for each in self.stepped if each is not stand_in]
        # An evaluation that follows the training is not to take its place.
        if stand_in is self.trigger and not isinstance(stand_in, torch.optim.Optimizer):
            self._choose(None)
            self.trigger_lost()


class LastingListener(StepListener, Protocol):
    """Once the step is known it hears of batches by `loaded`, which costs less than `loading`."""

    def loaded(self, iterator: Any, wait_ns: int) -> None: ...


class LastingWatcher(Watcher):
    """Call `settle` at the end of each step.

    A step's hooks run with the CPU's caches cold, where each Python call takes 1 to 2 us. So the
    usual job, whose one optimizer steps after each round of backward passes, is followed without
    asking the finder. Any other event ends that shortcut.
    """

    _listener: LastingListener

    def __init__(self, step_at: str | None, listener: LastingListener) -> None:
        finder = self._finder = WeakStepFinder(step_at)
        super().__init__(finder, listener, runs_as_written=True)
        finder.trigger_lost = self._search_again
        self._roots = weakref.WeakKeyDictionary()
        self._trigger: object = None
        self._shortcut: weakref.ref[torch.optim.Optimizer] | None = None

    def install(self) -> None:
        super().install()
        self._watch_compiling_in_place()

    def settle(self) -> bool:
        """Whether the step is known. It is not for a step or more whenever the trigger changes."""
        switching.release_own_compiles()
        if not self._global_hooks and self.finder.trigger is self._trigger:
            return True
        if self.finder.is_settled:
            self._trigger = self.finder.trigger
            self.focus()
        else:
            self.search()
        self.roots = []
        return not self._global_hooks

    def forget_step_at(self) -> None:
        """Waiting for a function's first call slows every other call."""
        self._stop_waiting()
        self.finder.step_at = self.finder.trigger = None
        self.finder.stepped.clear()

    def leave(self) -> None:
        self._stop_waiting()
        self._shortcut = None
        super().leave()

    def search(self) -> None:
        self._end_shortcut()
        super().search()

    def focus(self) -> None:
        self._end_search()
        self._wrappers = Wrappers()
        for root in self.roots:
            if root not in self._wrapped:
                self._wrapped.add(root)
                self._wrap(root)

    def _wrap(self, module: nn.Module) -> None:
        live.wrap_calls_weakly(module, functools.partial(self._watched, callee=module))

    def _watch_compiling_in_place(self) -> None:
        """`module.compile()` replaces our wrapper around its calls."""
        real = nn.Module.compile

        @functools.wraps(real)
        def compile_and_wrap(module: nn.Module, *args: Any, **kwargs: Any) -> None:
            real(module, *args, **kwargs)
            if module in self._wrapped:
                self._wrap(module)

        nn.Module.compile = compile_and_wrap  # type: ignore[method-assign,assignment]

    def _before_backward(self, args: Any) -> None:
        if self._shortcut is None or self._paused or self._in_backward:
            super()._before_backward(args)
            return
        self._in_backward = 1
        self._backward_passes += 1
        self._listener.progressed()

    def _before_step(self, args: Any) -> None:
        if self._shortcut is None:
            super()._before_step(args)
        else:
            self._inside.optimizers += 1

    def _after_step(self, args: tuple[Any, ...], error: BaseException | None) -> None:
        inside, optimizer = self._inside, args[0]
        is_nested = inside.optimizers > 1 or inside.calls or self._in_backward
        is_usual = self._backward_passes and not (is_nested or self._paused or error is not None)
        if is_usual and self._shortcut is not None and self._shortcut() is optimizer:
            inside.optimizers = self._backward_passes = 0
            self._listener.step_ended()
            return
        self._end_shortcut()
        super()._after_step(args, error)
        is_known = not self._global_hooks and self._captured is None
        if is_usual and is_known and self._finder.is_only_trigger(optimizer):
            self._shortcut = weakref.ref(optimizer)

    def _capture_starting(self) -> None:
        self._end_shortcut()
        super()._capture_starting()

    def _before_replay(self, events: list[Callable[[], None]]) -> None:
        self._end_shortcut()
        super()._before_replay(events)

    def _end_shortcut(self) -> None:
        """The finder has missed this step's backward passes."""
        if self._shortcut is not None:
            self._shortcut = None
            self.finder.backward_begins()

    def _watch_loaders(self) -> None:
        inside, loaded = self._inside, self._listener.loaded
        loaded_uncompiled = training.uncompiled(loaded)

        def wrap(real: live.Function) -> live.Function:
            def next_batch(iterator: Any) -> Any:
                if self._global_hooks or inside.loaders or self._paused:
                    with self._loading(iterator):
                        return real(iterator)
                began_ns = time.perf_counter_ns()
                try:
                    inside.loaders = 1
                    return real(iterator)
                finally:
                    inside.loaders = 0
                    report = loaded if live.dynamo_callback() is None else loaded_uncompiled
                    report(iterator, time.perf_counter_ns() - began_ns)

            return next_batch

        live.wrap_batches(wrap)

    def _search_again(self) -> None:
        if not self._paused:
            self.search()

    def _before_module(self, module: nn.Module, args: Any) -> None:
        if torch.compiler.is_compiling():
            return
        is_outermost = not self._inside.modules
        super()._before_module(module, args)
        if is_outermost and module in self._roots:
            self._listener.called(module, args, {})

    def _watched(self, function: Callable[..., Any], callee: Callee) -> Callable[..., Any]:
        inside, is_module = self._inside, isinstance(callee, nn.Module)
        called = self._listener.called
        reference: Any = weakref.ref(callee)
        # The script may later compile code that calls this.
        begin = training.uncompiled(self._call_begins)
        fail = training.uncompiled(self._listener.failed)

        @functools.wraps(function)
        def watched(*args: Any, **kwargs: Any) -> Any:
            searching = self._global_hooks and (is_module or inside.modules)
            if inside.calls or inside.loaders or self._in_backward or self._paused or searching:
                return function(*args, **kwargs)
            inside.calls += 1
            try:
                if live.dynamo_callback() is not None:
                    begin(reference(), args, kwargs)
                elif self._shortcut is None:
                    self._call_begins(reference(), args, kwargs)
                else:
                    called(reference(), args, kwargs)
                return function(*args, **kwargs)
            except Exception as error:
                fail(error)
                raise
            finally:
                inside.calls -= 1

        live.hide_from_dynamo(watched, function)
        return watched

    def _call_begins(self, callee: Callee, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._outermost_call(callee)
        self._listener.called(callee, args, kwargs)
