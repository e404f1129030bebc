"""Collects graph breaks and recompiles, also those that Dynamo has yet to meet.

Checked on torch 2.11 to 2.14.
"""

import contextlib
import re
from collections import defaultdict
from collections.abc import Callable, Hashable
from dataclasses import replace
from types import CodeType
from typing import Any

import torch

from compiletui.profiling.capture import sources
from compiletui.profiling.capture.hooks import listeners
from compiletui.profiling.capture.hooks.breaks import numbers, reading, stacks
from compiletui.profiling.capture.hooks.breaks.look_ahead import look_ahead
from compiletui.profiling.records.causes.cause import CompileCause
from compiletui.profiling.records.compilation import CompileEvent, EventKind

_UNEXPLAINED = CompileEvent(EventKind.RECOMPILE, "a guard failed", cause=CompileCause.OTHER)


class BreakLog:
    """Hears of each break and each failed guard, from the moment it is made."""

    def __init__(self, clock: Callable[[], float], is_ignoring: Callable[[], bool]) -> None:
        self._clock, self._is_ignoring = clock, is_ignoring
        self.searched_s = 0.0
        """The time that went to looking ahead, which is no part of the compile time."""
        self._found: dict[Hashable, CompileEvent] = {}
        """The breaks, and the recompile limits that were hit."""
        self._causes: dict[str | None, CompileEvent] = {}
        """Why each region was compiled again."""
        self._hidden_causes: list[CompileEvent] = []
        self._numbers: list[numbers.GuardedNumber] = []
        self._inlined: dict[CodeType, dict[CodeType, None]] = defaultdict(dict)
        """The model's functions that each compiled function's graphs hold."""
        self._recompiled_by_job: set[CodeType] = set()
        self._recompiling: CodeType | None = None
        self._abandoned: CodeType | None = None
        """The function that Dynamo is giving up on just now."""
        with contextlib.suppress(AttributeError, ImportError):
            from torch._dynamo import convert_frame, symbolic_convert

            tracer = symbolic_convert.InstructionTranslatorBase
            name = "get_and_maybe_log_recompilation_reasons"
            listeners.before(tracer, "log_graph_break", self._on_break)
            listeners.on_call(convert_frame, name, self._on_failed_guards)
            listeners.after(
                symbolic_convert.InliningInstructionTranslator, "__init__", self._on_inline
            )
            listeners.after(convert_frame.ConvertFrame, "__call__", self._on_frame_done)

    def events(self, recompiled: list[tuple[str, float]]) -> list[CompileEvent]:
        """`recompiled` has the region and the seconds of each recompile that gave a new version."""
        events = [
            replace(self._causes.get(region, _UNEXPLAINED), region=region, seconds=seconds)
            for region, seconds in recompiled
        ]
        events += self._found.values()
        changed = (number.event for number in self._numbers if number.has_changed())
        named = {_what_changed(event) for event in events}
        for event in (*self._hidden_causes, *changed):
            if _what_changed(event) not in named:
                named.add(_what_changed(event))
                events.append(event)
        return events

    def forget(self) -> None:
        for found in (self._found, self._causes, self._hidden_causes, self._numbers, self._inlined):
            found.clear()
        self._recompiled_by_job.clear()

    def note_limit(self, limit: int) -> None:
        """From now on the function runs any new case in eager, as does all that it calls."""
        # The check's replays may use up the last versions, but only the job's own are to blame.
        if self._recompiling is None or self._recompiling not in self._recompiled_by_job:
            return
        event = self._causes.get(current_region(), _UNEXPLAINED)
        codes = (self._recompiling, *self._inlined[self._recompiling])
        uncompiled = tuple(map(stacks.uncompiled, codes))
        refused = reading.at_limit(event, limit)
        self._found[self._recompiling] = replace(refused, region=None, uncompiled=uncompiled)

    def _on_break(self, tracer: Any, code_options: Any, reason: str, exc: Any) -> None:
        if exc.logged or self._is_ignoring():
            return
        event = reading.break_event(reason, exc, current_region())
        uncompiled = reading.left_uncompiled(reason, tracer)
        if uncompiled:
            self._abandoned = tracer.output.root_tx.f_code
        self._add_break(replace(event, gave_up=bool(uncompiled), uncompiled=uncompiled))

    def _add_break(self, event: CompileEvent) -> None:
        """One break is met again in each layer, by each frame above it, and by each recompile."""
        key = event.file, event.line, event.cause
        earlier = self._found.setdefault(key, event)
        if earlier.hidden and not event.hidden:
            self._found[key] = event
        elif event.gave_up:
            # Dynamo gives up from the outside in, and the nearest function says most.
            uncompiled = tuple(dict.fromkeys((*event.uncompiled, *earlier.uncompiled)))
            self._found[key] = replace(earlier, gave_up=True, uncompiled=uncompiled)

    def _on_frame_done(self, _: Any, frame: Any, *__: Any, **___: Any) -> None:
        abandoned, self._abandoned = self._abandoned, None
        if abandoned is not frame.f_code:
            return
        began = self._clock()
        outlook = look_ahead(frame)
        for event in outlook.breaks:
            self._add_break(event)
        self._numbers += numbers.guarded_numbers(outlook.guards, frame)
        self.searched_s += self._clock() - began

    def _on_inline(self, tracer: Any, *_: Any, **__: Any) -> None:
        if sources.is_model_code(tracer.f_code.co_filename):
            self._inlined[tracer.output.root_tx.f_code][tracer.f_code] = None

    def _on_failed_guards(
        self, failures: list[str], versions: Any, frame: Any, *_: Any, **__: Any
    ) -> None:
        self._recompiling = frame.f_code
        if not self._is_ignoring():
            self._recompiled_by_job.add(frame.f_code)
        if not failures:
            return
        failure = reading.nearest(failures)
        region = current_region()
        self._causes[region] = reading.recompile_event(failure, frame.f_code, region)
        if not self._is_ignoring():
            version = reading.version_of(failure, versions)
            self._hidden_causes += numbers.also_changed(version, frame)


def current_region() -> str | None:
    """Dynamo's id for the compile that is under way."""
    try:
        compile_id = torch._guards.CompileContext.current_compile_id()
    except AttributeError:
        return None
    return str(compile_id) if compile_id else None


def _what_changed(event: CompileEvent) -> str:
    """The last name in the expression, which is the same in each layer and from each caller."""
    return next(reversed(re.findall(r"[A-Za-z_]\w*", event.changed)), "")
