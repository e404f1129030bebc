"""Makes events of Dynamo's exceptions and failed guards. Checked on torch 2.11 to 2.14."""

import re
from dataclasses import replace
from types import CodeType
from typing import Any

import torch

from compiletui.profiling.capture import sources
from compiletui.profiling.capture.hooks.breaks import stacks, syntax
from compiletui.profiling.records.causes import messages
from compiletui.profiling.records.causes.cause import CompileCause
from compiletui.profiling.records.compilation import (
    CompileEvent,
    EventKind,
    StackFrame,
    UncompiledCode,
)

_PREAMBLE = re.compile(
    r"Encountered graph break|Failed to handle graph break|torch\.compile cannot properly resume"
    r"|torch\.compile will skip|The graph break above|\*\*\*"
)
_HINT = re.compile(r"^  Hint: (.*(?:\n    .*)*)", re.MULTILINE)
_EMPTY_HINT = re.compile(r"(report|file) an issue|graph break is fundamental", re.IGNORECASE)
_SCHEDULERS_WRAPPER = re.compile(r"Avoid calling the function `\w+\.step`")
"""A scheduler wraps its optimizer's step. Dynamo skips the wrapper, and loses nothing."""
_GUARD_HINT = re.compile(r"\(HINT: (.*)\)|(Guard failed on a parameter.*)")
_GUARD_FRAME = re.compile(r'File "(.+?)", line (\d+), in (\S+)')
_GUARD_ORDER = (
    "GLOBAL_STATE changed",
    "dispatch key set mismatch",
    "dtype mismatch",
    "requires_grad mismatch",
    "rank mismatch",
    "size mismatch",
    "stride mismatch",
)
"""The order in which Dynamo tests a tensor. It reports only the first test that fails."""


def break_event(message: str, error: Any, region: str | None) -> CompileEvent:
    """The event lies at the innermost line of the model's code."""
    traced = getattr(error, "real_stack", None) or torch._guards.TracingContext.extract_stack()
    stack = stacks.stack_to((each.filename, each.lineno or 0, each.name) for each in traced)
    file, line = _innermost_line(stack)
    # A message goes on to say what followed from the break, such as that its loop is given up.
    first = message.partition("\n\n*** ")[0]
    hints = (" ".join(hint.split()) for hint in _HINT.findall(first))
    return CompileEvent(
        EventKind.BREAK,
        _headline(message),
        file,
        line,
        region,
        cause=_break_cause(first, stack),
        stack=stack,
        hint=" ".join(hint for hint in hints if not _EMPTY_HINT.search(hint)),
    )


def left_uncompiled(message: str, tracer: Any) -> tuple[UncompiledCode, ...]:
    """In a loop Dynamo gives up the whole function, and in a `try` block the rest of it."""
    root = tracer.output.root_tx
    if message.startswith("Failed to handle graph break"):
        return (stacks.uncompiled(root.f_code),)
    if message.startswith("Encountered graph break that we cannot resume"):
        return (stacks.uncompiled(root.f_code, root.current_speculation.lineno),)
    return ()


def is_captured_by_setting(error: Exception) -> bool:
    cause = messages.break_cause(_headline(str(error)))
    return cause in (CompileCause.SCALAR_READ, CompileCause.OUTPUT_SHAPE)


def is_raised_by_program(error: Exception) -> bool:
    return getattr(error, "gb_type", None) == "Observed exception"


def nearest(failures: list[str]) -> str:
    """Dynamo blames the version that ran last, although an older one may come nearer."""
    return max(failures, key=_guards_passed)


def version_of(failure: str, versions: Any) -> Any:
    """2.14 has a list of a function's compiled versions, and 2.11 a chain."""
    if not isinstance(versions, list):
        versions = [versions]
        while versions[-1].next is not None:
            versions.append(versions[-1].next)
    return next(each for each in versions if failure.startswith(f"{each.compile_id}: "))


def start_of(code: CodeType) -> stacks.Line:
    return code.co_filename, code.co_firstlineno, code.co_name


def recompile_event(failure: str, code: CodeType, region: str | None) -> CompileEvent:
    """The event lies where the guarded value was first used, or else at the function's start."""
    traced = [(file, int(line), name) for file, line, name in _GUARD_FRAME.findall(failure)]
    return guard_event(failure, traced or [start_of(code)], region)


def at_limit(recompile: CompileEvent, limit: int) -> CompileEvent:
    """The event for a recompile that Dynamo refused, because it had reached its limit."""
    reason = f"hit the recompile limit of {limit}; new cases run eager: {recompile.reason}"
    return replace(recompile, reason=reason, gave_up=True, limit=limit)


def guard_event(failure: str, traced: list[stacks.Line], region: str | None) -> CompileEvent:
    guard, stack = _guard(failure), stacks.stack_to(traced)
    file, line = _innermost_line(stack)
    hint = _GUARD_HINT.search(failure)
    cause = messages.recompile_cause(guard)
    if cause is CompileCause.SIZE:
        cause = messages.recompile_cause(failure)
    return CompileEvent(
        EventKind.RECOMPILE,
        guard,
        file,
        line,
        region,
        cause=cause,
        stack=stack,
        hint=hint[1] or hint[2] if hint else "",
        changed=messages.guard_subject(guard),
    )


def _break_cause(message: str, stack: tuple[StackFrame, ...]) -> CompileCause:
    """Dynamo says the same of an `if` and a `while`, and does not look at what `.item()` is for."""
    cause = messages.break_cause(_headline(message))
    if cause is CompileCause.OTHER:
        # An explanation goes on to give examples, such as `warnings.warn` for any builtin.
        explanation = re.search(r"Explanation: (.*?)(?:\(e\.g\.|$)", message, re.MULTILINE)
        cause = messages.break_cause(explanation[1] if explanation else "")
    if _SCHEDULERS_WRAPPER.search(message) and stack[-1].file.endswith("/external_utils.py"):
        return CompileCause.EXPLICIT
    if any(each.file.endswith("/copy.py") for each in stack):
        return CompileCause.DEEPCOPY
    if stack and cause in (CompileCause.BRANCH, CompileCause.SCALAR_READ):
        return syntax.condition_cause(stack[-1].file, stack[-1].line) or cause
    return cause


def _innermost_line(stack: tuple[StackFrame, ...]) -> tuple[str | None, int | None]:
    candidates = [frame for frame in stack if sources.is_model_code(frame.file)] or stack
    if not candidates:
        return None, None
    return candidates[-1].file, candidates[-1].line


def _guards_passed(failure: str) -> int:
    """How far a version's guards got. One that is about no tensor counts as the last."""
    places = (place for place, words in enumerate(_GUARD_ORDER) if words in failure)
    return next(places, len(_GUARD_ORDER))


def _guard(failure: str) -> str:
    text = re.split(r"  #|\n|\. Guard failed", re.sub(r"^\d+/\d+: ", "", failure))[0]
    text = re.sub(r"___as_tensor\((.+?)\)\.item\(\)", r"\1", text)
    return re.sub(r"\._(?:modules|parameters|buffers)\['([^']+)'\]", r".\1", text).strip()


def _headline(message: str) -> str:
    lines = (line.strip() for line in message.splitlines())
    return next((line for line in lines if line and not _PREAMBLE.match(line)), "unknown")
