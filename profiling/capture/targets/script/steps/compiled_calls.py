"""Keeping the search's module hooks out of a script's compiled code.

Dynamo would compile them in, and compile again once they had gone.
"""

import contextlib
import inspect
import threading
from collections.abc import Callable
from typing import Any

from compiletui.profiling.capture.hooks import live, switching
from compiletui.profiling.capture.hooks.watching import training


class _OpenCall(threading.local):
    """The compiled call that this thread is inside."""

    calls = 0

    def __init__(self) -> None:
        self.undo = contextlib.ExitStack()


def hiding(
    hooks: list[Any], before_module: Callable[..., None], after_module: Callable[..., None]
) -> switching.CallListener:
    """It takes `hooks` out for each compiled call, and stands in for them around a module's."""
    call = _OpenCall()

    def begins(function: Any, args: tuple[Any, ...], _: Any) -> bool:
        plain = inspect.unwrap(function)
        if live.is_module_call(plain):
            before_module(plain.__self__, args)
            call.undo.callback(after_module, plain.__self__)
        hidden = list(hooks)
        call.undo.callback(remove_if_ended, hidden)
        call.undo.enter_context(training.without_hooks(hidden))
        call.calls += 1
        return True

    def ends(_: Any) -> None:
        call.calls -= 1
        call.undo.close()

    def remove_if_ended(hidden: list[Any]) -> None:
        """The search may have ended inside the compiled call."""
        for hook in hidden:
            if hook not in hooks:
                hook.remove()

    return switching.CallListener(call, training.uncompiled(begins), training.uncompiled(ends))
