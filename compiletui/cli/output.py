"""Printing and exit codes. Data goes to stdout, and everything else to stderr."""

import contextlib
import errno
import itertools
import os
import shutil
import sys
from collections.abc import Sequence
from enum import IntEnum
from typing import TYPE_CHECKING, TextIO

import typer

from compiletui.errors import CompiletuiError, InputError

if TYPE_CHECKING:
    from compiletui.profiling.views.table import View

_MAX_WARNINGS = 20


class Exit(IntEnum):
    """The exit codes other than 0."""

    FAILED = 1
    """The answer is no, as for a regression or a cell with no valid result."""
    NO_ANSWER = 2
    """Bad input, a comparison that cannot be judged, or a fault in compiletui."""
    INTERRUPTED = 130


class JsonDocument:
    """Under `--format json` a command prints exactly one document, whatever becomes of it."""

    def __init__(self) -> None:
        self.is_due = False

    def expect(self, arguments: Sequence[str]) -> None:
        """Looks for the option among words that may be too wrong for Typer to parse."""
        ours = itertools.takewhile(lambda word: word != "--", arguments)
        words: list[str] = []
        for word in ours:
            words += word.lower().split("=", 1)
        self.is_due = ("--format", "json") in itertools.pairwise(words)

    def note_format(self, name: str) -> str:
        """The option's callback, which corrects what `expect` took from a recorded command."""
        self.is_due = name == "json"
        return name

    def print_error(self, error: CompiletuiError) -> None:
        if not self.is_due:
            return
        from compiletui.profiling.views.formats import error_as_json

        self.is_due = False
        with contextlib.suppress(InputError):  # The error is on stderr too.
            print_data(error_as_json(error))


json_document = JsonDocument()


def interruption() -> CompiletuiError:
    return CompiletuiError("it was interrupted", code="interrupted")


def say(message: str) -> None:
    """Prints one line to stderr, with control characters replaced by spaces."""
    echo("".join(char if char.isprintable() else " " for char in message) + "\n")


def echo(text: str) -> None:
    """Writes to stderr. If that is closed or full, the work goes on and the exit code must do."""
    with contextlib.suppress(OSError):
        _write(sys.stderr, text)


def is_terminal(stream: TextIO | None) -> bool:
    """A stream is None if it was closed when Python started."""
    return stream is not None and stream.isatty()


def complain(message: str) -> None:
    say(f"compiletui: {message}")


def fail_if(error: CompiletuiError | None) -> None:
    """Ends the command with the answer no."""
    if error:
        complain(str(error))
        raise typer.Exit(Exit.FAILED)


def print_data(text: str) -> None:
    try:
        _write(sys.stdout, text)
    except BrokenPipeError:
        return  # The reader, such as `head`, has all that it wanted.
    except OSError as error:
        raise InputError(f"cannot write the output: {error.strerror}") from error


def terminal_width() -> int | None:
    """The width to fit a table to, if the output is a terminal."""
    return shutil.get_terminal_size().columns if is_terminal(sys.stdout) else None


def _write(stream: TextIO | None, text: str) -> None:
    if stream is None:
        raise OSError(errno.EBADF, "the stream is closed")
    try:
        stream.write(text.encode(stream.encoding, "backslashreplace").decode(stream.encoding))
        stream.flush()
    except OSError:
        # Python flushes again as it exits. A second failure would replace our exit code.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        raise


def print_view(view: "View", format_name: str, error: CompiletuiError | None = None) -> None:
    """`error` goes into JSON's document. It is for the caller to say it on stderr."""
    from compiletui.profiling.views.formats import Format, render

    text = render(view, Format(format_name), terminal_width(), error)
    json_document.is_due = False
    print_data(text)
    for warning in view.warnings[:_MAX_WARNINGS]:
        say(f"warning: {warning.message}")
    more = len(view.warnings) - _MAX_WARNINGS
    if more > 0:
        say(f"warning: and {more} more, which --format json lists")
