"""Timing a watched job's compiles, and noting why it recompiles. Checked on torch 2.11 to 2.14.

Unlike `CompileLog`, it keeps nothing, changes no setting and traces no code of its own accord.
"""

import contextlib
import functools
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch

from compiletui.profiling.capture.hooks import listeners
from compiletui.profiling.capture.hooks.breaks import reading
from compiletui.profiling.capture.hooks.breaks.log import current_region
from compiletui.profiling.records.compilation import CompileEvent


class CompileListener:
    """Calls `compiled(seconds, event)` after each compile. Only a recompile has an event."""

    def __init__(
        self,
        compiled: Callable[[float, CompileEvent | None], None],
        guarded: Callable[[], contextlib.AbstractContextManager[None]],
    ) -> None:
        """Our own work runs inside `guarded()`."""
        self._compiled, self._guarded = compiled, guarded
        self._event: CompileEvent | None = None
        self._is_listening = False
        self.depth = 0
        """How many compiles are under way."""

    def install(self) -> None:
        """It does not import Dynamo before the script does."""
        real = torch.compile

        @functools.wraps(real)
        def listen_and_compile(*args: Any, **kwargs: Any) -> Any:
            if not self._is_listening:
                self._is_listening = True
                with self._guarded():
                    self._listen()
            return real(*args, **kwargs)

        torch.compile = listen_and_compile

    def _listen(self) -> None:
        from torch._dynamo import convert_frame

        real = convert_frame._compile

        @functools.wraps(real)
        def timed(*args: Any, **kwargs: Any) -> Any:
            began = time.perf_counter()
            self.depth += 1
            try:
                return real(*args, **kwargs)
            finally:
                self.depth -= 1
                if not self.depth:
                    self._ended(time.perf_counter() - began)

        convert_frame._compile = timed
        name = "get_and_maybe_log_recompilation_reasons"
        listeners.on_call(convert_frame, name, self._on_failed_guards)
        listeners.on_call(convert_frame, "exceeds_recompile_limit", self._on_limit)

    def _ended(self, seconds: float) -> None:
        event, self._event = self._event, None
        with self._guarded():
            self._compiled(seconds, event and replace(event, seconds=seconds))

    def _on_failed_guards(
        self, failures: list[str], _: Any, frame: Any, *__: Any, **___: Any
    ) -> None:
        with self._guarded():
            if failures and self._event is None:
                failure = reading.nearest(failures)
                self._event = reading.recompile_event(failure, frame.f_code, current_region())

    def _on_limit(self, result: tuple[bool, str], *_: Any, **__: Any) -> None:
        with self._guarded():
            if result[0] and self._event:
                limit = getattr(torch._dynamo.config, result[1])
                self._event = reading.at_limit(self._event, limit)
