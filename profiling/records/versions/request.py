"""Which two versions of a job a run compares."""

import base64
from dataclasses import dataclass, field
from typing import Self

BEFORE, AFTER = "before", "after"
"""The values of the parameter `version`, which tells the run's two cells apart."""
USUAL_STEPS = 30
PRECISIONS = ("tf32", "float16", "bfloat16")
"""What `--allow` takes."""


@dataclass(frozen=True)
class ComparedVersions:
    """The part of the plan that only `compare` has. The plan's script is the second version's."""

    before_arguments: tuple[str, ...]
    """The first version's command, with tokens and passwords masked."""
    before: str
    """Where the first version comes from, in words, such as `HEAD (1a2b3c4)`."""
    after: str
    edited_files: tuple[str, ...] = ()
    steps: int = USUAL_STEPS
    allow: tuple[str, ...] = ()
    is_timed: bool = True
    """False if only the check is wanted."""
    is_checked: bool = True
    """False for a tuning's trial that is only timed."""


@dataclass(frozen=True)
class GivenFile:
    """A `FileEdit` on its way to the supervisor, through a pipe. It is never saved."""

    path: str
    encoded: str | None = field(repr=False)
    mode: int | None = None

    @classmethod
    def of(cls, path: str, content: bytes | None, mode: int | None = None) -> Self:
        return cls(path, None if content is None else base64.b64encode(content).decode(), mode)

    @property
    def content(self) -> bytes | None:
        return None if self.encoded is None else base64.b64decode(self.encoded)
