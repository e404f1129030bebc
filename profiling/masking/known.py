"""The secrets that this process knows of, so that they can be found wherever they turn up."""

import functools
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from compiletui.profiling.masking import command_line, signs

_WORKING_FOLDERS = ("PWD", "OLDPWD")
_DOTENV_LINE = re.compile(r"""^\s*(?:export\s+)?(\w+)\s*=\s*(?:"(.*?)"|'(.*?)'|(\S+))""", re.M)
_LARGEST_DOTENV_BYTES = 2**16

_remembered: set[str] = set()


def remember(secrets: Iterable[str]) -> None:
    """Adds secrets that are not in the environment, such as those of a command line."""
    _remembered.update(secrets)


def secrets() -> frozenset[str]:
    """Those that were remembered, and those now in the environment or in `./.env`."""
    variables = (*os.environ.copy().items(), *_dotenv().items())
    return _in_variables(variables) | _remembered


def secret_variables(variables: Mapping[str, str]) -> list[str]:
    """The names of the variables that hold a secret."""
    return [name for name, value in variables.items() if _in_variable(name, value)]


@functools.lru_cache(maxsize=1)
def _in_variables(variables: tuple[tuple[str, str], ...]) -> frozenset[str]:
    return frozenset(secret for name, value in variables for secret in _in_variable(name, value))


def _in_variable(name: str, value: str) -> list[str]:
    if name in _WORKING_FOLDERS or signs.is_plain_value(value):
        return []
    inside = command_line.secrets_inside(value)
    # `SECRET_KEY_BASE` and `HF_TOKEN_READ` name their secret before the last word.
    starts = (name[: found.start()] for found in re.finditer("_", name))
    is_named_earlier = any(map(signs.is_secret_name, starts)) and signs.looks_generated(value, 8)
    if signs.is_secret_name(name) or is_named_earlier:
        return [value, *inside]
    return inside


def _dotenv() -> dict[str, str]:
    """A script often loads this file into its own environment, where no other process sees it."""
    path = Path(".env")
    try:
        if not path.is_file() or path.stat().st_size > _LARGEST_DOTENV_BYTES:
            return {}
        lines = _DOTENV_LINE.findall(path.read_text(errors="replace"))
    except OSError:
        return {}
    return {name: "".join(spellings) for name, *spellings in lines}
