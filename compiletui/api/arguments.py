"""Turning the arguments that Python callers pass into those that the commands take."""

import math
import os
from collections.abc import Iterable, Mapping

from compiletui.errors import UsageError
from compiletui.profiling import shell
from compiletui.profiling.profiles.selection import Selection
from compiletui.workloads.parameters import spell

Name = str | os.PathLike[str]


def command_words(command: str | Iterable[Name]) -> tuple[str, ...]:
    words = shell.split_command(command) if isinstance(command, str) else command
    return tuple(os.fspath(w) if isinstance(w, os.PathLike) else str(w) for w in words)


def shell_words(command: str | Iterable[Name]) -> tuple[str, ...]:
    return shell.parse_command(command) if isinstance(command, str) else command_words(command)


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
    def texts(value: object) -> tuple[str, ...]:
        is_shape = isinstance(value, tuple) and all(type(size) is int for size in value)
        values = value if isinstance(value, list | range | tuple) and not is_shape else [value]
        return tuple(spell(one).removeprefix("torch.") for one in values)

    return {name: texts(value) for name, value in (params or {}).items()}
