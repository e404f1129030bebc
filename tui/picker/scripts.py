"""The commands that the picker can record."""

import re
import shlex
from collections.abc import Iterable

from compiletui.errors import UsageError
from compiletui.profiling import shell
from compiletui.profiling.masking import MASK, command_line
from compiletui.tui.toolkit.editor import path_completions

_MOST_REMEMBERED = 5
_PASTED_PREFIX = re.compile(r"^(\$ +)?(compiletui +record +-- +)?")


class Scripts:
    """Commands, newest first. Each is known by its masked text, which is safe to show and save."""

    def __init__(self, remembered: Iterable[str]) -> None:
        self.names = list(remembered)
        self._with_secrets: dict[str, tuple[str, ...]] = {}

    def add(self, text: str) -> str:
        """Takes a command as it was typed, and returns its name."""
        words = parse_command(text)
        name = command_line.masked_text(words)
        self._with_secrets[name] = words
        self.names = list(dict.fromkeys([name, *self.names]))[:_MOST_REMEMBERED]
        return name

    def words(self, name: str) -> tuple[str, ...]:
        return self._with_secrets.get(name) or shell.split_command(name)

    def lacks_secrets(self, name: str) -> bool:
        """Says whether it was remembered from an earlier launch without its tokens or passwords."""
        return MASK in shlex.join(self.words(name))


def parse_command(text: str) -> tuple[str, ...]:
    """The words of a command that was typed, or pasted with a prompt before it."""
    words = shell.parse_command(_PASTED_PREFIX.sub("", text.strip()))
    if not words:
        raise UsageError("type a command, such as: python train.py --config small.yaml")
    return words


def last_word_completions(text: str) -> list[str]:
    start, space, word = text.rpartition(" ")
    return [start + space + path for path in path_completions(word)]
