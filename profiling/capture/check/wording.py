"""Puts a check in the user's own terms: the names of a call's arguments, and its line."""

import inspect
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from torch import nn

from compiletui.profiling.capture import sources
from compiletui.profiling.records.labels import SourceLocation
from compiletui.profiling.records.measurements import Check, Outcome

_ARGUMENT = re.compile(r"(?<![\w.])input\[(?:(?P<position>\d+)|'(?P<keyword>\w+)')\]")
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def in_users_terms(check: Check, callee: Callable[..., Any]) -> Check:
    """For `def update(weight, grad)`, `input[0]` becomes `argument weight`. Paths stay."""
    function = callee.forward if isinstance(callee, nn.Module) else callee
    positional = _positional_names(function)

    def named(match: re.Match[str]) -> str:
        name = match["keyword"] or positional.get(int(match["position"]))
        return f"argument {name}" if name else match[0]

    def reworded(text: str) -> str:
        return _ARGUMENT.sub(named, text)

    return replace(
        check,
        reason=check.reason and reworded(check.reason),
        worst=check.worst and reworded(check.worst),
        rows=tuple(replace(row, name=reworded(row.name)) for row in check.rows),
        defined_at=_definition(function) if check.outcome is Outcome.FAILED else None,
    )


def _positional_names(function: Callable[..., Any]) -> dict[int, str]:
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # A builtin may have no signature.
        return {}
    return dict(enumerate(each.name for each in parameters if each.kind in _POSITIONAL))


def _definition(function: Callable[..., Any]) -> SourceLocation | None:
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None or not sources.is_model_code(code.co_filename):
        return None
    return SourceLocation("", sources.public_name(code.co_filename), code.co_firstlineno)
