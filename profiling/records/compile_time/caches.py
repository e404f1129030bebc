"""What a graph was looked up by in PyTorch's caches, and why it was not found."""

from dataclasses import dataclass, field
from enum import StrEnum

from compiletui.profiling.records.labels import SourceLocation


class MissCause(StrEnum):
    """Why a function that an earlier run compiled was compiled again."""

    # A part of the key differs.
    TORCH = "torch"
    MACHINE = "machine"
    PACKAGES = "packages"
    SETTINGS = "settings"
    OPERATORS = "operators"
    SHAPES = "shapes"
    DTYPES = "dtypes"
    LAYOUTS = "layouts"
    CONSTANTS = "constants"
    LINES = "lines"
    # The key is the same.
    OTHER_FOLDER = "other-folder"
    EMPTIED = "emptied"
    SIZE_RANGE = "size-range"
    # PyTorch bypassed its caches, so there is no key.
    CACHES_OFF = "caches-off"
    CUSTOM_PASS = "custom-pass"
    UNCACHEABLE_OPERATOR = "uncacheable-operator"
    FREEZING = "freezing"
    CHANGED_COMPILER = "changed-compiler"
    OTHER_BYPASS = "other-bypass"

    UNKNOWN = "unknown"


@dataclass(frozen=True)
class CacheKey:
    """Digests of a key and of its parts. They are kept beside the cache, and never in a run."""

    whole: str = ""
    """Empty if the caches were bypassed."""
    parts: dict[str, str] = field(default_factory=dict)
    """By the `MissCause` that a difference would be."""
    settings: dict[str, str] = field(default_factory=dict)
    """By torch's name for each."""
    run: str = ""
    """The run that first had this key."""


@dataclass(frozen=True)
class CacheMiss:
    """One cause for which one graph was compiled again."""

    cause: MissCause
    function: str
    location: SourceLocation
    names: tuple[str, ...] = ()
    """The settings that differ, or the operator that cannot be cached."""
