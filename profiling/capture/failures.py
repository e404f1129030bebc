"""From an exception to the one line that names its cause."""

import re
import traceback
from pathlib import Path

import torch

from compiletui.errors import CompiletuiError
from compiletui.profiling.capture import sources
from compiletui.profiling.masking import text

_LONGEST = 400
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
# The line of a compiler's or a nested traceback's output that states the error.
_STATES_ERROR = re.compile(r"^[\w.]*(Error|Exception): \S|\berror: \S")
# Dynamo's first line says only that the call failed, and its second is mostly arguments.
_FAKE_CALL = re.compile(r"failed to run FX node with fake tensors: .*?\): got (.+)", re.DOTALL)
# torch's own advice comes after a stack trace, and the line that states the error has none of it.
_OVERWRITTEN = re.compile(r"accessing .*output of CUDAGraphs that has been overwritten")
_MARK_STEPS = (
    "a CUDA graph's output was used after its next replay had overwritten it. Call "
    "torch.compiler.cudagraph_mark_step_begin() once a step, before the first batch, and clone "
    "outputs that you keep for longer"
)


class UnavailableError(CompiletuiError):
    """A backend cannot run here. The message says why, and what to do about it."""

    def __init__(self, reason: str, advice: str | None = None) -> None:
        super().__init__(f"{reason}: {advice}" if advice else reason)
        self.reason = reason
        self.advice = advice


def cause(error: BaseException) -> str:
    """The innermost error's type and message, and the user's line that led to it."""
    line = user_line(error)
    where = line and f"{Path(line[0]).name}:{line[1]}"
    error = innermost(error)
    if isinstance(error, CompiletuiError):
        return str(error)
    if isinstance(error, SystemExit):
        message = f"it called exit({error.code!r})"
    elif isinstance(error, SyntaxError) and error.filename:
        message = f"{type(error).__name__}: {error.msg}"
        where = f"{Path(error.filename).name}:{error.lineno}"
    elif _OVERWRITTEN.search(str(error)):
        message = _MARK_STEPS
    elif fake := _FAKE_CALL.search(str(error)):
        message = f"an operator failed on fake tensors: {fake[1].splitlines()[0]}"
    else:
        message = f"{type(error).__name__}: {_most_informative_line(str(error))}".rstrip(": ")
    message = text.masked(message)  # A secret that has been cut short would not be recognised.
    if len(message) > _LONGEST:
        message = message[: _LONGEST - 3] + "..."
    return f"{message} ({where})" if where else message


def is_out_of_memory(error: BaseException) -> bool:
    error = innermost(error)
    if isinstance(error, torch.OutOfMemoryError | MemoryError):
        return True
    signs = ("out of memory", "can't allocate memory", "ALLOC_FAILED")
    return isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)


def innermost(error: BaseException) -> BaseException:
    """Looks through Dynamo's and Inductor's wrappers, which keep the real error this way."""
    while isinstance(inner := getattr(error, "inner_exception", None), BaseException):
        error = inner
    return error


def _most_informative_line(message: str) -> str:
    lines = [line.strip() for line in _COLOURS.sub("", message).splitlines() if line.strip()]
    if stated := [line for line in lines[1:] if _STATES_ERROR.search(line)]:
        return stated[-1] if "Traceback" in message else stated[0]
    if len(lines) > 1 and lines[0].endswith(":"):
        return f"{lines[0]} {lines[1]}"
    return lines[0] if lines else ""


def user_line(error: BaseException) -> tuple[str, int] | None:
    """The file and line of the model's code that led to the error."""
    # Dynamo keeps the stack of the code that it was tracing.
    traced = getattr(error, "real_stack", None) or ()
    return _innermost_own([*traceback.extract_tb(error.__traceback__), *traced])


def calling_line() -> tuple[str, int] | None:
    """The line of the model's code that is running, which a traceback lacks until it gets there."""
    return _innermost_own(traceback.extract_stack())


def _innermost_own(frames: list[traceback.FrameSummary]) -> tuple[str, int] | None:
    theirs = [frame for frame in frames if sources.is_model_code(frame.filename)]
    own = [frame for frame in theirs if not sources.is_installed(frame.filename)] or theirs
    return (own[-1].filename, own[-1].lineno or 0) if own else None
