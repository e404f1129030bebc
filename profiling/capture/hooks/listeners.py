"""Listening to calls of torch's own methods. Its users are checked on torch 2.11 to 2.14."""

import functools
import sys
import traceback
from collections.abc import Callable
from typing import Any


def before(owner: object, name: str, listener: Callable[..., None]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        softly(listener, args, kwargs)
        return original(*args, **kwargs)

    setattr(owner, name, wrapper)


def after(owner: type, name: str, listener: Callable[..., None]) -> None:
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        softly(listener, args, kwargs)
        return result

    setattr(owner, name, wrapper)


def on_call(owner: object, name: str, listener: Callable[..., None]) -> None:
    """The listener gets the result, and after it the call's arguments."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        softly(listener, [result, *args], kwargs)
        return result

    setattr(owner, name, wrapper)


def softly(listener: Callable[..., None], args: Any, kwargs: Any) -> None:
    """Calls a listener, whose failure must never fail the compile."""
    try:
        listener(*args, **kwargs)
    except Exception:
        # A script's standard output is its own.
        print("A compiler hook failed, so some details are missing:", file=sys.stderr)
        traceback.print_exc()
