"""A workload's parameters that hold secrets. A plan has a stand-in for each.

`***` stands for the function's own default, which is then not passed at all. `***1`, `***2` and so
on stand for values that the user gave, which reach the worker through its environment.
"""

import re

from compiletui.errors import UsageError
from compiletui.profiling.masking import MASK, known, signs, text

_STAND_IN = re.compile(re.escape(MASK) + r"\d+")


def is_secret(name: str, value: object) -> bool:
    if not isinstance(value, str) or value.startswith(MASK):
        return False
    is_named = signs.is_secret_in_text(name, value) and not signs.is_plain_value(value)
    return is_named or bool(text.unmistakable_spans(value.encode(errors="replace")))


def stand_in(number: int) -> str:
    return f"{MASK}{number}"


def is_stand_in(value: object) -> bool:
    return isinstance(value, str) and _STAND_IN.fullmatch(value) is not None


def real_value(name: str, stand_in: str) -> str:
    value = known.given_parameters().get(stand_in)
    if value is None:
        raise UsageError(f"{name} is a secret and was not saved; give it again with -p {name}=...")
    return value
