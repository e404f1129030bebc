"""Gives an older run's graph breaks and recompiles their causes, which it kept only as text."""

import re
from dataclasses import replace

from compiletui.profiling.records.causes import messages
from compiletui.profiling.records.compilation import Compilation, CompileEvent, EventKind

_AT_LIMIT = "new cases run eager: "


def with_causes(compilation: Compilation) -> Compilation:
    return replace(compilation, events=tuple(map(_with_cause, compilation.events)))


def _with_cause(event: CompileEvent) -> CompileEvent:
    if event.cause is not None:
        return event
    if event.kind is EventKind.BREAK:
        return replace(event, cause=messages.break_cause(event.reason))
    if event.kind is EventKind.RECOMPILE:
        guard = event.reason.rpartition(_AT_LIMIT)[2]
        cause, changed = messages.recompile_cause(guard), messages.guard_subject(guard)
        limit = re.match(r"hit the recompile limit of (\d+)", event.reason)
        return replace(event, cause=cause, changed=changed, limit=int(limit[1]) if limit else None)
    return event
