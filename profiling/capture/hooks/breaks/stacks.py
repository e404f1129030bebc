"""The stack from the user's code down to where Dynamo stopped. Checked on torch 2.11 to 2.14."""

import inspect
import itertools
import re
import traceback
from collections.abc import Iterable
from types import CodeType

from compiletui.profiling.capture import sources
from compiletui.profiling.capture.hooks.breaks import syntax
from compiletui.profiling.records.compilation import StackFrame, UncompiledCode

RESUMED = re.compile(r"torch_dynamo_resume_in_(.+?)_at_(\d+)")
"""Dynamo's name for the rest of a function after a break, with that function and the line."""
_PLUMBING = ("_wrapped_call_impl", "_call_impl")

Line = tuple[str, int, str]
"""A file, a line and Python's name for the function."""


def stack_to(traced: Iterable[Line]) -> tuple[StackFrame, ...]:
    """The calls that are running now, and below them those that Dynamo is only tracing."""
    lines: list[Line] = []
    for file, line, name in (*_running(), *traced):
        # The rest of a function after a break is a function of its own, which the start calls.
        caller = (lines[-1][0], _plain(lines[-1][2])) if lines else None
        if RESUMED.fullmatch(name) and caller == (file, _plain(name)):
            lines.pop()
        if name not in _PLUMBING:
            lines.append((file, line, name))
    return tuple(_frame_at(*each) for each in lines)


def uncompiled(code: CodeType, from_line: int | None = None) -> UncompiledCode:
    """All of this code, or its lines from one on."""
    file, first = code.co_filename, from_line or code.co_firstlineno
    last = max((line or first for _, _, line in code.co_lines()), default=first)
    is_whole = from_line is None and not RESUMED.fullmatch(code.co_name)
    function = _frame_at(file, first, code.co_name).function
    return UncompiledCode(file, function, first, last, is_whole)


def _frame_at(file: str, line: int, name: str) -> StackFrame:
    is_own = sources.is_users_code(file)
    function = _plain(name)
    if not function.startswith("<"):
        function = syntax.function_name(file, line) or function
    return StackFrame(file, line, function, is_own)


def _running() -> list[Line]:
    """The model's code on this thread's stack, without the launchers above the user's own."""
    frames = reversed(list(traceback.walk_stack(inspect.currentframe())))
    lines = [(frame.f_code.co_filename, line, frame.f_code.co_name) for frame, line in frames]
    lines = [each for each in lines if each[1] and sources.is_model_code(each[0])]
    from_own = itertools.dropwhile(lambda each: sources.is_installed(each[0]), lines)
    return list(from_own) or lines


def _plain(name: str) -> str:
    return RESUMED.sub(r"\1", name)
