"""Turning the arguments that Python callers pass into those that the commands take."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence

from compiletui.errors import UsageError
from compiletui.profiling import shell
from compiletui.profiling.profiles.selection import Selection
from compiletui.workloads.parameters import spell

Name = str | os.PathLike[str]


def command_words(command: str | Iterable[Name]) -> tuple[str, ...]:
    words = shell.split_command(command) if isinstance(command, str) else command
    return tuple(os.fspath(word) if isinstance(word, os.PathLike) else str(word) for word in words)


def shell_words(command: str | Iterable[Name]) -> tuple[str, ...]:
    """As `command_words`, but a string with pipes, variables or `~` is left to bash."""
    return shell.parse_command(command) if isinstance(command, str) else command_words(command)


def as_list(texts: str | Iterable[str]) -> list[str]:
    """An option that can be given several times takes one string too."""
    return [texts] if isinstance(texts, str) else list(texts)


def check_percent(fail_slower: float | None) -> None:
    if fail_slower is not None and not 0 <= fail_slower < math.inf:
        raise UsageError(f"fail_slower takes a percentage such as 5, not {fail_slower!r}")


def selection_of(
    workload: Name | None, backend: str | None, params: Mapping[str, object] | None
) -> Selection:
    return Selection(
        workload=os.fspath(workload) if workload else None,
        backends=(backend,) if backend else (),
        params=params_as_text(params),
    )


def params_as_text(params: Mapping[str, object] | None) -> dict[str, tuple[str, ...]]:
    """Each parameter's values, as they would be typed after `-p`."""
    texts = {}
    for name, value in (params or {}).items():
        values = _swept_values(value)
        if not values:
            raise UsageError(f"the sweep of {name} has no values")
        texts[name] = tuple(map(_as_text, values))
    return texts


def _swept_values(value: object) -> Sequence[object]:
    is_shape = isinstance(value, tuple) and all(type(size) is int for size in value)
    if isinstance(value, list | range | tuple) and not is_shape:
        return value
    return [value]


def _as_text(value: object) -> str:
    """A dtype such as `torch.bfloat16` is known by its short name. Text stays as it is."""
    return value if type(value) is str else spell(value).removeprefix("torch.")
