"""The first program on a layer. It writes the files that the layer was given, and runs a command.

python -I -S enter.py LAYER COMMAND...
"""

import ctypes
import json
import os
import signal
import sys
from typing import Any

_CANNOT_RUN = 126


def _start_library(kept: list[str]) -> None:
    """Raises AttributeError if the loader could not preload it, so the command never starts."""
    paths = b"".join(os.fsencode(path) + b"\0" for path in kept)
    if result := ctypes.CDLL(None).start_scratch_layer(paths, ctypes.c_size_t(len(paths))):
        raise OSError(-result, os.strerror(-result), "its seccomp filter or its folder")


def _give(path: str, source: str | None, mode: int | None) -> None:
    if mode is None and os.path.isfile(path):
        mode = os.stat(path).st_mode
    if os.path.lexists(path):
        os.unlink(path)
    if source is None:
        return
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(source, "rb") as content, open(path, "xb") as file:
        file.write(content.read())
    if mode is not None:
        os.chmod(path, mode)


def _prepare(settings: dict[str, Any]) -> None:
    if settings["preloaded"]:
        _start_library(settings["kept"])
    for path, source, mode in settings["given"]:
        _give(path, source, mode)


def main(layer: str, command: list[str]) -> None:
    doing = "no scratch layer"
    try:
        with open(f"{layer}/settings.json") as file:
            _prepare(json.load(file))
        # Python ignores these two, and the command would inherit that.
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL)
        doing = f"cannot run {command[0]}"
        os.execvp(command[0], command)
    except OSError as error:
        where = f" ({error.filename})" if error.filename not in (None, command[0]) else ""
        print(f"compiletui: {doing}: {error.strerror}{where}", file=sys.stderr)
        sys.exit(_CANNOT_RUN)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
