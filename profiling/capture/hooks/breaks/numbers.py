"""The Python numbers that a graph takes for constants. Checked on torch 2.11 to 2.14.

Dynamo names only the first guard that fails, and none in a function that it gave up on. Any other
number that has changed is a recompile that the user would meet next.
"""

import contextlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from torch import nn
from torch.optim import Optimizer

from compiletui.profiling.capture.hooks.breaks import reading
from compiletui.profiling.capture.hooks.breaks.stacks import Line
from compiletui.profiling.records.compilation import CompileEvent

_SOURCE = r"[LG]\['\w+'\](?:\.\w+|\[[\w']+\])*"
"""Such as `L['self'].calls`. Evaluating it only looks up attributes and items."""
_EQUALITY = re.compile(rf"({_SOURCE}) == (-?\d[\d.e+-]*)")
_BY_VALUE = ("CONSTANT_MATCH", "EQUALS_MATCH")


@dataclass(frozen=True)
class GuardedNumber:
    """A number that a graph would be compiled for, and the event for when it changes."""

    source: str
    scope: dict[str, Any]
    value: float
    event: CompileEvent

    def has_changed(self) -> bool:
        return _number(self.source, self.scope) not in (self.value, None)


def guarded_numbers(guards: Iterable[Any], frame: Any) -> Iterator[GuardedNumber]:
    """Those in modules, optimizers and globals. Other arguments must not outlive their call."""
    lasting = {k: v for k, v in frame.f_locals.items() if isinstance(v, nn.Module | Optimizer)}
    scope = {"L": lasting, "G": frame.f_globals}
    seen = set()
    for guard in guards:
        if guard.name in seen or guard.create_fn_name() not in _BY_VALUE:
            continue
        seen.add(guard.name)
        value = _number(guard.name, scope)
        if value is not None:
            traced = [(each.filename, each.lineno, each.name) for each in guard.user_stack or ()]
            event = _event(guard.name, str(value), traced or [reading.start_of(frame.f_code)])
            yield GuardedNumber(guard.name, scope, value, event)


def also_changed(version: Any, frame: Any) -> Iterator[CompileEvent]:
    """An event for each number in this call that differs from a compiled version's."""
    scope = {"L": frame.f_locals, "G": frame.f_globals}
    for test in version.guard_manager.code_parts:
        found = _EQUALITY.fullmatch(test)
        if found and _number(found[1], scope) not in (float(found[2]), None):
            yield _event(found[1], found[2], [reading.start_of(frame.f_code)])


def _event(source: str, value: str, traced: list[Line]) -> CompileEvent:
    name = re.sub(r"^L\['(\w+)'\]", r"\1", source)
    return replace(reading.guard_event(f"{name} == {value}", traced, None), hidden=True)


def _number(source: str, scope: dict[str, Any]) -> float | None:
    if re.fullmatch(_SOURCE, source):
        with contextlib.suppress(Exception):
            value = eval(source, {"__builtins__": {}}, scope)
            if type(value) in (int, float) and value == value:
                return value  # type: ignore[no-any-return]
    return None
