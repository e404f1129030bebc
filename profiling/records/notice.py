"""A warning that travels with the numbers it is about."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Notice:
    code: str
    """A stable, hyphenated name that programs may match on."""
    message: str
    """One sentence: what happened and, where there is one, what to do about it."""
