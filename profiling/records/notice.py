"""Warnings that are stored and shown together with the numbers they concern."""

from dataclasses import dataclass, field

from compiletui.profiling.masking.free_text import FreeText


@dataclass(frozen=True)
class Notice:
    """A warning, with a code for programs and a message for people."""

    code: str
    """A stable, hyphenated name that programs may match on."""
    message: FreeText
    """One sentence: what happened and, where there is one, what to do about it."""
    case: str = field(default="", compare=False)
    """For a message with figures, a word for what it says. Another cell may have other figures."""

    @property
    def kind(self) -> tuple[str, str]:
        """Warnings of one kind differ at most in their figures, so it is enough to give one."""
        return self.code, self.case or self.message
