"""Which function is being compiled, as it happens. Checked on torch 2.11 and 2.14."""

import contextlib
import functools
import time
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from types import CodeType
from typing import Any

import torch

from compiletui.profiling.capture import sources
from compiletui.profiling.capture.hooks import listeners
from compiletui.profiling.capture.hooks.breaks.stacks import RESUMED
from compiletui.profiling.capture.hooks.compile_events import CompileLog
from compiletui.profiling.records.compilation import EventKind
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.records.state import CompiledFunction, CompileProgress, Recompiling

_USUAL_COMPILES = 2
"""A function is often compiled twice: for its first sizes, and then for any size."""


class ProgressLog:
    """Tells `listener` whenever Dynamo begins or ends a function, and Inductor a backward graph."""

    def __init__(self, log: CompileLog) -> None:
        self._log = log
        self.listener: Callable[[CompileProgress], None] | None = None
        self.forget()
        with contextlib.suppress(AttributeError, ImportError):
            from torch._dynamo import convert_frame

            self._watch(convert_frame, "_compile", self._begin_function)
        with contextlib.suppress(AttributeError, ImportError):
            from torch._inductor import compile_fx

            self._watch(compile_fx, "compile_fx_backward", self._begin_backward)

    def forget(self) -> None:
        self.progress = CompileProgress()
        self._functions: dict[str, CompiledFunction] = {}
        """By Dynamo's compile id."""
        self._compiles: Counter[str] = Counter()
        """By the part of that id that stands for the function."""

    def _watch(self, owner: object, name: str, begin: Callable[..., None]) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def wrapper(*args: Any, **kwargs: Any) -> Any:
            with self._working(begin, args, kwargs):
                return original(*args, **kwargs)

        setattr(owner, name, wrapper)

    @contextlib.contextmanager
    def _working(self, begin: Callable[..., None], args: Any, kwargs: Any) -> Iterator[None]:
        # With dynamic shapes, the backward graph is compiled as a part of its function.
        if self.progress.current:
            yield
            return
        listeners.softly(begin, args, kwargs)
        try:
            yield
        finally:
            total_s = self.progress.total_s(time.time())
            self._report(current=None, earlier_s=total_s)

    def _begin_function(
        self, code: CodeType, _: Any, variables: dict[str, Any], *__: Any, **options: Any
    ) -> None:
        region = str(options["compile_id"])
        function = self._functions[region] = _describe(code, variables, region)
        recompiling = self.progress.recompiling
        if not self._log.is_ignoring:
            frame = _frame_of(region)
            self._compiles[frame] += 1
            if self._compiles[frame] > _USUAL_COMPILES:
                recompiling = Recompiling(function, self._compiles[frame], self._last_cause(frame))
        self._report(current=function, started=time.time(), recompiling=recompiling)

    def _begin_backward(self, *_: Any, **__: Any) -> None:
        region = str(torch._guards.CompileContext.current_compile_id())
        if region in self._functions:
            function = replace(self._functions[region], is_backward=True)
            self._report(current=function, started=time.time())

    def _last_cause(self, frame: str) -> str | None:
        recompiles = (event for event in self._log.events() if event.kind is EventKind.RECOMPILE)
        causes = [event.reason for event in recompiles if _frame_of(event.region or "") == frame]
        return causes[-1] if causes else None

    def _report(self, **changes: Any) -> None:
        self.progress = replace(self.progress, **changes)
        if self.listener:
            listeners.softly(self.listener, [self.progress], {})


def _frame_of(region: str) -> str:
    return region.rpartition("/")[0]


def _describe(code: CodeType, variables: dict[str, Any], region: str) -> CompiledFunction:
    name, line = code.co_qualname.replace("<locals>.", ""), code.co_firstlineno
    resumed = RESUMED.fullmatch(code.co_name)
    if resumed:
        name, line = resumed[1], int(resumed[2])
    if sources.is_model_code(code.co_filename):
        location = SourceLocation("", sources.public_name(code.co_filename), line)
        return CompiledFunction(name, location, region)
    # Dynamo wraps torch's own modules in a function, which knows the module as `fn`.
    for variable in ("self", "fn"):
        owner = variables.get(variable)
        owner = getattr(owner, "__self__", owner)
        if isinstance(owner, torch.nn.Module):
            return CompiledFunction(type(owner).__name__, SourceLocation(), region)
    return CompiledFunction(name, SourceLocation(), region)
