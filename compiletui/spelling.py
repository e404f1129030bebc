"""Names as people type them: in any letter case, and with `-` for `_`."""

from collections.abc import Iterable

from compiletui.errors import UsageError, unknown_name


def fold(name: str) -> str:
    return name.strip().casefold().replace("_", "-")


def respell(typed: str, known: Iterable[str]) -> str:
    """The known name that `typed` stands for, or `typed` itself if there is none."""
    matches = list(dict.fromkeys(name for name in known if fold(name) == fold(typed)))
    if typed in matches or not matches:
        return typed
    if len(matches) > 1:
        raise UsageError(f"{typed!r} could mean {' or '.join(map(repr, matches))}")
    return matches[0]


def choose(kind: str, typed: str, known: Iterable[str]) -> str:
    """As `respell`, but an unknown name is an error that suggests the nearest."""
    names = list(dict.fromkeys(known))
    name = respell(typed, names)
    if name not in names:
        raise unknown_name(kind, typed, names)
    return name
