"""Reads a cause from Dynamo's description of a break or a guard, on torch 2.11 to 2.14."""

import re

from compiletui.profiling.records.causes.cause import CompileCause

_BREAK_PATTERNS = {
    CompileCause.DISABLED: r"compiler\.disable",
    CompileCause.EXPLICIT: r"graph_break\(\)",
    CompileCause.SPARSE: r"sparse tensor",
    CompileCause.RECURRENT: r"RNN, GRU, or LSTM",
    CompileCause.DEEPCOPY: r"deepcopy",
    CompileCause.ASSERTION: r"data.dependent assert",
    CompileCause.BRANCH: r"data.dependent (branch|jump)|Could not guard on data-dependent",
    CompileCause.OUTPUT_SHAPE: r"dynamic shape operator",
    CompileCause.SCALAR_READ: r"Tensor\.(item|tolist)\(\)|data.dependent operator",
    CompileCause.LOGGING: r"\bprint\b|logging\.Logger|warnings\.warn|`logging\.|/logging/",
}
_GUARD_PATTERNS = {
    CompileCause.PARAMETER_SHAPE: r"(weight|bias)' size mismatch|size mismatch.*on a parameter",
    CompileCause.SIZE: r"size mismatch",
    CompileCause.SIZE_RANGE: r"\.size\(\)\[",
    CompileCause.DTYPE: r"dtype mismatch",
    CompileCause.STRIDE: r"stride mismatch",
    CompileCause.RANK: r"rank mismatch",
    CompileCause.MODE: r"(requires_grad|key set) mismatch|GLOBAL_STATE changed|\.training ==",
    CompileCause.MODULE: r"\._modules\b",
    CompileCause.LENGTH: r"\blen\(",
    CompileCause.HYPERPARAMETER: r"param_groups\[\d+\]\['(?!params')",
    CompileCause.NUMBER: r" == \(?-?\d[\d.e+-]*\)?$",
}
_SUBJECT_PATTERNS = (
    r"tensor '(.+)' \w[\w ]* mismatch",
    r"GLOBAL_STATE changed: (.+)",
    r"expected type of '(.+)' to be",
    r"___check_(?:type|obj)_id\((.+?), \d+\)",
    r"len\((.+)\) [=!]= ",
    r"([A-Za-z_][\w.\[\]']*)\.size\(\)\[",
    r"^([A-Za-z_][\w.\[\]']*)(?:\.item\(\))? (?:==|is) ",
)


def break_cause(description: str) -> CompileCause:
    """The first pattern that matches applies."""
    for cause, pattern in _BREAK_PATTERNS.items():
        if re.search(pattern, description, re.IGNORECASE):
            return cause
    return CompileCause.OTHER


def recompile_cause(guard: str) -> CompileCause:
    """The first pattern that matches applies."""
    for cause, pattern in _GUARD_PATTERNS.items():
        if re.search(pattern, guard):
            return cause
    return CompileCause.OTHER


def guard_subject(guard: str) -> str:
    """The expression that a guard tests, such as `self.calls`, or "" if no variable holds it."""
    newly_set = re.match(r"not ___dict_contains\('(\w+)', (.+)\.__dict__\)", guard)
    if newly_set:
        return f"{newly_set[2]}.{newly_set[1]}"
    for pattern in _SUBJECT_PATTERNS:
        found = re.search(pattern, guard)
        if found and "___stack" not in found[1]:
            return re.sub(r"^[GL]\['(\w+)'\]", r"\1", found[1].strip())
    return ""
