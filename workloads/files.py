"""Names of the form `FILE.py[:FUNCTION]`."""

import re
import symtable
import tokenize
from pathlib import Path

from compiletui.errors import InputError, UsageError
from compiletui.paths import expanded

DEFAULT_FUNCTION = "workload"

_FORM = re.compile(r"(?P<path>.+\.[pP][yY])(:(?P<function>[^:/]+))?", re.DOTALL)


def is_file(name: str) -> bool:
    return _FORM.fullmatch(name) is not None


def locate(name: str, directory: Path = Path()) -> tuple[Path, str]:
    """The file's absolute path and the function's name."""
    parts = _FORM.fullmatch(name)
    if parts is None:
        raise InputError(f"{name!r} is not of the form FILE.py[:FUNCTION]")
    path = (directory / expanded(parts["path"])).absolute()
    if not path.is_file():
        raise InputError(f"no such file: {parts['path']}")
    return path, parts["function"] or DEFAULT_FUNCTION


def refuse_script(name: str, path: Path) -> None:
    """Raises, without running the file, if it was named alone and has no function `workload`.

    It is then probably a training script. Importing it could train and overwrite checkpoints, since
    a workload runs on no scratch layer.
    """
    if not name.lower().endswith(".py"):
        return
    try:
        with tokenize.open(path) as file:
            names = symtable.symtable(file.read(), str(path), "exec")
    except (SyntaxError, ValueError):
        return  # Importing it runs nothing either, and names the fault.
    bound = [each for each in names.get_symbols() if each.is_assigned() or each.is_imported()]
    if DEFAULT_FUNCTION not in (each.get_name() for each in bound):
        raise UsageError(
            f"{path.name} has no `def {DEFAULT_FUNCTION}():`. Add one, or name another function as "
            f"{name}:FUNCTION. If it is a script, put `-- python {name}` after `record` or `tune`"
        )
