"""Refusing a torch that is too old for the hooks, which are checked on torch 2.11 to 2.14.

Ask before importing anything else of `capture/`, which an old torch may fail in obscure ways.
"""

import re

import torch

from compiletui.errors import CompiletuiError

_OLDEST = (2, 11)


def require_supported() -> None:
    release = tuple(int(number) for number in re.findall(r"\d+", torch.__version__)[:2])
    if release < _OLDEST:
        oldest = ".".join(map(str, _OLDEST))
        raise CompiletuiError(
            f"compiletui needs torch {oldest} or later; this is {torch.__version__}"
        )
