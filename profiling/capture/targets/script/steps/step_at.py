"""Noticing each call of the function that `--step-at` names, at almost no cost."""

import functools
import gc
import inspect
import sys
from collections.abc import Callable
from pathlib import Path
from types import CodeType, FrameType, FunctionType
from typing import Any

import torch

_PLACEHOLDER = "the watched function"


def watch(name: str, on_call: Callable[[], None]) -> Callable[[], None]:
    """Calls `on_call` at the start of every call of `name`. The result gives up waiting for it.

    The function may not exist yet, or may be local to another. So a trace function waits for its
    first call, and only then is its code replaced. That reaches every reference to it.
    """
    place, _, qualified = name.rpartition(":")
    last = qualified.rpartition(".")[2]
    previous = sys.gettrace()

    def wait_for_first_call(frame: FrameType, _: str, __: Any) -> None:
        if frame.f_code.co_name != last or not _is_named(frame, place, qualified):
            return
        sys.settrace(previous)
        for referrer in gc.get_referrers(frame.f_code):
            if isinstance(referrer, FunctionType):
                _call_first(referrer, on_call)
        on_call()

    def give_up() -> None:
        if sys.gettrace() is wait_for_first_call:
            sys.settrace(previous)

    sys.settrace(wait_for_first_call)
    return give_up


def _is_named(frame: FrameType, place: str, qualified: str) -> bool:
    code = frame.f_code
    full = code.co_qualname.replace(".<locals>", "")
    has_name = f".{full}".endswith(f".{qualified.replace('.<locals>', '')}")
    if place.endswith(".py"):
        file, wanted = Path(code.co_filename).absolute(), Path(place).expanduser()
        return has_name and (file.match(str(wanted)) or file.resolve() == wanted.resolve())
    spec = frame.f_globals.get("__spec__")
    main_file = Path(code.co_filename).stem if frame.f_globals.get("__name__") == "__main__" else ""
    if has_name and place in (frame.f_globals.get("__name__"), spec and spec.name, main_file):
        return True
    # It may be inherited, or exported by another module than the one that defines it.
    try:
        found: Any = functools.reduce(getattr, qualified.split("."), sys.modules[place])
        return inspect.unwrap(found).__code__ is code
    except (AttributeError, KeyError):
        return False


def _call_first(function: FunctionType, on_call: Callable[[], None]) -> None:
    original = FunctionType(
        function.__code__,
        function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
    )
    original.__kwdefaults__ = function.__kwdefaults__
    original.__annotations__ = function.__annotations__
    notify = torch.compiler.disable(lambda: on_call())

    def watched(*args: Any, **kwargs: Any) -> Any:
        notify()
        return original(*args, **kwargs)

    # Libraries such as Lightning read a method's signature to decide what to pass to it.
    vars(function).setdefault("__wrapped__", original)
    function.__code__ = _forwarding_code(watched, len(function.__code__.co_freevars))


def _forwarding_code(target: Callable[..., Any], free_variables: int) -> CodeType:
    """Code that calls `target`. It needs as many free variables as the code it replaces."""
    names = "".join(f"cell{index}, " for index in range(free_variables))
    source = (
        f"def outer({names}):\n"
        f"    def forward(*args, **kwargs):\n"
        f"        target = {_PLACEHOLDER!r}\n"
        f"        return target(*args, **kwargs)\n"
        f"        ({names})\n"
        f"    return forward"
    )
    scope: dict[str, Any] = {}
    exec(compile(source, "<compiletui --step-at>", "exec"), scope)
    code: CodeType = scope["outer"](*[None] * free_variables).__code__
    constants = (target if each == _PLACEHOLDER else each for each in code.co_consts)
    return code.replace(co_consts=tuple(constants))
