"""The secrets that this process knows of, so that they can be found wherever they turn up."""

import functools
import json
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from compiletui.profiling.masking import embedded, signs

PARAMETERS_VARIABLE = "COMPILETUI_PARAMETERS"
"""Gives a worker or a job the secrets among its workload's parameters, as a JSON object."""

_WORKING_FOLDERS = ("PWD", "OLDPWD")
_DOTENV_LINE = re.compile(r"""^\s*(?:export\s+)?(\w+)\s*=\s*(?:"(.*?)"|'(.*?)'|(\S+))""", re.M)
_LARGEST_DOTENV_BYTES = 2**16

_remembered: set[str] = set()


def remember(secrets: Iterable[str]) -> None:
    """Adds secrets that are not in the environment, such as those of a command line."""
    _remembered.update(secrets)


def secrets() -> frozenset[str]:
    return in_environment() | _remembered | set(given_parameters().values())


def in_environment() -> frozenset[str]:
    """Those that are in the environment now, or in `./.env`."""
    return _in_variables((*os.environ.copy().items(), *_dotenv().items()))


def given_parameters() -> dict[str, str]:
    """The real value of each stand-in among a workload's parameters."""
    return dict(json.loads(os.environ.get(PARAMETERS_VARIABLE) or "{}"))


def secret_variables(variables: Mapping[str, str]) -> list[str]:
    """The names of the variables that hold a secret."""
    return [name for name, value in variables.items() if _in_variable(name, value)]


@functools.lru_cache(maxsize=1)
def _in_variables(variables: tuple[tuple[str, str], ...]) -> frozenset[str]:
    return frozenset(secret for name, value in variables for secret in _in_variable(name, value))


def _in_variable(name: str, value: str) -> list[str]:
    if name in _WORKING_FOLDERS or signs.is_plain_value(value):
        return []
    inside = embedded.secrets_in(value)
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
