"""Makes events of Dynamo's exceptions and failed guards. Checked on torch 2.11 to 2.14."""

import re
from typing import Any

from compiletui.profiling.capture import sources
from compiletui.profiling.capture.hooks.breaks import stacks, syntax
from compiletui.profiling.records.causes import messages
from compiletui.profiling.records.causes.cause import CompileCause
from compiletui.profiling.records.compilation import CompileEvent, EventKind, StackFrame

_PREAMBLE = re.compile(
    r"Encountered graph break|Failed to handle graph break|torch\.compile cannot properly resume"
    r"|torch\.compile will skip|The graph break above|\*\*\*"
)
_HINT = re.compile(r"^  Hint: (.*(?:\n    .*)*)", re.MULTILINE)
_EMPTY_HINT = re.compile(r"(report|file) an issue|graph break is fundamental", re.IGNORECASE)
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
    traced = [(each.filename, each.lineno, each.name) for each in error.real_stack or ()]
    stack = stacks.stack_to(traced)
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


def recompile_event(failures: list[str], code: Any, region: str | None) -> CompileEvent:
    """Dynamo blames the version that ran last, although an older one may come nearer."""
    failure = max(failures, key=_guards_passed)
    guard = _guard(failure)
    traced = [(file, int(line), name) for file, line, name in _GUARD_FRAME.findall(failure)]
    stack = stacks.stack_to(traced or [(code.co_filename, code.co_firstlineno, code.co_name)])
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
        explanation = re.search(r"Explanation: (.*)", message)
        cause = messages.break_cause(explanation[1] if explanation else "")
    if any(each.file.endswith("/copy.py") and each.function == "deepcopy" for each in stack):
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
    return re.sub(r"\._(?:modules|parameters|buffers)\['([^']+)'\]", r".\1", text).strip()


def _headline(message: str) -> str:
    lines = (line.strip() for line in message.splitlines())
    return next((line for line in lines if line and not _PREAMBLE.match(line)), "unknown")
