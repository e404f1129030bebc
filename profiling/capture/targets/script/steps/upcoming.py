"""Reading ahead in a running script, to tell whether it will train.

A Trainer makes its optimizer only when it begins to train. Nothing that has run by then tells
`trainer.evaluate(); trainer.train()` from a script that only evaluates.
"""

import dis
import inspect
import traceback
from collections.abc import Iterator
from types import CodeType, FrameType

from compiletui.profiling.capture import sources


def training_follows() -> bool:
    """Whether the user's code on this thread's stack goes on to a backward pass or a Trainer's."""
    for frame, _ in traceback.walk_stack(inspect.currentframe()):
        if not sources.is_users_code(frame.f_code.co_filename):
            continue
        upcoming, everywhere = _upcoming_names(frame), {*frame.f_code.co_names, *frame.f_globals}
        has_trainer = any(name.endswith("Trainer") for name in everywhere)
        if "backward" in upcoming or (has_trainer and upcoming & {"train", "fit"}):
            return True
    return False


def _upcoming_names(frame: FrameType) -> set[str]:
    """Those in the rest of the frame's code, and in the user's functions that it names."""
    names: set[str] = set()
    unread = list(_names_after(frame.f_code, frame.f_lasti))
    while unread:
        name = unread.pop()
        function = frame.f_globals.get(name)
        is_new_function = name not in names and inspect.isfunction(function)
        if is_new_function and function and sources.is_users_code(function.__code__.co_filename):
            unread += _names_after(function.__code__)
        names.add(name)
    return names


def _names_after(code: CodeType, offset: int = -1) -> Iterator[str]:
    for instruction in dis.get_instructions(code):
        if instruction.offset <= offset:
            continue
        if isinstance(instruction.argval, CodeType):
            yield from _names_after(instruction.argval)
        elif instruction.opcode in dis.hasname:
            yield instruction.argval
