"""The first program on a layer. It writes the files that the layer was given, and runs a command.

python -I -S enter.py LAYER COMMAND...
"""

import json
import os
import signal
import sys
from typing import Any

_CANNOT_RUN = 126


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


def _prepare(layer: str, settings: dict[str, Any]) -> None:
    # The loader only warns if it cannot preload the library, which would have made this folder.
    if settings["preloaded"] and not os.path.isdir(f"{layer}/root"):
        raise OSError(0, "the loader did not preload it")
    for path, source, mode in settings["given"]:
        _give(path, source, mode)


def main(layer: str, command: list[str]) -> None:
    doing = "no scratch layer"
    try:
        with open(f"{layer}/settings.json") as file:
            _prepare(layer, json.load(file))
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
