"""Gives each row of an older check its role, path and call, from its name."""

import re
from dataclasses import replace

from compiletui.profiling.records.measurements import Check, TensorCheck, TensorRole

_CALLED = r"(?:(?P<called>[\w.<> ]+): )?"
"""A script's rows begin with the class or function that was called, if there were several."""
_TENSOR_NAMES = {
    TensorRole.STATE_GRADIENT: r"gradient of (?P<path>.*) after the step",
    TensorRole.STATE: r"(?P<path>.*) after the step",
    TensorRole.GRADIENT: r"gradient of (?P<path>.*)",
    TensorRole.UPDATE: r"update of (?P<path>.*)",
    TensorRole.OUTPUT: r"output\b.*(?P<path>)",
    TensorRole.OPTIMIZER_STATE: r"\S+ of (?P<path>.*)",
}
"""The first pattern that matches a row's name gives its role."""


def with_tensor_roles(check: Check) -> Check:
    return replace(check, rows=tuple(map(_with_role, check.rows)))


def _with_role(row: TensorCheck) -> TensorCheck:
    if row.role is not TensorRole.UNKNOWN:
        return row
    for role, pattern in _TENSOR_NAMES.items():
        found = re.fullmatch(_CALLED + pattern, row.name)
        if found:
            return replace(row, role=role, path=found["path"], called=found["called"] or "")
    return row
