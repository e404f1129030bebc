"""Opening a line of a file in the user's own editor."""

import os
import shlex
import subprocess
from pathlib import Path

from textual.app import SuspendNotSupported

from compiletui.errors import InputError, UsageError
from compiletui.tui.toolkit.app import BaseApp


def edit(app: BaseApp, file: Path, line: int) -> None:
    """The editor has the terminal until it ends."""
    try:
        editor = shlex.split(os.environ.get("VISUAL") or os.environ.get("EDITOR") or "")
    except ValueError as error:
        raise UsageError(f"$EDITOR cannot be read: {error}.") from None
    if not editor:
        raise UsageError(f"Set $EDITOR to open {file}:{line} from here.")
    if not file.is_file():
        raise InputError(f"{file} is not on this machine.")
    try:
        with app.suspend():
            failure = _run([*editor, f"+{line}", str(file.absolute())])
    except SuspendNotSupported:
        failure = "this terminal cannot be handed over"
    if failure:
        raise InputError(f"Cannot start {editor[0]}: {failure}.")


def _run(command: list[str]) -> str | None:
    """It raises nothing, since the app would then not get the terminal back."""
    try:
        subprocess.run(command, check=False)
    except OSError as error:
        return error.strerror
    return None
