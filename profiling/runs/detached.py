"""Starting our own processes from a front end, so that they survive a dropped connection."""

import contextlib
import subprocess
import sys
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from compiletui.errors import InputError
from compiletui.folders import cache_folder
from compiletui.profiling.records import codec

_BOOT = Path(__file__).parent.parent / "capture" / "supervise" / "boot.py"


def boot_command(python: str | None, role: str, *arguments: str) -> list[str]:
    """The command for one of `boot.py`'s roles, in a Python that need not have compiletui."""
    return [python or sys.executable, str(_BOOT), str(cache_folder()), role, *arguments]


def module_command(module: str, *arguments: str) -> list[str]:
    # -P keeps files in the user's folder from shadowing the modules that we import.
    return [sys.executable, "-P", "-m", module, *arguments]


def start(
    command: Sequence[str], records: Sequence[object] = (), **options: Any
) -> "subprocess.Popen[bytes]":
    """Starts a process in a session of its own. `options` are those of `Popen`.

    The `records` become its input, a line each. That keeps secrets out of files and arguments.
    """
    if records:
        options["stdin"] = subprocess.PIPE
    try:
        process = subprocess.Popen(command, start_new_session=True, **options)
    except OSError as error:
        raise InputError(f"cannot start {command[0]}: {error.strerror}") from error
    threading.Thread(target=process.wait, daemon=True).start()
    if records and process.stdin:
        # If it has already ended, what it printed says why.
        with contextlib.suppress(BrokenPipeError), process.stdin as pipe:
            pipe.writelines(map(codec.encode, records))
    return process
