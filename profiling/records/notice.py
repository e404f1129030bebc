"""Warnings that are stored and shown together with the numbers they concern."""

import re
from dataclasses import dataclass

from compiletui.profiling.masking.free_text import FreeText


@dataclass(frozen=True)
class Notice:
    """A warning, with a code for programs and a message for people."""

    code: str
    """A stable, hyphenated name that programs may match on."""
    message: FreeText
    """One sentence: what happened and, where there is one, what to do about it."""

    @property
    def wording(self) -> str:
        """The message without its figures, by which the same warning is known in another cell."""
        return re.sub(r"[-+]?[\d.,]+", "", self.message)
