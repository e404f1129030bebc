"""Running git so that it writes nothing in the user's repository."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from compiletui.errors import CompiletuiError, InputError

# Without the second, git may refresh the index of a submodule that it looks into.
_VARIABLES = {"LC_ALL": "C", "GIT_OPTIONAL_LOCKS": "0"}


class GitError(CompiletuiError):
    """Git refused. The message is its own first complaint."""


def output(
    folder: Path,
    *arguments: str,
    stdin: bytes = b"",
    environment: Mapping[str, str] = os.environ,
) -> bytes:
    """What git prints when it is run in `folder`."""
    try:
        ended = subprocess.run(
            ["git", *arguments],
            cwd=folder,
            env={**environment, **_VARIABLES},
            input=stdin,
            capture_output=True,
        )
    except OSError as error:
        raise InputError(
            f"cannot start git ({error.strerror}); install it, or give two commands with --before "
            "and --after",
            code="no-git",
        ) from None
    if ended.returncode:
        raise GitError(_first_complaint(ended.stderr) or f"git exited with {ended.returncode}")
    return ended.stdout


def line(folder: Path, *arguments: str) -> str:
    return os.fsdecode(output(folder, *arguments).removesuffix(b"\n"))


def root_of(folder: Path) -> Path:
    """The top of the working tree that holds `folder`."""
    return Path(line(folder, "rev-parse", "--show-toplevel"))


def _first_complaint(printed: bytes) -> str:
    lines = printed.decode(errors="replace").splitlines()
    errors = [text.partition(": ")[2] for text in lines if text.startswith(("fatal: ", "error: "))]
    return next(iter(errors or lines), "").strip()
